import { createHash, randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import PQueue from 'p-queue';
import { messageOf } from '../../shared/errors.js';
import { RENEWAL_MS } from '../../shared/internal/budget.js';
import {
  breaksCap,
  highestUse,
  type RecordedRequest,
  recoveryMs,
  type RequestOutcome,
  staleReads,
  type StoredPath,
  violations,
} from './history.js';
import { ChangingClients } from './changes.js';
import { DrillClients } from './load.js';
import type { Cluster } from './cluster.js';
import { until } from './until.js';

/** In each direction. The load asks for more, so that the cap binds. */
const CAP = 6_000_000;
const WARM_UP_MS = 2000;
/** Service counts as back once probes have succeeded for this long. */
const STEADY_MS = 3000;
export const PROMISED_MS = 60_000;
export const OUTAGE_MS = 12_000;

export interface InjectedFault {
  /** When it struck, for a fault that waited for its moment. */
  at?: number;
  repair?: () => unknown;
  /** Says what else is wrong with the operations that ran wholly while the fault lasted. */
  check?: (during: RecordedRequest[]) => string[];
}

export interface Drill {
  name: string;
  /** Runs before the load, and gives what undoes it. */
  prepare?: (cluster: Cluster) => Promise<() => Promise<unknown>>;
  strike: (cluster: Cluster) => Promise<InjectedFault>;
  /** What cannot be served until the repair. Its recovery counts from then. */
  stops?: readonly RecordedRequest['kind'][];
  /** How long the fault lasts at least. */
  lastsMs?: number;
  /** How soon each kind must be served again, where that is less than `PROMISED_MS`. */
  backWithinMs?: Partial<Record<RecordedRequest['kind'], number>>;
  /** For a drill of the check itself: it passes only if each of these problems is found. */
  finds?: readonly RegExp[];
  /** Whether an SDK operation may fail, because Sluice rightly refuses it for good. */
  refuses?: true;
}

export interface DrillResult {
  name: string;
  counts: Record<RequestOutcome, number>;
  recoveryMs: Record<RecordedRequest['kind'], number>;
  stops: readonly RecordedRequest['kind'][];
  slowestSdkMs: number;
  capUse: number;
  problems: string[];
}

const KINDS = ['read', 'write'] as const;

function untilServed(
  { operations }: DrillClients,
  kinds: readonly RecordedRequest['kind'][],
  since: number,
): Promise<boolean> {
  const isSteady = (kind: RecordedRequest['kind']): boolean => {
    const probes = operations.filter((each) => each.client === 'probe' && each.kind === kind && each.endedAt > since);
    const run = probes.slice(probes.findLastIndex(({ outcome }) => outcome !== 'done') + 1);
    return (run.at(-1)?.startedAt ?? 0) - (run[0]?.endedAt ?? Infinity) > STEADY_MS;
  };
  return until('requests are served again', () => kinds.every(isSteady));
}

/** Reads the feed for what was published, and every file for its bytes. */
async function readBack(
  { admin, token }: Cluster,
  load: DrillClients,
  repository: string,
  cursor: string,
): Promise<Map<string, StoredPath>> {
  const stored = new Map<string, StoredPath>();
  for await (const { type, artifactId = '', data } of admin.all.listEvents(
    { repository, after: cursor },
    { retry: true },
  )) {
    if (type !== 'artifact.published') continue;
    const path = String(data.path);
    stored.set(path, { artifactIds: [...(stored.get(path)?.artifactIds ?? []), artifactId], sha256: undefined });
  }
  const reads = [...stored].map(([path, entry]) => async () => {
    const answer = await fetch(load.urlOf(path), { headers: { authorization: `Bearer ${token}` } });
    const bytes = Buffer.from(await answer.arrayBuffer());
    if (answer.ok) entry.sha256 = createHash('sha256').update(bytes).digest('hex');
  });
  await new PQueue({ concurrency: 4 }).addAll(reads);
  return stored;
}

async function setCap({ admin }: Cluster, cap: number | null): Promise<void> {
  await admin.api.updateLimits({ body: { downloadBytesPerSecond: cap, uploadBytesPerSecond: cap } }, { retry: true });
  await until('every gateway knows the cap', async () =>
    (await admin.api.listGateways()).items.every(
      ({ state, leasedDownloadBytesPerSecond: rate }) => state !== 'up' || (rate === null) === (cap === null),
    ),
  );
}

/** A ledger grants no new floors in its first two minutes. The drills set their cap anew, and do not wait that long. */
async function ageLedger({ parts: { patroni } }: Cluster): Promise<void> {
  await patroni.asSuperuser((await patroni.whole()).primary, (sql) =>
    until(
      'there is a ledger',
      async () => (await sql`update bandwidth_ledger set since = since - interval '3 minutes'`).count > 0,
    ),
  );
}

/** Applies one fault under load, repairs it, and checks what every client saw against what is stored. */
export async function runDrill(cluster: Cluster, drill: Drill): Promise<DrillResult> {
  const { name, stops = [], lastsMs = 0 } = drill;
  const { api } = cluster.admin;
  const repository = `drill-${randomBytes(4).toString('hex')}`;
  const undo = await drill.prepare?.(cluster);
  const { next: cursor } = await api.listEvents({ from: 'end' }, { retry: true });
  await api.createRepository(
    { body: { name: repository, scratch: true } },
    { retry: true, idempotencyKey: repository },
  );
  await ageLedger(cluster);
  await setCap(cluster, CAP);
  // Control may still show the last drill's lease for an idle gateway that has not renewed since, and so is not shaped.
  await sleep(2 * RENEWAL_MS.idle);

  const load = new DrillClients(repository, cluster);
  const changing = new ChangingClients((path) => load.urlOf(path), cluster.token);
  await load.start();
  changing.start();
  await sleep(WARM_UP_MS);
  const strikingAt = performance.now();
  const fault = await drill.strike(cluster);
  const struckAt = fault.at ?? strikingAt;
  const inForceAt = performance.now();
  await sleep(lastsMs);
  await untilServed(
    load,
    KINDS.filter((kind) => !stops.includes(kind)),
    struckAt,
  );
  const repairingAt = performance.now();
  await fault.repair?.();
  await cluster.whole();
  if (stops.length > 0) await untilServed(load, KINDS, repairingAt);
  await Promise.all([load.stop(), changing.stop()]);

  const { operations } = load;
  await setCap(cluster, null);
  const problems = violations(operations, await readBack(cluster, load, repository, cursor));
  problems.push(...staleReads(changing.changes, changing.reads));
  if (changing.reads.length === 0 || !changing.changes.some(({ subject }) => subject.startsWith('key')))
    problems.push('no name was overwritten, or no key revoked');
  await cluster.sluice('verify').catch((error: unknown) => problems.push(`sluice verify: ${messageOf(error)}`));
  await api.deleteRepository({ repository, purge: true }, { retry: true });
  await undo?.();

  const written = operations.filter(({ kind, outcome }) => kind === 'write' && outcome === 'done');
  const uploaded = written.map(({ startedAt, endedAt, size }) => ({ since: startedAt, at: endedAt, bytes: size }));
  const capUse = Math.max(highestUse(load.downloaded, CAP), highestUse(uploaded, CAP));
  if (breaksCap(capUse)) problems.push(`${capUse.toFixed(2)} of the cap was used`);

  const recovery = (kind: RecordedRequest['kind']): number =>
    stops.includes(kind)
      ? recoveryMs(operations, kind, repairingAt, Infinity)
      : recoveryMs(operations, kind, struckAt, repairingAt);
  for (const kind of KINDS) {
    const limitMs = drill.backWithinMs?.[kind] ?? PROMISED_MS;
    if (recovery(kind) > limitMs) problems.push(`${kind}s took over ${limitMs / 1000} s to return`);
  }
  const bySdk = operations.filter(({ client }) => client === 'sdk');
  for (const { path, outcome, cause = '' } of bySdk)
    if (outcome !== 'done' && !drill.refuses) problems.push(`${path}: the SDK gave up (${cause})`);
  problems.push(
    ...(fault.check?.(operations.filter(({ startedAt, endedAt }) => startedAt > inForceAt && endedAt < repairingAt)) ??
      []),
  );

  const count = (wanted: RequestOutcome): number => operations.filter(({ outcome }) => outcome === wanted).length;
  return {
    name,
    counts: { done: count('done'), failed: count('failed'), unknown: count('unknown') },
    recoveryMs: { read: recovery('read'), write: recovery('write') },
    stops,
    slowestSdkMs: Math.max(...bySdk.map(({ startedAt, endedAt }) => endedAt - startedAt)),
    capUse,
    problems:
      drill.finds?.flatMap((found) => (problems.some((each) => found.test(each)) ? [] : `not found: ${found}`)) ??
      problems,
  };
}

export function unless(holds: boolean, problem: string): string[] {
  return holds ? [] : [problem];
}

export function readsGoOn(during: RecordedRequest[]): string[] {
  const reads = during.filter(({ kind }) => kind === 'read');
  return unless(reads.length > 0 && reads.every(({ outcome }) => outcome === 'done'), 'downloads did not go on');
}

export function writesAreRefused(during: RecordedRequest[], reason: string): string[] {
  return unless(
    during.some(({ outcome, cause }) => outcome === 'failed' && cause === reason),
    `no write was refused with ${reason}`,
  );
}
