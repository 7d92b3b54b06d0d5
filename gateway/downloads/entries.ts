// A package's list of files, and one of those files. Both are read through the blob's checked bytes.
import { createHash } from 'node:crypto';
import type { PackageEntry } from '../../shared/api/bytes.js';
import type { Page } from '../../shared/api/fields.js';
import { SluiceError } from '../../shared/errors.js';
import { contentTag, listsTag } from '../../shared/etags.js';
import type { Located } from '../../shared/internal/lookup.js';
import { MiB } from '../../shared/limits.js';
import { openDirectory } from '../../shared/node/archive/check.js';
import type { Directory } from '../../shared/node/archive/directory.js';
import { EntryIndex, type IndexedEntry } from '../../shared/node/archive/entry-index.js';
import {
  type Entry,
  readEntry,
  readLocalHeader,
  requireUnpackable,
  segmentsOfEntry,
  typeOf,
} from '../../shared/node/archive/records.js';
import { type ByteSource, ReadWindow } from '../../shared/node/archive/source.js';
import { inflated } from '../../shared/node/archive/unpacker.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import { INDEX_BLOCK_BYTES, startOfBlock } from '../../shared/node/store/block-index.js';
import { CONTENT_FOLDER, entryRefusal, segmentsOf } from '../../shared/packages/entries.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { quote } from '../../shared/quote.js';
import type { CheckedBlob } from '../blobs/open.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { bodyHeaders, contentDisposition } from './headers.js';
import { type ById, type DownloadParts, locate, openLocated, sendBody } from './serve.js';

const PAGE_NAME_BYTES = MiB;

/** A directory is parsed on the event loop, a block at a time. So each principal reads one directory at a time. */
const turns = new FairQueue<number>({ concurrency: Infinity, perKey: 1, maxWaitingPerKey: 1024, maxWaitMs: 20_000 });

interface Archive {
  window: ReadWindow;
  directory: Directory;
  index: EntryIndex;
}

/** Keeps the last block, so that S3 is asked for each only once. */
function sourceOf(exchange: Exchange, blob: CheckedBlob, size: number): ByteSource {
  const buffer = Buffer.allocUnsafeSlow(INDEX_BLOCK_BYTES);
  let held: { start: number; bytes: Buffer } | undefined;
  async function read(target: Uint8Array, position: number): Promise<void> {
    if (exchange.gone) throw new ClientGone();
    for (let done = 0; done < target.length;) {
      const start = startOfBlock(position + done);
      if (held?.start !== start) held = { start, bytes: await blob.read(buffer, start) };
      done += held.bytes.copy(target, done, position + done - start);
    }
  }
  return { size, read };
}

async function readArchive<Value>(
  gateway: DownloadParts,
  exchange: Exchange,
  located: Located,
  use: (archive: Archive) => Promise<Value>,
): Promise<Value> {
  const { artifact, blob, pass } = located;
  if (artifact.kind === 'asset')
    throw new SluiceError('invalid_request', 'This is an asset. Only package versions have entries.');
  if (artifact.corrupt)
    throw new SluiceError('entry_corrupt', `${formatIdentity(artifact)} has a corrupt entry. Publish a new version.`);
  const readIndex = (start: number, most: number): Promise<Buffer> =>
    gateway.store.readSidecar(blob.id, 'entries', start, most);

  async function read(): Promise<Value> {
    const bytes = openLocated(gateway, exchange, located, blob.size);
    try {
      const window = new ReadWindow(sourceOf(exchange, bytes, blob.size), INDEX_BLOCK_BYTES);
      const directory = await openDirectory(window);
      return await use({ window, directory, index: new EntryIndex(readIndex, blob.sha256, directory) });
    } finally {
      await bytes.close?.();
    }
  }
  return gateway.indexes.withEntryIndex(blob, pass.principalId, () => turns.run(pass.principalId, read));
}

function pathOf(entry: Entry): string {
  return segmentsOfEntry(entry).join('/').toWellFormed();
}

function showEntry(entry: IndexedEntry): PackageEntry {
  const type = typeOf(entry);
  const mode = entry.mode === 0 ? null : (entry.mode & 0o7777).toString(8).padStart(3, '0');
  const sha256 = type === 'folder' ? null : (entry.sha256 ?? null);
  return { path: pathOf(entry), type, size: String(entry.size), mode, sha256 };
}

