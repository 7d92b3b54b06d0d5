import type { Artifact } from '../../shared/api/catalog.js';
import { formatIdentity, type PackageIdentity, packageKey } from '../../shared/packages/identity.js';
import { versionKey } from '../../shared/packages/version.js';

/** Equal for all that a repository takes for the same path, or the same version. */
export function assetName(path: string): string {
  return `asset ${path.normalize('NFC')}`;
}

export function packageName(identity: PackageIdentity): string {
  return `package ${packageKey(identity)}@${versionKey(identity.version)}`;
}

export function nameOf(artifact: Artifact): string {
  return artifact.kind === 'asset' ? assetName(artifact.path) : packageName(artifact);
}

/** Reads `GROUP/NAME@VERSION`, as an export's index has it. */
export function parseIdentity(text: string): PackageIdentity {
  const [, group = '', name = '', version = '0.0.0'] = /^(?:(.*)\/)?([^/@]+)@(.+)$/.exec(text) ?? [];
  return { group, name, version };
}

export function describe(artifact: Artifact): string {
  return artifact.kind === 'asset' ? artifact.path : formatIdentity(artifact);
}
