import type { PendingQuery } from 'postgres';
import type { Action } from '../../../shared/api/access.js';
import { parseAssetPath } from '../../../shared/asset-path.js';
import { SluiceError } from '../../../shared/errors.js';
import type { Conditions } from '../../../shared/etags.js';
import { holds, requireRight } from '../../identity/index.js';
import { findJob } from '../../journal/index.js';
import { type Actor, only, type Queries, type Transaction } from '../../platform/index.js';
import { type AssetRow, findArtifacts, recordArtifactChange, requireConditions } from '../artifacts.js';
import { addProgress, findSameJob, isFolder, type MoveTask, requireNoJobOn, type StepOutcome } from '../bulk/jobs.js';
import type { ChangePlan } from '../bulk/requests.js';
import { justAfter } from '../key-ranges.js';
import { lastRevision, rememberNames } from '../past-names.js';
import type { Author } from '../repositories.js';
import { indexInSteps } from '../search/entries.js';
import { eventBytes, leadingWithin, parsedOnce, STEP_ARTIFACTS, STEP_BYTES, stepLimit } from '../steps.js';
import {
  type FileRevision,
  lastPositions,
  nextBatch,
  nothingAt,
  requireRightToDelete,
  type RevisionsOfFile,
  type RevisionSummary,
  scopeOfPath,
  surveyFiles,
} from './subtree.js';

/** A file's deleted revisions move with it, so that undeleting one finds its history. */
const wholeHistory: RevisionsOfFile = (sql) =>
  sql`a.lineage = (select lineage from artifacts where id = f.artifact_id)`;

const GAINABLE = ['list', 'read', 'annotate', 'promote', 'reference'] as const;

/** How the revisions of one file change. */
interface FileMove {
  fromPath: string;
  toPath: string;
  lineage: string;
  nextLineage: string;
  revisionOffset: number;
}

interface UnfinishedMove extends FileMove {
  repositoryId: number;
  belowRevision: number;
  jobId: string;
  principalId: number;
  actor: Actor;
}

/** Gives the files' new paths. A move must not bring a file to a place where the caller may do more with it. */
function destinationsOf({ caller, repository }: Author, { from, to }: MoveTask, paths: readonly string[]): string[] {
  const lacksAt = (path: string, action: Action): boolean => !holds(caller, repository.id, action, scopeOfPath(path));
  const gainable = GAINABLE.filter(
    (action) => lacksAt(from, action) && holds(caller, repository.id, action, 'anywhere'),
  );
  const mayLackUpload = lacksAt(to, 'upload');
  return paths.map((path) => {
    const destination = parseAssetPath(to + path.slice(from.length));
    if (mayLackUpload) requireRight(caller, repository, 'upload', scopeOfPath(destination));
    for (const action of gainable)
      if (!lacksAt(destination, action)) requireRight(caller, repository, action, scopeOfPath(path));
    return destination;
  });
}

async function checkDestinations(sql: Queries, author: Author, task: MoveTask, paths: string[]): Promise<string[]> {
  const destinations = destinationsOf(author, task, paths);
  const [taken] = await sql<{ path: string }[]>`
    select taken.path from unnest(${destinations}::text[]) wanted,
      lateral (select path from assets where repository_id = ${author.repository.id} and path = wanted collate "C" limit 1) taken
    limit 1`;
  if (taken) throw new SluiceError('name_taken', `${JSON.stringify(taken.path)} exists. Delete or move it first.`);
  return destinations;
}

/**
 * Gives files their new paths, ahead of their revisions' rows. Those keep their numbers unless the new path has given
 * them to another file: then they follow its last, under a new lineage. The numbers that the file has lost go along, so
 * that it never uses one twice and can move back.
 */
