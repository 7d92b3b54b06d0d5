import { SluiceError } from './errors.js';
import { MAX_ASSET_PATH_BYTES } from './limits.js';

const utf8 = new TextEncoder();
/** Most paths are so plain that one test passes them, and every download's is checked twice. */
const PLAIN_PATH = /^\w[\w.+-]*(?:\/\w[\w.+-]*)*$/;

/** Says what keeps `path`, already in NFC, from naming an asset. */
export function assetPathProblem(path: string): string | undefined {
  if (path.length <= MAX_ASSET_PATH_BYTES && PLAIN_PATH.test(path)) return undefined;
  if (path === '') return 'is empty';
  if (!path.isWellFormed()) return 'is not valid Unicode';
  if (path.length * 3 > MAX_ASSET_PATH_BYTES && utf8.encode(path).length > MAX_ASSET_PATH_BYTES)
    return `is longer than ${MAX_ASSET_PATH_BYTES} bytes`;
  if (/\p{Cc}/u.test(path)) return 'holds a control character';
  if (path.includes('\\')) return 'holds a backslash; separate folders with "/"';
  for (const segment of path.split('/')) {
    if (segment === '') return 'has an empty segment; remove the leading, trailing or doubled "/"';
    if (segment === '.' || segment === '..') return `has a "${segment}" segment`;
  }
  return undefined;
}

/** Gives the stored form of an asset path that has already been percent-decoded. */
export function parseAssetPath(text: string): string {
  const path = text.normalize('NFC');
  const problem = assetPathProblem(path);
  if (problem !== undefined) throw new SluiceError('invalid_path', `The asset path ${problem}.`);
  return path;
}

export function encodeAssetPath(path: string): string {
  return path.split('/').map(encodeURIComponent).join('/');
}
