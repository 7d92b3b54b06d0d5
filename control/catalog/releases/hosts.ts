import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import { Text } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import type { Host, HostReport, HostState, RolloutStatus } from '../../../shared/api/rollouts.js';
import type { Stage } from '../../../shared/api/stages.js';
import { SluiceError } from '../../../shared/errors.js';
import { FORGOTTEN_HOST_DAYS, MAX_HOSTS } from '../../../shared/limits.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { type Handler, readHandler, searchHandler, writeHandler } from '../../identity/index.js';
import { decodeCursor, only, pageFrom, type Queries } from '../../platform/index.js';
import { openPackage } from '../locate.js';
import { packageIdOf, type PackageName } from '../packages.js';
import { isHeardFrom, rankOf } from './rollouts.js';
import { readStage, SEE_STAGES } from './stage-states.js';
import { requireKnown } from './stages.js';

// What the agents of a stage have reported, and how that compares with what they should run.

type Fragment = PendingQuery<Row[]>;

const COUNTED_VERSIONS = 20;

export interface StageOfRepository extends PackageName {
  repositoryId: number;
  stage: string;
}

export interface Tally extends Record<HostState, number> {
  /** Watchers that fell silent around the last change, or have stopped since, which it may have caused. */
  lost: number;
}

/** Each host `h`, with its `state`, the version `wanted` of it, and whether that is the rollout's: `in_rollout`. */
function selectHosts(sql: Queries, of: StageOfRepository): Fragment {
  const changedAt = (): Fragment => sql`coalesce(o.started_at, t.changed_at)`;
  const isLost = sql`(h.watching and ${isHeardFrom(sql, changedAt())} or h.has_stopped and h.reported_at > ${changedAt()})`;
  return sql`
    select h.*, who.principal, given.in_rollout, want.version as wanted, ${isLost} as is_recent,
      case when h.failed_staging = want.staging then 'failed'
        when h.running_id is not distinct from coalesce(want.id, h.running_id) and (not h.watching or ${isHeardFrom(sql)}) then 'current'
        when ${isHeardFrom(sql)} and not h.has_stopped then 'pending' else 'silent' end as state
    from (
      select *, (select position from stages where artifact_id = served_id and stage = ${of.stage}) as staging
      from stage_states where package_id = ${packageIdOf(sql, of.repositoryId, of)} and stage = ${of.stage} offset 0
    ) t
      left join rollouts o using (package_id, stage)
      join hosts h on h.package_id = ${packageIdOf(sql, of.repositoryId, of)} and h.stage = ${of.stage}
      join (select id, name as principal from principals) who on who.id = h.principal_id,
      lateral (select (h.rank <= o.cutoff and (o.halted is null or h.running_id = o.artifact_id or h.failed_staging = o.staging)) is true as in_rollout) given,
      lateral (
        select case when in_rollout then o.artifact_id else t.served_id end as id,
          case when in_rollout then o.staging else t.staging end as staging,
          case when in_rollout then o.version else t.served_version end as version) want`;
}

export async function countHosts(sql: Queries, of: StageOfRepository, which: 'all' | 'in rollout'): Promise<Tally> {
  const count = (state: HostState): Fragment => sql`count(*) filter (where state = ${state}) as ${sql(state)}`;
  return only(
    await sql<Tally[]>`
      select ${count('current')}, ${count('pending')}, ${count('failed')}, ${count('silent')},
        count(*) filter (where state = 'silent' and is_recent) as lost
      from (${selectHosts(sql, of)}) h where ${which === 'all'} or in_rollout`,
  );
}

async function countVersions(sql: Queries, of: StageOfRepository): Promise<RolloutStatus['versions']> {
  return sql<RolloutStatus['versions']>`
    select running_version as version, count(*) as hosts from hosts
    where package_id = ${packageIdOf(sql, of.repositoryId, of)} and stage = ${of.stage} group by 1 order by 2 desc, 1 limit ${COUNTED_VERSIONS}`;
}

/** Silent hosts hold nothing up, unless the change itself may have silenced them. Success needs one host that has succeeded. */
export function outcomeOf({ current, pending, failed, lost }: Tally, maxFailures: number): RolloutStatus['outcome'] {
  if (failed > maxFailures) return 'failed';
  if (pending + lost > 0) return 'waiting';
  if (current > 0) return 'succeeded';
  return failed > 0 ? 'failed' : 'waiting';
}

async function outcomeOfStage(
  sql: Queries,
  of: StageOfRepository,
  { rollout, serves }: Stage,
  all: Tally,
): Promise<RolloutStatus['outcome']> {
  if (!rollout) {
    const [staged] = await sql<{ maxFailures: number }[]>`
      select max_failures from stages where artifact_id = ${serves?.id ?? null} and stage = ${of.stage}`;
    return outcomeOf(all, staged?.maxFailures ?? 0);
  }
  if (rollout.halted !== null) return 'failed';
  const outcome = outcomeOf(await countHosts(sql, of, 'in rollout'), rollout.maxFailures);
  return outcome === 'succeeded' && rollout.percent === rollout.steps.at(-1) ? outcome : 'waiting';
}

