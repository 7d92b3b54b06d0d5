import { createHash, type Hash, hash } from 'node:crypto';
import { pipeline } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { crc32, createInflateRaw } from 'node:zlib';
import { codeOf, type SluiceError } from '../../errors.js';
import { KiB } from '../../limits.js';
import { entryRefusal } from '../../packages/entries.js';
import { METHOD } from '../../packages/zip-format.js';
import { Inflater } from './inflater.js';
import { type Entry, type LocalHeader, readLocalHeader } from './records.js';
import { type ByteSource, ReadWindow } from './source.js';

const INFLATED_PIECE = 128 * KiB;
const BACKGROUND_PIECE = 512 * KiB;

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

export type Outcome = { sha256: string } | { problem: string };

async function agreeingHeader(
  window: ReadWindow,
  position: number,
  { crc, size }: Declared,
): Promise<LocalHeader | { problem: string }> {
  const header = await readLocalHeader(window, position);
  if (header === undefined) return { problem: 'it has no local header' };
  // `unzip` goes by the local header, and most libraries by the directory.
  if ((header.crc ?? crc) === crc && (header.size ?? size) === size) return header;
  return { problem: 'its local header gives another size or CRC than the central directory' };
}

function outcomeOf(digest: Digest, { crc, size }: Declared): Outcome {
  if (digest.size > size) return { problem: `it unpacks to more than the declared ${size} bytes` };
  if (digest.size < size) return { problem: `it unpacks to ${digest.size} bytes, not the declared ${size}` };
  return digest.crc === crc ? { sha256: digest.sha256 } : { problem: 'its content does not match its CRC' };
}

function outcomeOfError(error: unknown): Outcome {
  if (BROKEN_DEFLATE.includes(codeOf(error))) return { problem: 'its deflated data is broken' };
  throw error;
}

/** `Unpacker.unpack` for a large entry, which libuv's threads inflate while this one does other work. */
export async function unpackInBackground(
  source: ByteSource,
  position: number,
  declared: Declared,
  take: (piece: Buffer) => Promise<void>,
): Promise<Outcome> {
  const header = await agreeingHeader(new ReadWindow(source, 0), position, declared);
  if ('problem' in header) return header;
  async function* stored(start: number): AsyncGenerator<Buffer> {
    for (let done = 0; done < declared.storedSize; done += BACKGROUND_PIECE) {
      const piece = Buffer.allocUnsafe(Math.min(BACKGROUND_PIECE, declared.storedSize - done));
      await source.read(piece, start + done);
      yield piece;
    }
  }
  const digest = new Digest(declared.size);
  try {
    for await (const piece of inflated(stored(header.end), declared.method, BACKGROUND_PIECE)) {
      digest.add(piece);
      if (digest.size > declared.size) break;
      await take(piece);
    }
  } catch (error) {
    return outcomeOfError(error);
  }
  return outcomeOf(digest, declared);
}

/** An entry's content from its data, which is stored or deflated. */
export function inflated(data: AsyncIterable<Buffer>, method: number, chunkSize: number): AsyncIterable<Buffer> {
  return method === METHOD.stored ? data : pipeline(data, createInflateRaw({ chunkSize }), () => undefined);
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
  async unpack(position: number, declared: Declared, take?: (piece: Buffer) => void): Promise<Outcome> {
    const { method, size, storedSize } = declared;
    const header = await agreeingHeader(this.window, position, declared);
    if ('problem' in header) return header;
    if (performance.now() > this.#turnEnd) await this.#giveWay();
    const digest = new Digest(size);
    // An entry with no data is empty even if it is marked as deflated, as some packers do.
    for (let done = 0; done < storedSize;) {
      const input = await this.window.readSome(header.end + done, storedSize - done);
      done += input.length;
      try {
        for (const piece of method === METHOD.stored ? [input] : this.#inflater.inflate(input, done === storedSize)) {
          digest.add(piece);
          if (digest.size > size) return outcomeOf(digest, declared);
          take?.(piece);
          if (performance.now() > this.#turnEnd) await this.#giveWay();
        }
      } catch (error) {
        return outcomeOfError(error);
      }
    }
    return outcomeOf(digest, declared);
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
