import { z } from 'zod';
import { Text } from '../../../shared/api/fields.js';
import { type Operations, operations } from '../../../shared/api/operations.js';
import type { Stage, StageChange } from '../../../shared/api/stages.js';
import { SluiceError } from '../../../shared/errors.js';
import { type Conditions, listsTag } from '../../../shared/etags.js';
import { MAX_STAGES_PER_VERSION } from '../../../shared/limits.js';
import { formatIdentity, packageKey } from '../../../shared/packages/identity.js';
import {
  type Call,
  type Handler,
  holds,
  readHandler,
  requireRight,
  searchHandler,
  writeHandler,
} from '../../identity/index.js';
import { decodeCursor, only, pageFrom, type Queries, type Transaction } from '../../platform/index.js';
import {
  type ArtifactRow,
  findArtifacts,
  pageOfArtifacts,
  readArtifactPage,
  recordArtifactChange,
  selectArtifacts,
  showVersion,
  type VersionRow,
} from '../artifacts.js';
import { locateVersion, openArtifact, openPackage, quarantined, SEE, type RepositoryAccess } from '../locate.js';
import { packageIdOf, type PackageName } from '../packages.js';
import { openRepository, type RepositoryRow, withRules } from '../repositories.js';
import { declaredStage, requireGates } from './gates.js';
import { endRollout, findRollout, haltRollout, startRollout } from './rollouts.js';
import {
  type Cause,
  readStage,
  repositoryStagesAfter,
  SEE_STAGES,
  settleStages,
  showStage,
  stagesHolding,
} from './stage-states.js';

function requireVersion(row: ArtifactRow): VersionRow {
  if (row.kind === 'package') return row;
  throw new SluiceError('invalid_request', 'This is an asset. Only package versions have stages.');
}

function requireServable(row: VersionRow): void {
  if (row.status === 'quarantined') throw quarantined(row);
  if (row.status === 'deprecated') {
    const message = `${formatIdentity(row)} is deprecated, so no stage would serve it. Clear its status first.`;
    throw new SluiceError('deprecated', message);
  }
  if (row.corrupt) {
    const message = `${formatIdentity(row)} has a corrupt entry, so no stage would serve it. Publish a new version.`;
    throw new SluiceError('entry_corrupt', message);
  }
}

async function recordStaging(tx: Transaction, cause: Cause, row: VersionRow, stages: readonly string[]): Promise<void> {
  const type = cause.action === 'staged' ? 'artifact.staged' : 'artifact.unstaged';
  for (const stage of stages) recordArtifactChange(tx, cause.actor, type, row, { stage });
  const { id, version, packageId } = row;
  await settleStages(
    tx,
    { ...cause, moved: { id, version } },
    stages.map((stage) => ({ packageId, stage })),
  );
}

async function requireRoom(sql: Queries, row: VersionRow, stage: string): Promise<void> {
  const others = (await stagesHolding(sql, [row.id])).filter((each) => each.stage !== stage);
  if (others.length < MAX_STAGES_PER_VERSION) return;
  throw new SluiceError(
    'too_many',
    `${formatIdentity(row)} is in ${MAX_STAGES_PER_VERSION} stages. Take it out of one first.`,
  );
}

/** A version that is on top already is staged anew only if a host has failed with it, which then tries again. */
export async function putOnStage(
  tx: Transaction,
  cause: Cause,
  row: VersionRow,
  stage: string,
  maxFailures = 0,
): Promise<void> {
  const { sql } = tx;
  const [top] = await sql<{ artifactId: string; hasFailed: boolean }[]>`
    select artifact_id, case when artifact_id = ${row.id} then exists (
      select from hosts where package_id = ${row.packageId} and stage = ${stage} and failed_staging = position) end as has_failed
    from (select * from stages where package_id = ${row.packageId} and stage = ${stage} order by position desc limit 1) s`;
  if (top?.artifactId !== row.id || top.hasFailed) {
    await requireRoom(sql, row, stage);
    await sql`
      insert into stages (artifact_id, stage, package_id, max_failures) values (${row.id}, ${stage}, ${row.packageId}, ${maxFailures})
      on conflict (artifact_id, stage) do update set position = default, max_failures = excluded.max_failures`;
    await recordStaging(tx, cause, row, [stage]);
  }
  const rollout = await findRollout(sql, { ...row, stage });
  if (rollout) await endRollout(tx, cause.actor, rollout, `${row.version} was staged`);
}

export async function unstage(
  tx: Transaction,
  cause: Cause,
  row: VersionRow,
  stages: readonly string[],
): Promise<void> {
  const left = await tx.sql<{ stage: string }[]>`
    delete from stages where artifact_id = ${row.id} and stage = any(${stages}::text[]) returning stage`;
  await recordStaging(
    tx,
    cause,
    row,
    left.map(({ stage }) => stage),
  );
}