async function renameFiles(
  sql: Queries,
  repositoryId: number,
  currentIds: readonly string[],
  destinations: readonly string[],
): Promise<FileMove[]> {
  const files = sql`(
    select c.path, g.destination collate "C" as destination, c.lineage, c.id
    from unnest(${currentIds}::uuid[], ${destinations}::text[]) g (id, destination),
      lateral (select id, path, lineage from artifacts where id = g.id limit 1) c) m`;
  const history = sql`from artifacts where lineage = m.lineage`;
  await rememberNames(sql, sql`select (select id ${history} order by revision desc limit 1) from ${files}`);
  return sql<FileMove[]>`
    with offsets as materialized (
      select m.*, case
        when (select lineage = m.lineage and revision = last from past_revisions where repository_id = ${repositoryId} and path = m.destination)
          then 0
        else greatest(0, last + 1 - (select revision ${history} order by revision limit 1)) end as revision_offset
      from ${files}, lateral (select ${lastRevision(sql, repositoryId, sql`m.destination`)} as last limit 1) given
    ), moves as materialized (
      select *, case revision_offset when 0 then lineage else gen_random_uuid() end as next_lineage from offsets
    ), current as (
      update assets s set path = (${destinations}::text[])[array_position(${currentIds}::uuid[], s.artifact_id)], position = default,
        modified = next_modified(null)
      where s.artifact_id = any(${currentIds}::uuid[])
    ), carried as (
      insert into past_revisions as past (repository_id, path, revision, lineage)
      select ${repositoryId}, m.destination, ${lastRevision(sql, repositoryId, sql`m.path`)} + m.revision_offset, m.next_lineage from moves m
      on conflict (repository_id, path) do update set revision = excluded.revision, lineage = excluded.lineage
      where excluded.revision >= past.revision
    )
    select path as from_path, destination as to_path, lineage, next_lineage, revision_offset from moves`;
}

async function moveRevisions(
  tx: Transaction,
  { actor, principalId }: Pick<UnfinishedMove, 'actor' | 'principalId'>,
  moves: readonly FileMove[],
  ids: readonly string[],
): Promise<void> {
  const { sql } = tx;
  const byPath = new Map(moves.map((move) => [move.fromPath, move]));
  const rows = await findArtifacts<AssetRow & { deletedAt: Date | null }>(sql, ids, sql`true`);
  const moved = rows.map((row) => {
    const move = byPath.get(row.path);
    if (!move) throw new Error('A revision lies at another path than its file');
    return {
      ...row,
      from: row.path,
      path: move.toPath,
      revision: row.revision + move.revisionOffset,
      lineage: move.nextLineage,
    };
  });
  const changes = Object.fromEntries(moved.map(({ id, path, revision, lineage }) => [id, { path, revision, lineage }]));
  await sql`
    update artifacts a set (path, revision, lineage) = (
      select * from jsonb_to_record(${parsedOnce(sql, changes)} -> a.id::text) as m (path text, revision integer, lineage uuid))
    where a.id = any(${ids}::uuid[])`;
  const live = moved.filter((row) => row.deletedAt === null);
  for (const row of live) recordArtifactChange(tx, actor, 'artifact.moved', row, { from: row.from });
  await indexInSteps(
    tx,
    principalId,
    live.map(({ id }) => id),
  );
}

async function moveBatch(
  tx: Transaction,
  author: Author,
  task: MoveTask,
  entries: readonly FileRevision[],
): Promise<{ moves: FileMove[]; artifacts: number }> {
  const files = new Map(entries.flatMap(({ path, currentId, revision }) => (revision ? [[path, currentId]] : [])));
  const ids = entries.flatMap(({ revision }) => revision?.id ?? []);
  const destinations = await checkDestinations(tx.sql, author, task, [...files.keys()]);
  const moves = await renameFiles(tx.sql, author.repository.id, [...files.values()], destinations);
  await moveRevisions(tx, { actor: author.actor, principalId: author.caller.id }, moves, ids);
  return { moves, artifacts: ids.length };
}

/**
 * A file with a long history moves at once, with the row of its current revision. The other rows follow in steps,
 * whatever becomes of the job, and `revisionsBelow` shows them at the new path meanwhile.
 */
async function beginLongMove(
  tx: Transaction,
  author: Author,
  task: MoveTask,
  jobId: string,
  { path, currentId }: FileRevision,
): Promise<void> {
  const { sql } = tx;
  const { caller, actor, repository } = author;
  const move = only(
    await renameFiles(sql, repository.id, [currentId], await checkDestinations(sql, author, task, [path])),
  );
  await sql`
    insert into unfinished_moves (repository_id, from_path, to_path, lineage, next_lineage, revision_offset, below_revision, job_id, principal_id, actor)
    values (${repository.id}, ${path}, ${move.toPath}, ${move.lineage}, ${move.nextLineage}, ${move.revisionOffset},
      ${lastRevision(sql, repository.id, path)}::bigint + 1, ${jobId}, ${caller.id}, ${JSON.stringify(actor)}::text::json)`;
  await moveRevisions(tx, { actor, principalId: caller.id }, [move], [currentId]);
}