export async function listEntries(
  gateway: DownloadParts,
  exchange: Exchange,
  { repository, id }: ById,
  { after = '', limit }: { after?: string | undefined; limit: number },
): Promise<void> {
  const located = await locate(gateway, exchange, repository, { by: 'id', id });
  if (!/^\d{0,7}$/.test(after)) throw new SluiceError('invalid_cursor', 'The cursor does not come from this listing.');
  const page = await readArchive(gateway, exchange, located, async ({ window, index }): Promise<Page<PackageEntry>> => {
    const items: PackageEntry[] = [];
    let nameBytes = 0;
    for await (const entry of index.entries(window, Number(after))) {
      if (items.length === limit || nameBytes > PAGE_NAME_BYTES) return { items, next: String(entry.index) };
      items.push(showEntry(entry));
      nameBytes += entry.end - entry.position;
    }
    return { items, next: null };
  });
  exchange.json(200, page, { 'Cache-Control': 'no-store' });
}

/** The place in the directory of the entry with this path, or else of the one with that path inside the content folder. */
async function placeOf({ window, directory }: Archive, segments: string[]): Promise<number | undefined> {
  const [path, last = ''] = [segments.join('/'), segments.at(-1)];
  let inContent: number | undefined;
  for (let place = 0, position = directory.start; place < directory.count; place++) {
    const entry = await readEntry(window, position);
    position = entry.end;
    if (!entry.names.some((name) => name.toWellFormed().includes(last))) continue;
    if (pathOf(entry) === path) return place;
    if (pathOf(entry) === `${CONTENT_FOLDER}/${path}`) inContent = place;
  }
  return inContent;
}

/** A file of a package, and where its data begins. */
type PlacedFile = IndexedEntry & { sha256: string; dataStart: number };

async function findFile(archive: Archive, path: string): Promise<PlacedFile> {
  const place = await placeOf(archive, segmentsOf(path));
  for await (const entry of place === undefined ? [] : archive.index.entries(archive.window, place)) {
    if (typeOf(entry) !== 'file')
      throw new SluiceError('entry_not_found', `${quote(pathOf(entry))} is a ${typeOf(entry)}, and not a file.`);
    requireUnpackable(entry);
    const header = await readLocalHeader(archive.window, entry.localHeader);
    if (header && entry.sha256) return { ...entry, sha256: entry.sha256, dataStart: header.end };
    break;
  }
  throw new SluiceError('entry_not_found', `The package has no file ${quote(path)}.`);
}

/** The last piece comes only if all have the SHA-256 that the index gives. */
async function* unpacked(blob: CheckedBlob, file: PlacedFile): AsyncGenerator<Buffer, void> {
  async function* stored(): AsyncGenerator<Buffer> {
    try {
      for (let done = 0; done < file.storedSize;) {
        const bytes = await blob.read(Buffer.allocUnsafeSlow(INDEX_BLOCK_BYTES), file.dataStart + done);
        done += bytes.length;
        yield bytes;
      }
    } finally {
      await blob.close?.();
    }
  }
  const hash = createHash('sha256');
  let size = 0;
  for await (const piece of inflated(stored(), file.method, INDEX_BLOCK_BYTES)) {
    hash.update(piece);
    size += piece.length;
    if (size >= file.size && hash.digest('hex') !== file.sha256) break;
    yield piece;
  }
  throw entryRefusal('entry_corrupt', file.name, 'does not match its SHA-256');
}

/** Keeps the last piece, since a sender may ask for the same bytes again. */
function inOrder(pieces: AsyncGenerator<Buffer, void>): CheckedBlob {
  let [start, held]: [number, Buffer] = [0, Buffer.alloc(0)];
  return {
    isCheapToReread: false,
    async read(buffer, position) {
      while (position >= start + held.length) {
        const { value } = await pieces.next();
        if (!value) throw new RangeError(`The entry has no byte ${position}`);
        [start, held] = [start + held.length, value];
      }
      return buffer.subarray(0, held.copy(buffer, 0, position - start));
    },
    async close() {
      await pieces.return();
    },
  };
}

export async function downloadEntry(
  gateway: DownloadParts,
  exchange: Exchange,
  { repository, id }: ById,
  { path }: { path: string },
): Promise<void> {
  const located = await locate(gateway, exchange, repository, { by: 'id', id });
  const file = await readArchive(gateway, exchange, located, (archive) => findFile(archive, path));
  const { size, sha256 } = file;
  const ETag = contentTag(sha256);
  if (listsTag(exchange.header('if-none-match') ?? '', ETag, 'weak')) {
    exchange.writeHead(304, { ETag });
    exchange.res.end();
    return;
  }
  const begin = (): void =>
    exchange.writeHead(200, {
      ...bodyHeaders(size),
      ETag,
      'X-Checksum-Sha256': sha256,
      'Content-Disposition': contentDisposition(pathOf(file).replace(/.*\//s, '')),
      'Accept-Ranges': 'none',
    });
  const source = inOrder(unpacked(openLocated(gateway, exchange, located, file.dataStart + file.storedSize), file));
  return sendBody(gateway, exchange, located, {
    source,
    range: { start: 0, end: size },
    size: Math.max(size, file.storedSize),
    begin,
  });
}
