import type { PendingQuery, Row } from 'postgres';
import { objectOf } from '../../../shared/api/grant-scope.js';
import type { Stage, StageChange, StageEvent } from '../../../shared/api/stages.js';
import { formatIdentity, packageKey } from '../../../shared/packages/identity.js';
import { type Holder, permitted } from '../../identity/index.js';
import type { Actor, Queries, Transaction } from '../../platform/index.js';
import { isChoosable, type PackageName } from '../packages.js';
import { settleRollouts, type StageName, wakeWatchers } from './rollouts.js';

// What each stage serves follows from its stack and its versions. Whatever changes those settles the stage here, in the
// same transaction, so that no change goes without its line of history and its event.

type Fragment = PendingQuery<Row[]>;
type Served = NonNullable<StageChange['serves']>;

export const SEE_STAGES = ['list', 'promote'] as const;
const LISTED_STAGES = 20;

export interface Cause {
  actor: Actor;
  action: StageChange['action'];
  reason?: string | undefined;
  /** The version that was put into the stack or taken out. That gets a line even if the stage serves what it did. */
  moved?: Served;
}

interface Settling extends StageName, PackageName {
  repositoryId: number;
  repository: string;
  served: Served | null;
  serves: Served | null;
  hadPreviousId: string | null;
  previousId: string | null;
}

/** The ids of the version that a stage's stack gives a download, and of the one beneath it. */
export function topTwo(sql: Queries, packageId: Fragment, stage: Fragment): Fragment {
  return sql`array(
    select a.id from (select artifact_id, position from stages where package_id = ${packageId} and stage = ${stage} order by position desc) s,
      lateral (select id from artifacts a where id = s.artifact_id and deleted_at is null and ${isChoosable(sql)} limit 1) a
    order by s.position desc limit 2)`;
}

/** The stages that have one of these versions in their stack, or are rolling it out. */
export async function stagesHolding(sql: Queries, artifactIds: readonly string[]): Promise<StageName[]> {
  if (artifactIds.length === 0) return [];
  return sql<StageName[]>`
    select package_id, stage collate "C" from stages where artifact_id = any(${artifactIds}::uuid[])
    union select package_id, stage from rollouts where artifact_id = any(${artifactIds}::uuid[]) order by 1, 2`;
}

export async function stagesServing(sql: Queries, artifactId: string): Promise<string[]> {
  const rows = await sql<
    { stage: string }[]
  >`select stage from stage_states where served_id = ${artifactId} order by stage`;
  return rows.map(({ stage }) => stage);
}

/** For a listing, which names no more than a few for each version. */
export async function someStagesServing(sql: Queries, artifactIds: readonly string[]): Promise<Map<string, string[]>> {
  const rows = await sql<{ id: string; stages: string[] }[]>`
    select id, array(select stage from stage_states where served_id = id order by stage limit ${LISTED_STAGES}) as stages
    from unnest(${artifactIds}::uuid[]) id`;
  return new Map(rows.map(({ id, stages }) => [id, stages]));
}

/** The stages in which a version that is passed over lies above the one that is served. */
export async function stagesToppedBy(sql: Queries, artifactId: string): Promise<string[]> {
  const rows = await sql<{ stage: string }[]>`
    select stage from stages s where artifact_id = ${artifactId} and position > coalesce((
      select position from stages where stage = s.stage
        and artifact_id = (select served_id from stage_states t where t.package_id = s.package_id and t.stage = s.stage)), 0)
    order by stage`;
  return rows.map(({ stage }) => stage);
}

function readSettlings(sql: Queries, stages: readonly StageName[]): Promise<Settling[]> {
  return sql<Settling[]>`
    select g."packageId" as package_id, g.stage, p.*, t.served, t.previous_id as had_previous_id, top.ids[2] as previous_id,
      (select json_build_object('id', id, 'version', version) from artifacts where id = top.ids[1]) as serves
    from json_to_recordset(${JSON.stringify(stages)}::text::json) as g ("packageId" bigint, stage text)
      cross join lateral (
        select repository_id, (select name from repositories where id = repository_id) as repository, package_group as group, name
        from packages where id = g."packageId" limit 1) p
      cross join lateral (select ${topTwo(sql, sql`g."packageId"`, sql`g.stage`)} as ids offset 0) top
      left join lateral (
        select previous_id, case when served_id is not null then json_build_object('id', served_id, 'version', served_version) end as served
        from stage_states where package_id = g."packageId" and stage = g.stage limit 1) t on true`;
}

function hasShifted({ served, serves }: Settling): boolean {
  return served?.id !== serves?.id;
}

export async function settleStages(tx: Transaction, cause: Cause, stages: readonly StageName[]): Promise<void> {
  if (stages.length === 0) return;
  const all = await readSettlings(tx.sql, stages);
  await writeSettlings(tx, cause, all);
  await Promise.all([settleRollouts(tx, cause.actor, stages), wakeWatchers(tx.sql, all)]);
}

