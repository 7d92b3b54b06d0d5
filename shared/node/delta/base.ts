import { type FileHandle, open, stat } from 'node:fs/promises';
import { crc32 } from 'node:zlib';
import { MiB } from '../../limits.js';
import { type Chunk, chunkKey, sectionsOf } from './chunk-index.js';
import { Chunker, takeStamp } from './chunker.js';

interface ScanOptions {
  signal?: AbortSignal | undefined;
  onProgress?: (doneBytes: number, totalBytes: number) => void;
}

/** Gives nothing unless the index describes a file of this size. */
function sortedKeys(index: Buffer, size: number): Float64Array | undefined {
  const keys: number[] = [];
  let end = 0;
  try {
    for (const { length, chunks } of sectionsOf(index)) {
      if ((end += length) > size) return undefined;
      for (const { key } of chunks) keys.push(key);
    }
  } catch {
    return undefined;
  }
  return end === size ? Float64Array.from(keys).sort() : undefined;
}

/** The older copy of a delta, and where it has the wanted chunks. What cannot be read of it counts as missing. */
export class Base {
  /** For each of the keys. A Map would take five times the memory. */
  readonly #positions: Float64Array;

  private constructor(
    private readonly file: FileHandle,
    private readonly keys: Float64Array,
  ) {
    this.#positions = new Float64Array(keys.length).fill(-1);
  }

  /** Reads all of the file. `index` is the chunk index of the wanted one, which has `size` bytes. */
  static async scan(path: string, index: Buffer, size: number, options: ScanOptions): Promise<Base | undefined> {
    const keys = sortedKeys(index, size);
    const file = keys && (await open(path).catch(() => undefined));
    if (!file) return undefined;
    const base = new Base(file, keys);
    await base.#scan(options).catch(async (error: unknown) => {
      await file.close();
      throw error;
    });
    return base;
  }

  static async isUsable(path: string): Promise<boolean> {
    const seen = await stat(path).catch(() => undefined);
    return seen !== undefined && seen.isFile() && seen.size > 0;
  }

  positionOf({ key }: Chunk): number | undefined {
    const position = this.#positions[this.#placeOf(key)] ?? -1;
    return position === -1 ? undefined : position;
  }

  /** Gives how many bytes it has read. */
  read(target: Buffer, position: number): Promise<number> {
    return this.file.read(target, 0, target.length, position).then(
      ({ bytesRead }) => bytesRead,
      () => 0,
    );
  }

  close(): Promise<void> {
    return this.file.close();
  }

  async #scan({ signal, onProgress }: ScanOptions): Promise<void> {
    let start = 0;
    const chunker = new Chunker((chunk) => {
      takeStamp(chunk);
      const place = this.#placeOf(chunkKey(crc32(chunk), chunk.length));
      if (place !== -1) this.#positions[place] = start;
      start += chunk.length;
    });
    const { size } = await this.file.stat();
    const buffer = Buffer.allocUnsafeSlow(MiB);
    for (let doneBytes = 0, length; (length = await this.read(buffer, doneBytes)) > 0;) {
      signal?.throwIfAborted();
      chunker.update(buffer.subarray(0, length));
      doneBytes += length;
      onProgress?.(doneBytes, size);
    }
    chunker.finish();
  }

  #placeOf(key: number): number {
    for (let low = 0, high = this.keys.length - 1; low <= high;) {
      const middle = (low + high) >>> 1;
      const found = this.keys[middle] ?? 0;
      if (found === key) return middle;
      if (found < key) low = middle + 1;
      else high = middle - 1;
    }
    return -1;
  }
}
