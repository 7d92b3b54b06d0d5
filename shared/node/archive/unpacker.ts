import { createHash, type Hash, hash } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { codeOf, type SluiceError } from '../../errors.js';
import { KiB } from '../../limits.js';
import { entryRefusal } from '../../packages/entries.js';
import { METHOD } from '../../packages/zip-format.js';
import { Inflater } from './inflater.js';
import { type Entry, readLocalHeader } from './records.js';
import type { ReadWindow } from './source.js';

const INFLATED_PIECE = 128 * KiB;

/** How long it keeps its thread from the others there. */
const TURN_MS = 1;

const BROKEN_DEFLATE: readonly unknown[] = ['Z_DATA_ERROR', 'Z_BUF_ERROR'];

const EMPTY_SHA256 = hash('sha256', '');

/** What the central directory says of an entry's content. */
export type Declared = Pick<Entry, 'method' | 'crc' | 'size' | 'storedSize'>;

export function corrupt(name: string, problem: string): SluiceError {
  return entryRefusal('entry_corrupt', name, `is corrupt: ${problem}. Pack or copy the package again`);
}

/** An entry's checksums. Most entries come in one piece, which needs no hash object. */
class Digest {
  crc = 0;
  size = 0;
  #whole: string | undefined;
  #running: Hash | undefined;

  constructor(private readonly declaredSize: number) {}

  add(piece: Buffer): void {
    if (piece.length === 0) return;
    this.crc = crc32(piece, this.crc);
    this.size += piece.length;
    if (piece.length === this.declaredSize) this.#whole = hash('sha256', piece);
    else (this.#running ??= createHash('sha256')).update(piece);
  }

  get sha256(): string {
    return this.#whole ?? this.#running?.digest('hex') ?? EMPTY_SHA256;
  }
}

/** Unpacks stored and deflated entries, and compares them with what the directory declares. */
export class Unpacker {
  readonly #inflater = new Inflater(INFLATED_PIECE);
  #turnEnd = performance.now() + TURN_MS;

  constructor(
    private readonly window: ReadWindow,
    private readonly signal: AbortSignal | undefined,
  ) {}

  /** It stops as soon as the output passes its declared size. After a problem, only `close` may follow. */
  async unpack(
    position: number,
    declared: Declared,
    take?: (piece: Buffer) => void,
  ): Promise<{ sha256: string } | { problem: string }> {
    const { method, crc, size, storedSize } = declared;
    const header = await readLocalHeader(this.window, position);
    if (header === undefined) return { problem: 'it has no local header' };
    // `unzip` goes by the local header, and most libraries by the directory.
    if ((header.crc ?? crc) !== crc || (header.size ?? size) !== size)
      return { problem: 'its local header gives another size or CRC than the central directory' };

    if (performance.now() > this.#turnEnd) await this.#giveWay();
    const digest = new Digest(size);
    // An entry with no data is empty even if it is marked as deflated, as some packers do.
    for (let done = 0; done < storedSize;) {
      const input = await this.window.readSome(header.end + done, storedSize - done);
      done += input.length;
      try {
        for (const piece of method === METHOD.stored ? [input] : this.#inflater.inflate(input, done === storedSize)) {
          digest.add(piece);
          if (digest.size > size) return { problem: `it unpacks to more than the declared ${size} bytes` };
          take?.(piece);
          if (performance.now() > this.#turnEnd) await this.#giveWay();
        }
      } catch (error) {
        if (BROKEN_DEFLATE.includes(codeOf(error))) return { problem: 'its deflated data is broken' };
        throw error;
      }
    }
    if (digest.size < size) return { problem: `it unpacks to ${digest.size} bytes, not the declared ${size}` };
    return digest.crc === crc ? { sha256: digest.sha256 } : { problem: 'its content does not match its CRC' };
  }

  close(): void {
    this.#inflater.close();
  }

  async #giveWay(): Promise<void> {
    await nextTurn();
    this.signal?.throwIfAborted();
    this.#turnEnd = performance.now() + TURN_MS;
  }
}
