import { damaged } from '../../../shared/errors.js';
import { KiB } from '../../../shared/limits.js';
import { type PlacedSegment, segmentAt, sizeOf } from '../segments.js';
import type { BlobReader } from '../store.js';
import { persist, type S3Client, S3Refusal } from './client.js';
import { pathOfPiece, PIECE_BYTES } from './pieces.js';

/** A reader that jumps about, as the archive check does, fetches little more than it uses. */
const FIRST_WINDOW_BYTES = 256 * KiB;
const WINDOW_GROWTH = 4;

/** One GET: a range of the blob that lies within one piece. It holds one chunk, and the rest waits in the socket. */
class Window {
  readonly end: number;
  readonly #piece: { path: string; start: number; size: number };
  #answer: { chunks: Promise<AsyncIterator<Buffer, undefined>>; cut: AbortController } | undefined;
  #chunk: Buffer = Buffer.alloc(0);

  constructor(
    private readonly client: S3Client,
    segments: readonly PlacedSegment[],
    public position: number,
    readonly most: number,
  ) {
    const segment = segmentAt(segments, position);
    const index = Math.floor((position - segment.start) / PIECE_BYTES);
    const size = Math.min(PIECE_BYTES, segment.size - index * PIECE_BYTES);
    this.#piece = { path: pathOfPiece(segment.key, index), start: segment.start + index * PIECE_BYTES, size };
    this.end = Math.min(position + most, this.#piece.start + size);
    // `fill` reports it.
    this.#ask().catch(() => undefined);
  }

  /** Gives how much of `target` it has filled. After a cut it asks for the rest. */
  async fill(target: Uint8Array): Promise<number> {
    const wanted = Math.min(target.length, this.end - this.position);
    // `copy` moves shared memory word by word, and `fill` uses memcpy.
    const bytes = Buffer.from(target.buffer, target.byteOffset, wanted);
    for (let done = 0; done < wanted;) {
      if (this.#chunk.length === 0) this.#chunk = await persist(() => this.#nextChunk());
      const length = Math.min(wanted - done, this.#chunk.length);
      bytes.fill(this.#chunk, done, done + length);
      this.#chunk = this.#chunk.subarray(length);
      this.position += length;
      done += length;
    }
    return wanted;
  }

  close(): void {
    this.#answer?.cut.abort();
    this.#answer = undefined;
  }

  async #nextChunk(): Promise<Buffer> {
    try {
      const { value } = await (await this.#ask()).next();
      if (!value) throw new Error('The answer ended early');
      return value;
    } catch (error) {
      this.close();
      throw error instanceof S3Refusal && error.status === 416 ? damaged('a file in the store was cut short') : error;
    }
  }

  #ask(): Promise<AsyncIterator<Buffer, undefined>> {
    if (!this.#answer) {
      const cut = new AbortController();
      this.#answer = { chunks: this.#request(cut.signal), cut };
    }
    return this.#answer.chunks;
  }

  async #request(signal: AbortSignal): Promise<AsyncIterator<Buffer, undefined>> {
    const { path, start, size } = this.#piece;
    const range = `${this.position - start}-${this.end - start - 1}`;
    const { headers, body } = await this.client.send({
      method: 'GET',
      path,
      headers: { range: `bytes=${range}` },
      signal,
    });
    // Nobody listens until the first chunk is wanted, and then the iterator reports it.
    body.on('error', () => undefined);
    const [, given, total] = /^bytes (\d+-\d+)\/(\d+)$/.exec(String(headers['content-range'])) ?? [];
    if (total !== undefined && Number(total) !== size)
      throw damaged(`a file in the store has ${total} bytes, not ${size}`);
    if (given !== range) throw new Error(`S3 did not answer with the bytes ${range}`);
    return body[Symbol.asyncIterator]();
  }
}

/** Asks for more each time while the reading goes straight on, and for the next window before this one ends. */
export class S3Reader implements BlobReader {
  readonly size: number;
  #current: Window | undefined;
  #next: Window | undefined;

  constructor(
    private readonly client: S3Client,
    private readonly segments: readonly PlacedSegment[],
    private readonly store: { onOpen: (change: 1 | -1) => void; explain: (error: unknown) => Promise<never> },
  ) {
    this.size = sizeOf(segments);
  }

  async read(target: Uint8Array, position: number): Promise<void> {
    for (let done = 0; done < target.length;) {
      const window = this.#windowAt(position + done, target.length - done);
      done += await window.fill(target.subarray(done)).catch(this.store.explain);
    }
  }

  close(): Promise<void> {
    if (this.#current) this.store.onOpen(-1);
    this.#current?.close();
    this.#next?.close();
    this.#current = this.#next = undefined;
    return Promise.resolve();
  }

  #windowAt(position: number, wanted: number): Window {
    let window = this.#current;
    if (window?.position !== position) {
      void this.close();
      window = new Window(this.client, this.segments, position, Math.max(wanted, FIRST_WINDOW_BYTES));
      this.store.onOpen(1);
    } else if (position === window.end) {
      [window, this.#next] = [this.#next ?? this.#after(window), undefined];
    } else if (window.end - position <= window.most / 2 && window.end < this.size) {
      this.#next ??= this.#after(window);
    }
    return (this.#current = window);
  }

  #after({ end, most }: Window): Window {
    return new Window(this.client, this.segments, end, Math.min(WINDOW_GROWTH * most, PIECE_BYTES));
  }
}
