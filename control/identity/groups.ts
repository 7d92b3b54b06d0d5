import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery } from 'postgres';
import type { z } from 'zod';
import { isName, Name } from '../../shared/api/fields.js';
import type { Group, Member } from '../../shared/api/groups.js';
import { type Operations, operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_GROUP_PREFIX_BYTES, MAX_GROUP_PREFIXES, MAX_GROUPS_PER_PRINCIPAL } from '../../shared/limits.js';
import {
  type Actor,
  decodeCursor,
  pageFrom,
  pageWithinBytes,
  type Queries,
  type Transaction,
} from '../platform/index.js';
import type { Caller } from './callers.js';
import { type Handler, readHandler, writeHandler } from './calls.js';
import { isMemberOf, noteSharedGrantsChanged, replaceGrants, shownGrants } from './grants.js';
import { getPrincipal, type PrincipalRow, PRINCIPALS_AT_ONCE, refuseAnonymous } from './principals.js';
import { requireAdmin } from './rights.js';

type GroupChanges = z.output<Operations['updateGroup']['body']>;

export interface GroupRow extends Omit<Group, 'createdAt'> {
  id: number;
  createdAt: Date;
}

function showGroup({ name, description, grants, createdAt, version }: GroupRow): Group {
  return { name, description, grants, createdAt: createdAt.toISOString(), version };
}

/** Groups in the order of their names, from `name` on. */
function groupsFrom(sql: Queries, name: string, limit: number): PendingQuery<GroupRow[]> {
  return sql<GroupRow[]>`
    select o.*, ${shownGrants(sql, 'group_grants', sql`o.id`)} as grants from groups o where name >= ${name} order by name limit ${limit}`;
}

function groupNotFound(name: string): SluiceError {
  return new SluiceError('group_not_found', `There is no group ${JSON.stringify(name)}. An admin can create it.`);
}

export async function getGroup(sql: Queries, name: string): Promise<GroupRow> {
  const [row] = isName(name) ? await groupsFrom(sql, name, 1) : [];
  if (row?.name !== name) throw groupNotFound(name);
  return row;
}

export async function requireGroups(sql: Queries, names: readonly string[]): Promise<void> {
  const [missing] = await sql<{ name: string }[]>`
    select name from unnest(${names}::text[]) wanted (name) where not exists (select from groups where name = wanted.name) limit 1`;
  if (missing) throw groupNotFound(missing.name);
}

export async function groupNamesOf(sql: Queries, { groupIds }: Caller): Promise<string[]> {
  const rows = await sql<
    { name: string }[]
  >`select name from groups where id = any(${groupIds}::text::int[]) order by name`;
  return rows.map(({ name }) => name);
}

async function applyChanges(sql: Queries, id: number, { description, grants }: GroupChanges): Promise<void> {
  await sql`update groups set description = coalesce(${description ?? null}, description) where id = ${id}`;
  if (!grants) return;
  const prefixes = grants.flatMap(({ pathPrefix }) => pathPrefix ?? []);
  if (prefixes.length > MAX_GROUP_PREFIXES || Buffer.byteLength(prefixes.join('')) > MAX_GROUP_PREFIX_BYTES)
    throw new SluiceError(
      'too_many',
      `A group may have ${MAX_GROUP_PREFIXES} grants with a prefix, and those may have ${MAX_GROUP_PREFIX_BYTES} bytes in all. Use several groups.`,
    );
  await replaceGrants(sql, 'group_grants', id, grants);
}

export async function updateGroup(
  tx: Transaction,
  actor: Actor,
  current: GroupRow,
  changes: GroupChanges,
): Promise<GroupRow> {
  await applyChanges(tx.sql, current.id, changes);
  const changed = await getGroup(tx.sql, current.name);
  if (isDeepStrictEqual(changed, current)) return current;
  await tx.sql`update groups set version = version + 1 where id = ${current.id}`;
  if (!isDeepStrictEqual(changed.grants, current.grants)) await noteSharedGrantsChanged(tx, current.id);
  const row = { ...changed, version: current.version + 1 };
  tx.record({ actor, type: 'group.updated', object: row.name, data: showGroup(row) });
  return row;
}

