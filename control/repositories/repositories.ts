import type { z } from 'zod';
import { isName } from '../../shared/api/fields.js';
import type { Operations } from '../../shared/api/operations.js';
import type { Repository } from '../../shared/api/repositories.js';
import { SluiceError } from '../../shared/errors.js';
import { type Holder, holds } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { decimalOrNull, only, patched } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import type { Actor, Change } from '../history/changes.js';

export interface RepositoryRow {
  id: number;
  name: string;
  allowVersionReplace: boolean;
  hasSchema: boolean;
  schemaVersion: number;
  scratch: boolean;
  quotaBytes: number | null;
  usedBytes: number;
  reservedBytes: number;
  createdAt: Date;
  version: number;
}

export function showRepository(row: RepositoryRow): Repository {
  return {
    name: row.name,
    quotaBytes: decimalOrNull(row.quotaBytes),
    usedBytes: String(row.usedBytes),
    reservedBytes: String(row.reservedBytes),
    allowVersionReplace: row.allowVersionReplace,
    scratch: row.scratch,
    createdAt: row.createdAt.toISOString(),
    version: row.version,
  };
}

export async function findRepositories(sql: Queries, names: readonly string[]): Promise<Map<string, RepositoryRow>> {
  const possible = [...new Set(names)].filter(isName);
  const rows = await sql<RepositoryRow[]>`
    select id, name, scratch, allow_version_replace, has_schema, schema_version, quota_bytes, used_bytes, reserved_bytes,
      created_at, version
    from repositories where name = any(${possible}::text[])`;
  return new Map(rows.map((row) => [row.name, row]));
}

/** To a holder with no right in it, a repository does not exist. */
export function visibleRepository(holder: Holder, name: string, found: Map<string, RepositoryRow>): RepositoryRow {
  const repository = found.get(name);
  if (repository && holds(holder, repository.id, 'any', 'anywhere')) return repository;
  const message = `There is no repository ${JSON.stringify(name)}, or ${holder.name} holds no right in it.`;
  throw new SluiceError('repository_not_found', message);
}

export async function openRepository(sql: Queries, holder: Holder, name: string): Promise<RepositoryRow> {
  return visibleRepository(holder, name, await findRepositories(sql, [name]));
}

export async function repositoriesAfter(
  sql: Queries,
  holder: Holder,
  name: string,
  limit: number,
): Promise<RepositoryRow[]> {
  const all = holder.admin || holder.grants.some((grant) => grant.repositoryId === null);
  const granted = holder.grants.flatMap((grant) => grant.repositoryId ?? []);
  return sql<RepositoryRow[]>`
    select * from repositories where name > ${name} and (${all} or id = any(${granted}::int[])) order by name limit ${limit}`;
}

function repositoryChange(actor: Actor, type: Change['type'], repository: RepositoryRow): Change {
  const { name, quotaBytes, allowVersionReplace, scratch } = showRepository(repository);
  return { actor, type, repository, object: name, data: { name, quotaBytes, allowVersionReplace, scratch } };
}

export async function insertRepository(
  tx: Transaction,
  actor: Actor,
  { name, quotaBytes, allowVersionReplace, scratch }: z.output<Operations['createRepository']['body']>,
): Promise<RepositoryRow> {
  const [row] = await tx.sql<RepositoryRow[]>`
    insert into repositories (name, quota_bytes, allow_version_replace, scratch)
    values (${name}, ${quotaBytes ?? null}, ${allowVersionReplace ?? false}, ${scratch ?? false})
    on conflict do nothing returning *`;
  if (!row) throw new SluiceError('name_taken', `The repository ${name} exists already. Choose another name.`);
  tx.record(repositoryChange(actor, 'repository.created', row));
  return row;
}

export async function updateRepository(
  tx: Transaction,
  actor: Actor,
  current: RepositoryRow,
  changes: z.output<Operations['updateRepository']['body']>,
): Promise<RepositoryRow> {
  const quotaBytes = patched(changes.quotaBytes, current.quotaBytes);
  const allowVersionReplace = changes.allowVersionReplace ?? current.allowVersionReplace;
  if (quotaBytes === current.quotaBytes && allowVersionReplace === current.allowVersionReplace) return current;
  const row = only(
    await tx.sql<RepositoryRow[]>`
      update repositories set quota_bytes = ${quotaBytes}, allow_version_replace = ${allowVersionReplace}, version = version + 1
      where id = ${current.id} returning *`,
  );
  tx.record(repositoryChange(actor, 'repository.updated', row));
  return row;
}

export async function deleteRepository(tx: Transaction, actor: Actor, repository: RepositoryRow): Promise<void> {
  const { id, name } = repository;
  const { count } = await tx.sql`
    delete from repositories where id = ${id}
      and not exists (select from artifacts where repository_id = ${id} and path is not null)
      and not exists (select from packages where repository_id = ${id})`;
  if (count === 0)
    throw new SluiceError('repository_not_empty', `${name} still holds artifacts, so it cannot be deleted.`);
  tx.record(repositoryChange(actor, 'repository.deleted', repository));
}
