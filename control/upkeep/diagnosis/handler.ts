import { operations } from '../../../shared/api/operations.js';
import { VERSION } from '../../../shared/version.js';
import { type Handler, handler, requireAdmin } from '../../identity/index.js';
import { type Database, only, type Queries, readControls, readLimits } from '../../platform/index.js';
import { readSiteSummaries } from '../../sites/index.js';
import { readGateways } from '../../transfers/index.js';
import { readPaused } from '../backups/pauses.js';
import { backupsBefore, showBackup } from '../backups/runs.js';
import { figuresOf } from '../figures.js';
import { concernsOf, type Facts, type Member } from './rules.js';

const FULLEST_REPOSITORIES = 10;
/** Enough to get past one that is asked for and one that is running. */
const RECENT_BACKUPS = 5;

async function readMembers(sql: Queries): Promise<Member[]> {
  const [controls, gateways, sites] = await Promise.all([readControls(sql), readGateways(sql), readSiteSummaries(sql)]);
  return [
    ...controls.flatMap(({ name, silent, seenAt, report }) =>
      silent ? [] : { name: `the control ${name}`, seenAt: seenAt.getTime(), process: report },
    ),
    ...gateways.flatMap(({ silent, seenAt, report: { name, process, store } }) =>
      silent ? [] : { name: `the gateway ${name}`, seenAt: seenAt.getTime(), process, store },
    ),
    ...sites.flatMap(({ name, state, seenAt, report }) =>
      state === 'up' && seenAt ? { name: `the site ${name}`, seenAt: seenAt.getTime(), process: report?.process } : [],
    ),
  ];
}

async function readFacts(sql: Queries, { primary, hasLeasedStandby }: Database): Promise<Facts> {
  const [figures, limits, members, paused, runs, repositories] = await Promise.all([
    figuresOf(sql),
    readLimits(sql),
    readMembers(sql),
    readPaused(sql),
    backupsBefore(sql, Number.MAX_SAFE_INTEGER, RECENT_BACKUPS),
    sql<Facts['repositories']>`
      select name, used_bytes, quota_bytes from repositories where quota_bytes > 0
      order by used_bytes::float8 / quota_bytes desc limit ${FULLEST_REPOSITORIES}`,
  ]);
  const { now, unsafeSettings } = only(
    await sql<{ now: Date; unsafeSettings: string[] }[]>`
      select clock_timestamp() as now,
        array(select name from pg_settings where name in ('fsync', 'full_page_writes') and setting = 'off') as unsafe_settings`,
  );
  const lastRun = runs.map(showBackup).find(({ state }) => state !== 'requested' && state !== 'running');
  return {
    ...{ now: now.getTime(), version: VERSION, limits, members, hasLeasedStandby, unsafeSettings, repositories },
    figures: { ...figures, replication: primary },
    backups: { isPaused: paused.backups, lastFailure: lastRun?.failure ?? null },
  };
}

export const diagnosisHandler: Handler = handler(operations.getDiagnosis, async ({ caller }, database) => {
  requireAdmin(caller);
  const facts = await database.read(caller.id, (sql) => readFacts(sql, database));
  return { version: VERSION, time: new Date(facts.now).toISOString(), concerns: concernsOf(facts) };
});
