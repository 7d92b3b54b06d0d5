import { z } from 'zod';
import { Name } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_COLLECTIONS } from '../../shared/limits.js';
import { showArtifact } from '../catalog/artifacts.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { addItems, itemsAfter, openCollection, showCollection, visibleCollections } from './collections.js';

export const collectionRoutes: Route[] = [
  serving(operations.listCollections, async ({ caller, query }, { searches }) => {
    const rows = await visibleCollections(
      searches,
      caller,
      searches`c.name > ${decodeCursor(Name, query.after) ?? ''}`,
      query.limit + 1,
    );
    return pageFrom(rows, query.limit, (row) => row.name, showCollection);
  }),

  changing(operations.createCollection, async ({ caller, actor, body: { name, description, artifactIds } }, tx) => {
    const { sql } = tx;
    const beyond =
      await sql`select from collections where owner_id = ${caller.id} offset ${MAX_COLLECTIONS - 1} limit 1`;
    if (beyond.length > 0)
      throw new SluiceError('too_many', `${caller.name} has ${MAX_COLLECTIONS} collections. Delete one first.`);
    const [created] = await sql<{ id: number }[]>`
      insert into collections (name, description, owner_id) values (${name}, ${description}, ${caller.id})
      on conflict do nothing returning id`;
    if (!created) throw new SluiceError('name_taken', `The collection ${name} exists already. Choose another name.`);
    await addItems(sql, caller, created.id, artifactIds);
    tx.record({ actor, type: 'collection.created', object: name, data: { description, artifactIds } });
    return showCollection(await openCollection(sql, caller, name, 'read'));
  }),

  serving(operations.getCollection, async ({ caller, params }, { reads }) =>
    showCollection(await openCollection(reads, caller, params.name, 'read')),
  ),

  changing(
    operations.updateCollection,
    async ({ caller, actor, params: { name }, body: { description }, expectVersion }, tx) => {
      const collection = await openCollection(tx.sql, caller, name, 'edit');
      expectVersion(collection);
      if (description === collection.description) return showCollection(collection);
      await tx.sql`update collections set description = ${description}, version = version + 1 where id = ${collection.id}`;
      tx.record({ actor, type: 'collection.updated', object: name, data: { description } });
      return showCollection(await openCollection(tx.sql, caller, name, 'read'));
    },
  ),

  changing(operations.deleteCollection, async ({ caller, actor, params: { name }, expectVersion }, tx) => {
    const collection = await openCollection(tx.sql, caller, name, 'edit');
    expectVersion(collection);
    await tx.sql`delete from collections where id = ${collection.id}`;
    tx.record({ actor, type: 'collection.deleted', object: name, data: {} });
    return undefined;
  }),

  serving(operations.listCollectionArtifacts, async ({ caller, params, query }, { reads }) => {
    const { id } = await openCollection(reads, caller, params.name, 'read');
    const rows = await itemsAfter(reads, caller, id, decodeCursor(z.int(), query.after) ?? 0, query.limit + 1);
    return pageFrom(rows, query.limit, (row) => row.place, showArtifact);
  }),

  changing(operations.addToCollection, async ({ caller, actor, params: { name, id } }, tx) => {
    const added = await addItems(tx.sql, caller, (await openCollection(tx.sql, caller, name, 'edit')).id, [id]);
    if (added > 0) tx.record({ actor, type: 'collection.added', object: name, data: { artifactId: id } });
    return undefined;
  }),

  changing(operations.removeFromCollection, async ({ caller, actor, params: { name, id } }, tx) => {
    const collection = await openCollection(tx.sql, caller, name, 'edit');
    if (!z.uuid().safeParse(id).success) return undefined;
    const { count } =
      await tx.sql`delete from collection_items where collection_id = ${collection.id} and artifact_id = ${id}`;
    if (count > 0) tx.record({ actor, type: 'collection.removed', object: name, data: { artifactId: id } });
    return undefined;
  }),
];
