import { parseAssetPath } from '../shared/asset-path.js';
import { MAX_TOKEN_SECONDS } from '../shared/limits.js';
import { identityProblem } from '../shared/packages/identity.js';
import { parseSize } from '../shared/sizes.js';
import { usageError } from './exit.js';

/** Stands for stdin or stdout in place of a file. */
export const STANDARD_STREAM = '-';

const MS_PER_UNIT = new Map([
  ['h', 3_600_000],
  ['d', 86_400_000],
  ['w', 7 * 86_400_000],
]);

const SECONDS_PER_UNIT = new Map([
  ['', 1],
  ['s', 1],
  ['m', 60],
  ['h', 3600],
  ['d', 86_400],
]);

export interface Location {
  repository: string;
  /** Empty for the top of the repository. It never ends in "/". */
  path: string;
  /** Whether it was written as a folder: with a trailing "/", or as a bare repository. */
  isFolder: boolean;
}

/** Reads `REPO`, `REPO/PATH` or `REPO/FOLDER/`. Nothing in it is percent-decoded. */
export function parseLocation(text: string): Location {
  const [repository = '', ...segments] = text.split('/');
  if (!/^\w[\w.-]*$/.test(repository)) {
    throw usageError("A place in Sluice begins with a repository's name, as in releases/tools/app.zip.");
  }
  const isFolder = segments.length === 0 || segments.at(-1) === '';
  if (isFolder) segments.pop();
  return { repository, path: segments.length === 0 ? '' : parseAssetPath(segments.join('/')), isFolder };
}

export function parseRepository(text: string): string {
  const { repository, path } = parseLocation(text);
  if (path === '') return repository;
  throw usageError(`Give only the repository's name, "${repository}". A package is not stored under a path.`);
}

/** What the paths inside a folder begin with. */
export function prefixOf({ path }: Location): string {
  return path === '' ? '' : `${path}/`;
}

export interface PackageSpec {
  group: string;
  name: string;
  version?: string;
  range?: string;
}

/** Reads `[GROUP/]NAME[@VERSION or RANGE]`. */
export function parsePackageSpec(text: string): PackageSpec {
  const [, group = '', name = '', wanted] = /^(?:([^@]*)\/)?([^@/]*)(?:@(.*))?$/s.exec(text) ?? [];
  for (const [field, value] of [['group', group] as const, ['name', name] as const]) {
    const problem = identityProblem(field, value);
    if (problem) throw usageError(`The package's ${field} ${problem}. Write [GROUP/]NAME[@VERSION or RANGE].`);
  }
  if (wanted === undefined || wanted === 'latest') return { group, name };
  // An unset shell variable must not turn a pinned version into the latest.
  if (wanted.trim() === '') throw usageError('A version or a range must follow the "@".');
  return identityProblem('version', wanted) ? { group, name, range: wanted } : { group, name, version: wanted };
}

export function isNone(text: string): boolean {
  return text.trim().toLowerCase() === 'none';
}

export function parseQuota(text: string): string | null {
  const size = isNone(text) ? null : parseSize(text);
  if (size !== undefined) return size;
  throw usageError('A quota is a number of bytes, a size such as 500GiB or 2TB, or "none".');
}

/** Reads a span such as `90d` as milliseconds. Gives undefined for anything else. */
export function parseSpan(text: string): number | undefined {
  const [, count, unit = ''] = /^(\d{1,5})([a-z])$/.exec(text) ?? [];
  const ms = MS_PER_UNIT.get(unit);
  return ms && Number(count) * ms;
}

/** Reads a span such as `90d` or a UTC day as an ISO time. The server judges any other text as a time. */
export function parseExpiry(text: string, now: number): string {
  const ms = parseSpan(text);
  if (ms !== undefined) return new Date(now + ms).toISOString();
  if (/^\d{4}-\d\d-\d\d$/.test(text)) return `${text}T00:00:00Z`;
  if (/^\d{4}-\d\d-\d\dT/.test(text)) return text;
  throw usageError('An expiry is a span (12h, 90d, 4w), a day (2030-01-31) or a time (2030-01-31T12:00:00Z).');
}

/** Reads a token's life or another flag's time, such as `90`, `15m` or `2h`, as seconds. */
export function parseTtl(text: string, flag = '--ttl'): number {
  const [, count, unit = ''] = /^(\d+) ?([a-z]?)$/.exec(text.trim().toLowerCase()) ?? [];
  const seconds = Number(count) * (SECONDS_PER_UNIT.get(unit) ?? 0);
  if (seconds >= 1 && seconds <= MAX_TOKEN_SECONDS) return seconds;
  throw usageError(`${flag} is a number of seconds or a span such as 15m or 2h, from 1s to 24h.`);
}

/** For an option that takes a whole number from 1 to `most`. */
export function countUpTo(flag: string, most: number): (text: string) => number {
  return (text) => {
    if (/^[1-9]\d*$/.test(text) && Number(text) <= most) return Number(text);
    throw usageError(`${flag} must be a whole number from 1 to ${most}.`);
  };
}
