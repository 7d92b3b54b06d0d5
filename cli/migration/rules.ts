import { isDeepStrictEqual } from 'node:util';
import type { Artifact } from '../../shared/api/catalog.js';
import type { NewProperties } from '../../shared/api/properties.js';
import type { Entry } from './entries.js';
import type { Noted } from './journal.js';

/** What a name holds in the repository now. */
export interface Stored {
  artifact: Artifact;
  metadata: Record<string, unknown>;
}

/**
 * Says why a source's other bytes must not replace the repository's. Where this import put those there, the source's
 * own times decide. Otherwise the source must have changed since they were published.
 */
export function whyHeldBack(
  { sha256, createdAt }: Pick<Artifact, 'sha256' | 'createdAt'>,
  source: { modified?: number | undefined; isNoted: boolean; followsInList: boolean },
  notes: readonly Noted[],
): string | undefined {
  if (source.followsInList) return undefined;
  const ours = notes.findLast((noted) => noted.sha256 === sha256);
  if (ours)
    return (source.modified ?? Infinity) < (ours.modified ?? 0)
      ? 'It is older than the copy that was imported before.'
      : undefined;
  if (source.isNoted) return 'The repository has been given other bytes since this was imported.';
  return (source.modified ?? 0) > Date.parse(createdAt)
    ? undefined
    : 'The repository has other bytes, which may be newer.';
}

/** What the source gives, and the repository lacks. A source that says nothing of a field leaves it alone. */
export function propertyChanges({ labels, metadata }: Entry, stored: Stored): NewProperties | undefined {
  const changes = {
    ...(labels && !isDeepStrictEqual(labels, stored.artifact.labels ?? []) && { labels }),
    ...(metadata && !isDeepStrictEqual(metadata, stored.metadata) && { metadata }),
  };
  return Object.keys(changes).length > 0 ? changes : undefined;
}

/** An import never lifts a quarantine. */
export function statusChange({ status }: Entry, { status: now }: Artifact): Entry['status'] {
  return status === now || now === 'quarantined' ? undefined : status;
}
