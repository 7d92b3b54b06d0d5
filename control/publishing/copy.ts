import type { Action } from '../../shared/api/access.js';
import type { CopyOutcome } from '../../shared/api/catalog.js';
import { objectOf } from '../../shared/api/grant-scope.js';
import { operations } from '../../shared/api/operations.js';
import { damaged } from '../../shared/errors.js';
import { type Conditions, contentTag } from '../../shared/etags.js';
import type { Content } from '../../shared/internal/writes.js';
import {
  accessOf,
  type ArtifactRow,
  blobOf,
  editProperties,
  isBeingDeleted,
  linkOrigins,
  locateAsset,
  openArtifact,
  openRepository,
  quarantined,
  readProperties,
  requireValidMetadata,
  showArtifact,
  showAsset,
} from '../catalog/index.js';
import { type Handler, holds, requireRight, writeHandler } from '../identity/index.js';
import { only, type Transaction } from '../platform/index.js';
import { checkPublication, findCurrent, type Publisher, requireVersionFree } from './checks.js';
import { insertArtifact } from './insert.js';

/**
 * Publishes a new artifact on the blob of an existing one, with its properties and status: a promotion, or the
 * restoring of a revision. The source is not deleted and this transaction has the lock, so the blob cannot be collected.
 */
export async function publishCopy(
  tx: Transaction,
  publisher: Publisher,
  source: ArtifactRow,
): Promise<{ row: ArtifactRow; outcome: CopyOutcome }> {
  const { sql } = tx;
  const { caller, repository } = publisher;
  if (source.status === 'quarantined') throw quarantined(source);
  if (source.damaged) throw damaged('they were found changed or missing');
  const current = await findCurrent(sql, repository.id, source);
  checkPublication(publisher, source, current, source);
  if (current?.sha256 === source.sha256 && !(await isBeingDeleted(sql, current)))
    return { row: current, outcome: 'unchanged' };

  const { manifest, metadata } = only(
    await sql<
      { manifest: string; metadata: Record<string, unknown> }[]
    >`select manifest, metadata from artifacts where id = ${source.id}`,
  );
  await requireValidMetadata(sql, repository, metadata);
  await requireVersionFree(sql, publisher, source, current, source.sha256);
  await tx.space.requireQuota({ repositoryId: repository.id, principalId: caller.id }, source.size);

  const name: Content['name'] =
    source.kind === 'asset'
      ? { kind: 'asset', path: source.path }
      : { kind: 'package', manifest, identity: { group: source.group, name: source.name, version: source.version } };
  const copy = {
    blob: blobOf(source),
    name,
    labels: source.labels,
    metadata,
    status: source.status,
    source,
    corrupt: source.corrupt,
  };
  const outcome = current && current.sha256 !== source.sha256 ? 'replaced' : 'created';
  return { row: await insertArtifact(tx, publisher, copy, current), outcome };
}

/** For a restore that finds the earlier revision's bytes current. */
async function restoreProperties(
  tx: Transaction,
  publisher: Publisher,
  current: ArtifactRow,
  earlier: ArtifactRow,
): Promise<{ row: ArtifactRow; outcome: CopyOutcome }> {
  const before = await readProperties(tx.sql, current.id);
  const { labels, version } = await editProperties(
    tx,
    publisher,
    current,
    before,
    await readProperties(tx.sql, earlier.id),
  );
  return { row: { ...current, labels }, outcome: version === before.version ? 'unchanged' : 'annotated' };
}

function conditionsFor(replaces: string | null | undefined): Conditions {
  if (replaces === undefined) return {};
  return replaces === null ? { ifNoneMatch: '*' } : { ifMatch: contentTag(replaces) };
}

export const copyHandlers: Handler[] = [
  writeHandler(operations.promoteArtifact, async (call, tx) => {
    const { caller, actor } = call;
    const { repository: origin, row } = await openArtifact(tx.sql, call, ['promote']);
    const repository = await openRepository(tx.sql, caller, call.body.repository);
    const holdsThere = (action: Action): boolean => holds(caller, repository.id, action, objectOf(row));
    // The copy must give the caller nothing that it could not have had otherwise.
    if (holdsThere('read')) requireRight(caller, origin, 'read', objectOf(row));
    const status = row.status === 'approved' && !holdsThere('promote') ? null : row.status;
    const right = holdsThere('upload') ? 'upload' : 'promote';
    const conditions = conditionsFor(call.body.replaces);
    const copy = await publishCopy(tx, { caller, actor, repository, conditions, right }, { ...row, status });
    if (copy.outcome === 'unchanged') {
      await linkOrigins(tx.sql, [row.id, copy.row.id]);
      call.existed();
    }
    return { ...showArtifact(copy.row), outcome: copy.outcome };
  }),

  writeHandler(operations.restoreRevision, async (call, tx) => {
    const access = await accessOf(tx.sql, call, ['overwrite']);
    const earlier = await locateAsset(tx.sql, access, call.body);
    const publisher: Publisher = { ...call, repository: access.repository, right: 'overwrite' };
    const copy = await publishCopy(tx, publisher, earlier);
    if (copy.outcome === 'unchanged') call.existed();
    const { row, outcome } =
      copy.outcome === 'unchanged' ? await restoreProperties(tx, publisher, copy.row, earlier) : copy;
    if (row.kind !== 'asset') throw new Error('A copy has the kind of its source');
    return { ...showAsset(row), outcome };
  }),
];
