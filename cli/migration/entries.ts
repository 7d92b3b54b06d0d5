import { isUtf8 } from 'node:buffer';
import { type Dirent, statSync } from 'node:fs';
import { opendir } from 'node:fs/promises';
import { dirname, join, relative, resolve, sep } from 'node:path';
import { unescape } from 'node:querystring';
import type { Status } from '../../shared/api/catalog.js';
import type { NewProperties } from '../../shared/api/properties.js';
import { assetPathProblem } from '../../shared/asset-path.js';
import { withoutSecrets } from '../../shared/node/targets.js';
import { failureOf } from '../exit.js';
import { isUrl, type Row } from './rows.js';

/** One file of the source, and what it is to become. */
export interface SourceEntry extends NewProperties {
  /** An absolute path, or a URL. */
  source: string;
  /** Names it for people. */
  place: string;
  /** As the source spells it. A package has none. */
  path?: string | undefined;
  sha256?: string | undefined;
  modified?: number | undefined;
  status?: Status | undefined;
  earlierRevision?: number | undefined;
}

export type WalkResult = { relative: string } | { place: string; problem: string } | { skipped: string; why: string };

function isOurs(name: string): boolean {
  return name.startsWith('.sluice');
}

/** One folder is open at a time, and only the names of those still to come are kept. Links are not followed. */
export async function* walk(root: string): AsyncGenerator<WalkResult, void> {
  for (let waiting = [''], folder; (folder = waiting.pop()) !== undefined;) {
    try {
      // In Latin-1 a name's bytes come through whole, so that one that is not UTF-8 can be told.
      const entries: AsyncIterable<Dirent> = await opendir(join(root, folder), { encoding: 'latin1', bufferSize: 256 });
      for await (const entry of entries) {
        const bytes = Buffer.from(entry.name, 'latin1');
        const name = bytes.toString();
        const place = folder + name;
        if (folder === '' && isOurs(name)) continue;
        if (!isUtf8(bytes)) yield { place, problem: 'Its name is not UTF-8. Rename it.' };
        else if (entry.isDirectory()) waiting.push(`${place}/`);
        else if (entry.isFile()) yield { relative: place };
        else yield { skipped: place, why: entry.isSymbolicLink() ? 'a link' : 'not a regular file' };
      }
    } catch (error) {
      yield { place: folder || '.', problem: failureOf(error).message };
    }
  }
}

/** A list that was made on Windows names folders with backslashes. */
function localSource(source: string, base: string): string {
  const exact = resolve(base, source);
  if (!source.includes('\\') || statSync(exact, { throwIfNoEntry: false })) return exact;
  return resolve(base, source.replaceAll('\\', '/'));
}

/** `base` is the folder that relative sources start from. Throws when the row names no place in the repository. */
export function entryOf(row: Row, base: string, place = row.source): SourceEntry {
  const { sha256, modified, status, earlierRevision, labels, metadata } = row;
  const url = isUrl(row.source) ? new URL(row.source) : undefined;
  const source = url?.href ?? localSource(row.source, base);
  const own = url ? unescape(url.pathname.slice(1)) : relative(base, source).replaceAll(sep, '/');
  const isPackage = row.kind === undefined ? /\.upack$/i.test(row.path ?? own) : row.kind === 'package';
  const path = isPackage ? undefined : (row.path?.replaceAll('\\', '/') ?? own);
  const problem = path === undefined ? undefined : assetPathProblem(path.normalize('NFC'));
  if (problem !== undefined) throw new Error(`Its path in the repository ${problem}.`);
  return {
    source,
    place: url ? `${place} (${withoutSecrets(source)})` : place,
    path,
    sha256,
    modified,
    status,
    earlierRevision,
    labels,
    metadata,
  };
}

export function baseOfList(file: string): string {
  return dirname(resolve(file));
}
