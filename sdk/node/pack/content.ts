import { closeSync, fstatSync, openSync, readSync, type Stats } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { chunkLength, DEFLATE_CHUNKS } from '../../../shared/chunking.js';
import { checkTotal, CONTENT_FOLDER, entryRefusal } from '../../../shared/packages/entries.js';
import { Symlinks } from '../../../shared/packages/symlinks.js';
import { MODE } from '../../../shared/packages/zip-format.js';
import { quote } from '../../../shared/quote.js';
import type { EntryInfo } from './records.js';
import type { Item } from './tree.js';
import type { ZipWriter } from './writer.js';

/** For entries whose own time packing would change, so that the same tree always gives the same bytes. */
export const FIXED_TIME = new Date(Date.UTC(2000, 0, 1));

const NOTHING = Buffer.alloc(0);
const USUAL_FOLDER_MODES = [0o755, 0o775].map((mode) => MODE.folder | mode);
const READ_BYTES = 4 * DEFLATE_CHUNKS.most;
/** Between so many, the program's other work gets a turn. */
const ITEMS_PER_TURN = 256;

export interface ContentOptions {
  signal: AbortSignal | undefined;
  onProgress: ((bytes: number) => void) | undefined;
  sourceDate: Date | undefined;
}

/** Adds the items, and gives the number of files and symlinks among them. */
export async function addContent(zip: ZipWriter, items: AsyncIterable<Item>, options: ContentOptions): Promise<number> {
  const { signal, onProgress, sourceDate } = options;
  const links: [name: string, target: string][] = [];
  const totals = { items: 0, files: 0, fileBytes: 0, symlinkBytes: 0 };
  function* reported(chunks: Iterable<Buffer>): Generator<Buffer> {
    for (const chunk of chunks) {
      yield chunk;
      onProgress?.((totals.fileBytes += chunk.length));
      signal?.throwIfAborted();
    }
  }

  for await (const item of items) {
    if (++totals.items % ITEMS_PER_TURN === 0) await nextTurn();
    signal?.throwIfAborted();
    const { name, path, stats, target, isEmpty } = item;
    const info = infoOf(item, sourceDate);
    if (stats.isDirectory()) {
      // Some installers take every entry for a file, so a folder gets one only if it needs one.
      if (isEmpty === true || !USUAL_FOLDER_MODES.includes(info.mode))
        await zip.addStored({ ...info, name: `${name}/`, modified: FIXED_TIME }, NOTHING);
      continue;
    }
    if (target !== undefined) {
      checkTotal('symlinkBytes', (totals.symlinkBytes += Buffer.byteLength(target)));
      links.push([name, target]);
      await zip.addStored(info, Buffer.from(target));
    } else if (!stats.isFile()) throw entryRefusal('unsafe_path', name, 'is not a file, folder or symlink; remove it');
    else if (stats.size === 0) await zip.addStored(info, NOTHING);
    else await zip.addDeflated(info, stats.size, reported(readChunks(path, stats)));
    totals.files++;
  }
  if (totals.items === 0)
    await zip.addStored({ name: `${CONTENT_FOLDER}/`, mode: MODE.folder | 0o755, modified: FIXED_TIME }, NOTHING);

  const symlinks = new Symlinks(links.length);
  for (const [name] of links) symlinks.add(name);
  for (const [name, target] of links) symlinks.checkTarget(name, target);
  return totals.files;
}

/** Leaves out the set-id and sticky bits. Windows has no modes to keep, and with a source date the umask must not show. */
function infoOf({ name, stats }: Item, sourceDate: Date | undefined): EntryInfo {
  const usual = stats.isFile() ? 0o644 : 0o755;
  const permissions = process.platform === 'win32' ? usual : stats.mode & (sourceDate ? 0o755 : 0o777);
  const modified = sourceDate && sourceDate < stats.mtime ? sourceDate : stats.mtime;
  return { name, mode: (stats.mode & MODE.typeMask) | permissions, modified };
}

function* readChunks(path: string, { size, mtimeMs }: Stats): Generator<Buffer> {
  const changed = (): Error =>
    new Error(`${quote(path)} changed while it was being packed. Pack again once nothing writes to it.`);
  const file = openSync(path, 'r');
  try {
    for (let position = 0; position < size;) {
      let rest = Buffer.allocUnsafe(Math.min(size - position, READ_BYTES));
      for (let filled = 0, count; filled < rest.length; filled += count)
        if ((count = readSync(file, rest, filled, rest.length - filled, position + filled)) === 0) throw changed();
      // What may not hold a whole chunk is read again with what follows.
      while (rest.length >= DEFLATE_CHUNKS.most || (rest.length > 0 && position + rest.length === size)) {
        const length = chunkLength(rest, DEFLATE_CHUNKS);
        yield rest.subarray(0, length);
        [rest, position] = [rest.subarray(length), position + length];
      }
    }
    const now = fstatSync(file);
    if (now.size !== size || now.mtimeMs !== mtimeMs) throw changed();
  } finally {
    closeSync(file);
  }
}
