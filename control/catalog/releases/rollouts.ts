import { createHash } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { HOST_SILENT_SECONDS } from '../../../shared/limits.js';
import { formatIdentity, packageKey } from '../../../shared/packages/identity.js';
import { type Actor, notifyAll, only, type Queries, type Transaction } from '../../platform/index.js';
import type { VersionRow } from '../artifacts.js';
import { isChoosable, type PackageName } from '../packages.js';

// A rollout gives a version to the hosts with the lowest ranks. It is not in the stage's stack, so a plain download by
// stage gets the served version until the rollout has reached all hosts.

type Fragment = PendingQuery<Row[]>;

const RANK_BYTES = 6;

export interface StageName {
  packageId: number;
  stage: string;
}

/** A stage as its users name it. */
export interface NamedStage extends PackageName {
  repository: string;
  stage: string;
}

export interface RolloutRow extends StageName, NamedStage {
  repositoryId: number;
  artifactId: string;
  version: string;
  staging: number;
  steps: number[];
  percent: number;
  cutoff: number;
  maxFailures: number;
  halted: string | null;
  actor: Actor;
  reason: string | null;
}

export interface RolloutPlan {
  steps: number[];
  maxFailures: number;
  reason: string | undefined;
}

/** A host's place in the order in which a stage's hosts get a version. It is the same in every rollout. */
export function rankOf(stage: Omit<NamedStage, 'repository'>, host: string): number {
  return createHash('sha256')
    .update(`${packageKey(stage)} ${stage.stage} ${host}`)
    .digest()
    .readUIntBE(0, RANK_BYTES);
}

export function topicOf(stage: NamedStage): string {
  return `stage ${stage.repository} ${packageKey(stage)} ${stage.stage}`;
}

export function wakeWatchers(sql: Queries, stages: readonly NamedStage[]): Promise<void> {
  return notifyAll(sql, stages.map(topicOf));
}

export function isHeardFrom(sql: Queries, since = sql`now()`): Fragment {
  return sql`h.reported_at > ${since} - make_interval(secs => ${HOST_SILENT_SECONDS})`;
}

/** Begins a query for `RolloutRow`s, which are `o`. */
export function selectRollouts(sql: Queries): Fragment {
  return sql`
    select o.*, p.* from rollouts o, lateral (
      select repository_id, (select name from repositories where id = repository_id) as repository, package_group as group, name
      from packages where id = o.package_id limit 1) p`;
}

export async function findRollout(sql: Queries, { packageId, stage }: StageName): Promise<RolloutRow | undefined> {
  return (await sql<RolloutRow[]>`${selectRollouts(sql)} where o.package_id = ${packageId} and o.stage = ${stage}`)[0];
}

export async function stagesRollingOut(sql: Queries, artifactId: string): Promise<string[]> {
  const rows = await sql<
    { stage: string }[]
  >`select stage from rollouts where artifact_id = ${artifactId} order by stage`;
  return rows.map(({ stage }) => stage);
}

/** The rank up to which lies this share of the hosts, rounded up. Watchers that are gone count only if there is no other host. */
export async function cutoffFor(sql: Queries, { packageId, stage }: StageName, percent: number): Promise<number> {
  const share = sql`percentile_disc(${percent}::float8 / 100 - 1e-9) within group (order by rank)`;
  const { cutoff } = only(
    await sql<{ cutoff: number | null }[]>`
      select coalesce(${share} filter (where not has_stopped and (not watching or ${isHeardFrom(sql)})), ${share}) as cutoff
      from hosts h where package_id = ${packageId} and stage = ${stage}`,
  );
  return cutoff ?? Math.floor((percent / 100) * 256 ** RANK_BYTES);
}

async function announce(
  tx: Transaction,
  actor: Actor,
  verb: 'started' | 'advanced' | 'halted' | 'ended',
  rollout: RolloutRow,
  reason?: string,
): Promise<void> {
  const { repositoryId, repository, packageId, group, name, stage, artifactId, version, percent } = rollout;
  tx.record({
    actor,
    type: `rollout.${verb}`,
    repository: { id: repositoryId, name: repository },
    object: formatIdentity({ group, name, version }),
    artifactId,
    guard: objectOf({ kind: 'package', group, name }),
    data: { group, name, stage, version, percent, actor: actor.name, reason },
  });
  await tx.sql`update stage_states set version = default where package_id = ${packageId} and stage = ${stage}`;
  await wakeWatchers(tx.sql, [rollout]);
}

