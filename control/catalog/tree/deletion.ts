import { randomUUID } from 'node:crypto';
import { SluiceError } from '../../../shared/errors.js';
import type { Conditions } from '../../../shared/etags.js';
import type { Actor, Queries, Transaction } from '../../platform/index.js';
import { type ArtifactRow, findArtifacts, nameOfRow, recordArtifactChange, requireConditions } from '../artifacts.js';
import { type DeleteTask, findSameJob, isFolder, requireNoJobOn, type StepOutcome } from '../bulk/jobs.js';
import type { ChangePlan, ReadInTurn, Survey } from '../bulk/requests.js';
import { locateAsset } from '../locate.js';
import { settleStages, stagesHolding } from '../releases/stage-states.js';
import type { Author } from '../repositories.js';
import { noteDeletedFolder } from './deleted.js';
import {
  lastPositions,
  nextBatch,
  nothingAt,
  requireRightToDelete,
  type RevisionBatch,
  type RevisionsOfFile,
  surveyFiles,
} from './subtree.js';

const liveRevisions: RevisionsOfFile = (sql) =>
  sql`a.repository_id = f.repository_id and a.path = f.path and a.deleted_at is null`;

export async function requireUnreferenced(sql: Queries, rows: readonly ArtifactRow[]): Promise<void> {
  const [reference] = await sql<{ artifactId: string; key: string }[]>`
    select artifact_id, key from artifact_references where artifact_id = any(${rows.map((row) => row.id)}::uuid[]) limit 1`;
  const row = rows.find(({ id }) => id === reference?.artifactId);
  if (!reference || !row) return;
  const message = `${nameOfRow(row)} is referenced by ${JSON.stringify(reference.key)}. Remove the reference first.`;
  throw new SluiceError('referenced', message, { details: { ...reference } });
}

/** Points each of the artifacts' paths at its highest revision that is not deleted, if there is one. */
export async function settlePaths(sql: Queries, rows: readonly ArtifactRow[]): Promise<void> {
  const files = rows.filter((row) => row.kind === 'asset');
  if (files.length === 0) return;
  await sql`
    with latest as materialized (
      select f.*, (select id from artifacts a where ${liveRevisions(sql)} order by revision desc limit 1)
      from (
        select distinct repository_id, path collate "C"
        from unnest(${files.map((row) => row.repositoryId)}::int[], ${files.map((row) => row.path)}::text[]) given (repository_id, path)
      ) f
    ), gone as (
      delete from assets where artifact_id = any(array(
        select (select artifact_id from assets s where s.repository_id = l.repository_id and s.path = l.path) from latest l where id is null))
    )
    insert into assets as s (repository_id, path, artifact_id, modified) select *, next_modified(null) from latest where id is not null
    on conflict (repository_id, path) do update set artifact_id = excluded.artifact_id, modified = next_modified(s.modified)
    where s.artifact_id <> excluded.artifact_id`;
}

async function markDeleted(
  tx: Transaction,
  actor: Actor,
  rows: readonly ArtifactRow[],
  deletionId: string | null,
  why?: object,
): Promise<void> {
  const { sql } = tx;
  await requireUnreferenced(sql, rows);
  await sql`
    update artifacts set deleted_at = statement_timestamp(), deletion_id = ${deletionId} where id = any(${rows.map((row) => row.id)}::uuid[])`;
  for (const row of rows) {
    tx.space.adjust(row, { used: -row.size });
    recordArtifactChange(tx, actor, 'artifact.deleted', row, why);
  }
}

/**
 * Hides artifacts and frees their quota, all or none. Their bytes, properties and stages stay until the collector
 * comes. Those deleted together share one time, which is how undeleting finds them again.
 */
export async function softDelete(
  tx: Transaction,
  actor: Actor,
  rows: readonly ArtifactRow[],
  why: { reason?: string | undefined; retention?: string; replacedBy?: string } = {},
): Promise<void> {
  await markDeleted(tx, actor, rows, null, why);
  await settlePaths(tx.sql, rows);
  const stages = await stagesHolding(
    tx.sql,
    rows.flatMap(({ kind, id }) => (kind === 'package' ? id : [])),
  );
  await settleStages(tx, { actor, action: 'deleted', reason: why.reason ?? why.retention }, stages);
}

/** Revisions go from the oldest up, so a file that is half done has its current revision, and the history just before it. */
async function deleteBatch(
  tx: Transaction,
  { actor, repository }: Author,
  task: DeleteTask,
  { entries }: RevisionBatch,
  deletionId: string,
): Promise<number> {
  const { sql } = tx;
  const ids = entries.flatMap(({ revision }) =>
    revision && revision.position <= task.lastArtifact ? revision.id : [],
  );
  await markDeleted(tx, actor, await findArtifacts(sql, ids), deletionId);
  if (isFolder(task.path)) await noteDeletedFolder(sql, deletionId, repository.id, task.path);
  await sql`delete from assets where artifact_id = any(${ids}::uuid[])`;
  return ids.length;
}

export async function deleteSome(
  tx: Transaction,
  author: Author,
  task: DeleteTask,
  jobId: string,
): Promise<StepOutcome> {
  requireRightToDelete(author, task.path);
  const batch = await nextBatch(tx.sql, author.repository.id, task, liveRevisions);
  const artifacts = await deleteBatch(tx, author, task, batch, jobId);
  return { artifacts, next: batch.next && { ...task, cursor: batch.next } };
}

async function surveyDeletion(read: ReadInTurn, repositoryId: number, task: DeleteTask): Promise<Survey> {
  const doomed: RevisionsOfFile = (sql) => sql`${liveRevisions(sql)} and a.position + 0 <= ${task.lastArtifact}`;
  const total = await surveyFiles(read, repositoryId, task, doomed, async (sql, paths) => {
    const referenced = await sql<{ id: string }[]>`
      select held.id from (select ${repositoryId}::int as repository_id, unnest(${paths}::text[]) collate "C" as path) f, lateral (
        select id from artifacts a where ${doomed(sql)} and (select min(key) from artifact_references where artifact_id = a.id) is not null limit 1
      ) held limit 1`;
    await requireUnreferenced(
      sql,
      await findArtifacts(
        sql,
        referenced.map(({ id }) => id),
      ),
    );
  });
  return { total };
}

export async function planDeletion(
  tx: Transaction,
  author: Author,
  path: string,
  conditions: Conditions,
): Promise<ChangePlan> {
  const { sql } = tx;
  const { caller, repository } = author;
  requireRightToDelete(author, path);
  const file = isFolder(path)
    ? undefined
    : await locateAsset(sql, { caller, repository, actions: ['delete'] }, { path });
  if (file) requireConditions(conditions, 'asset', file);
  else if ((conditions.ifMatch?.trim() ?? '*') !== '*')
    throw new SluiceError(
      'precondition_failed',
      'If-Match cannot hold, since a folder has no ETag. Leave the header out.',
    );

  const task: DeleteTask = { kind: 'delete', path, ...(await lastPositions(sql)), cursor: { path } };
  const about = { author, kind: task.kind, description: `Delete ${repository.name}/${path}` };
  const batch = await nextBatch(sql, repository.id, task, liveRevisions);
  if (batch.next || (await findSameJob(sql, author, task)))
    return { ...about, task, survey: (read) => surveyDeletion(read, repository.id, task) };
  if (batch.entries.length === 0) throw nothingAt(repository, path);
  await requireNoJobOn(sql, repository.id, [path]);
  return { ...about, done: { artifacts: await deleteBatch(tx, author, task, batch, randomUUID()) } };
}
