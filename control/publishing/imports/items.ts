import { originalDate, statusChange, whyHeldBack } from '../../../shared/api/import-rule.js';
import { SluiceError } from '../../../shared/errors.js';
import type { StoredBlob } from '../../../shared/internal/call.js';
import type { Fetched } from '../../../shared/internal/imports.js';
import { type ArtifactRow, openRepository, setStatus } from '../../catalog/index.js';
import { callerOfActor, requireAdmin } from '../../identity/index.js';
import type { Queries, Transaction } from '../../platform/index.js';
import { findCurrent, type Publisher } from '../checks.js';
import { nameOf, publish } from '../publish.js';
import { findSegments, requireWriting, storeSegment } from '../segments.js';
import { getImport, type ItemRow } from './imports.js';

export type ItemResult = Pick<ItemRow, 'outcome'> &
  Partial<Pick<ItemRow, 'artifactId' | 'message' | 'repaired'> & { modifiedAt: string | null }>;

export async function publisherOf(sql: Queries, { importId }: ItemRow): Promise<Publisher> {
  const { actor, repository: name } = await getImport(sql, importId);
  const caller = await callerOfActor(sql, actor);
  requireAdmin(caller);
  return { caller, actor, repository: await openRepository(sql, caller, name), conditions: {} };
}

/** The items of recent imports are to the server what its journal is to the command. */
async function objectionTo(
  sql: Queries,
  { sha256, modified }: { sha256: string; modified: number | undefined },
  current: ArtifactRow,
): Promise<string | undefined> {
  const hasName =
    current.kind === 'asset'
      ? sql`a.repository_id = ${current.repositoryId} and a.path = ${current.path}`
      : sql`a.package_id = ${current.packageId} and a.version_key = ${current.versionKey}`;
  const [[ours], earlier] = await Promise.all([
    sql<{ modifiedAt: Date | null }[]>`
      select modified_at from import_items where artifact_id = ${current.id} and outcome in ('added', 'replaced')`,
    sql`
      select from blobs b join artifacts a on a.blob_id = b.id join import_items t on t.artifact_id = a.id
      where b.sha256 = ${sha256} and ${hasName} and t.outcome in ('added', 'replaced') limit 1`,
  ]);
  return whyHeldBack(
    { modified, wasImported: earlier.length > 0 },
    { createdAt: current.createdAt.getTime(), imported: ours && { modified: ours.modifiedAt?.getTime() } },
    Date.now(),
  );
}

async function applyItem(tx: Transaction, row: ItemRow, fetched: Fetched): Promise<ItemResult | { blob: StoredBlob }> {
  const { sql } = tx;
  const { content } = fetched;
  const { blob } = content;
  const { labels, metadata, status, overwrite } = row.item;
  const modified = row.item.modified === undefined ? fetched.lastModified : Date.parse(row.item.modified);
  const createdAt = originalDate(modified);
  const publisher = { ...(await publisherOf(sql, row)), properties: { labels, metadata, status, createdAt } };

  const current = await findCurrent(sql, publisher.repository.id, nameOf(content));
  if (current && current.sha256 !== blob.sha256 && !overwrite) {
    const objection = await objectionTo(sql, { sha256: blob.sha256, modified }, current);
    if (objection !== undefined) return { outcome: 'heldBack', message: `${objection} "overwrite" replaces it.` };
  }
  const publication = await publish(tx, publisher, content, async () =>
    storeSegment(tx, requireWriting((await findSegments(sql, [blob.id])).get(blob.id)), blob),
  );
  if (publication.outcome === 'duplicate') return publication;
  const artifactId = publication.artifact.id;
  if (publication.outcome === 'created' || !current)
    return { outcome: current ? 'replaced' : 'added', artifactId, modifiedAt: createdAt ?? null };

  const change = statusChange(status, current.status);
  if (change) await setStatus(tx, publisher, current, { status: change, reason: 'Imported' });
  return { outcome: 'unchanged', artifactId, repaired: publication.outcome === 'repaired' };
}

/** Publishes an item's bytes if the import rule allows it. Gives a blob when the gateway must check that copy first. */
export async function publishItem(
  tx: Transaction,
  row: ItemRow,
  fetched: Fetched,
): Promise<ItemResult | { blob: StoredBlob }> {
  try {
    return await applyItem(tx, row, fetched);
  } catch (error) {
    if (!(error instanceof SluiceError) || error.code === 'unavailable') throw error;
    return { outcome: error.reason === 'version_exists' ? 'heldBack' : 'failed', message: error.message };
  }
}
