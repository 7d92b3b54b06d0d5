import { randomUUID } from 'node:crypto';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { SluiceError } from '../../shared/errors.js';
import { type Conditions, contentTag, failedCondition } from '../../shared/etags.js';
import type { Content, Publication } from '../../shared/internal/writes.js';
import { formatIdentity, packageKey } from '../../shared/packages/identity.js';
import { isPrerelease, versionKey } from '../../shared/packages/version.js';
import type { Caller } from '../access/callers.js';
import { objectOf, requireRight } from '../access/rights.js';
import {
  type ArtifactRow,
  type AssetRow,
  blobOf,
  couldBe,
  type Fingerprint,
  showArtifact,
  type VersionRow,
} from '../catalog/artifacts.js';
import { findAsset } from '../catalog/assets.js';
import { findVersion } from '../catalog/packages.js';
import type { Queries } from '../database/database.js';
import { only } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import { type Actor, artifactChange } from '../history/changes.js';
import type { RepositoryRow } from '../repositories/repositories.js';
import { revokeStaleTransfers } from '../transfers/lifecycle.js';
import { checkTokenUpload, spendToken } from '../transfers/spending.js';

export interface Publisher {
  caller: Caller;
  actor: Actor;
  repository: RepositoryRow;
  conditions: Conditions;
  /** The principal whose quota the bytes count against, where an admin completes another's upload. */
  owner?: number;
}

/** A path, or a package's version. */
export type Name = { kind: 'asset'; path: string } | { kind: 'package'; group: string; name: string; version: string };

export type FindCurrent = typeof findCurrent;

export async function findCurrent(sql: Queries, repositoryId: number, name: Name): Promise<ArtifactRow | undefined> {
  return name.kind === 'asset'
    ? findAsset(sql, { repositoryId, path: name.path })
    : findVersion(sql, repositoryId, name, name.version);
}

export function requireMatch(target: UploadTarget, name: Name): void {
  if (target.kind === 'asset' || name.kind === 'asset') return;
  const keys = {
    group: (text: string) => text.toLowerCase(),
    name: (text: string) => text.toLowerCase(),
    version: versionKey,
  };
  for (const field of ['group', 'name', 'version'] as const) {
    const wanted = target[field];
    if (wanted === undefined || keys[field](wanted) === keys[field](name[field])) continue;
    throw new SluiceError(
      'identity_mismatch',
      `The package is ${formatIdentity(name)}, but the upload is for the ${field} "${wanted}".`,
    );
  }
}

/** Refuses a publication that is sure to fail. It runs before the bytes are read, and again when they are known. */
export function checkPublication(
  publisher: Publisher,
  name: Name,
  current: ArtifactRow | undefined,
  bytes: Fingerprint,
): void {
  const { caller, repository, conditions } = publisher;
  requireRight(caller, repository, 'upload', objectOf(name));

  const condition = failedCondition(conditions, current && contentTag(current.sha256));
  if (condition !== undefined) {
    const state = current ? 'exists, with the ETag that a HEAD request shows' : 'does not exist';
    throw new SluiceError('precondition_failed', `${condition} does not hold: this ${name.kind} ${state}.`);
  }

  if (!current || couldBe(current, bytes)) return;
  if (current.kind === 'package' && !repository.allowVersionReplace) {
    const message = `${formatIdentity(current)} exists in ${repository.name} with other bytes. Publish a new version.`;
    throw new SluiceError('version_exists', message);
  }
  requireRight(caller, repository, 'overwrite', objectOf(name));
}

type NewRow = Omit<AssetRow, 'kind' | 'path' | 'revision' | 'createdAt'>;

async function insertRevision(sql: Queries, row: NewRow, path: string): Promise<AssetRow> {
  const { id, repositoryId, blobId, principalId } = row;
  const inserted = await sql<Pick<AssetRow, 'revision' | 'createdAt'>[]>`
    with made_current as (
      insert into assets (repository_id, path, artifact_id) values (${repositoryId}, ${path}, ${id})
      on conflict (repository_id, path) do update set artifact_id = excluded.artifact_id
    )
    insert into artifacts (id, repository_id, blob_id, principal_id, path, revision)
    select ${id}, ${repositoryId}, ${blobId}, ${principalId}, ${path}, coalesce(max(revision), 0) + 1
    from artifacts where repository_id = ${repositoryId} and path = ${path}
    returning revision, created_at`;
  return { ...row, kind: 'asset', path, ...only(inserted) };
}

async function insertVersion(
  sql: Queries,
  row: NewRow,
  { identity, manifest }: Extract<Content['name'], { kind: 'package' }>,
): Promise<VersionRow> {
  const { group, name, version } = identity;
  const inserted = await sql<Pick<VersionRow, 'packageId' | 'versionKey' | 'createdAt'>[]>`
    with package as (
      insert into packages (repository_id, key, package_group, name)
      values (${row.repositoryId}, ${packageKey(identity)}, ${group}, ${name})
      on conflict (repository_id, key) do update set key = excluded.key returning id
    )
    insert into artifacts (id, repository_id, blob_id, principal_id,
      package_id, package_group, name, version, version_key, prerelease, manifest)
    select ${row.id}, ${row.repositoryId}, ${row.blobId}, ${row.principalId},
      id, ${group}, ${name}, ${version}, ${versionKey(version)}, ${isPrerelease(version)}, ${manifest}
    from package returning package_id, version_key, created_at`;
  return { ...row, kind: 'package', ...identity, ...only(inserted) };
}

/** A replaced version leaves its stages: they were given to the old bytes. */
async function retireVersion(
  tx: Transaction,
  { actor, repository }: Publisher,
  old: VersionRow,
  by: string,
): Promise<void> {
  await tx.sql`
    with unstaged as (delete from stages where artifact_id = ${old.id})
    update artifacts set deleted_at = clock_timestamp() where id = ${old.id}`;
  tx.space.adjust(old, { used: -old.size });
  await revokeStaleTransfers(tx, 'artifact_id', old.id);
  tx.record(artifactChange(actor, 'artifact.replaced', repository, showArtifact(old), { replacedBy: by }));
}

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
  const { caller, actor, repository } = publisher;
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

  await storeBlob('new artifact');
  const row: NewRow = {
    ...blob,
    id: randomUUID(),
    blobId: blob.id,
    repositoryId: repository.id,
    repository: repository.name,
    principalId: publisher.owner ?? caller.id,
  };
  if (current?.kind === 'package') await retireVersion(tx, publisher, current, row.id);
  const artifact = showArtifact(
    name.kind === 'asset' ? await insertRevision(tx.sql, row, name.path) : await insertVersion(tx.sql, row, name),
  );
  tx.space.adjust(row, { used: blob.size });
  tx.record(artifactChange(actor, 'artifact.published', repository, artifact));
  return { outcome: 'created', artifact };
}
