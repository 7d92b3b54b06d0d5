import { randomUUID } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { Id } from '../../../shared/api/fields.js';
import { objectOf } from '../../../shared/api/grant-scope.js';
import { SluiceError } from '../../../shared/errors.js';
import { formatIdentity } from '../../../shared/packages/identity.js';
import { NOBODY, only, type Queries, type Transaction } from '../../platform/index.js';
import {
  type ArtifactRow,
  type AssetRow,
  findArtifacts,
  nameOfRow,
  recordArtifactChange,
  type VersionRow,
} from '../artifacts.js';
import { findAsset } from '../assets.js';
import { findSameJob, requireNoJobOn, type StepOutcome, type UndeleteTask } from '../bulk/jobs.js';
import type { ChangePlan, Survey } from '../bulk/requests.js';
import { guard, locateById } from '../locate.js';
import { findVersion } from '../packages.js';
import { requireSameAsBefore } from '../past-names.js';
import { settleStages, stagesHolding, stagesToppedBy } from '../releases/stage-states.js';
import { unstage } from '../releases/stages.js';
import type { Author } from '../repositories.js';
import { indexInSteps } from '../search/entries.js';
import { eventBytes, leadingIds, STEP_ARTIFACTS, STEP_BYTES, stepLimit } from '../steps.js';
import { findDeleted, isStillDeleted } from './deleted.js';
import { settlePaths } from './deletion.js';
import { requireRightToDelete } from './subtree.js';

export async function requireNameFree(sql: Queries, row: ArtifactRow): Promise<void> {
  const holder = await (row.kind === 'asset'
    ? findAsset(sql, row)
    : findVersion(sql, row.repositoryId, row, row.version));
  if (!holder || (holder.kind === 'asset' && row.kind === 'asset' && holder.lineage === row.lineage)) return;
  throw new SluiceError(
    'name_taken',
    `${nameOfRow(row)} was published anew since this was deleted. Delete or move that first.`,
  );
}

/** For one version, or revisions of files. The one that a job was asked for keeps its deletion, so that a repeat finds the rest. */
export async function bringBack(
  tx: Transaction,
  { caller, actor }: Author,
  rows: readonly ArtifactRow[],
  askedId: string | null = null,
): Promise<void> {
  const { sql } = tx;
  for (const row of rows) {
    await tx.space.requireQuota(row, row.size);
    tx.space.adjust(row, { used: row.size });
    recordArtifactChange(tx, actor, 'artifact.undeleted', row);
  }
  const ids = rows.map(({ id }) => id);
  await sql`update artifacts set deleted_at = null, deletion_id = case id when ${askedId}::uuid then deletion_id end
    where id = any(${ids}::uuid[])`;
  await settlePaths(sql, rows);
  await indexInSteps(tx, caller.id, ids);
}

/** It keeps its places beneath the versions that stages serve, and leaves the stages that it would take over. */
async function bringBackVersion(tx: Transaction, author: Author, row: VersionRow): Promise<void> {
  const { sql } = tx;
  const cause = { actor: author.actor, action: 'unstaged', reason: 'It was undeleted, which stages nothing' } as const;
  await bringBack(tx, author, [row]);
  await unstage(tx, cause, row, await stagesToppedBy(sql, row.id));
  await settleStages(tx, cause, await stagesHolding(sql, [row.id]));
}

/** The revisions `a` that are still to come back. What shares a time was one transaction's, and so is never much. */
function deletedTogether(sql: Queries, repositoryId: number, task: UndeleteTask): PendingQuery<Row[]> {
  const together =
    task.deletionId === null
      ? sql`(select * from artifacts where repository_id = ${repositoryId} and deleted_at = ${task.deletedAt}::text::timestamptz offset 0) a where`
      : sql`artifacts a where deletion_id = ${task.deletionId} and ${isStillDeleted(sql)} and`;
  return sql`${together} lineage = ${task.lineage} and revision < ${task.belowRevision}::bigint`;
}

/** As many of the first revisions of an ordered query as one step can take. */
export async function stepOfDeleted(
  sql: Queries,
  ordered: PendingQuery<Row[]>,
): Promise<{ rows: AssetRow[]; isAll: boolean }> {
  const found = await sql<{ id: string }[]>`select id from ${ordered} ${stepLimit(sql, STEP_ARTIFACTS + 1)}`;
  const ids = await leadingIds(
    sql,
    found.slice(0, STEP_ARTIFACTS).map(({ id }) => id),
    STEP_BYTES,
    eventBytes(sql),
  );
  return {
    rows: await findDeleted<AssetRow>(sql, ids.reverse()),
    isAll: ids.length === found.length,
  };
}

