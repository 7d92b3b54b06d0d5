import { LRUCache } from 'lru-cache';
import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import { Action, type Grant } from '../../shared/api/access.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { FollowUp, only, type Queries, type Transaction } from '../platform/index.js';
import type { HeldGrant } from './rights.js';

// The grants of principals and of groups: how they are stored, and how a caller comes by all that it holds.

const OWNER_COLUMNS = { grants: 'principal_id', group_grants: 'group_id' } as const;
type GrantTable = keyof typeof OWNER_COLUMNS;
type Fragment = PendingQuery<Row[]>;

const HeldGrants = z.array(
  z.object({ repositoryId: z.int().nullable(), actions: z.array(Action), pathPrefix: z.string().nullable() }),
);
export const NO_GRANTS: readonly HeldGrant[] = [];

/** The grant `g` as the JSON of a `HeldGrant`. */
export function heldGrant(sql: Queries): Fragment {
  return sql`json_build_object('repositoryId', g.repository_id, 'actions', g.actions, 'pathPrefix', g.path_prefix)`;
}

/** An owner's grants as the API shows them. */
export function shownGrants(sql: Queries, table: GrantTable, ownerId: Fragment): Fragment {
  return sql`(
    select coalesce(json_agg(json_strip_nulls(json_build_object(
      'repository', coalesce(r.name, '*'), 'actions', g.actions, 'pathPrefix', g.path_prefix)) order by g.position), '[]')
    from ${sql(table)} g left join repositories r on r.id = g.repository_id where g.${sql(OWNER_COLUMNS[table])} = ${ownerId})`;
}

export async function showHeldGrants(sql: Queries, grants: readonly HeldGrant[]): Promise<Grant[]> {
  const ids = [...new Set(grants.flatMap(({ repositoryId }) => repositoryId ?? []))];
  const rows = await sql<
    { id: number; name: string }[]
  >`select id, name from repositories where id = any(${ids}::int[])`;
  const names = new Map<number | null, string>([[null, '*'], ...rows.map(({ id, name }) => [id, name] as const)]);
  return grants.flatMap(({ repositoryId, actions, pathPrefix }) => {
    const repository = names.get(repositoryId);
    return repository === undefined ? [] : { repository, actions: [...actions], pathPrefix: pathPrefix ?? undefined };
  });
}

export interface GrantsInRepository {
  name: string;
  grants: Omit<Grant, 'repository'>[];
  version: number;
}

/** The principals or groups after `name` whose grants name the repository, with those grants. */
export function grantsAfter(
  sql: Queries,
  table: GrantTable,
  repositoryId: number,
  name: string,
  limit: number,
): PendingQuery<GrantsInRepository[]> {
  const here = sql`from ${sql(table)} g where g.${sql(OWNER_COLUMNS[table])} = o.id and g.repository_id = ${repositoryId}`;
  return sql<GrantsInRepository[]>`
    select o.name, o.version,
      (select json_agg(json_strip_nulls(json_build_object('actions', g.actions, 'pathPrefix', g.path_prefix)) order by g.position) ${here}) as grants
    from ${sql(table === 'grants' ? 'principals' : 'groups')} o
    where o.name > ${name} and (select true ${here} limit 1) order by o.name limit ${limit}`;
}

export async function replaceGrants(
  sql: Queries,
  table: GrantTable,
  ownerId: number,
  grants: readonly Grant[],
): Promise<void> {
  const named = await sql<{ id: number; name: string }[]>`
    select id, name from repositories where name = any(${grants.map((grant) => grant.repository)}::text[])`;
  const repositories = new Map(named.map((row) => [row.name, row]));
  const rows = grants.map(({ repository, actions, pathPrefix }, position) => {
    if (repository !== '*' && !repositories.has(repository)) {
      throw new SluiceError(
        'repository_not_found',
        `A grant names "${repository}", which is no repository. Create it first.`,
      );
    }
    return {
      position,
      repository: repositories.get(repository)?.id,
      actions: [...new Set(actions)],
      prefix: pathPrefix,
    };
  });
  const owner = sql(OWNER_COLUMNS[table]);
  await sql`delete from ${sql(table)} where ${owner} = ${ownerId}`;
  await sql`
    insert into ${sql(table)} (${owner}, position, repository_id, actions, path_prefix)
    select ${ownerId}, * from json_to_recordset(${JSON.stringify(rows)}::text::json)
      as g (position integer, repository integer, actions text[], prefix text)`;
}