/** Gives a stage that is about to be changed. It refuses an `If-Match` that is stale, and says what has changed. */
async function openStage(
  sql: Queries,
  { conditions }: { conditions: Conditions },
  repository: RepositoryRow,
  name: PackageName & { stage: string },
): Promise<Stage> {
  const current = await readStage(sql, repository, name);
  if (conditions.ifMatch !== undefined && !listsTag(conditions.ifMatch, `"${current.version}"`, 'strong')) {
    const { stage, serves, previous, rollout, changedBy, version } = current;
    const rest = rollout
      ? `the rollout of ${rollout.artifact.version} ${rollout.halted === null ? 'is' : 'has halted'} at ${rollout.percent}%`
      : `a rollback would leave ${previous?.version ?? 'nothing'}`;
    const message =
      `The stage ${stage} has changed since you looked. It serves ${serves?.version ?? 'nothing'}${changedBy ? `, as ${changedBy} left it` : ''}, ` +
      `and ${rest}. Its version is now "${version}". Nothing was changed.`;
    throw new SluiceError('precondition_failed', message, { details: { stage: current } });
  }
  return current;
}

/** For a change of a stage that exists. */
async function openStageOfBody(
  sql: Queries,
  call: Call<Operations['rollBackStage' | 'haltRollout']>,
): Promise<{
  access: RepositoryAccess;
  name: PackageName & { stage: string };
  reason: string | undefined;
  before: Stage;
}> {
  const { reason, ...name } = call.body;
  const access = await openPackage(sql, { ...call, query: name }, ['promote']);
  const before = await openStage(sql, call, access.repository, name);
  await requireKnown(sql, access.repository, before);
  return { access, name, reason, before };
}

/** A stage that is no longer declared can still be read and emptied. */
export async function requireKnown(sql: Queries, repository: RepositoryRow, { stage, version }: Stage): Promise<void> {
  if (version === 0) declaredStage(await withRules(sql, repository), stage);
}

/** For a list of a stage that has come out empty. */
async function explainEmpty(sql: Queries, repository: RepositoryRow, { stage, ...name }: StagesOf): Promise<void> {
  if (stage !== undefined) await requireKnown(sql, repository, await readStage(sql, repository, { ...name, stage }));
}

type StagesOf = PackageName & { stage?: string | undefined };
type StageChangeRow = Omit<StageChange, 'time' | 'serves'> & {
  position: number;
  time: Date;
  outcome: Pick<StageChange, 'serves'> | null;
};

function positionOf({ after }: { after?: string | undefined }): number {
  return decodeCursor(z.int(), after) ?? Number.MAX_SAFE_INTEGER;
}

function stagedBelow(
  sql: Queries,
  repositoryId: number,
  of: StagesOf,
  position: number,
  limit: number,
): Promise<(VersionRow & { stage: string; place: number; served: boolean })[]> {
  return readArtifactPage(
    sql,
    sql`
    select s.stage, s.position as place, found.*,
      exists (select from stage_states t where t.served_id = s.artifact_id and t.stage = s.stage) as served
    from (
      select * from stages
      where package_id = ${packageIdOf(sql, repositoryId, of)} and stage = coalesce(${of.stage ?? null}, stage) and position < ${position}
      order by position desc
    ) s, lateral (${selectArtifacts(sql)} where a.id = s.artifact_id limit 1) found
    order by s.position desc limit ${limit}`,
  );
}

async function stageChangesBelow(
  sql: Queries,
  repositoryId: number,
  of: StagesOf,
  position: number,
  limit: number,
): Promise<StageChangeRow[]> {
  return sql<StageChangeRow[]>`
    select position, stage, action, artifact_id, version, actor, reason, outcome, time from stage_history
    where package_id = ${packageIdOf(sql, repositoryId, of)} and stage = coalesce(${of.stage ?? null}, stage) and position < ${position}
    order by position desc limit ${limit}`;
}

