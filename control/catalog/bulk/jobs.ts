import type { JobProgress, JobResult } from '../../../shared/api/jobs.js';
import { SluiceError } from '../../../shared/errors.js';
import type { JobLease } from '../../../shared/internal/jobs.js';
import { MAX_RUNNING_JOBS_PER_PRINCIPAL } from '../../../shared/limits.js';
import type { Caller } from '../../identity/index.js';
import { type CatalogJobKind, finishJob, type JobRow, requeue, saveProgress } from '../../journal/index.js';
import { type Actor, FIRST_ID, type Queries } from '../../platform/index.js';
import { type Author, openRepository } from '../repositories.js';

// The rows of the jobs that change the catalog. All that writes them holds the write lock.

/** How far a walk along a file or a folder has come. */
export interface TreeCursor {
  path: string;
  /** Within that file: the last revision that is done. */
  revision?: number | undefined;
}

export interface MoveTask {
  kind: 'move';
  from: string;
  to: string;
  /** What a single file must still match when it moves. */
  ifMatch?: string | undefined;
  /** A file with a higher position has come since the request, and stays. */
  lastFile: number;
  cursor: TreeCursor;
}

export interface DeleteTask {
  kind: 'delete';
  path: string;
  /** A file or a revision with a higher position has come since the request, and stays. */
  lastFile: number;
  lastArtifact: number;
  cursor: TreeCursor;
}

export interface UndeleteTask {
  kind: 'undelete';
  artifactId: string;
  path: string;
  lineage: string;
  /** What the revisions that were deleted together share: a job's id, or else a time. */
  deletionId: string | null;
  deletedAt: string | null;
  belowRevision: number;
}

export interface UndeleteFolderTask {
  kind: 'undelete-folder';
  path: string;
  deletionId: string;
  skipTaken?: boolean | undefined;
  /** The files come back from the highest lineage down. Those above this one are done. */
  lineage: string;
  isLineageSkipped?: boolean;
  cursor: TreeCursor;
}

export interface LabelsTask {
  kind: 'change-labels';
  artifactIds: string[];
  add: string[];
  remove: string[];
}

/** What remains to be done. It is stored as JSON, so a new release must still read the old one's. */
export type CatalogTask = MoveTask | DeleteTask | UndeleteTask | UndeleteFolderTask | LabelsTask;

/** What one transaction has done. */
export interface StepOutcome {
  artifacts: number;
  result?: JobResult;
  /** Absent at the end. */
  next?: CatalogTask | undefined;
}

export interface CatalogJob extends JobRow {
  repositoryId: number;
  repository: string;
  actor: Actor;
  task: CatalogTask;
  progress: JobProgress;
}

export async function authorOf(
  sql: Queries,
  { caller, actor, params }: { caller: Caller; actor: Actor; params: { repository: string } },
): Promise<Author> {
  return { caller, actor, repository: await openRepository(sql, caller, params.repository) };
}

export function isFolder(path: string): boolean {
  return path.endsWith('/');
}

function pathsOf(task: CatalogTask): string[] {
  if (task.kind === 'change-labels') return [];
  return task.kind === 'move' ? [task.from, task.to] : [task.path];
}

/** Finds a job that is running or has failed. */
export async function findCatalogJob(sql: Queries, id: string): Promise<CatalogJob | undefined> {
  return (await sql<CatalogJob[]>`select * from jobs join catalog_jobs using (id) where id = ${id}`)[0];
}

function conflict(path: string, jobId: string): SluiceError {
  const message = `The job ${jobId} is still moving, deleting or undeleting ${JSON.stringify(path)}, or a part of it. Try again when that has ended.`;
  return new SluiceError('job_conflict', message, { details: { jobId } });
}

/**
 * Refuses a change of `paths` that would disturb a job. Two changes of many files must not meet at all, or they would
 * share the files out between them. One of a single file may pass a job on its folder, unless that is within this file.
 */
export async function requireNoJobOn(
  sql: Queries,
  repositoryId: number,
  paths: readonly string[],
  { isLarge = paths.some(isFolder), exceptId = FIRST_ID }: { isLarge?: boolean; exceptId?: string } = {},
): Promise<void> {
  const [found] = await sql<{ path: string; id: string }[]>`
    select mine as path, busy.id from unnest(${paths}::text[]) mine, (
      select id, unnest(paths || current_path) from catalog_jobs join jobs using (id)
      where repository_id = ${repositoryId} and state = 'running'
      union all
      select job_id, unnest(array[from_path, to_path]) collate "default" from unfinished_moves where repository_id = ${repositoryId}
    ) busy (id, theirs)
    where busy.id <> ${exceptId} and (mine = theirs or ${isLarge}
      and (mine like '%/' and starts_with(theirs, mine) or theirs like '%/' and starts_with(mine, theirs)))
    limit 1`;
  if (found) throw conflict(found.path, found.id);
}

export function requireRoomForTask(
  sql: Queries,
  repositoryId: number,
  task: CatalogTask,
  exceptId = FIRST_ID,
): Promise<void> {
  return requireNoJobOn(sql, repositoryId, pathsOf(task), { isLarge: true, exceptId });
}

