// Last-Modified, and the conditions that compare with it (RFC 9110, 8.8.2 and 13.1).
import { parseHttpDate } from '../../shared/http-date.js';
import type { Located } from '../../shared/internal/lookup.js';

type Dated = Pick<Located, 'modified'> & { artifact: { createdAt: string } };

function parseDate(header: string | undefined): number {
  return parseHttpDate(header) / 1000;
}

function dateOf({ artifact, modified }: Dated): number {
  return modified ?? Math.floor(Date.parse(artifact.createdAt) / 1000);
}

/**
 * Where the name has had other bytes, only its very date will do. A later one may be the moment at which the client
 * finished downloading those.
 */
export function isNotModified(dated: Dated, ifModifiedSince: string | undefined): boolean {
  if (ifModifiedSince === undefined) return false;
  const since = parseDate(ifModifiedSince);
  return dated.modified === undefined ? since >= dateOf(dated) : since === dated.modified;
}

export function isModifiedAfter(dated: Dated, ifUnmodifiedSince: string | undefined): boolean {
  return ifUnmodifiedSince !== undefined && parseDate(ifUnmodifiedSince) < dateOf(dated);
}

/** It never lies in the future. curl and wget drop an answer that is no newer than their file, so such a date is left out. */
export function lastModified(dated: Dated, ifModifiedSince: string | undefined, now: number): string | undefined {
  const date = dateOf(dated);
  const shown = Math.min(date, Math.floor(now / 1000));
  return shown < date && shown <= parseDate(ifModifiedSince) ? undefined : new Date(shown * 1000).toUTCString();
}