async function writeSettlings(tx: Transaction, cause: Cause, all: readonly Settling[]): Promise<void> {
  const { sql } = tx;
  const { actor, action, reason, moved } = cause;
  const changed = all.filter((each) => hasShifted(each) || each.hadPreviousId !== each.previousId);
  const lines = all
    .filter((each) => moved !== undefined || hasShifted(each))
    .map((each) => ({
      ...each,
      subject: moved ?? (action === 'reinstated' ? each.serves : (each.served ?? each.serves)),
    }));
  if (changed.length + lines.length === 0) return;
  await sql`
    with states as (
      insert into stage_states as t (package_id, stage, served_id, served_version, previous_id, changed_by)
      select "packageId", stage, (serves ->> 'id')::uuid, serves ->> 'version', "previousId", ${actor.name}
      from json_to_recordset(${JSON.stringify(changed)}::text::json) as c ("packageId" bigint, stage text, serves json, "previousId" uuid)
      on conflict (package_id, stage) do update set
        served_id = excluded.served_id, served_version = excluded.served_version, previous_id = excluded.previous_id, version = excluded.version,
        changed_by = case when t.served_id is distinct from excluded.served_id then excluded.changed_by else t.changed_by end,
        changed_at = case when t.served_id is distinct from excluded.served_id then excluded.changed_at else t.changed_at end,
        modified = case when t.served_id is distinct from excluded.served_id then next_modified(t.modified) else t.modified end
    )
    insert into stage_history (package_id, stage, action, artifact_id, version, actor, reason, outcome)
    select "packageId", stage, ${action}, (subject ->> 'id')::uuid, subject ->> 'version', ${actor.name}, ${reason ?? null},
      json_build_object('serves', serves)
    from json_to_recordset(${JSON.stringify(lines)}::text::json) as l ("packageId" bigint, stage text, subject json, serves json)`;

  for (const { repositoryId, repository, group, name, stage, served, serves } of all.filter(hasShifted)) {
    tx.record({
      actor,
      type: 'stage.changed',
      repository: { id: repositoryId, name: repository },
      object: formatIdentity({ group, name }),
      guard: objectOf({ kind: 'package', group, name }),
      data: { group, name, stage, action, serves, served, actor: actor.name, reason } satisfies StageEvent,
    });
  }
}

interface StageRow extends Omit<Stage, 'changedAt' | 'rollout'> {
  key: string;
  rollout: Stage['rollout'] | null;
  changedAt: Date;
}

export function showStage({ key, changedAt, rollout, ...stage }: StageRow): Stage {
  const shown = rollout && { rollout: { ...rollout, startedAt: new Date(rollout.startedAt).toISOString() } };
  return { ...stage, ...shown, changedAt: changedAt.toISOString() };
}

/** Begins a query for `StageRow`s: the states `t` of the packages `p`. */
export function selectStages(sql: Queries): Fragment {
  const staged = (id: Fragment): Fragment => sql`(
    select json_strip_nulls(json_build_object('id', a.id, 'version', a.version, 'size', b.size::text, 'sha256', b.sha256,
      'status', a.status, 'flagged', nullif(a.flag is not null, false)))
    from artifacts a join blobs b on b.id = a.blob_id where a.id = ${id})`;
  return sql`
    select (select name from repositories where id = p.repository_id) as repository, p.package_group as group, p.name, p.key, t.stage,
      ${staged(sql`t.served_id`)} as serves, ${staged(sql`t.previous_id`)} as previous, t.changed_by, t.changed_at, t.version,
      (select json_build_object('artifact', ${staged(sql`o.artifact_id`)}, 'percent', o.percent, 'steps', o.steps, 'maxFailures', o.max_failures,
          'halted', o.halted, 'startedBy', o.actor ->> 'name', 'startedAt', o.started_at)
        from rollouts o where o.package_id = t.package_id and o.stage = t.stage) as rollout
    from packages p join stage_states t on t.package_id = p.id`;
}

export async function readStage(
  sql: Queries,
  repository: { id: number; name: string },
  { group, name, stage }: PackageName & { stage: string },
): Promise<Stage> {
  const [row] = await sql<StageRow[]>`
    ${selectStages(sql)} where p.repository_id = ${repository.id} and p.key = ${packageKey({ group, name })} and t.stage = ${stage}`;
  const unused = { serves: null, previous: null, changedBy: null, changedAt: null, version: 0 };
  return row ? showStage(row) : { repository: repository.name, group, name, stage, ...unused };
}

/** The stages that hold one of the selected artifacts. */
export async function readStagesHolding(sql: Queries, artifactIds: Fragment, limit: number): Promise<Stage[]> {
  const rows = await sql<StageRow[]>`
    select found.* from (select distinct package_id, stage from stages where artifact_id = any(array(${artifactIds})) limit ${limit}) held,
      lateral (${selectStages(sql)} where p.id = held.package_id and t.stage = held.stage limit 1) found
    order by repository, key, stage`;
  return rows.map(showStage);
}

/** The stages of the packages that the caller may list or promote, after a package's key and a stage. */
export function repositoryStagesAfter(
  sql: Queries,
  caller: Holder,
  { repositoryId, key, stage }: { repositoryId: number; key: string | undefined; stage: string | undefined },
  [afterKey, afterStage]: [string, string],
  limit: number,
): Promise<StageRow[]> {
  return sql<StageRow[]>`
    select found.* from (
      select id, guard_key from (select id, repository_id, null as path, key as guard_key from packages) a
      where repository_id = ${repositoryId} and guard_key >= ${afterKey} and ${permitted(sql, caller, SEE_STAGES)}
        ${key === undefined ? sql`` : sql`and guard_key = ${key}`} order by guard_key
    ) visible, lateral (
      ${selectStages(sql)} where p.id = visible.id and t.stage = coalesce(${stage ?? null}, t.stage)
        and t.stage > case p.key when ${afterKey} then ${afterStage} else '' end
      order by t.stage limit ${limit}
    ) found order by visible.guard_key, found.stage limit ${limit}`;
}
