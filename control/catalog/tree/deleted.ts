import type { PendingQuery, Row } from 'postgres';
import type { Page } from '../../../shared/api/fields.js';
import type { Deletion } from '../../../shared/api/tree.js';
import { type Holder, permitted } from '../../identity/index.js';
import type { Queries } from '../../platform/index.js';
import {
  type ArtifactRow,
  findArtifacts,
  pageOfArtifacts,
  readArtifactPage,
  selectArtifacts,
  showArtifact,
} from '../artifacts.js';
import { STEP_ARTIFACTS, stepLimit } from '../steps.js';

// What has been deleted, and can still be brought back.

type Fragment = PendingQuery<Row[]>;

/** `micros` is the time in full, which a `Date` would round. */
type DeletedRow = ArtifactRow & { deletedAt: Date; micros: number };

/** A place in a list that begins with the latest. */
export type DeletionCursor = [micros: number, position: number];

function isDeleted(sql: Queries): Fragment {
  return sql`a.deleted_at is not null`;
}

/**
 * For artifacts `a` that another index finds, and so written that it matches none. Until the planner has new statistics,
 * it takes the index of all deleted artifacts to be empty, and would read 100,000 of them for each row.
 */
export function isStillDeleted(sql: Queries): Fragment {
  return sql`num_nulls(a.deleted_at) = 0`;
}

export function findDeleted<Found extends ArtifactRow = ArtifactRow>(
  sql: Queries,
  ids: readonly string[],
): Promise<Found[]> {
  return findArtifacts<Found>(sql, ids, isStillDeleted(sql));
}

function isBefore(sql: Queries, cursor: DeletionCursor | undefined): Fragment {
  if (!cursor) return sql`true`;
  return sql`(a.deleted_at, a.position) < ('epoch'::timestamptz + ${`${cursor[0]} microseconds`}::text::interval, ${cursor[1]})`;
}

/**
 * The artifacts `a` that are still to come back with a folder, from the highest lineage and revision down. One that has
 * since moved out of it is not. The subquery holds the planner to the order of the index of deletions.
 */
function remainsOf(sql: Queries, id: Fragment, path: Fragment, which = sql`true`): Fragment {
  return sql`(
    select * from artifacts where deletion_id = ${id} and ${which} order by lineage desc, revision desc ${stepLimit(sql, 2 ** 31 - 1)}
  ) a where ${isDeleted(sql)} and starts_with(a.path, ${path})`;
}

export function deletedWithFolder(
  sql: Queries,
  { deletionId, path }: { deletionId: string; path: string },
  which?: Fragment,
): Fragment {
  return remainsOf(sql, sql`${deletionId}`, sql`${path}`, which);
}

/** For a row `d` of `deleted_folders`. */
function hasRemains(sql: Queries): Fragment {
  return sql`(select true from ${remainsOf(sql, sql`d.id`, sql`d.path`)} limit 1) is true`;
}

export async function noteDeletedFolder(sql: Queries, id: string, repositoryId: number, path: string): Promise<void> {
  await sql`insert into deleted_folders values (${id}, ${repositoryId}, ${path}, statement_timestamp()) on conflict do nothing`;
}

/** The latest of a folder's deletions that can be undone, or the one with this id. */
export async function findDeletedFolder(
  sql: Queries,
  repositoryId: number,
  { path, deletionId }: { path: string; deletionId?: string | undefined },
): Promise<string | undefined> {
  const [row] = await sql<{ id: string }[]>`
    select id from deleted_folders d
    where repository_id = ${repositoryId} and path = ${path} and id = coalesce(${deletionId ?? null}::uuid, id)
      and ${hasRemains(sql)}
    order by deleted_at desc limit 1`;
  return row?.id;
}

/** Looks at the oldest, which the collector empties first. Says whether more may be due. */
export async function forgetDeletedFolders(sql: Queries): Promise<boolean> {
  const { count } = await sql`
    delete from deleted_folders d where id = any(array(select id from deleted_folders order by deleted_at limit ${STEP_ARTIFACTS}))
      and not ${hasRemains(sql)}`;
  return count > 0;
}

