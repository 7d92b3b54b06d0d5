import type { FileHandle } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { MiB } from '../../../shared/limits.js';
import { checkTotal } from '../../../shared/packages/entries.js';
import { METHOD } from '../../../shared/packages/zip-format.js';
import type { Deflater } from './deflate.js';
import { directoryRecord, endRecords, type EntryInfo, localHeader, type WrittenEntry } from './records.js';

const BLOCK_BYTES = MiB;
/** What is being deflated ahead of the writes. */
const MAX_WAITING_WRITES = 1000;
const MAX_WAITING_BYTES = 8 * MiB;

/**
 * Writes a ZIP archive within a package's limits, and keeps nothing in memory for an entry that is done.
 * Sizes go into the local headers rather than into data descriptors, whose width unpackers have to guess. A library
 * that writes to a stream cannot go back to do that, and holds every entry until it writes the central directory.
 */
export class ZipWriter {
  readonly #archive: Appender;
  readonly #directory: Appender;
  readonly #waiting: { bytes: number; write: () => Promise<void> }[] = [];
  #waitingBytes = 0;
  #count = 0;
  #contentBytes = 0;

  /** Both files are empty and open for reading and writing. `spool` holds the central directory until the end. */
  constructor(
    archive: FileHandle,
    spool: FileHandle,
    private readonly deflater: Deflater,
  ) {
    this.#archive = new Appender(archive);
    this.#directory = new Appender(spool);
  }

  /** Adds a folder, a symlink or a small file, uncompressed. */
  addStored(info: EntryInfo, data: Uint8Array): Promise<void> {
    const entry = { ...this.#begin(info, data.length), crc: crc32(data) };
    return this.#inTurn(data.length, () => this.#writeWhole(entry, data));
  }

  /** `chunks` must give exactly `size` bytes, and at least one. Each is deflated by itself, while later ones are read. */
  async addDeflated(info: EntryInfo, size: number, chunks: Iterable<Buffer>): Promise<void> {
    const entry = { ...this.#begin(info, size), method: METHOD.deflate };
    let remaining = size;
    for (const chunk of chunks) {
      const [isFirst, isLast] = [remaining === size, (remaining -= chunk.length) === 0];
      entry.crc = crc32(chunk, entry.crc);
      const deflating = this.deflater.deflate(chunk, isLast);
      // After one failure, nobody waits for the other chunks.
      if (deflating instanceof Promise) deflating.catch(() => undefined);
      await this.#inTurn(chunk.length, async () => {
        const deflated = await deflating;
        if (isFirst && isLast)
          return deflated.length < size
            ? this.#writeWhole(entry, deflated)
            : this.#writeWhole({ ...entry, method: METHOD.stored }, chunk);
        if (isFirst) await this.#writeHeader(entry);
        entry.storedSize += deflated.length;
        await this.#archive.append(deflated);
        if (!isLast) return;
        await this.#archive.overwrite(localHeader(entry), entry.offset);
        return this.#list(entry);
      });
    }
  }

  /** Gives the archive's size. */
  async finish(): Promise<number> {
    while (this.#waiting.length > 0) await this.#writeNext();
    const start = this.#archive.size;
    await this.#directory.flush();
    for await (const block of readBlocks(this.#directory.file)) await this.#archive.append(block);
    await this.#archive.append(endRecords(this.#count, this.#directory.size, start));
    await this.#archive.flush();
    return this.#archive.size;
  }

  #begin({ name, mode, modified }: EntryInfo, size: number): WrittenEntry {
    checkTotal('entries', ++this.#count);
    checkTotal('contentBytes', (this.#contentBytes += size));
    return { name, mode, modified, size, method: METHOD.stored, offset: 0, crc: 0, storedSize: 0 };
  }

  /** Puts a write behind the earlier ones, and waits only while too many are ahead. */
  async #inTurn(bytes: number, write: () => Promise<void>): Promise<void> {
    this.#waiting.push({ bytes, write });
    this.#waitingBytes += bytes;
    while (this.#waiting.length > MAX_WAITING_WRITES || this.#waitingBytes > MAX_WAITING_BYTES) await this.#writeNext();
  }

  async #writeNext(): Promise<void> {
    const next = this.#waiting.shift();
    this.#waitingBytes -= next?.bytes ?? 0;
    await next?.write();
  }

  #writeHeader(entry: WrittenEntry): Promise<void> {
    entry.offset = this.#archive.size;
    return this.#archive.append(localHeader(entry));
  }

  async #writeWhole(entry: WrittenEntry, data: Uint8Array): Promise<void> {
    entry.storedSize = data.length;
    await this.#writeHeader(entry);
    await this.#archive.append(data);
    await this.#list(entry);
  }

  async #list(entry: WrittenEntry): Promise<void> {
    await this.#directory.append(directoryRecord(entry));
    checkTotal('directoryBytes', this.#directory.size);
  }
}

/** Reads a file from its start. A block is valid only until the next one is asked for. */
export async function* readBlocks(file: FileHandle): AsyncGenerator<Buffer> {
  const buffer = Buffer.allocUnsafe(BLOCK_BYTES);
  for (let position = 0; ;) {
    const { bytesRead } = await file.read(buffer, 0, buffer.length, position);
    if (bytesRead === 0) return;
    position += bytesRead;
    yield buffer.subarray(0, bytesRead);
  }
}

/** Gathers small writes to the end of a file. */
class Appender {
  size = 0;
  readonly #buffer = Buffer.allocUnsafe(BLOCK_BYTES);
  #flushed = 0;

  constructor(readonly file: FileHandle) {}

  async append(bytes: Uint8Array): Promise<void> {
    if (this.size + bytes.length > this.#flushed + this.#buffer.length) await this.flush();
    if (bytes.length > this.#buffer.length) {
      await this.#write(bytes, this.size);
      this.#flushed += bytes.length;
    } else {
      this.#buffer.set(bytes, this.size - this.#flushed);
    }
    this.size += bytes.length;
  }

  /** Replaces what one earlier `append` wrote, which lies wholly in the buffer or wholly in the file. */
  async overwrite(bytes: Uint8Array, position: number): Promise<void> {
    if (position < this.#flushed) await this.#write(bytes, position);
    else this.#buffer.set(bytes, position - this.#flushed);
  }

  async flush(): Promise<void> {
    await this.#write(this.#buffer.subarray(0, this.size - this.#flushed), this.#flushed);
    this.#flushed = this.size;
  }

  async #write(bytes: Uint8Array, position: number): Promise<void> {
    for (let done = 0; done < bytes.length;) {
      done += (await this.file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
    }
  }
}
