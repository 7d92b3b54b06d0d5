import type { PendingQuery, Row } from 'postgres';
import type { Folder } from '../../shared/api/catalog.js';
import { isName } from '../../shared/api/fields.js';
import type { Queries } from '../platform/index.js';
import { type ArtifactRow, type AssetRow, type PageRow, readArtifactPage, selectArtifacts } from './artifacts.js';
import { afterPrefix, justAfter, type KeyRange, within } from './key-ranges.js';
import { sinceSetBack } from './last-modified.js';
import { LOWEST_REVISION } from './past-names.js';

export interface AssetName {
  repositoryId: number;
  path: string;
}

/** Reads the current revisions of many paths with one query. */
export async function findCurrentAssets(
  sql: Queries,
  names: readonly { repository: string; path: string }[],
): Promise<(name: AssetName) => AssetRow | undefined> {
  const possible = names.filter(({ repository }) => isName(repository));
  if (possible.length === 0) return () => undefined;
  const rows = await sql<AssetRow[]>`
    select found.*, ${sinceSetBack(sql, sql`named.modified`)} as modified
    from unnest(${possible.map((name) => name.repository)}::text[], ${possible.map((name) => name.path)}::text[])
      as wanted (repository, path),
    lateral (
      select artifact_id, modified from assets
      where repository_id = (select id from repositories where name = wanted.repository) and path = wanted.path limit 1
    ) named,
    lateral (${selectArtifacts(sql)} where a.id = named.artifact_id limit 1) found`;
  const keyOf = ({ repositoryId, path }: AssetName): string => `${repositoryId}/${path}`;
  const found = new Map(rows.map((row) => [keyOf(row), row]));
  return (name) => found.get(keyOf(name));
}

export async function findAsset(sql: Queries, name: AssetName, revision?: number): Promise<AssetRow | undefined> {
  if (revision === undefined) {
    const [row] = await sql<AssetRow[]>`
      select found.*, ${sinceSetBack(sql, sql`named.modified`)} as modified
      from assets named, lateral (${selectArtifacts(sql)} where a.id = named.artifact_id limit 1) found
      where named.repository_id = ${name.repositoryId} and named.path = ${name.path}`;
    return row;
  }
  return (await revisionsBetween(sql, name, revision, revision + 1, 1))[0];
}

export function revisionsBelow(sql: Queries, name: AssetName, revision: number, limit: number): Promise<AssetRow[]> {
  return revisionsBetween(sql, name, LOWEST_REVISION, revision, limit);
}

/** A file that is moving has its whole history at the new path, and none at the old, wherever the rows are so far. */
async function revisionsBetween(
  sql: Queries,
  { repositoryId, path }: AssetName,
  lowest: number,
  below: number,
  limit: number,
): Promise<AssetRow[]> {
  const rows = await readArtifactPage<AssetRow & { revisionOffset: number }>(
    sql,
    sql`
    select * from (
      select 0 as revision_offset, settled.* from (
        ${selectArtifacts(sql)}
        where a.repository_id = ${repositoryId} and a.path = ${path} and a.revision < ${below}::bigint
          and a.revision >= greatest(${lowest}::bigint,
            (select below_revision from unfinished_moves where repository_id = ${repositoryId} and from_path = ${path}))
        order by a.revision desc limit ${limit}
      ) settled
      union all
      select m.revision_offset, arriving.* from unfinished_moves m, lateral (
        ${selectArtifacts(sql)}
        where a.repository_id = m.repository_id and a.path = m.from_path
          and a.revision >= ${lowest}::bigint - m.revision_offset and a.revision < least(m.below_revision, ${below}::bigint - m.revision_offset)
        order by a.revision desc limit ${limit}
      ) arriving where m.repository_id = ${repositoryId} and m.to_path = ${path}
    ) revisions order by revision + revision_offset desc limit ${limit}`,
  );
  return rows.map(({ revisionOffset, ...row }) => ({ ...row, path, revision: row.revision + revisionOffset }));
}

/** Whether `a` is a file's current revision that a job will delete. One that has failed counts, since it may be retried. */
export function awaitsDeletion(sql: Queries): PendingQuery<Row[]> {
  return sql`exists (
    select from catalog_jobs j
    where j.repository_id = a.repository_id and j.task ->> 'kind' = 'delete'
      and (a.path = j.paths[1] or j.paths[1] like '%/' and starts_with(a.path, j.paths[1]))
      and a.position <= (j.task ->> 'lastArtifact')::bigint
      and (select position from assets where artifact_id = a.id) <= (j.task ->> 'lastFile')::bigint)`;
}

export async function isBeingDeleted(sql: Queries, { kind, id }: ArtifactRow): Promise<boolean> {
  return (
    kind === 'asset' && (await sql`select from artifacts a where id = ${id} and ${awaitsDeletion(sql)}`).length > 0
  );
}

export type TreeEntry = (AssetRow | Folder) & PageRow;

/** The key at which a listing goes on after this entry. */
export function endOfEntry({ kind, path }: TreeEntry): string {
  return kind === 'folder' ? afterPrefix(path) : justAfter(path);
}

export async function assetsWithin(
  sql: Queries,
  repositoryId: number,
  range: KeyRange,
  limit: number,
): Promise<AssetRow[]> {
  return readArtifactPage<AssetRow>(
    sql,
    sql`
    select found.*
    from (
      select path, artifact_id from assets where repository_id = ${repositoryId} and ${within(sql, 'path', range)}
      order by path limit ${limit}
    ) page, lateral (${selectArtifacts(sql)} where a.id = page.artifact_id limit 1) found
    order by page.path`,
  );
}

/**
 * The files and folders directly below `prefix`. Each step of the walk is one descent of the index, and a folder is
 * left in one step however much it holds ('0' follows '/').
 */
export async function entriesWithin(
  sql: Queries,
  repositoryId: number,
  prefix: string,
  range: KeyRange,
  limit: number,
): Promise<TreeEntry[]> {
  const rows = await readArtifactPage<AssetRow & { folder: string | null }>(
    sql,
    sql`
    with recursive walk (step, resume, artifact_id, folder) as (
      select 0, ${range.from}::text collate "C", null::uuid, null::text collate "C"
      union all
      select step + 1, coalesce(stem || '0', entry.path || chr(1)), entry.artifact_id, stem || '/'
      from walk,
        lateral (
          select path, artifact_id from assets
          where repository_id = ${repositoryId} and path >= walk.resume and path < ${range.to}
          order by path limit 1
        ) entry,
        lateral (select nullif(strpos(substr(entry.path, length(${prefix}::text) + 1), '/'), 0) as slash) cut,
        lateral (select left(entry.path, length(${prefix}::text) + slash - 1) as stem) named
      where step < ${limit}
    )
    select walk.folder, found.*
    from walk, lateral (${selectArtifacts(sql)} where a.id = walk.artifact_id limit 1) found
    order by step`,
  );
  return rows.map((row) =>
    row.folder === null ? row : { kind: 'folder', path: row.folder, isBeyondPage: row.isBeyondPage },
  );
}