async function continueLongMove(tx: Transaction, move: UnfinishedMove): Promise<number> {
  const { sql } = tx;
  const rows = await sql<(Omit<RevisionSummary, 'position'> & { path: string })[]>`
    select id, path, revision as number, ${eventBytes(sql)} as bytes from artifacts a
    where lineage = ${move.lineage} and revision < ${move.belowRevision}::bigint
    order by revision desc ${stepLimit(sql, STEP_ARTIFACTS)}`;
  const taken = leadingWithin(rows, STEP_BYTES, (row) => row.bytes);
  const ids = taken.filter(({ path }) => path === move.fromPath).map(({ id }) => id);
  await moveRevisions(tx, move, [move], ids);
  const [last, isThisMove] = [taken.at(-1), sql`repository_id = ${move.repositoryId} and to_path = ${move.toPath}`];
  await (last
    ? sql`update unfinished_moves set below_revision = ${last.number} where ${isThisMove}`
    : sql`delete from unfinished_moves where ${isThisMove}`);
  return ids.length;
}

/** Selects the long moves that a principal's jobs have left behind when they stopped. */
export function selectLeftMoves(sql: Queries, principalId: number): PendingQuery<UnfinishedMove[]> {
  return sql<UnfinishedMove[]>`
    select m.* from unfinished_moves m join repositories r on r.id = m.repository_id
    where m.principal_id = ${principalId} and not r.read_only and not exists (select from jobs where id = m.job_id and state = 'running')
    limit 1`;
}

export async function continueLeftMove(tx: Transaction, principalId: number): Promise<void> {
  const [move] = await selectLeftMoves(tx.sql, principalId);
  if (!move) return;
  const artifacts = await continueLongMove(tx, move);
  const job = await findJob(tx.sql, move.jobId);
  if (job) await addProgress(tx.sql, job, { artifacts });
}

export async function moveSome(tx: Transaction, author: Author, task: MoveTask, jobId: string): Promise<StepOutcome> {
  requireRightToDelete(author, task.from);
  const [unfinished] = await tx.sql<UnfinishedMove[]>`select * from unfinished_moves where job_id = ${jobId}`;
  if (unfinished) return { artifacts: await continueLongMove(tx, unfinished), next: task };

  const { entries, isPartOfFile } = await nextBatch(
    tx.sql,
    author.repository.id,
    { ...task, path: task.from },
    wholeHistory,
  );
  const last = entries.at(-1);
  if (!last) return { artifacts: 0, result: { moved: 0 } };
  if (task.ifMatch !== undefined && !isFolder(task.from))
    requireConditions(task, 'asset', only(await findArtifacts(tx.sql, [last.currentId])));
  const next = { ...task, cursor: { path: justAfter(last.path) } };
  if (isPartOfFile) {
    await beginLongMove(tx, author, task, jobId, last);
    return { artifacts: 1, result: { moved: 1 }, next };
  }
  const { moves, artifacts } = await moveBatch(tx, author, task, entries);
  return { artifacts, result: { moved: moves.length }, next };
}

export async function planMove(
  tx: Transaction,
  author: Author,
  { from, to }: { from: string; to: string },
  { ifMatch }: Conditions,
): Promise<ChangePlan> {
  if (isFolder(from) !== isFolder(to))
    throw new SluiceError('invalid_path', 'To move a folder, end both paths in "/". To move a file, neither.');
  requireRightToDelete(author, from);
  const { sql } = tx;
  const { repository } = author;
  const { lastFile } = await lastPositions(sql);
  const task: MoveTask = { kind: 'move', from, to, ifMatch, lastFile, cursor: { path: from } };
  const source = { ...task, path: from };
  const about = { author, kind: task.kind, description: `Move ${repository.name}/${from} to ${repository.name}/${to}` };

  const running = await findSameJob(sql, author, task);
  if (running) return { ...about, running };
  const { entries, next } = await nextBatch(sql, repository.id, source, wholeHistory);
  if (entries.length === 0) throw nothingAt(repository, from);
  // Whoever may not upload there must not learn of a job there.
  destinationsOf(author, task, [...new Set(entries.map(({ path }) => path))]);
  if (next) {
    const check = (sql: Queries, paths: string[]): Promise<unknown> => checkDestinations(sql, author, task, paths);
    return {
      ...about,
      task,
      survey: async (read) => ({ total: await surveyFiles(read, repository.id, source, wholeHistory, check) }),
    };
  }
  await requireNoJobOn(sql, repository.id, [from, to]);
  const { moves, artifacts } = await moveBatch(tx, author, task, entries);
  return { ...about, done: { artifacts, result: { moved: moves.length } } };
}
