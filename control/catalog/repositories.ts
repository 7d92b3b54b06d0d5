import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery } from 'postgres';
import type { z } from 'zod';
import { isName } from '../../shared/api/fields.js';
import type { Operations } from '../../shared/api/operations.js';
import type { Repository } from '../../shared/api/repositories.js';
import type { Retention } from '../../shared/api/retention.js';
import type { DeclaredStage } from '../../shared/api/stages.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import {
  askForCredential,
  type Caller,
  type Holder,
  holds,
  knowsAllNames,
  requireGroups,
  restampSharedGrants,
} from '../identity/index.js';
import {
  type Actor,
  type Change,
  decimalOrNull,
  jsonOrNull,
  only,
  patched,
  type Queries,
  type Transaction,
} from '../platform/index.js';

export interface RepositoryRow {
  id: number;
  name: string;
  allowVersionReplace: boolean;
  readOnly: boolean;
  hasSchema: boolean;
  schemaVersion: number;
  scratch: boolean;
  quotaBytes: number | null;
  usedBytes: number;
  reservedBytes: number;
  createdAt: Date;
  version: number;
}

/** They may be large, so they are not read with the repository for every request. */
interface RepositoryRules {
  retention: Retention | null;
  stages: DeclaredStage[] | null;
}

type WholeRow = RepositoryRow & RepositoryRules;

export async function withRules(sql: Queries, repository: RepositoryRow): Promise<WholeRow> {
  const [rules] = await sql<RepositoryRules[]>`select retention, stages from repositories where id = ${repository.id}`;
  return { ...repository, retention: null, stages: null, ...rules };
}

export function showRepository(row: WholeRow): Repository {
  return {
    name: row.name,
    quotaBytes: decimalOrNull(row.quotaBytes),
    usedBytes: String(row.usedBytes),
    reservedBytes: String(row.reservedBytes),
    allowVersionReplace: row.allowVersionReplace,
    verifyOnRead: true,
    readOnly: row.readOnly,
    retention: row.retention,
    stages: row.stages,
    scratch: row.scratch,
    createdAt: row.createdAt.toISOString(),
    version: row.version,
  };
}

/** The scopes of retention name folders and packages, and gates name groups. */
export function showRepositoryTo(holder: Holder, row: WholeRow): Repository {
  const { retention, stages } = row;
  return showRepository({
    ...row,
    retention: retention && !knowsAllNames(holder, row.id) ? { ...retention, scopes: undefined } : retention,
    stages: stages && holder.name === ANONYMOUS ? stages.map(({ name }) => ({ name })) : stages,
  });
}

export async function findRepositories(sql: Queries, names: readonly string[]): Promise<Map<string, RepositoryRow>> {
  const possible = [...new Set(names)].filter(isName);
  const rows = await sql<RepositoryRow[]>`
    select id, name, scratch, allow_version_replace, has_schema, schema_version, quota_bytes, used_bytes, reserved_bytes,
      read_only, created_at, version
    from repositories where name = any(${possible}::text[])`;
  return new Map(rows.map((row) => [row.name, row]));
}

/** To a holder with no right in it, a repository does not exist. */
export function visibleRepository(holder: Holder, name: string, found: Map<string, RepositoryRow>): RepositoryRow {
  const repository = found.get(name);
  if (repository && holds(holder, repository.id, 'any', 'anywhere')) return repository;
  askForCredential(holder);
  const message = `There is no repository ${JSON.stringify(name)}, or ${holder.name} holds no right in it.`;
  throw new SluiceError('repository_not_found', message);
}

export async function openRepository(sql: Queries, holder: Holder, name: string): Promise<RepositoryRow> {
  return visibleRepository(holder, name, await findRepositories(sql, [name]));
}

export function repositoriesAfter(sql: Queries, holder: Holder, name: string, limit: number): PendingQuery<WholeRow[]> {
  const all = holder.admin || holder.grants.some((grant) => grant.repositoryId === null);
  const granted = holder.grants.flatMap((grant) => grant.repositoryId ?? []);
  return sql<WholeRow[]>`
    select * from repositories where name > ${name} and (${all} or id = any(${granted}::int[])) order by name limit ${limit}`;
}