/** A principal's grants may take 300 KB. All its requests share one copy, however many of them are waiting. */
const ownGrants = new LRUCache<string, readonly HeldGrant[]>({
  maxSize: 8 * MiB,
  sizeCalculation: (_, json) => json.length + 100,
  memoMethod: (json) => HeldGrants.parse(JSON.parse(json)),
});

export function parseOwnGrants(json: string): readonly HeldGrant[] {
  return ownGrants.memo(json);
}

/** By stamp and groups. Reading those of 50 groups for each batch of lookups would cost more than the batch. */
const sharedGrants = new LRUCache<string, readonly HeldGrant[]>({ maxSize: 8 * MiB });

/** What a member of these groups holds through them, and what is public. `groupIds` is an array as PostgreSQL writes it. */
export async function readSharedGrants(sql: Queries, stamp: string, groupIds: string): Promise<readonly HeldGrant[]> {
  const known = sharedGrants.get(stamp + groupIds);
  if (known) return known;
  const now = only(
    await sql<{ stamp: string; json: string | null }[]>`
      select stamp, (
        select json_agg(${heldGrant(sql)})::text from (
          select repository_id, actions, path_prefix from group_grants where group_id = any(${groupIds}::text::int[])
          union
          select repository_id, actions, path_prefix from grants
          where principal_id = (select id from principals where name = ${ANONYMOUS} and not disabled)
          order by 1, 2, 3) g) as json
      from shared_grants`,
  );
  const grants = now.json === null ? NO_GRANTS : HeldGrants.parse(JSON.parse(now.json));
  const [latest] = sharedGrants.keys();
  if (!latest?.startsWith(now.stamp)) sharedGrants.clear();
  sharedGrants.set(now.stamp + groupIds, grants, { size: (now.json?.length ?? 0) + groupIds.length + 200 });
  return grants;
}

const joined = new WeakMap<readonly HeldGrant[], WeakMap<readonly HeldGrant[], readonly HeldGrant[]>>();

/** The same two lists give the same array, since what is derived from one is kept with it. */
export function joinGrants(own: readonly HeldGrant[], shared: readonly HeldGrant[]): readonly HeldGrant[] {
  if (shared.length === 0) return own;
  const byOwn = joined.get(shared) ?? new WeakMap<readonly HeldGrant[], readonly HeldGrant[]>();
  const all = byOwn.get(own) ?? [...own, ...shared];
  joined.set(shared, byOwn.set(own, all));
  return all;
}

/** Has every control read the grants of groups, and the public ones, again. */
export async function restampSharedGrants(sql: Queries): Promise<void> {
  await sql`update shared_grants set stamp = default`;
}

const MEMBERS_PER_STEP = 500;

export function isMemberOf(sql: Queries, groupId: number): Fragment {
  return sql`(group_ids || claimed_group_ids) @> array[${groupId}::int]`;
}

/** Has the transfers and polls of a group's members judged again. Without a group, those of every principal. */
export const memberReview = new FollowUp(
  'review-members',
  z.object({ groupId: z.int().nullable(), after: z.int() }),
  async (tx, { groupId, after }) => {
    const { sql } = tx;
    const members = await sql<{ id: number }[]>`
      select id from principals where id > ${after} and ${groupId === null ? sql`true` : isMemberOf(sql, groupId)}
      order by id limit ${MEMBERS_PER_STEP}`;
    for (const { id } of members) tx.restrict(id);
    const last = members[MEMBERS_PER_STEP - 1];
    return last && { groupId, after: last.id };
  },
);

/** For a change to the grants of a group, or with null to the public ones. */
export async function noteSharedGrantsChanged(tx: Transaction, groupId: number | null): Promise<void> {
  await restampSharedGrants(tx.sql);
  await memberReview.start(tx, { groupId, after: 0 });
}
