import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import { Id, Name } from '../../shared/api/fields.js';
import type { Operation } from '../../shared/api/operation.js';
import { operations } from '../../shared/api/operations.js';
import type { Collection } from '../../shared/api/search.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_COLLECTION_ITEMS, MAX_COLLECTIONS } from '../../shared/limits.js';
import {
  type Call,
  type Caller,
  type Handler,
  permitted,
  readHandler,
  searchHandler,
  wrappedWriteHandler,
  writeHandler,
} from '../identity/index.js';
import { decodeCursor, pageFrom, type Queries, type Transaction } from '../platform/index.js';
import {
  type ArtifactRow,
  markingEarlier,
  pageOfArtifacts,
  readArtifactPage,
  selectArtifacts,
  showArtifact,
} from './artifacts.js';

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

function collectionNotFound(caller: Caller, name: string): SluiceError {
  return new SluiceError(
    'collection_not_found',
    `There is no collection ${name} with anything that ${caller.name} may list.`,
  );
}

async function openCollection(sql: Queries, caller: Caller, name: string): Promise<CollectionRow> {
  const [collection] = await visibleCollections(sql, caller, sql`c.name = ${name}`, 1);
  if (!collection) throw collectionNotFound(caller, name);
  return collection;
}

type OwnCollection = Omit<CollectionRow, 'count'>;

async function findOwnCollection(sql: Queries, caller: Caller, name: string): Promise<OwnCollection | undefined> {
  const [collection] = await sql<OwnCollection[]>`
    select c.*, p.name as owner from collections c left join principals p on p.id = c.owner_id
    where c.name = ${name} and (${caller.admin} or c.owner_id = ${caller.id})`;
  return collection;
}

class NotOwned extends Error {}

/** What a caller may list of a collection takes long to count, so that is never done under the lock. */
function editHandler<O extends Operation>(
  operation: O,
  edit: (call: Call<O>, tx: Transaction, collection: OwnCollection) => Promise<void>,
): Handler {
  return wrappedWriteHandler<O, unknown>(operation, async (call, database, commit) => {
    const { caller } = call;
    const { name } = z.object({ name: Name }).parse(call.params);
    const open = (): Promise<CollectionRow> => database.read(caller.id, (sql) => openCollection(sql, caller, name));
    try {
      await commit(async (tx) => {
        const collection = await findOwnCollection(tx.sql, caller, name);
        if (!collection) throw new NotOwned();
        await edit(call, tx, collection);
      });
    } catch (error) {
      if (!(error instanceof NotOwned)) throw error;
      await open();
      throw new SluiceError('permission_missing', `Only its owner or an admin may change the collection ${name}.`);
    }
    return operation.status === 204 ? undefined : showCollection(await open());
  });
}

export async function itemsAfter(
  sql: Queries,
  caller: Caller,
  collectionId: number,
  place: number,
  limit: number,
): Promise<(ArtifactRow & { place: number })[]> {
  return readArtifactPage<ArtifactRow & { place: number }>(
    sql,
    sql`
    select i.position as place, found.*
    from collection_items i, lateral (${selectArtifacts(sql)} where a.id = i.artifact_id and ${permitted(sql, caller)} limit 1) found
    where i.collection_id = ${collectionId} and i.position > ${place} order by i.position limit ${limit}`,
  );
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

async function removeItem(sql: Queries, collectionId: number, id: string): Promise<boolean> {
  if (!Id.safeParse(id).success) return false;
  return (
    (await sql`delete from collection_items where collection_id = ${collectionId} and artifact_id = ${id}`).count > 0
  );
}

async function insertCollection(
  sql: Queries,
  caller: Caller,
  name: string,
  description: string,
): Promise<OwnCollection> {
  const beyond = await sql`select from collections where owner_id = ${caller.id} offset ${MAX_COLLECTIONS - 1} limit 1`;
  if (beyond.length > 0)
    throw new SluiceError('too_many', `${caller.name} has ${MAX_COLLECTIONS} collections. Delete one first.`);
  const [created] = await sql<Omit<OwnCollection, 'owner'>[]>`
    insert into collections (name, description, owner_id) values (${name}, ${description}, ${caller.id})
    on conflict do nothing returning *`;
  if (!created) throw new SluiceError('name_taken', `The collection ${name} exists already. Choose another name.`);
  return { ...created, owner: caller.name };
}

async function describeCollection(sql: Queries, id: number, description: string): Promise<void> {
  await sql`update collections set description = ${description}, version = version + 1 where id = ${id}`;
}

async function deleteCollection(sql: Queries, id: number): Promise<void> {
  await sql`delete from collections where id = ${id}`;
}

export const collectionHandlers: Handler[] = [
  searchHandler(operations.listCollections, async ({ caller, query }, sql) => {
    const rows = await visibleCollections(
      sql,
      caller,
      sql`c.name > ${decodeCursor(Name, query.after) ?? ''}`,
      query.limit + 1,
    );
    return pageFrom(rows, query.limit, (row) => row.name, showCollection);
  }),

  writeHandler(operations.createCollection, async ({ caller, actor, body: { name, description, artifactIds } }, tx) => {
    const created = await insertCollection(tx.sql, caller, name, description);
    const count = await addItems(tx.sql, caller, created.id, artifactIds);
    tx.record({ actor, type: 'collection.created', object: name, data: { description, artifactIds } });
    return showCollection({ ...created, count });
  }),

  readHandler(operations.getCollection, async ({ caller, params }, sql) =>
    showCollection(await openCollection(sql, caller, params.name)),
  ),

  editHandler(operations.updateCollection, async ({ actor, body: { description }, expectVersion }, tx, collection) => {
    expectVersion(collection);
    if (description === collection.description) return;
    await describeCollection(tx.sql, collection.id, description);
    tx.record({ actor, type: 'collection.updated', object: collection.name, data: { description } });
  }),

  editHandler(operations.deleteCollection, async ({ actor, expectVersion }, tx, collection) => {
    expectVersion(collection);
    await deleteCollection(tx.sql, collection.id);
    tx.record({ actor, type: 'collection.deleted', object: collection.name, data: {} });
  }),

  readHandler(operations.listCollectionArtifacts, async ({ caller, params, query }, sql) => {
    const { id } = await openCollection(sql, caller, params.name);
    const rows = await itemsAfter(sql, caller, id, decodeCursor(z.int(), query.after) ?? 0, query.limit + 1);
    return markingEarlier(
      sql,
      pageOfArtifacts(rows, query.limit, (row) => row.place, showArtifact),
    );
  }),

  editHandler(operations.addToCollection, async ({ caller, actor, params: { name, id } }, tx, collection) => {
    const added = await addItems(tx.sql, caller, collection.id, [id]);
    if (added > 0) tx.record({ actor, type: 'collection.added', object: name, data: { artifactId: id } });
  }),

  editHandler(operations.removeFromCollection, async ({ actor, params: { name, id } }, tx, collection) => {
    if (await removeItem(tx.sql, collection.id, id))
      tx.record({ actor, type: 'collection.removed', object: name, data: { artifactId: id } });
  }),
];