export const stageHandlers: Handler[] = [
  writeHandler(operations.stageVersion, async (call, tx) => {
    const { sql } = tx;
    const {
      caller,
      actor,
      params: { stage },
      query: { reason, percent: steps, maxFailures },
    } = call;
    const { repository, row: found } = await openArtifact(sql, call, ['promote']);
    const row = requireVersion(found);
    if (maxFailures !== undefined && !steps)
      throw new SluiceError(
        'invalid_request',
        'maxFailures goes with percent, since only a rollout in steps can halt.',
      );
    declaredStage(await withRules(sql, repository), stage);
    const { serves } = await openStage(sql, call, repository, { ...row, stage });
    requireServable(row);
    await requireGates(sql, { caller, repository }, [stage], row);
    if (!steps || steps[0] === 100 || serves?.id === row.id)
      await putOnStage(tx, { actor, action: 'staged', reason }, row, stage, maxFailures);
    else {
      await requireRoom(sql, row, stage);
      await startRollout(tx, actor, row, stage, { steps, maxFailures: maxFailures ?? 0, reason });
    }
    return { ...showVersion(row), stage: await readStage(sql, repository, { ...row, stage }) };
  }),

  writeHandler(operations.unstageVersion, async (call, tx) => {
    const { sql } = tx;
    const {
      caller,
      actor,
      params: { stage },
      query: { reason },
    } = call;
    const { repository, row: found } = await openArtifact(sql, call, ['promote']);
    const row = requireVersion(found);
    await requireKnown(sql, repository, await openStage(sql, call, repository, { ...row, stage }));
    await requireGates(sql, { caller, repository }, [stage]);
    const rollout = await findRollout(sql, { ...row, stage });
    if (rollout?.artifactId === row.id) await endRollout(tx, actor, rollout, reason ?? 'It was taken out of the stage');
    await unstage(tx, { actor, action: 'unstaged', reason }, row, [stage]);
    return undefined;
  }),

  writeHandler(operations.rollBackStage, async (call, tx) => {
    const { sql } = tx;
    const { access, name, reason, before } = await openStageOfBody(sql, call);
    const [{ caller, actor }, { repository }] = [call, access];
    if (before.rollout && !before.serves) {
      const message = `The stage ${name.stage} has nothing to go back to. To end the rollout, take ${before.rollout.artifact.version} out of the stage.`;
      throw new SluiceError('nothing_earlier', message);
    }
    const served = await locateVersion(sql, access, name);
    await requireGates(sql, { caller, repository }, [name.stage]);
    const rollout = await findRollout(sql, { ...served, stage: name.stage });
    if (rollout) {
      await endRollout(tx, actor, rollout, reason ?? 'It was rolled back');
      return { ...showVersion(served), stage: await readStage(sql, repository, name) };
    }
    if (!before.previous) {
      const message = `${formatIdentity(served)} is all that the stage ${name.stage} could serve. Stage another version instead.`;
      throw new SluiceError('nothing_earlier', message);
    }
    await unstage(tx, { actor, action: 'rolled back', reason }, served, [name.stage]);
    return { ...showVersion(await locateVersion(sql, access, name)), stage: await readStage(sql, repository, name) };
  }),

  writeHandler(operations.haltRollout, async (call, tx) => {
    const { sql } = tx;
    const { access, name, reason, before } = await openStageOfBody(sql, call);
    const [{ caller, actor }, { repository }] = [call, access];
    if (!before.rollout) throw new SluiceError('no_rollout', `The stage ${name.stage} has no rollout to halt.`);
    await requireGates(sql, { caller, repository }, [name.stage]);
    const { packageId } = only(await findArtifacts<VersionRow>(sql, [before.rollout.artifact.id]));
    const rollout = await findRollout(sql, { packageId, stage: name.stage });
    if (rollout?.halted === null)
      await haltRollout(tx, actor, rollout, `${actor.name} halted it${reason ? `: ${reason}` : '.'}`);
    return readStage(sql, repository, name);
  }),

  readHandler(operations.getStage, async (call, sql) => {
    const { repository } = await openPackage(sql, call, SEE);
    const stage = await readStage(sql, repository, call.query);
    await requireKnown(sql, repository, stage);
    return stage;
  }),

  searchHandler(operations.listRepositoryStages, async ({ caller, params, query }, sql) => {
    const { group, name, stage, after, limit } = query;
    if (group && name === undefined) throw new SluiceError('invalid_request', 'group goes with name.');
    const key = name === undefined ? undefined : packageKey({ group, name });
    const repository = await openRepository(sql, caller, params.repository);
    if (!holds(caller, repository.id, 'promote', 'anywhere')) requireRight(caller, repository, 'list', 'anywhere');
    const last = decodeCursor(z.tuple([Text, Text]), after);
    const rows = await repositoryStagesAfter(
      sql,
      caller,
      { repositoryId: repository.id, key, stage },
      last ?? ['', ''],
      limit + 1,
    );
    if (rows.length === 0 && !last && stage !== undefined) declaredStage(await withRules(sql, repository), stage);
    return pageFrom(rows, limit, (row) => [row.key, row.stage], showStage);
  }),

  readHandler(operations.listStages, async (call, sql) => {
    const { query } = call;
    const { repository } = await openPackage(sql, call, SEE_STAGES);
    const rows = await stagedBelow(sql, repository.id, query, positionOf(query), query.limit + 1);
    if (rows.length === 0) await explainEmpty(sql, repository, query);
    return pageOfArtifacts(
      rows,
      query.limit,
      (row) => row.place,
      (row) => ({ stage: row.stage, artifact: showVersion(row), served: row.served }),
    );
  }),

  readHandler(operations.listStageHistory, async (call, sql) => {
    const { query } = call;
    const { repository } = await openPackage(sql, call, SEE_STAGES);
    const rows = await stageChangesBelow(sql, repository.id, query, positionOf(query), query.limit + 1);
    if (rows.length === 0) await explainEmpty(sql, repository, query);
    return pageFrom(
      rows,
      query.limit,
      (row) => row.position,
      ({ position, outcome, ...row }) => ({ ...row, ...outcome, time: row.time.toISOString() }),
    );
  }),
];
