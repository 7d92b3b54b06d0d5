import { createHash, randomBytes, randomInt } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { MiB } from '../../shared/limits.js';

/** Odd, so that no two blocks or parts of a file are alike, for a check or for a disk that deduplicates. */
const PATTERN = randomBytes(4 * MiB + 4099);

/** A file of any size in constant memory: `pattern`, repeated from `start`. */
export class Content {
  #sha256: string | undefined;

  constructor(
    readonly size: number,
    private readonly start = randomInt(PATTERN.length),
    private readonly pattern: Buffer = PATTERN,
  ) {}

  slice(offset: number, size: number): Content {
    return new Content(Math.min(size, this.size - offset), this.start + offset, this.pattern);
  }

  *chunks(): Generator<Buffer> {
    for (let offset = 0; offset < this.size;) {
      const from = (this.start + offset) % this.pattern.length;
      const chunk = this.pattern.subarray(from, from + Math.min(MiB, this.size - offset));
      offset += chunk.length;
      yield chunk;
    }
  }

  /** Whether `bytes` are what it holds at `offset`. Comparing costs the load generator far less than hashing would. */
  holds(offset: number, bytes: Buffer): boolean {
    let compared = 0;
    for (const chunk of this.slice(offset, bytes.length).chunks()) {
      if (chunk.compare(bytes, compared, (compared += chunk.length)) !== 0) return false;
    }
    return compared === bytes.length;
  }

  async sha256(signal: AbortSignal): Promise<string> {
    if (this.#sha256 !== undefined) return this.#sha256;
    const hash = createHash('sha256');
    for (const chunk of this.chunks()) {
      hash.update(chunk);
      if (this.size > MiB) await nextTurn(undefined, { signal });
    }
    return (this.#sha256 = hash.digest('hex'));
  }
}
