import { KiB, MiB } from '../../shared/limits.js';
import { INDEX_BLOCK_BYTES } from '../../shared/node/store/block-index.js';

export const LARGE_BUFFER_BYTES = MiB;
const BUFFERS = 48;
const WASM_PAGE_BYTES = 64 * KiB;

declare const WebAssembly: {
  Memory: new (size: { initial: number; maximum: number; shared: true }) => { buffer: SharedArrayBuffer };
};

/**
 * The gateway's large buffers, in memory that worker threads share. A stream that finds none left goes on with a
 * small buffer of its own, so nobody waits here.
 */
export class BufferPool {
  /** A stack: the buffers that a light load never reaches are never touched, and cost no memory. */
  readonly #free: Buffer[];

  constructor(private readonly count = BUFFERS) {
    const pages = (count * LARGE_BUFFER_BYTES) / WASM_PAGE_BYTES;
    // A plain `SharedArrayBuffer` does not begin at a page, which direct writes need.
    const memory = new WebAssembly.Memory({ initial: pages, maximum: pages, shared: true }).buffer;
    this.#free = Array.from({ length: count }, (_, index) =>
      Buffer.from(memory, index * LARGE_BUFFER_BYTES, LARGE_BUFFER_BYTES),
    );
  }

  get borrowed(): number {
    return this.count - this.#free.length;
  }

  /** Gives none unless `spare` buffers stay for others. */
  borrow(spare = 0): Buffer | undefined {
    return this.#free.length > spare ? this.#free.pop() : undefined;
  }

  /** Only once no socket, file or worker still uses it: the next borrower fills it with another client's bytes. */
  giveBack(buffer: Buffer): void {
    this.#free.push(buffer);
  }
}

const BLOCK_BUFFERS = { plenty: 512, keptIdle: 64 };

/** Buffers of one block, for streams that are slow or wait for their allowance. */
export class BlockBuffers {
  readonly #idle: Buffer[] = [];
  #borrowed = 0;

  /** So many are out that a stream should not wait with one in hand. */
  get areScarce(): boolean {
    return this.#borrowed >= BLOCK_BUFFERS.plenty;
  }

  /** No socket may still use the buffer when `work` ends: the next borrower fills it with another client's bytes. */
  async lend<Result>(work: (buffer: Buffer) => Promise<Result>): Promise<Result> {
    const buffer = this.#idle.pop() ?? Buffer.allocUnsafeSlow(INDEX_BLOCK_BYTES);
    this.#borrowed++;
    try {
      return await work(buffer);
    } finally {
      this.#borrowed--;
      if (this.#idle.length < BLOCK_BUFFERS.keptIdle) this.#idle.push(buffer);
    }
  }
}
