import { packageKey } from '../packages/identity.js';
import type { Grant } from './access.js';

/** What a path prefix is compared with: an asset's path, or a package's `group/name` in lower case. */
export interface Guarded {
  kind: 'asset' | 'package';
  key: string;
}

/** One object, any part of the repository, or all of it. */
export type Scope = Guarded | 'anywhere' | 'everywhere';

export function objectOf(
  named: { kind: 'asset'; path: string } | { kind: 'package'; group: string; name: string },
): Guarded {
  return { kind: named.kind, key: named.kind === 'asset' ? named.path : packageKey(named) };
}

export function rootOf(prefix: string, kind: Guarded['kind']): string {
  const root = prefix.replace(/\/$/, '');
  return kind === 'package' ? root.toLowerCase() : root;
}

/** A prefix ends at a segment: `team-a` covers `team-a/x`, and not `team-ab/x`. */
export function covers(pathPrefix: string | null, scope: Scope): boolean {
  if (pathPrefix === null || scope === 'anywhere') return true;
  if (scope === 'everywhere') return false;
  return `${scope.key}/`.startsWith(`${rootOf(pathPrefix, scope.kind)}/`);
}

export function formatGrant({ repository, pathPrefix, actions }: Grant): string {
  return `${repository}${pathPrefix === undefined ? '' : `/${pathPrefix}`}:${actions.join(',')}`;
}
