import type { LiveLimits } from '../../../shared/api/admin.js';
import { certificateConcerns, clockConcerns, type Concern } from '../../../shared/api/diagnosis.js';
import type { StoreState } from '../../../shared/api/monitor.js';
import type { Figures } from '../../../shared/internal/figures.js';
import type { ProcessReport } from '../../../shared/internal/process-report.js';
import { UNKNOWN_FREE_BYTES } from '../../../shared/limits.js';
import { formatBytes } from '../../../shared/sizes.js';

const HOUR_SECONDS = 3600;
/** With no schedule, backups are expected daily. One may be missed. */
const DEFAULT_BACKUP_HOURS = 24;
const LOW_SPACE_PART = 0.1;
const FULL_QUOTA_PART = 0.9;
const LAG_BYTES = 256 * 2 ** 20;
const STUCK_JOB_SECONDS = 600;

/** A control, a gateway or a site's gateway that is reporting. */
export interface Member {
  name: string;
  /** By the database's clock. */
  seenAt: number;
  process: ProcessReport | undefined;
  store?: StoreState | undefined;
}

export interface Facts {
  now: number;
  version: string;
  figures: Omit<Figures, 'controlMetrics'>;
  limits: LiveLimits;
  members: Member[];
  hasLeasedStandby: boolean;
  /** The server's settings that are off, and must be on. */
  unsafeSettings: string[];
  backups: { isPaused: boolean; lastFailure: string | null };
  repositories: { name: string; usedBytes: number; quotaBytes: number }[];
}

type Rule = (facts: Facts) => Iterable<Concern>;

function concern(level: Concern['level']): (check: Concern['check'], message: string, remedy: string) => Concern {
  return (check, message, remedy) => ({ check, level, message, remedy });
}
const [warning, problem] = [concern('warning'), concern('problem')];

function* roles({ figures: { controls } }: Facts): Iterable<Concern> {
  if (controls.up < controls.expected)
    yield warning(
      'server',
      `Only ${controls.up} of ${controls.expected} controls are running.`,
      'Start the others, and read their logs.',
    );
}

function* database({ figures: { replication }, unsafeSettings, hasLeasedStandby }: Facts): Iterable<Concern> {
  for (const name of unsafeSettings)
    yield problem(
      'database',
      `PostgreSQL runs with ${name} off, so a power failure can lose writes.`,
      `Set ${name} = on.`,
    );
  if (!replication) return;
  if (replication.standbys < replication.standbysNeeded) {
    yield problem(
      'database',
      'The database lacks its synchronous standby, so nothing can be written.',
      'Start a standby.',
    );
  } else if (replication.standbysNeeded > 0 && !hasLeasedStandby) {
    const remedy = 'Name every database host in SLUICE_DATABASE_URL, and give each standby its own application_name.';
    yield warning(
      'database',
      'Downloads would stop during a failover: control cannot use the synchronous standby.',
      remedy,
    );
  }
  if (replication.lagBytes > LAG_BYTES)
    yield warning(
      'database',
      `A standby is ${formatBytes(replication.lagBytes)} behind.`,
      'Check its disk and its network.',
    );
}

function* store({ members, figures }: Facts): Iterable<Concern> {
  for (const { name, store: state } of members) {
    if (state === 'missing')
      yield problem(
        'store',
        `The store is missing for ${name}.`,
        "Mount its disk, or check its S3 server. The gateway's log has the cause.",
      );
    if (state === 'read-only')
      yield problem('store', `The store is read-only for ${name}.`, 'Check its disk, or the permissions on S3.');
  }
  if (figures.unremovableObjects > 0)
    yield warning(
      'store',
      `Objects that the store refuses to remove: ${figures.unremovableObjects}.`,
      'Let the gateways delete them. Their logs have the cause.',
    );
  if (figures.keptBytes > 0)
    yield warning(
      'store',
      `${formatBytes(figures.keptBytes)} may hold uploads that the database has lost.`,
      'Look at them with "sluice kept list".',
    );
  if (figures.damagedBlobs > 0)
    yield problem(
      'damage',
      `Blobs that are damaged: ${figures.damagedBlobs}.`,
      'Run "sluice verify" to name their artifacts, and upload the same bytes again.',
    );
}

