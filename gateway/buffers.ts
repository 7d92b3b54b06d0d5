import { MiB } from '../shared/limits.js';

export const BLOCK_BYTES = MiB;
const BLOCKS = 48;

/**
 * The gateway's large buffers, in memory that worker threads share. A stream that finds none left goes on with a
 * small buffer of its own, so nobody waits here.
 */
export class BlockPool {
  readonly #memory = new SharedArrayBuffer(BLOCKS * BLOCK_BYTES);
  /** A stack: the blocks that a light load never reaches are never touched, and cost no memory. */
  readonly #free: Buffer[] = Array.from({ length: BLOCKS }, (_, index) =>
    Buffer.from(this.#memory, index * BLOCK_BYTES, BLOCK_BYTES),
  );

  get borrowed(): number {
    return BLOCKS - this.#free.length;
  }

  /** Gives none unless `spare` blocks stay for others. */
  borrow(spare = 0): Buffer | undefined {
    return this.#free.length > spare ? this.#free.pop() : undefined;
  }

  /** Only once no socket, file or worker still uses it: the next borrower fills it with another client's bytes. */
  giveBack(block: Buffer): void {
    this.#free.push(block);
  }
}
