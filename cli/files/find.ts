import { isUtf8 } from 'node:buffer';
import { readdir, stat } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { isStagingName } from '../../sdk/node/downloads/staging.js';
import { unlessMissing } from '../../shared/errors.js';
import { CliError, usageError } from '../exit.js';
import { parsePattern, pathMatcher } from './patterns.js';

export interface LocalFile {
  file: string;
  /** Its place beneath the target folder, with "/" between folders. */
  relative: string;
  size: number;
}

export interface FoundFiles {
  files: LocalFile[];
  skipped: { file: string; why: string }[];
}

type Wanted = (names: string[], asFolder: boolean) => boolean;

/** Links are not followed: they could loop, or publish what lies outside the folder. */
async function walk(
  root: string,
  parents: string[],
  wanted: Wanted,
  found: FoundFiles,
  signal: AbortSignal,
): Promise<void> {
  const entries = await readdir(join(root, ...parents), { withFileTypes: true, encoding: 'buffer' });
  for (const entry of entries.sort((a, b) => a.name.compare(b.name))) {
    signal.throwIfAborted();
    const name = entry.name.toString();
    const names = [...parents, name];
    const file = join(root, ...names);
    if (!wanted(names, entry.isDirectory())) continue;
    if (!isUtf8(entry.name)) throw usageError(`The name of ${file} is not UTF-8. Rename it.`);
    if (isStagingName(name)) found.skipped.push({ file, why: 'part of an unfinished download' });
    else if (entry.isDirectory()) await walk(root, names, wanted, found, signal);
    else if (entry.isFile()) found.files.push({ file, relative: names.join('/'), size: (await stat(file)).size });
    else found.skipped.push({ file, why: entry.isSymbolicLink() ? 'a link' : 'not a regular file' });
  }
}

/** Finds what each of `sources` means: a file, the contents of a folder, or else a pattern. Each must give a file. */
export async function findFiles(sources: string[], recursive: boolean, signal: AbortSignal): Promise<FoundFiles> {
  const found: FoundFiles = { files: [], skipped: [] };
  for (const source of sources) {
    const [before, skippedBefore] = [found.files.length, found.skipped.length];
    const seen = await unlessMissing(stat(source));
    const pattern = parsePattern(source);
    if (seen?.isDirectory()) {
      if (!recursive) throw usageError(`${source} is a folder. Add -r to upload what is in it.`);
      await walk(source, [], () => true, found, signal);
    } else if (seen) {
      found.files.push({ file: source, relative: basename(source), size: seen.size });
    } else if (!pattern) {
      throw new CliError('not_found', `${source} does not exist.`);
    } else if ((await unlessMissing(stat(pattern.base)))?.isDirectory()) {
      const matches = pathMatcher(pattern.segments);
      const inMatch = (names: string[]): boolean => names.some((_, end) => matches(names.slice(0, end + 1)));
      const wanted: Wanted = (names, asFolder) => matches(names, asFolder) || (recursive && inMatch(names));
      await walk(pattern.base, [], wanted, found, signal);
    }
    if (found.files.length === before) {
      const skipped = found.skipped[skippedBefore];
      const cause = skipped
        ? ` ${skipped.file} is ${skipped.why}, which is uploaded only if you name it by itself.`
        : '';
      const lack = seen
        ? `There is no regular file in ${source}.`
        : `No ${skipped ? 'regular ' : ''}file matches ${source}.`;
      throw new CliError('not_found', lack + cause);
    }
  }
  return found;
}
