import type { Content, Publication } from '../../shared/internal/writes.js';
import { type ArtifactRow, blobOf, showArtifact } from '../catalog/artifacts.js';
import type { Transaction } from '../database/transaction.js';
import { requireUnreferenced } from '../deletion/deletion.js';
import { artifactChange } from '../history/changes.js';
import { requireValidMetadata } from '../properties/schema.js';
import { checkTokenUpload, spendToken } from '../transfers/spending.js';
import { checkPublication, findCurrent, type FindCurrent, type Name, type Publisher, requireMatch } from './checks.js';
import { insertArtifact } from './insert.js';

async function repair(
  tx: Transaction,
  { actor, repository }: Publisher,
  damaged: ArtifactRow,
  blobId: string,
): Promise<void> {
  await tx.sql`
    with unused as (update blobs set unused_since = clock_timestamp() where id = ${damaged.blobId})
    update artifacts set blob_id = ${blobId} where blob_id = ${damaged.blobId}`;
  tx.record(artifactChange(actor, 'artifact.repaired', repository, showArtifact(damaged)));
}

export function nameOf({ name }: Content): Name {
  return name.kind === 'asset' ? name : { kind: 'package', ...name.identity };
}

/**
 * Gives verified bytes their name. Every refusal comes before the first write. `storeBlob` makes the blob's rows, or
 * refuses before it writes; it is not called when the bytes turn out not to be needed.
 */
export async function publish(
  tx: Transaction,
  publisher: Publisher,
  content: Content,
  storeBlob: (use: 'new artifact' | 'repair') => Promise<void>,
  find: FindCurrent = findCurrent,
): Promise<Publication> {
  const publication = await publishOnce(tx, publisher, content, storeBlob, find);
  if (publication.outcome !== 'duplicate') await spendToken(tx.sql, publisher.caller, publication.artifact.id);
  return publication;
}

async function publishOnce(
  ...[tx, publisher, content, storeBlob, find]: Required<Parameters<typeof publish>>
): Promise<Publication> {
  const { caller, repository } = publisher;
  const { blob, name, checked } = content;
  if (caller.transfer?.target) requireMatch(caller.transfer.target, nameOf(content));
  const current =
    (await checkTokenUpload(tx.sql, caller, blob)) ?? (await find(tx.sql, repository.id, nameOf(content)));
  checkPublication(publisher, nameOf(content), current, blob);

  if (current?.sha256 === blob.sha256) {
    if (checked?.blobId !== current.blobId) return { outcome: 'duplicate', blob: blobOf(current) };
    if (checked.intact) return { outcome: 'unchanged', artifact: showArtifact(current) };
    await storeBlob('repair');
    await repair(tx, publisher, current, blob.id);
    return { outcome: 'repaired', artifact: showArtifact(current) };
  }

  const { properties } = publisher;
  await requireValidMetadata(tx.sql, repository, properties?.metadata);
  if (current?.kind === 'package') await requireUnreferenced(tx.sql, [current]);
  await storeBlob('new artifact');
  return {
    outcome: 'created',
    artifact: showArtifact(await insertArtifact(tx, publisher, { ...properties, blob, name }, current)),
  };
}
