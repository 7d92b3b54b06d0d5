import type { Action } from '../../shared/api/access.js';
import { objectOf, type Scope } from '../../shared/api/grant-scope.js';
import type { InitialProperties } from '../../shared/api/properties.js';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { SluiceError } from '../../shared/errors.js';
import type { Conditions } from '../../shared/etags.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { versionKey } from '../../shared/packages/version.js';
import {
  type ArtifactRow,
  couldBe,
  findAsset,
  findVersion,
  type Fingerprint,
  type RepositoryRow,
  requireConditions,
  requireSameAsBefore,
  requireUnreferenced,
  stagesHolding,
} from '../catalog/index.js';
import { beyondToken, type Caller, requireRight } from '../identity/index.js';
import { type Actor, type Queries, requireWritable } from '../platform/index.js';

export interface Publisher {
  caller: Caller;
  actor: Actor;
  repository: RepositoryRow;
  conditions: Conditions;
  properties?: InitialProperties | undefined;
  /** The right to take a name, where that is not `upload`. */
  right?: Action;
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

/**
 * A status takes the right to set one. A date takes none, since it can only bring retention sooner to the uploader's
 * own artifact. But what a token uploads is its issuer's.
 */
export function requireUploadRights(
  { caller, repository, properties, right = 'upload' }: Publisher,
  scope: Scope,
): void {
  requireRight(caller, repository, right, scope);
  if (properties?.status) requireRight(caller, repository, 'promote', scope);
  if (properties?.createdAt !== undefined && caller.transfer) throw beyondToken();
}

/** Refuses a publication that is sure to fail. It runs before the bytes are read, and again when they are known. */
export function checkPublication(
  publisher: Publisher,
  name: Name,
  current: ArtifactRow | undefined,
  bytes: Fingerprint,
): void {
  const { caller, repository, conditions } = publisher;
  requireUploadRights(publisher, objectOf(name));
  requireWritable(repository);
  requireConditions(conditions, name.kind, current);

  if (!current || couldBe(current, bytes)) return;
  if (current.kind === 'package' && !repository.allowVersionReplace) {
    const message = `${formatIdentity(current)} exists in ${repository.name} with other bytes. Publish a new version.`;
    throw new SluiceError('version_exists', message);
  }
  requireRight(caller, repository, 'overwrite', objectOf(name));
}

/** The checks of a version's new bytes that need the database. `current` has other bytes, if there is one. */
export async function requireVersionFree(
  sql: Queries,
  { repository }: Publisher,
  name: Name,
  current: ArtifactRow | undefined,
  sha256: string,
): Promise<void> {
  if (name.kind === 'asset') return;
  await (current ? requireReplaceable(sql, current) : requireSameAsBefore(sql, repository, name, sha256));
}

/** Replacing a staged version would roll its stage back, which only someone who may promote can decide. */
async function requireReplaceable(sql: Queries, version: ArtifactRow): Promise<void> {
  await requireUnreferenced(sql, [version]);
  const [staged] = await stagesHolding(sql, [version.id]);
  if (!staged) return;
  throw new SluiceError(
    'version_exists',
    `This version is in the stage ${staged.stage}, so it cannot be replaced. Take it out first, or publish a new version.`,
  );
}