/** The latest deleted first. */
export async function deletedBefore(
  sql: Queries,
  caller: Holder,
  repositoryId: number,
  before: DeletionCursor | undefined,
  limit: number,
  which = sql`true`,
): Promise<DeletedRow[]> {
  return readArtifactPage<DeletedRow>(
    sql,
    sql`
    select *, (extract(epoch from deleted_at) * 1e6)::bigint as micros from (
      ${selectArtifacts(sql, isDeleted(sql))}
      where a.repository_id = ${repositoryId} and ${permitted(sql, caller, ['list', 'delete'])} and ${isBefore(sql, before)} and ${which}
      order by a.deleted_at desc, a.position desc limit ${limit}
    ) page`,
  );
}

/** The revisions `b` that come back with the artifact `a`, itself included. They share its deletion's id, or with none its time. */
function deletedAlong(sql: Queries, which = sql`true`): Fragment {
  return sql`(
    select revision from (
      select * from artifacts where deletion_id = a.deletion_id and lineage = a.lineage and ${which} offset 0) same where deleted_at is not null
    union all
    select revision from artifacts
    where a.deletion_id is null and repository_id = a.repository_id and deleted_at = a.deleted_at and lineage = a.lineage and ${which}
  ) b`;
}

/** A caller whose rights cover only a part of a deleted folder sees the files in that part, one by one. */
export async function pageOfDeletions(
  sql: Queries,
  caller: Holder,
  repositoryId: number,
  { before, limit, deletionId }: { before: DeletionCursor | undefined; limit: number; deletionId?: string | undefined },
): Promise<Page<Deletion>> {
  const visibleFolders = (): Fragment => sql`
    select * from (select *, rtrim(path, '/') as guard_key, 0 as position from deleted_folders) a
    where ${deletionId === undefined} and a.repository_id = ${repositoryId} and ${permitted(sql, caller, ['list', 'delete'])}`;
  const leadsItsDeletion = sql`
    ${deletionId === undefined ? sql`true` : sql`a.deletion_id = ${deletionId}`}
    and case when starts_with(a.path, (select path from (${visibleFolders()}) d where d.id = a.deletion_id)) then false
      else (select true from ${deletedAlong(sql, sql`revision > a.revision`)} limit 1) is null end`;
  const [folders, rows] = await Promise.all([
    sql<{ id: string; path: string; deletedAt: Date; micros: number; artifacts: number }[]>`
      select id, path, deleted_at, (extract(epoch from deleted_at) * 1e6)::bigint as micros, (select count(*) from ${remainsOf(sql, sql`d.id`, sql`d.path`)}) as artifacts
      from (
        select * from (${visibleFolders()} and ${isBefore(sql, before)}) d where ${hasRemains(sql)}
        order by deleted_at desc limit ${limit + 1}) d`,
    deletedBefore(sql, caller, repositoryId, before, limit + 1, leadsItsDeletion),
  ]);
  const counts = await sql<{ id: string; count: number }[]>`
    select id, greatest(1, (select count(*) from ${deletedAlong(sql)})) as count
    from artifacts a where id = any(${rows.map(({ id }) => id)}::uuid[])`;
  const countOf = new Map(counts.map(({ id, count }) => [id, count]));
  return pageOfArtifacts(
    [...rows, ...folders.map((folder) => ({ ...folder, kind: 'folder' as const, position: 0 }))].sort(
      (a, b) => b.micros - a.micros || b.position - a.position,
    ),
    limit,
    (row) => [row.micros, row.position],
    (row): Deletion => {
      const deletedAt = row.deletedAt.toISOString();
      if (row.kind === 'folder')
        return { kind: 'folder', id: row.id, path: row.path, deletedAt, artifacts: row.artifacts };
      return { kind: 'artifact', artifact: showArtifact(row), deletedAt, artifacts: countOf.get(row.id) ?? 1 };
    },
  );
}
