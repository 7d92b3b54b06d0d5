import type { PendingQuery, Row } from 'postgres';
import { Id } from '../../shared/api/fields.js';
import type { Collection } from '../../shared/api/search.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_COLLECTION_ITEMS } from '../../shared/limits.js';
import type { Caller } from '../access/callers.js';
import { permitted } from '../access/listable.js';
import { type ArtifactRow, selectArtifacts } from '../catalog/artifacts.js';
import type { Queries } from '../database/database.js';

export interface CollectionRow extends Omit<Collection, 'createdAt'> {
  id: number;
  ownerId: number | null;
  createdAt: Date;
}

export function showCollection({ name, description, owner, count, createdAt, version }: CollectionRow): Collection {
  return { name, description, owner, count, createdAt: createdAt.toISOString(), version };
}

/** A collection exists for its owner, for admins, and for whoever may list something in it. */
export async function visibleCollections(
  sql: Queries,
  caller: Caller,
  named: PendingQuery<Row[]>,
  limit: number,
): Promise<CollectionRow[]> {
  return sql<CollectionRow[]>`
    select c.*, p.name as owner, visible.count
    from collections c left join principals p on p.id = c.owner_id,
      lateral (
        select count(*) from collection_items i join artifacts a on a.id = i.artifact_id
        where i.collection_id = c.id and a.deleted_at is null and ${permitted(sql, caller)}
      ) visible
    where ${named} and (${caller.admin} or c.owner_id = ${caller.id} or visible.count > 0)
    order by c.name limit ${limit}`;
}

export async function openCollection(
  sql: Queries,
  caller: Caller,
  name: string,
  purpose: 'read' | 'edit',
): Promise<CollectionRow> {
  const [collection] = await visibleCollections(sql, caller, sql`c.name = ${name}`, 1);
  if (!collection)
    throw new SluiceError(
      'collection_not_found',
      `There is no collection ${name} with anything that ${caller.name} may list.`,
    );
  if (purpose === 'read' || caller.admin || collection.ownerId === caller.id) return collection;
  throw new SluiceError('permission_missing', `Only its owner or an admin may change the collection ${name}.`);
}

export async function itemsAfter(
  sql: Queries,
  caller: Caller,
  collectionId: number,
  place: number,
  limit: number,
): Promise<(ArtifactRow & { place: number })[]> {
  return sql<(ArtifactRow & { place: number })[]>`
    select i.position as place, found.*
    from collection_items i, lateral (${selectArtifacts(sql)} where a.id = i.artifact_id and ${permitted(sql, caller)} limit 1) found
    where i.collection_id = ${collectionId} and i.position > ${place} order by i.position limit ${limit}`;
}

/** Gives how many were not in it yet. */
export async function addItems(
  sql: Queries,
  caller: Caller,
  collectionId: number,
  given: readonly string[],
): Promise<number> {
  const ids = given.map((id) => id.toLowerCase());
  const possible = ids.filter((id) => Id.safeParse(id).success);
  const listable = await sql<{ id: string }[]>`
    select id from artifacts a where id = any(${possible}::uuid[]) and deleted_at is null and ${permitted(sql, caller)}`;
  const found = new Set(listable.map((row) => row.id));
  const missing = ids.findIndex((id) => !found.has(id));
  if (missing >= 0)
    throw new SluiceError(
      'artifact_not_found',
      `${caller.name} may list no artifact with the id at place ${missing + 1}.`,
    );

  const { count } = await sql`
    insert into collection_items (collection_id, artifact_id) select ${collectionId}, unnest(${ids}::uuid[]) on conflict do nothing`;
  const beyond =
    await sql`select from collection_items where collection_id = ${collectionId} offset ${MAX_COLLECTION_ITEMS} limit 1`;
  if (beyond.length > 0)
    throw new SluiceError('too_many', `A collection holds at most ${MAX_COLLECTION_ITEMS} artifacts.`);
  return count;
}