function* space({ figures: { freeBytes, usedBytes }, limits, repositories }: Facts): Iterable<Concern> {
  const remedy = 'Add space, or delete artifacts and run "sluice gc". "sluice usage" shows what takes it.';
  const left = freeBytes === null || freeBytes === UNKNOWN_FREE_BYTES ? Infinity : freeBytes - limits.minFreeBytes;
  if (left <= 0) yield problem('space', 'The store has no room for uploads.', remedy);
  else if (left < LOW_SPACE_PART * usedBytes)
    yield warning('space', `The store has room for only ${formatBytes(left)} more.`, remedy);
  for (const { name, usedBytes: used, quotaBytes } of repositories) {
    if (used < FULL_QUOTA_PART * quotaBytes) continue;
    const message = `${name} holds ${formatBytes(used)} of its quota of ${formatBytes(quotaBytes)}.`;
    yield warning('space', message, 'Raise the quota with "sluice repo update", or set retention rules.');
  }
}

function* backups({
  figures: { backupAgeSeconds: age },
  limits,
  backups: { isPaused, lastFailure },
}: Facts): Iterable<Concern> {
  const start = 'Set SLUICE_BACKUP_VAULT for "sluice serve", or run "sluice backup schedule" in a cluster.';
  if (isPaused) yield problem('backups', 'Backups have been paused since a restore.', 'Run "sluice backup resume".');
  if (lastFailure !== null)
    yield problem(
      'backups',
      `The last backup is not complete. ${lastFailure}`,
      'The log is that of "sluice serve", or of the backup role. Mend the cause, and run "sluice backup now".',
    );
  if (isPaused || lastFailure !== null) return;
  if (age === null) yield problem('backups', 'There is no complete backup.', start);
  else if (age > 2 * HOUR_SECONDS * (limits.backupEveryHours ?? DEFAULT_BACKUP_HOURS))
    yield problem(
      'backups',
      `The last complete backup is ${Math.floor(age / HOUR_SECONDS)} hours old.`,
      'Check that the backup role is running, and see "sluice backup status".',
    );
}

function* work({ figures: { jobs, failingWebhooks, sites } }: Facts): Iterable<Concern> {
  for (const { state, count, oldestSeconds } of jobs) {
    if (state === 'failed')
      yield warning('jobs', `Jobs that have failed: ${count}.`, 'See "sluice job list", and retry or cancel them.');
    if (state === 'queued' && oldestSeconds > STUCK_JOB_SECONDS)
      yield warning(
        'jobs',
        'A job has waited for over ten minutes.',
        'Check that some gateway has SLUICE_JOB_CONCURRENCY above 0.',
      );
  }
  if (failingWebhooks > 0)
    yield warning(
      'webhooks',
      `Webhooks that are failing: ${failingWebhooks}.`,
      'See "sluice webhook list", and mend the receiver.',
    );
  for (const { name, isUp, report } of sites) {
    if (!isUp) yield warning('sites', `The site ${name} is not reporting.`, 'Check its gateway and its link.');
    else if (report?.problem)
      yield warning('sites', `The site ${name} reports: ${report.problem}`, "Read its gateway's log.");
  }
}

function* processes({ members, version, now }: Facts): Iterable<Concern> {
  for (const { name, seenAt, process } of members) {
    if (!process) continue;
    yield* clockConcerns(name, process.clock - seenAt);
    yield* certificateConcerns(name, (process.certificateExpiresAt ?? Infinity) - now);
    if (process.hasBadCertificateFiles)
      yield problem(
        'tls',
        `Since they changed, ${name} cannot use its certificate files, and keeps to the earlier ones.`,
        'Put a certificate and its own key there, readable by Sluice.',
      );
    if (process.version !== version)
      yield warning(
        'versions',
        `Release ${process.version} runs on ${name}, and ${version} on control.`,
        'Finish the update.',
      );
  }
}

const RULES: Rule[] = [roles, database, store, space, backups, work, processes];

export function concernsOf(facts: Facts): Concern[] {
  return RULES.flatMap((rule) => [...rule(facts)]);
}