type Settings = Pick<WholeRow, 'quotaBytes' | 'allowVersionReplace' | 'readOnly' | 'retention' | 'stages'>;
type Changes = z.output<Operations['updateRepository']['body']>;

const DEFAULT_SETTINGS: Settings = {
  quotaBytes: null,
  allowVersionReplace: false,
  readOnly: false,
  retention: null,
  stages: null,
};

function settingsAfter(current: Settings, changes: Changes = {}): Settings {
  return {
    quotaBytes: patched(changes.quotaBytes, current.quotaBytes),
    allowVersionReplace: changes.allowVersionReplace ?? current.allowVersionReplace,
    readOnly: changes.readOnly ?? current.readOnly,
    retention: patched(changes.retention, current.retention),
    stages: patched(changes.stages, current.stages),
  };
}

async function requireGateGroups(sql: Queries, { stages }: Changes): Promise<void> {
  if (stages)
    await requireGroups(
      sql,
      stages.flatMap(({ group }) => group ?? []),
    );
}

async function storeSettings(
  tx: Transaction,
  actor: Actor,
  type: Change['type'],
  id: number,
  settings: Settings,
  version: number,
): Promise<WholeRow> {
  const retention = jsonOrNull(settings.retention);
  const row = only(
    await tx.sql<WholeRow[]>`
      update repositories set quota_bytes = ${settings.quotaBytes}, allow_version_replace = ${settings.allowVersionReplace},
        read_only = ${settings.readOnly}, stages = ${jsonOrNull(settings.stages)}::text::json,
        retention = ${retention}::text::json, version = ${version},
        retention_ran_at = case when retention::text is distinct from ${retention}::text then now() else retention_ran_at end
      where id = ${id} returning *`,
  );
  tx.record(repositoryChange(actor, type, row));
  return row;
}

function repositoryChange(actor: Actor, type: Change['type'], repository: WholeRow): Change {
  const { usedBytes, reservedBytes, createdAt, version, ...data } = showRepository(repository);
  return { actor, type, repository, object: repository.name, data };
}

export async function insertRepository(
  tx: Transaction,
  actor: Actor,
  { name, scratch = false, ...changes }: z.output<Operations['createRepository']['body']>,
): Promise<WholeRow> {
  await requireGateGroups(tx.sql, changes);
  const [row] = await tx.sql<{ id: number }[]>`
    insert into repositories (name, scratch) values (${name}, ${scratch}) on conflict do nothing returning id`;
  if (!row) throw new SluiceError('name_taken', `The repository ${name} exists already. Choose another name.`);
  return storeSettings(tx, actor, 'repository.created', row.id, settingsAfter(DEFAULT_SETTINGS, changes), 1);
}

export async function updateRepository(
  tx: Transaction,
  actor: Actor,
  current: WholeRow,
  changes: Changes,
): Promise<WholeRow> {
  await requireGateGroups(tx.sql, changes);
  const settings = settingsAfter(current, changes);
  if (isDeepStrictEqual(settings, settingsAfter(current))) return current;
  return storeSettings(tx, actor, 'repository.updated', current.id, settings, current.version + 1);
}

export async function deleteRepository(tx: Transaction, actor: Actor, repository: RepositoryRow): Promise<void> {
  const { id, name } = repository;
  const deleted = await withRules(tx.sql, repository);
  const { count } = await tx.sql`
    delete from repositories where id = ${id}
      and not exists (select from artifacts where repository_id = ${id} and path is not null)
      and not exists (select from packages where repository_id = ${id})`;
  if (count === 0)
    throw new SluiceError(
      'repository_not_empty',
      `${name} still holds artifacts, or deleted ones that the collector has yet to take, so it cannot be deleted.`,
    );
  await restampSharedGrants(tx.sql);
  tx.record(repositoryChange(actor, 'repository.deleted', deleted));
}

/** Whose change it is, with the rights that they have in this transaction. */
export interface Author {
  caller: Caller;
  actor: Actor;
  repository: RepositoryRow;
}