/** Revisions come back from the latest down, so a file that is half done has the right current one. */
function nextRevisions(sql: Queries, repositoryId: number, task: UndeleteTask): ReturnType<typeof stepOfDeleted> {
  return stepOfDeleted(sql, sql`${deletedTogether(sql, repositoryId, task)} order by revision desc`);
}

/** A revision that is back has no time of deletion, so those that share only a time get an id before the first one is. */
async function withDeletionId(sql: Queries, repositoryId: number, task: UndeleteTask): Promise<UndeleteTask> {
  if (task.deletionId !== null) return task;
  const deletionId = randomUUID();
  await sql`
    update artifacts set deletion_id = ${deletionId} where id = any(array(select id from ${deletedTogether(sql, repositoryId, task)}))`;
  return { ...task, deletionId };
}

export async function undeleteSome(tx: Transaction, author: Author, task: UndeleteTask): Promise<StepOutcome> {
  const { sql } = tx;
  requireRightToDelete(author, task.path);
  const [named] = await findArtifacts<AssetRow>(sql, [task.artifactId], sql`true`);
  if (named && (named.path !== task.path || named.lineage !== task.lineage))
    throw new SluiceError(
      'artifact_not_found',
      `${JSON.stringify(task.path)} has been moved. Undelete its revisions at the new path.`,
    );
  const { rows } = await nextRevisions(sql, author.repository.id, task);
  const [lowest] = rows;
  if (!lowest) return { artifacts: 0 };
  await requireNameFree(sql, lowest);
  const next = await withDeletionId(sql, author.repository.id, task);
  await bringBack(tx, author, rows, task.artifactId);
  return { artifacts: rows.length, next: { ...next, belowRevision: lowest.revision } };
}

export async function surveyUndeletion(
  sql: Queries,
  repositoryId: number,
  revisions: PendingQuery<Row[]>,
): Promise<Survey> {
  const owners = await sql<{ principalId: number | null; count: number; bytes: number }[]>`
    select principal_id, count(*), sum((select size from blobs where id = a.blob_id))::bigint as bytes
    from ${revisions} group by principal_id`;
  const sum = (figure: 'count' | 'bytes'): number => owners.reduce((total, owner) => total + owner[figure], 0);
  return {
    total: sum('count'),
    async confirm({ space }) {
      await space.requireQuota({ ...NOBODY, repositoryId }, sum('bytes'));
      for (const { principalId, bytes } of owners) await space.requireQuota({ ...NOBODY, principalId }, bytes);
    },
  };
}

async function taskFor(sql: Queries, { id, path, lineage }: AssetRow): Promise<UndeleteTask> {
  const deletion = only(
    await sql<Pick<UndeleteTask, 'deletionId' | 'deletedAt'>[]>`
      select deletion_id, to_json(deleted_at) as deleted_at from artifacts where id = ${id}`,
  );
  return { kind: 'undelete', artifactId: id, path, lineage, ...deletion, belowRevision: Number.MAX_SAFE_INTEGER };
}

export async function planUndeletion(tx: Transaction, author: Author, id: string): Promise<ChangePlan> {
  const { sql } = tx;
  const { caller, repository } = author;
  const access = { caller, repository, actions: ['delete'] } as const;
  const [found] = Id.safeParse(id).success ? await findDeleted(sql, [id]) : [];
  const deleted = found?.repositoryId === repository.id ? found : undefined;
  if (deleted) guard(access, objectOf(deleted), 'artifact with this id');
  const row = deleted ?? (await locateById(sql, access, id));
  const name = row.kind === 'asset' ? `/${row.path}` : `:${formatIdentity(row)}`;
  const about = { author, kind: 'undelete', description: `Undelete ${repository.name}${name}` } as const;

  if (row.kind === 'package') {
    if (!deleted) return { ...about, done: { artifacts: 0 } };
    await requireNameFree(sql, row);
    await requireSameAsBefore(sql, repository, row, row.sha256);
    await bringBackVersion(tx, author, row);
    return { ...about, done: { artifacts: 1 } };
  }
  const task = await taskFor(sql, row);
  const running = await findSameJob(sql, author, task);
  if (running) return { ...about, running };
  const { rows, isAll } = await nextRevisions(sql, repository.id, task);
  if (rows.length === 0) return { ...about, done: { artifacts: 0 } };
  await requireNoJobOn(sql, repository.id, [row.path]);
  await requireNameFree(sql, row);
  if (!isAll)
    return {
      ...about,
      task,
      survey: (read) => read((sql) => surveyUndeletion(sql, repository.id, deletedTogether(sql, repository.id, task))),
    };
  await bringBack(tx, author, rows);
  return { ...about, done: { artifacts: rows.length } };
}