/** What tells apart two undeletes of one path. */
function deletionOf(task: CatalogTask): string | undefined {
  if (task.kind === 'undelete') return task.artifactId;
  return task.kind === 'undelete-folder' ? task.deletionId : undefined;
}

/** The running job that the same principal has started with the same request. */
export async function findSameJob(
  sql: Queries,
  { caller, repository }: Author,
  task: CatalogTask,
): Promise<CatalogJob | undefined> {
  if (task.kind === 'change-labels') return undefined;
  const [job] = await sql<CatalogJob[]>`
    select * from jobs join catalog_jobs using (id)
    where principal_id = ${caller.id} and state = 'running' and kind = ${task.kind} and repository_id = ${repository.id}
      and paths = ${pathsOf(task)}::text[]`;
  return job && deletionOf(job.task) === deletionOf(task) ? job : undefined;
}

export async function requireJobAllowance(sql: Queries, caller: Caller): Promise<void> {
  const beyond = await sql`
    select from jobs join catalog_jobs using (id) where principal_id = ${caller.id} and state = 'running'
    offset ${MAX_RUNNING_JOBS_PER_PRINCIPAL - 1} limit 1`;
  if (beyond.length > 0)
    throw new SluiceError(
      'too_many',
      `${caller.name} has ${MAX_RUNNING_JOBS_PER_PRINCIPAL} jobs running. Wait for one to end.`,
    );
}

export async function saveTask(
  sql: Queries,
  id: string,
  { actor, repository }: { actor: Actor; repository: { id: number; name: string } },
  task: CatalogTask,
): Promise<void> {
  const currentPath = 'cursor' in task && task.cursor.revision !== undefined ? task.cursor.path : null;
  await sql`
    insert into catalog_jobs (id, repository_id, repository, actor, task, paths, current_path)
    values (${id}, ${repository.id}, ${repository.name}, ${JSON.stringify(actor)}::text::json, ${JSON.stringify(task)}::text::json,
      ${pathsOf(task)}::text[], ${currentPath})
    on conflict (id) do update set actor = excluded.actor, task = excluded.task, current_path = excluded.current_path`;
}

export async function addProgress(
  sql: Queries,
  job: JobRow,
  { artifacts, result = {} }: StepOutcome,
): Promise<{ progress: JobProgress; result: JobResult }> {
  const done = (job.progress?.done ?? 0) + artifacts;
  const sum = { ...job.result };
  for (const figure of ['moved', 'changed'] as const)
    if (result[figure] !== undefined) sum[figure] = (sum[figure] ?? 0) + result[figure];
  const progress = { done, total: Math.max(done, job.progress?.total ?? 0) };
  await saveProgress(sql, job.id, progress, sum);
  return { progress, result: sum };
}

export async function endCatalogJob(sql: Queries, job: CatalogJob, end: 'succeeded' | 'cancelled'): Promise<void> {
  if (end === 'succeeded') await saveProgress(sql, job.id, { ...job.progress, total: job.progress.done }, job.result);
  await sql`delete from catalog_jobs where id = ${job.id}`;
  await finishJob(sql, job.id, end);
}

/** It becomes the job of whoever resumes it. While it stood still others were free to change the file that it was within. */
export async function resumeCatalogJob(
  sql: Queries,
  job: CatalogJob,
  { caller, actor }: Omit<Author, 'repository'>,
): Promise<void> {
  const { id, task, repositoryId } = job;
  await requireRoomForTask(sql, repositoryId, task, id);
  const next = 'cursor' in task ? { ...task, cursor: { path: task.cursor.path } } : task;
  await saveTask(sql, id, { actor, repository: { id: repositoryId, name: job.repository } }, next);
  await sql`update jobs set principal_id = ${caller.id} where id = ${id}`;
  await requeue(sql, id);
}

/** For a database that was restored or set back: what its jobs were asked to do may no longer be wanted. */
export async function cancelCatalogJobs(sql: Queries): Promise<void> {
  await sql`
    with ended as (delete from catalog_jobs returning id)
    update jobs set state = 'cancelled', generation = generation + 1, due_at = now() where id in (select id from ended)`;
}

/** The principals that have a running job, or something left over from one. A deleted principal's jobs count as 0's. */
export async function principalsWithWork(sql: Queries): Promise<number[]> {
  const rows = await sql<{ id: number }[]>`
    select coalesce(principal_id, 0) as id from jobs where state = 'running' and worker = 'control'
    union select principal_id from unfinished_moves m join repositories r on r.id = m.repository_id where not r.read_only
    union select principal_id from search_backlog`;
  return rows.map(({ id }) => id);
}

export async function runningJobsOf(
  sql: Queries,
  principalId: number,
): Promise<(JobLease & { kind: CatalogJobKind })[]> {
  return sql<(JobLease & { kind: CatalogJobKind })[]>`
    select id, generation, kind from jobs where state = 'running' and worker = 'control' and coalesce(principal_id, 0) = ${principalId}
    order by position`;
}
