// The entry index holds what a package's central directory lacks: the SHA-256 of each entry.
//
//   the line "sluice-entries 1 SHA256 COUNT", with the package's SHA-256 and its number of entries in seven digits
//   pages for up to 1,024 entries each, in the directory's order
//
// A page holds the offset of its first entry within the directory (32 bits, little-endian), then a SHA-256 for each entry,
// or zeros for one that was not unpacked, and then its checksum.
// Names stay in the directory: up to 256 MiB of them would not fit in memory.
import { sparseArray } from '../../packages/sparse-array.js';
import { pageChecksum, UnusableIndex } from '../store/paged-sidecar.js';
import type { Directory } from './directory.js';
import { type Entry, readEntry } from './records.js';
import type { ReadWindow } from './source.js';

const HASH_BYTES = 32;
const OFFSET_BYTES = 4;
const PAGE_ENTRIES = 1024;
const PAGE_BYTES = OFFSET_BYTES + PAGE_ENTRIES * HASH_BYTES + HASH_BYTES;
const PAGES_PER_READ = 16;

function headerOf(sha256: string, count: number): Buffer {
  return Buffer.from(`sluice-entries 1 ${sha256} ${String(count).padStart(7, '0')}\n`);
}

function lengthOfPages(count: number): number {
  return count * HASH_BYTES + Math.ceil(count / PAGE_ENTRIES) * (OFFSET_BYTES + HASH_BYTES);
}

/** Splits consecutive pages. */
function* pagesIn(bytes: Buffer, firstPage: number): Generator<{ page: number; body: Buffer; checksum: Buffer }> {
  for (let at = 0; at < bytes.length; at += PAGE_BYTES) {
    const whole = bytes.subarray(at, at + PAGE_BYTES);
    const [body, checksum] = [whole.subarray(0, -HASH_BYTES), whole.subarray(-HASH_BYTES)];
    yield { page: firstPage + at / PAGE_BYTES, body, checksum };
  }
}

/** Builds an index in the buffer that will be stored. */
export class EntryIndexBuilder {
  readonly #header: Buffer;
  readonly #bytes: Buffer;

  constructor(sha256: string, count: number) {
    this.#header = headerOf(sha256, count);
    const { buffer, length } = sparseArray(Uint8Array, this.#header.length + lengthOfPages(count));
    this.#bytes = Buffer.from(buffer, 0, length);
    this.#header.copy(this.#bytes);
  }

  /** The 32 bytes into which the entry's SHA-256 goes. */
  hashField(index: number): Buffer {
    const start = this.#startOf(index);
    return this.#bytes.subarray(start, start + HASH_BYTES);
  }

  /** Says where the entry's record lies within the directory. */
  place(index: number, offset: number): void {
    if (index % PAGE_ENTRIES === 0) this.#bytes.writeUInt32LE(offset, this.#startOf(index) - OFFSET_BYTES);
  }

  finish(): Buffer {
    for (const { page, body, checksum } of pagesIn(this.#bytes.subarray(this.#header.length), 0))
      pageChecksum(this.#header, page, body).copy(checksum);
    return this.#bytes;
  }

  #startOf(index: number): number {
    const page = this.#header.length + Math.floor(index / PAGE_ENTRIES) * PAGE_BYTES;
    return page + OFFSET_BYTES + (index % PAGE_ENTRIES) * HASH_BYTES;
  }
}

export interface IndexedEntry extends Entry {
  /** Its place in the central directory. */
  index: number;
  /** Missing for an entry that is neither stored nor deflated. */
  sha256: string | undefined;
}

/** Reads a stored index by pages, and uses no byte before its page's checksum has matched. */
export class EntryIndex {
  readonly #header: Buffer;

  /** `read` gives up to `most` bytes of the index, as `Store.readSidecar` does. */
  constructor(
    private readonly read: (start: number, most: number) => Promise<Buffer>,
    sha256: string,
    private readonly directory: Directory,
  ) {
    this.#header = headerOf(sha256, directory.count);
  }

  async isUsable(): Promise<boolean> {
    try {
      for (const pages = this.#pages(0); !(await pages.next()).done;);
      return true;
    } catch (error) {
      if (error instanceof UnusableIndex) return false;
      throw error;
    }
  }

  /** The entries from the place `first` on, joined with their records in the package that `window` reads. */
  async *entries(window: ReadWindow, first = 0): AsyncGenerator<IndexedEntry> {
    for await (const { page, body } of this.#pages(Math.floor(first / PAGE_ENTRIES))) {
      let position = this.directory.start + body.readUInt32LE(0);
      for (let at = OFFSET_BYTES, index = page * PAGE_ENTRIES; at < body.length; at += HASH_BYTES, index++) {
        const entry = await readEntry(window, position);
        const hash = body.subarray(at, at + HASH_BYTES);
        if (index >= first) yield { ...entry, index, sha256: hash.some(Boolean) ? hash.toString('hex') : undefined };
        position = entry.end;
      }
    }
  }

  async *#pages(first: number): AsyncGenerator<{ page: number; body: Buffer }> {
    const header = this.#header;
    if (!header.equals(await this.read(0, header.length)))
      throw new UnusableIndex('The entry index is missing, or is not that of this package.');
    const end = lengthOfPages(this.directory.count);
    for (let at = first * PAGE_BYTES; at < end; at += PAGES_PER_READ * PAGE_BYTES) {
      const length = Math.min(PAGES_PER_READ * PAGE_BYTES, end - at);
      const bytes = await this.read(header.length + at, length);
      if (bytes.length < length) throw new UnusableIndex('The entry index is cut short.');
      for (const { page, body, checksum } of pagesIn(bytes, at / PAGE_BYTES)) {
        if (!checksum.equals(pageChecksum(header, page, body)))
          throw new UnusableIndex(`Page ${page} of the entry index does not match its checksum.`);
        yield { page, body };
      }
    }
  }
}
