import type { UploadTarget } from '../../shared/api/uploads.js';
import { SluiceError } from '../../shared/errors.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { versionKey } from '../../shared/packages/version.js';
import { objectOf, requireRight, type Scope } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { checkPublication, findCurrent, type Fingerprint, type Name, type Publisher } from '../writes/publish.js';

/** As much of the repository as is known to be written, before a package's manifest has been read. */
export function scopeOf(target: UploadTarget): Scope {
  if (target.kind === 'asset') return objectOf(target);
  const { group, name } = target;
  return group === undefined || name === undefined ? 'anywhere' : objectOf({ kind: 'package', group, name });
}

function fullName(target: UploadTarget): Name | undefined {
  if (target.kind === 'asset') return target;
  const { group, name, version } = target;
  return group === undefined || name === undefined || version === undefined
    ? undefined
    : { kind: 'package', group, name, version };
}

/** Refuses as early as it can what publication would refuse in the end. */
export async function checkTarget(
  sql: Queries,
  publisher: Publisher,
  target: UploadTarget,
  bytes: Fingerprint,
): Promise<void> {
  requireRight(publisher.caller, publisher.repository, 'upload', scopeOf(target));
  const name = fullName(target);
  if (name) checkPublication(publisher, name, await findCurrent(sql, publisher.repository.id, name), bytes);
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
