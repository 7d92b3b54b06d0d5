import { z } from 'zod';
import { JsonObject } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import { MAX_INDEXED_DEPENDENCIES, MAX_VERSION_RANGE_LENGTH } from '../../../shared/limits.js';
import { parseDependency, stringsOf } from '../../../shared/packages/dependencies.js';
import { packageKey } from '../../../shared/packages/identity.js';
import { parseRange } from '../../../shared/packages/range.js';
import { type Handler, type Holder, permitted, readHandler, requireRight } from '../../identity/index.js';
import { decodeCursor, FIRST_ID, FollowUp, type Queries } from '../../platform/index.js';
import { pageOfArtifacts, readArtifactPage, selectArtifacts, showVersion, type VersionRow } from '../artifacts.js';
import { checkPackageName, typedVersion } from '../packages.js';
import { openRepository } from '../repositories.js';
import { leadingIds, STEP_ARTIFACTS, STEP_BYTES } from '../steps.js';

export async function insertDependencies(
  sql: Queries,
  row: { id: string; repositoryId: number },
  declared: unknown,
): Promise<void> {
  const dependencies = stringsOf(declared)
    .slice(0, MAX_INDEXED_DEPENDENCIES)
    .map(parseDependency)
    .flatMap(({ group = '', name, range }) =>
      name === undefined
        ? []
        : { key: packageKey({ group, name }), range: range && storable(range, MAX_VERSION_RANGE_LENGTH) },
    );
  if (dependencies.length === 0) return;
  await sql`
    insert into dependencies (artifact_id, repository_id, package_key, range)
    select ${row.id}, ${row.repositoryId}, * from json_to_recordset(${JSON.stringify(dependencies)}::text::json) as d (key text, range text)
    on conflict do nothing`;
}

/** A manifest may hold NUL and lone surrogates, which PostgreSQL's text cannot. */
export function storable(text: string, length: number): string {
  return text.slice(0, length).replaceAll('\0', ' ').toWellFormed();
}

/** Reads the dependencies of stored versions again. A migration starts it, when more of them are understood than were. */
export const dependencyIndexing = new FollowUp('index-dependencies', z.array(z.string()), async ({ sql }, ids) => {
  const taken = await leadingIds(sql, ids.slice(0, STEP_ARTIFACTS / 10), STEP_BYTES, sql`octet_length(a.manifest)`);
  const rows = await sql<{ id: string; repositoryId: number; manifest: string }[]>`
    select id, repository_id, manifest from artifacts where id = any(${taken}::uuid[])`;
  for (const row of rows) await insertDependencies(sql, row, JsonObject.parse(JSON.parse(row.manifest)).dependencies);
  return taken.length < ids.length ? ids.slice(taken.length) : undefined;
});

/** A range that does not parse accepts nothing. */
function accepts(range: string | null, version: string): boolean {
  try {
    return range === null || parseRange(range).matches(version, true);
  } catch {
    return false;
  }
}

function dependantsAfter(
  sql: Queries,
  caller: Holder,
  repositoryId: number,
  key: string,
  id: string,
  limit: number,
): Promise<(VersionRow & { range: string | null })[]> {
  return readArtifactPage(
    sql,
    sql`
    select d.range, found.*
    from dependencies d, lateral (${selectArtifacts(sql)} where a.id = d.artifact_id and ${permitted(sql, caller)} limit 1) found
    where d.repository_id = ${repositoryId} and d.package_key = ${key} and d.artifact_id > ${id}
    order by d.artifact_id limit ${limit}`,
  );
}

export const dependantsHandler: Handler = readHandler(
  operations.listDependants,
  async ({ caller, params, query }, sql) => {
    const repository = await openRepository(sql, caller, params.repository);
    requireRight(caller, repository, 'list', 'anywhere');
    checkPackageName(query);
    const version = typedVersion(query.version);
    const after = decodeCursor(z.guid(), query.after) ?? FIRST_ID;
    const rows = await dependantsAfter(sql, caller, repository.id, packageKey(query), after, query.limit + 1);
    const { items, next } = pageOfArtifacts(
      rows,
      query.limit,
      (row) => row.id,
      (row) => ({ artifact: showVersion(row), range: row.range }),
    );
    return { items: items.filter(({ range }) => version === undefined || accepts(range, version)), next };
  },
);