/** Takes the place of the stage's rollout. One of the same version goes on with the new plan, and its failed hosts try again. */
export async function startRollout(
  tx: Transaction,
  actor: Actor,
  row: VersionRow,
  stage: string,
  { steps, maxFailures, reason }: RolloutPlan,
): Promise<void> {
  const { sql } = tx;
  const name = { packageId: row.packageId, stage };
  const before = await findRollout(sql, name);
  const running = before?.artifactId === row.id && before.halted === null ? before : undefined;
  if (running?.maxFailures === maxFailures && String(running.steps) === String(steps)) return;
  if (before && before.artifactId !== row.id) await endRollout(tx, actor, before, `${row.version} takes its place`);

  const [percent = 100] = steps;
  const columns = {
    ...{ package_id: row.packageId, stage, artifact_id: row.id, version: row.version },
    ...{ steps: sql`${steps}::int[]`, percent, max_failures: maxFailures, reason: reason ?? null },
    cutoff: Math.max(await cutoffFor(sql, name, percent), running && running.percent <= percent ? running.cutoff : 0),
    staging: sql`nextval(pg_get_serial_sequence('stages', 'position'))`,
    actor: sql`${JSON.stringify(actor)}::text::json`,
  };
  await sql`insert into stage_states (package_id, stage, changed_by) values (${row.packageId}, ${stage}, ${actor.name}) on conflict do nothing`;
  await sql`delete from rollouts where package_id = ${row.packageId} and stage = ${stage}`;
  await sql`insert into rollouts ${sql(columns)}`;
  const started = await findRollout(sql, name);
  if (started) await announce(tx, actor, 'started', started, reason);
}

export async function advanceRollout(tx: Transaction, rollout: RolloutRow, percent: number): Promise<void> {
  const cutoff = Math.max(rollout.cutoff, await cutoffFor(tx.sql, rollout, percent));
  await tx.sql`
    update rollouts set percent = ${percent}, cutoff = ${cutoff} where package_id = ${rollout.packageId} and stage = ${rollout.stage}`;
  await announce(tx, rollout.actor, 'advanced', { ...rollout, percent });
}

export async function haltRollout(tx: Transaction, actor: Actor, rollout: RolloutRow, why: string): Promise<void> {
  await tx.sql`update rollouts set halted = ${why} where package_id = ${rollout.packageId} and stage = ${rollout.stage}`;
  await announce(tx, actor, 'halted', rollout, why);
}

/** Its hosts then get what the stage serves. */
export async function endRollout(tx: Transaction, actor: Actor, rollout: RolloutRow, why: string): Promise<void> {
  await tx.sql`delete from rollouts where package_id = ${rollout.packageId} and stage = ${rollout.stage}`;
  await announce(tx, actor, 'ended', rollout, why);
}

/** For stages that have been settled. Ends the rollouts whose version they now serve, or could no longer serve. */
export async function settleRollouts(tx: Transaction, actor: Actor, stages: readonly StageName[]): Promise<void> {
  const { sql } = tx;
  const over = await sql<(RolloutRow & { isServed: boolean })[]>`
    select * from (
      select found.*, found.artifact_id = (select served_id from stage_states where package_id = g."packageId" and stage = g.stage) as is_served
      from json_to_recordset(${JSON.stringify(stages)}::text::json) as g ("packageId" bigint, stage text),
        lateral (${selectRollouts(sql)} where o.package_id = g."packageId" and o.stage = g.stage limit 1) found
    ) o where is_served or (select true from artifacts a where a.id = o.artifact_id and a.deleted_at is null and ${isChoosable(sql)}) is null`;
  for (const rollout of over) {
    const why = rollout.isServed ? 'The stage serves it now' : 'It can no longer be served';
    await endRollout(tx, actor, rollout.isServed ? { ...rollout, percent: 100 } : rollout, why);
  }
}