/** Replaces a principal's memberships, and records each that begins or ends. */
export async function setMemberships(
  tx: Transaction,
  actor: Actor,
  principal: PrincipalRow,
  { groupIds, claimedGroupIds }: Pick<PrincipalRow, 'groupIds' | 'claimedGroupIds'>,
): Promise<void> {
  const { sql } = tx;
  const concerned = [groupIds, claimedGroupIds, principal.groupIds, principal.claimedGroupIds].flat();
  const groups = await sql<
    { id: number; name: string }[]
  >`select id, name from groups where id = any(${concerned}::int[]) order by id`;
  const existing = (ids: number[]): number[] => groups.flatMap(({ id }) => (ids.includes(id) ? id : []));
  if (existing([...groupIds, ...claimedGroupIds]).length > MAX_GROUPS_PER_PRINCIPAL)
    throw new SluiceError('too_many', `${principal.name} would be in more than ${MAX_GROUPS_PER_PRINCIPAL} groups.`);

  const changes = [
    { before: principal.groupIds, after: groupIds, bySso: false },
    { before: principal.claimedGroupIds, after: claimedGroupIds, bySso: true },
  ].flatMap(({ before, after, bySso }) =>
    groups
      .filter(({ id }) => before.includes(id) !== after.includes(id))
      .map(({ id, name }) => ({
        type: after.includes(id) ? ('group.member-added' as const) : ('group.member-removed' as const),
        object: name,
        data: { principal: principal.name, bySso },
      })),
  );
  if (changes.length === 0) return;
  await sql`
    update principals set group_ids = ${existing(groupIds)}::int[], claimed_group_ids = ${existing(claimedGroupIds)}::int[]
    where id = ${principal.id}`;
  for (const change of changes) tx.record({ actor, ...change });
  tx.restrict(principal.id);
}

/** Without its group, a gate would let nobody change its stage, not even for a rollback. */
async function requireUnnamed(sql: Queries, group: string): Promise<void> {
  const [user] = await sql<{ title: string }[]>`
    select 'A gate of ' || name as title from repositories where stages::jsonb @> ${JSON.stringify([{ group }])}::text::jsonb
    union all
    select 'The provider ' || name from sso_providers where ${group} in (select value from json_each_text(settings -> 'groups'))
    limit 1`;
  if (user) throw new SluiceError('group_in_use', `${user.title} names the group ${group}. Change that first.`);
}

function membersAfter(sql: Queries, groupId: number, name: string, limit: number): Promise<Member[]> {
  return sql<Member[]>`
    select name as principal, ${groupId} <> all(group_ids) as by_sso from principals
    where ${isMemberOf(sql, groupId)} and name > ${name} order by name limit ${limit}`;
}

export const groupHandlers: Handler[] = [
  readHandler(operations.listGroups, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    const rows = groupsFrom(sql, `${decodeCursor(Name, query.after) ?? ''}\x01`, query.limit + 1);
    return pageWithinBytes(rows, query.limit, (row) => row.name, showGroup, PRINCIPALS_AT_ONCE);
  }),

  writeHandler(operations.createGroup, async ({ caller, actor, body: { name, ...changes } }, tx) => {
    requireAdmin(caller);
    const [row] = await tx.sql<
      { id: number }[]
    >`insert into groups (name) values (${name}) on conflict do nothing returning id`;
    if (!row) throw new SluiceError('name_taken', `The group ${name} exists already. Choose another name.`);
    await applyChanges(tx.sql, row.id, changes);
    const group = showGroup(await getGroup(tx.sql, name));
    tx.record({ actor, type: 'group.created', object: name, data: group });
    return group;
  }),

  readHandler(operations.getGroup, async ({ caller, params }, sql) => {
    requireAdmin(caller);
    return showGroup(await getGroup(sql, params.name));
  }),

  writeHandler(operations.updateGroup, async ({ caller, actor, params, body, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await getGroup(tx.sql, params.name);
    expectVersion(current);
    return showGroup(await updateGroup(tx, actor, current, body));
  }),

  writeHandler(operations.deleteGroup, async ({ caller, actor, params, expectVersion }, tx) => {
    requireAdmin(caller);
    const group = await getGroup(tx.sql, params.name);
    expectVersion(group);
    await requireUnnamed(tx.sql, group.name);
    await tx.sql`delete from groups where id = ${group.id}`;
    await noteSharedGrantsChanged(tx, group.id);
    tx.record({ actor, type: 'group.deleted', object: group.name, data: {} });
    return undefined;
  }),

  readHandler(operations.listMembers, async ({ caller, params, query }, sql) => {
    requireAdmin(caller);
    const { id } = await getGroup(sql, params.name);
    const rows = await membersAfter(sql, id, decodeCursor(Name, query.after) ?? '', query.limit + 1);
    return pageFrom(
      rows,
      query.limit,
      (row) => row.principal,
      (row) => row,
    );
  }),

  writeHandler(operations.addMember, async ({ caller, actor, params }, tx) => {
    requireAdmin(caller);
    const [{ id }, principal] = [await getGroup(tx.sql, params.name), await getPrincipal(tx.sql, params.principal)];
    refuseAnonymous(principal, 'join a group');
    await setMemberships(tx, actor, principal, { ...principal, groupIds: [...principal.groupIds, id] });
    return undefined;
  }),

  writeHandler(operations.removeMember, async ({ caller, actor, params }, tx) => {
    requireAdmin(caller);
    const [{ id }, principal] = [await getGroup(tx.sql, params.name), await getPrincipal(tx.sql, params.principal)];
    await setMemberships(tx, actor, principal, {
      groupIds: principal.groupIds.filter((each) => each !== id),
      claimedGroupIds: principal.claimedGroupIds.filter((each) => each !== id),
    });
    return undefined;
  }),
];