/** Its commit waits for neither the disk nor a standby, since the next report makes up for a lost one. */
async function saveReport(
  sql: Queries,
  principalId: number,
  of: StageOfRepository & { host: string },
  { running, failure, watching }: HostReport,
): Promise<void> {
  const { stage, host } = of;
  const own = sql`package_id = t.package_id and stage = t.stage and principal_id = ${principalId}`;
  const [found] = await sql<{ isSaved: boolean }[]>`
    with t as (select package_id, stage from stage_states where package_id = ${packageIdOf(sql, of.repositoryId, of)} and stage = ${stage}),
    saved as (
      insert into hosts (package_id, stage, principal_id, host, rank, watching, running_id, running_version, failed_staging, failed_version, problem)
      select package_id, stage, ${principalId}, ${host}, ${rankOf(of, host)}, ${watching}, ${running?.id ?? null}, ${running?.version ?? null},
        ${failure?.staging ?? null}::text::bigint, ${failure?.version ?? null}, ${failure?.problem ?? null}
      from t where case when (select true from hosts where ${own} and host = ${host}) then true
        else (select count(*) from hosts where ${own}) < ${MAX_HOSTS} end
      on conflict (package_id, stage, principal_id, host) do update set
        (watching, running_id, running_version, failed_staging, failed_version, problem, reported_at) = (excluded.watching, excluded.running_id,
          excluded.running_version, excluded.failed_staging, excluded.failed_version, excluded.problem, excluded.reported_at),
        has_stopped = hosts.watching and not excluded.watching
      returning host
    )
    select exists (select from saved) as is_saved, set_config('synchronous_commit', 'off', true) from t`;
  if (!found) throw new SluiceError('artifact_not_found', `No version of ${formatIdentity(of)} has been in ${stage}.`);
  if (!found.isSaved)
    throw new SluiceError('too_many', `A principal may report for up to ${MAX_HOSTS} hosts in one stage.`);
}

interface HostRow extends Omit<Host, 'running' | 'reportedAt'> {
  principalId: number;
  runningId: string | null;
  runningVersion: string;
  reportedAt: Date;
}

function showHost({ host, principal, state, runningId, runningVersion, wanted, problem, reportedAt }: HostRow): Host {
  const running = runningId === null ? null : { id: runningId, version: runningVersion };
  const why = state === 'failed' ? problem : null;
  return { host, principal, state, running, wanted, problem: why, reportedAt: reportedAt.toISOString() };
}

function hostsAfter(
  sql: Queries,
  of: StageOfRepository & { state?: HostState | undefined },
  [principalId, host]: [number, string],
  limit: number,
): Promise<HostRow[]> {
  return sql<HostRow[]>`
    select * from (${selectHosts(sql, of)}) h
    where (principal_id, host) > (${principalId}, ${host}) and state = coalesce(${of.state ?? null}, state)
    order by principal_id, host limit ${limit}`;
}

async function deleteHosts(sql: Queries, of: StageOfRepository & { host: string }): Promise<number> {
  const { count } = await sql`
    delete from hosts where package_id = ${packageIdOf(sql, of.repositoryId, of)} and stage = ${of.stage} and host = ${of.host}`;
  return count;
}

export async function forgetOldHosts(sql: Queries): Promise<void> {
  await sql`delete from hosts where reported_at < now() - make_interval(days => ${FORGOTTEN_HOST_DAYS})`;
}

export const hostHandlers: Handler[] = [
  readHandler(operations.reportHost, async (call, sql) => {
    const { repository } = await openPackage(sql, call, ['read']);
    await saveReport(sql, call.caller.id, { repositoryId: repository.id, ...call.query }, call.body);
    return undefined;
  }),

  writeHandler(operations.forgetHost, async (call, tx) => {
    const { actor, query } = call;
    const { repository } = await openPackage(tx.sql, call, ['promote']);
    if ((await deleteHosts(tx.sql, { repositoryId: repository.id, ...query })) > 0)
      tx.record({ actor, type: 'host.forgotten', repository, object: query.host, data: query, auditOnly: true });
    return undefined;
  }),

  searchHandler(operations.getRollout, async (call, sql) => {
    const { repository } = await openPackage(sql, call, SEE_STAGES);
    const of = { repositoryId: repository.id, ...call.query };
    const stage = await readStage(sql, repository, of);
    await requireKnown(sql, repository, stage);
    const tally = await countHosts(sql, of, 'all');
    const { lost, ...hosts } = tally;
    return {
      stage,
      outcome: await outcomeOfStage(sql, of, stage, tally),
      hosts,
      versions: await countVersions(sql, of),
    };
  }),

  searchHandler(operations.listHosts, async (call, sql) => {
    const { after, limit } = call.query;
    const { repository } = await openPackage(sql, call, SEE_STAGES);
    const last = decodeCursor(z.tuple([z.int32(), Text]), after) ?? [0, ''];
    const rows = await hostsAfter(sql, { repositoryId: repository.id, ...call.query }, last, limit + 1);
    return pageFrom(rows, limit, (row) => [row.principalId, row.host], showHost);
  }),
];
