import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery } from 'postgres';
import type { z } from 'zod';
import type { Principal } from '../../shared/api/access.js';
import { Name } from '../../shared/api/fields.js';
import type { Operations } from '../../shared/api/operations.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { type Actor, decimalOrNull, patched, type Queries, type Transaction } from '../platform/index.js';
import { noteSharedGrantsChanged, replaceGrants, shownGrants } from './grants.js';

type NewPrincipal = z.output<Operations['createPrincipal']['body']>;
type PrincipalChanges = z.output<Operations['updatePrincipal']['body']>;

/** Of a listing. With its grants, each may have a quarter of a MiB. */
export const PRINCIPALS_AT_ONCE = 16;

export interface PrincipalRow extends Pick<
  Principal,
  | 'name'
  | 'kind'
  | 'class'
  | 'admin'
  | 'disabled'
  | 'grants'
  | 'groups'
  | 'rotatesOwnKeys'
  | 'weight'
  | 'maxDownloads'
  | 'maxUploads'
  | 'version'
> {
  id: number;
  passwordHash: string | null;
  groupIds: number[];
  claimedGroupIds: number[];
  ssoIssuer: string | null;
  ssoSubject: string | null;
  downloadBytesPerSecond: number | null;
  uploadBytesPerSecond: number | null;
  quotaBytes: number | null;
  usedBytes: number;
  reservedBytes: number;
  createdAt: Date;
}

export function showPrincipal(row: PrincipalRow): Principal {
  return {
    name: row.name,
    kind: row.kind,
    class: row.class,
    admin: row.admin,
    disabled: row.disabled,
    hasPassword: row.passwordHash !== null,
    grants: row.grants,
    groups: row.groups,
    rotatesOwnKeys: row.rotatesOwnKeys,
    ...(row.ssoIssuer !== null && { sso: { issuer: row.ssoIssuer, subject: row.ssoSubject ?? '' } }),
    weight: row.weight,
    downloadBytesPerSecond: decimalOrNull(row.downloadBytesPerSecond),
    uploadBytesPerSecond: decimalOrNull(row.uploadBytesPerSecond),
    maxDownloads: row.maxDownloads,
    maxUploads: row.maxUploads,
    quotaBytes: decimalOrNull(row.quotaBytes),
    usedBytes: String(row.usedBytes),
    reservedBytes: String(row.reservedBytes),
    createdAt: row.createdAt.toISOString(),
    version: row.version,
  };
}

/** Principals in the order of their names, from `name` on. Those of sites are left out. */
export function principalsFrom(sql: Queries, name: string, limit: number): PendingQuery<PrincipalRow[]> {
  return sql<PrincipalRow[]>`
    select p.*, ${shownGrants(sql, 'grants', sql`p.id`)} as grants,
      array(select name from groups where id = any(p.group_ids || p.claimed_group_ids) order by name) as groups
    from principals p where p.name >= ${name} and p.name not like 'site:%' order by p.name limit ${limit}`;
}

export async function getPrincipal(sql: Queries, name: string): Promise<PrincipalRow> {
  const [row] = Name.safeParse(name).success ? await principalsFrom(sql, name, 1) : [];
  if (row?.name !== name)
    throw new SluiceError('principal_not_found', `There is no principal ${JSON.stringify(name)}.`);
  return row;
}

export function refuseAnonymous({ name }: { name: string }, what: string): void {
  if (name === ANONYMOUS)
    throw new SluiceError('invalid_request', `${name} stands for everyone without a credential, so it cannot ${what}.`);
}

function checkChanges(current: PrincipalRow, changes: PrincipalChanges): void {
  if (changes.admin) refuseAnonymous(current, 'be an admin');
  if (changes.class) refuseAnonymous(current, 'leave the class public');
  if (changes.grants?.some(({ actions }) => actions.some((action) => action !== 'read' && action !== 'list')))
    refuseAnonymous(current, 'hold any right but "read" and "list"');
}

async function applyChanges(sql: Queries, current: PrincipalRow, changes: PrincipalChanges): Promise<void> {
  await sql`
    update principals set
      class = ${changes.class ?? current.class},
      admin = ${changes.admin ?? current.admin},
      disabled = ${changes.disabled ?? current.disabled},
      rotates_own_keys = ${changes.rotatesOwnKeys ?? current.rotatesOwnKeys},
      weight = ${changes.weight ?? current.weight},
      download_bytes_per_second = ${patched(changes.downloadBytesPerSecond, current.downloadBytesPerSecond)},
      upload_bytes_per_second = ${patched(changes.uploadBytesPerSecond, current.uploadBytesPerSecond)},
      max_downloads = ${patched(changes.maxDownloads, current.maxDownloads)},
      max_uploads = ${patched(changes.maxUploads, current.maxUploads)},
      quota_bytes = ${patched(changes.quotaBytes, current.quotaBytes)}
    where id = ${current.id}`;
  if (changes.grants) await replaceGrants(sql, 'grants', current.id, changes.grants);
}

export async function insertPrincipal(tx: Transaction, actor: Actor, fields: NewPrincipal): Promise<PrincipalRow> {
  const { name, kind } = fields;
  const { count } = await tx.sql`insert into principals (name, kind) values (${name}, ${kind}) on conflict do nothing`;
  if (count === 0) throw new SluiceError('name_taken', `The principal ${name} exists already. Choose another name.`);
  await applyChanges(tx.sql, await getPrincipal(tx.sql, name), fields);
  const row = await getPrincipal(tx.sql, name);
  tx.record({ actor, type: 'principal.created', object: name, data: showPrincipal(row) });
  return row;
}

export async function updatePrincipal(
  tx: Transaction,
  actor: Actor,
  current: PrincipalRow,
  changes: PrincipalChanges,
): Promise<PrincipalRow> {
  checkChanges(current, changes);
  await applyChanges(tx.sql, current, changes);
  if (isDeepStrictEqual(await getPrincipal(tx.sql, current.name), current)) return current;
  await tx.sql`update principals set version = version + 1 where id = ${current.id}`;
  const row = await getPrincipal(tx.sql, current.name);
  if (row.name === ANONYMOUS) await noteSharedGrantsChanged(tx, null);
  tx.record({ actor, type: 'principal.updated', object: row.name, data: showPrincipal(row) });
  return row;
}

export function mayHaveLostRights(before: PrincipalRow, after: PrincipalRow): boolean {
  return after.disabled || (before.admin && !after.admin) || !isDeepStrictEqual(before.grants, after.grants);
}

/** Its id stays in the rows of what it has published and opened, and is never given again. */
export async function deletePrincipal(tx: Transaction, actor: Actor, { id, name }: PrincipalRow): Promise<void> {
  refuseAnonymous({ name }, 'be deleted');
  await tx.sql`delete from principals where id = ${id}`;
  tx.record({ actor, type: 'principal.deleted', object: name, data: {} });
}

/** Called after a change, and undoes it if it has locked every admin out. */
export async function keepAnAdmin(sql: Queries): Promise<void> {
  const usable = await sql`
    select from principals p where admin and not disabled and (password_hash is not null or exists (
      select from api_keys where principal_id = p.id and kind = 'key' and coalesce(expires_at > clock_timestamp(), true)))
    limit 1`;
  if (usable.length > 0) return;
  throw new SluiceError(
    'last_admin',
    'This would leave no admin with a working key or a password. Create another admin key first.',
  );
}
