import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { operations } from '../../shared/api/operations.js';
import type { MetadataSchema } from '../../shared/api/properties.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_LABELS } from '../../shared/limits.js';
import { requireRight } from '../access/rights.js';
import { locateById, openArtifact, SEE } from '../catalog/locate.js';
import type { Queries } from '../database/database.js';
import { jsonOrNull, only } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { type Call, changing, type Route, serving } from '../http/route.js';
import { openRepository } from '../repositories/repositories.js';
import { reindexSome } from '../search/entries.js';
import { editProperties, propertyHistory, readProperties } from './properties.js';
import { compileSchema } from './schema.js';

const SEE_PROPERTIES = [...SEE, 'annotate'] as const;

async function readSchema(sql: Queries, repositoryId: number): Promise<MetadataSchema> {
  return only(
    await sql<MetadataSchema[]>`
      select metadata_schema as schema, indexed_fields as indexed, schema_version as version from repositories where id = ${repositoryId}`,
  );
}

async function replaceSchema(
  tx: Transaction,
  { caller, actor, params, expectVersion }: Call<typeof operations.deleteSchema> | Call<typeof operations.setSchema>,
  { schema, indexed }: Omit<MetadataSchema, 'version'>,
): Promise<MetadataSchema> {
  const repository = await openRepository(tx.sql, caller, params.repository);
  requireRight(caller, repository, 'manage', 'everywhere');
  const current = await readSchema(tx.sql, repository.id);
  expectVersion(current);
  if (isDeepStrictEqual({ ...current, schema, indexed }, current)) return current;
  if (schema) compileSchema(schema);

  const reindexes = !isDeepStrictEqual(indexed, current.indexed);
  await tx.sql`
    update repositories set metadata_schema = ${jsonOrNull(schema)}::text::json, indexed_fields = ${indexed}::text[],
      schema_version = schema_version + 1, reindex_after = case when ${reindexes} then 0 else reindex_after end
    where id = ${repository.id}`;
  if (reindexes) await reindexSome(tx.sql, repository.id);
  tx.record({
    actor,
    type: 'repository.schema-changed',
    repository,
    object: repository.name,
    data: { schema, indexed },
  });
  return readSchema(tx.sql, repository.id);
}

export const propertyRoutes: Route[] = [
  serving(operations.getProperties, async (call, { reads }) =>
    readProperties(reads, (await openArtifact(reads, call, SEE_PROPERTIES)).row.id),
  ),

  changing(operations.updateProperties, async (call, tx) => {
    const { repository, row } = await openArtifact(tx.sql, call, ['annotate']);
    const current = await readProperties(tx.sql, row.id);
    call.expectVersion(current);
    return editProperties(tx, { actor: call.actor, repository }, row, current, call.body);
  }),

  serving(operations.listPropertyHistory, async (call, { reads }) => {
    const { after, limit } = call.query;
    const { row } = await openArtifact(reads, call, SEE_PROPERTIES);
    const rows = await propertyHistory(
      reads,
      row.id,
      decodeCursor(z.int(), after) ?? Number.MAX_SAFE_INTEGER,
      limit + 1,
    );
    return pageFrom(
      rows,
      limit,
      (entry) => entry.version,
      (entry) => ({ ...entry, time: entry.time.toISOString() }),
    );
  }),

  changing(operations.changeLabels, async ({ caller, actor, params, body }, tx) => {
    const repository = await openRepository(tx.sql, caller, params.repository);
    const ids = new Set(body.artifactIds.map((id) => id.toLowerCase()));
    const edits = [...ids].map(async (id) => {
      const row = await locateById(tx.sql, { caller, repository, actions: ['annotate'] }, id);
      const labels = [...new Set([...row.labels, ...body.add])].filter((label) => !body.remove.includes(label));
      if (labels.length > MAX_LABELS)
        throw new SluiceError('invalid_request', `labels: ${id} would have more than ${MAX_LABELS}.`);
      return { row, labels, current: await readProperties(tx.sql, id) };
    });
    const changed = (await Promise.all(edits)).map(
      async ({ row, labels, current }) =>
        (await editProperties(tx, { actor, repository }, row, current, { labels })) !== current,
    );
    return { changed: (await Promise.all(changed)).filter(Boolean).length };
  }),

  serving(operations.getSchema, async ({ caller, params }, { reads }) =>
    readSchema(reads, (await openRepository(reads, caller, params.repository)).id),
  ),

  changing(operations.setSchema, (call, tx) => replaceSchema(tx, call, call.body)),

  changing(operations.deleteSchema, async (call, tx) => {
    await replaceSchema(tx, call, { schema: null, indexed: [] });
    return undefined;
  }),
];
