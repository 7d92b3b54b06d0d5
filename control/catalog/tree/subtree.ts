import type { PendingQuery, Row } from 'postgres';
import type { Guarded } from '../../../shared/api/grant-scope.js';
import { SluiceError } from '../../../shared/errors.js';
import { only, type Queries } from '../../platform/index.js';
import { isFolder, type TreeCursor } from '../bulk/jobs.js';
import type { ReadInTurn } from '../bulk/requests.js';
import { afterPrefix, justAfter, within } from '../key-ranges.js';
import { guard } from '../locate.js';
import { LOWEST_REVISION } from '../past-names.js';
import type { Author, RepositoryRow } from '../repositories.js';
import { eventBytes, leadingWithin, STEP_ARTIFACTS, STEP_BYTES, stepLimit } from '../steps.js';

/** Without the lock a file or a folder is read in pages of so many files. */
const SURVEYED_FILES = 2000;

/** A file's path, and one of its revisions. A file that has come since the request appears once, with none. */
export interface FileRevision {
  path: string;
  currentId: string;
  revision: RevisionSummary | null;
}

export interface RevisionSummary {
  id: string;
  number: number;
  position: number;
  bytes: number;
}

/** What one step can take of a file or a folder. */
export interface RevisionBatch {
  entries: FileRevision[];
  /** Whether the entries are only some of one file's. Otherwise they are whole files. */
  isPartOfFile: boolean;
  /** Absent if nothing follows. */
  next?: TreeCursor | undefined;
}

function describePath(path: string): string {
  return `${isFolder(path) ? 'folder' : 'asset'} ${JSON.stringify(path)}`;
}

export function nothingAt(repository: RepositoryRow, path: string): SluiceError {
  return new SluiceError('artifact_not_found', `${repository.name} has no ${describePath(path)}.`);
}

export function scopeOfPath(path: string): Guarded {
  return { kind: 'asset', key: path.replace(/\/$/, '') };
}

/** The right must cover the folder itself, and so all within. */
export function requireRightToDelete({ caller, repository }: Author, path: string): void {
  guard({ caller, repository, actions: ['delete'] }, scopeOfPath(path), describePath(path));
}

/** Whatever is published, moved or undeleted after this transaction gets higher positions. */
export async function lastPositions(sql: Queries): Promise<{ lastFile: number; lastArtifact: number }> {
  return only(
    await sql<{ lastFile: number; lastArtifact: number }[]>`
      select (select last_value from assets_position_seq) as last_file, (select last_value from artifacts_position_seq) as last_artifact`,
  );
}

/** The files of `path` from `start` on, in order. */
function selectFiles(
  sql: Queries,
  repositoryId: number,
  path: string,
  start: string,
  limit: number,
): PendingQuery<Row[]> {
  const range = { from: start, to: isFolder(path) ? afterPrefix(path) : justAfter(path) };
  return sql`
    select repository_id, path, artifact_id, position from assets
    where repository_id = ${repositoryId} and ${within(sql, 'path', range)} order by path ${stepLimit(sql, limit)}`;
}

/** Cuts entries, of which one more than a step's were asked for, to a step. No file is cut that a step can take whole. */
export function cutBatch(entries: readonly FileRevision[]): RevisionBatch {
  const fitting = leadingWithin(entries.slice(0, STEP_ARTIFACTS), STEP_BYTES, (entry) => entry.revision?.bytes ?? 0);
  const beyond = entries[fitting.length];
  if (!beyond) return { entries: fitting, isPartOfFile: false };
  const { path } = beyond;
  const whole = fitting.filter((entry) => entry.path !== path);
  if (whole.length > 0) return { entries: whole, isPartOfFile: false, next: { path } };
  return { entries: fitting, isPartOfFile: true, next: { path, revision: fitting.at(-1)?.revision?.number } };
}

/** Which revisions `a` of the file `f` a change concerns. Each way has an index that holds them in order. */
export type RevisionsOfFile = (sql: Queries) => PendingQuery<Row[]>;

export async function nextBatch(
  sql: Queries,
  repositoryId: number,
  { path, lastFile, cursor }: { path: string; lastFile: number; cursor: TreeCursor },
  revisions: RevisionsOfFile,
): Promise<RevisionBatch> {
  const limit = STEP_ARTIFACTS + 1;
  // A lateral join keeps the order of both sides. Sorting its result would read a step's worth of every file.
  return cutBatch(
    await sql<FileRevision[]>`
      select f.path, f.artifact_id as current_id, r.revision
      from (${selectFiles(sql, repositoryId, path, cursor.path, limit)}) f left join lateral (
        select json_build_object('id', a.id, 'number', a.revision, 'position', a.position, 'bytes', ${eventBytes(sql)}) as revision
        from artifacts a
        where f.position <= ${lastFile} and ${revisions(sql)}
          and a.revision > case f.path when ${cursor.path} then ${cursor.revision ?? LOWEST_REVISION}::int else ${LOWEST_REVISION}::int end
        order by a.revision ${stepLimit(sql, limit)}
      ) r on true
      limit ${limit}`,
  );
}

/** Has `check` look at the paths of all files that a job would change, a page at a time. Gives the number of revisions. */
export async function surveyFiles(
  read: ReadInTurn,
  repositoryId: number,
  { path, lastFile }: { path: string; lastFile: number },
  revisions: RevisionsOfFile,
  check?: (sql: Queries, paths: string[]) => Promise<unknown>,
): Promise<number> {
  let total = 0;
  for (let start: string | undefined = path; start !== undefined;) {
    const from: string = start;
    const files = await read(async (sql) => {
      const rows = await sql<{ path: string; count: number }[]>`
        select path, (select count(*) from artifacts a where f.position <= ${lastFile} and ${revisions(sql)})
        from (${selectFiles(sql, repositoryId, path, from, SURVEYED_FILES)}) f order by path`;
      await check?.(
        sql,
        rows.filter(({ count }) => count > 0).map((row) => row.path),
      );
      return rows;
    });
    total += files.reduce((sum, { count }) => sum + count, 0);
    const last = files[SURVEYED_FILES - 1];
    start = last && justAfter(last.path);
  }
  return total;
}
