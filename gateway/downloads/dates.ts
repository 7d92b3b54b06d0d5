// Last-Modified, and the conditions that compare with it (RFC 9110, 8.8.2 and 13.1).
import type { Located } from '../../shared/internal/lookup.js';

type Dated = Pick<Located, 'modified'> & { artifact: { createdAt: string } };

/** In seconds. Text that is not an HTTP date gives NaN, with which no comparison holds. */
function parseDate(header: string | undefined): number {
  if (header === undefined || !/^(Mon|Tue|Wed|Thu|Fri|Sat|Sun)/.test(header)) return NaN;
  // The asctime form names no zone, and Date.parse would take the local one.
  return Date.parse(header.endsWith('GMT') ? header : `${header} GMT`) / 1000;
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
