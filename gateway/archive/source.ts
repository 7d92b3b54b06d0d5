import { SluiceError } from '../../shared/errors.js';
import { KiB } from '../../shared/limits.js';

export interface ByteSource {
  readonly size: number;
  /** Fills all of `target`, or throws. */
  read(target: Uint8Array, position: number): Promise<void>;
}

const READ_AHEAD = 256 * KiB;

/** Serves many small reads, at rising positions, from a few large ones. */
export class ReadWindow {
  readonly size: number;
  readonly #source: ByteSource;
  #buffer: Buffer;
  #start = 0;
  #end = 0;

  constructor(source: ByteSource) {
    this.size = source.size;
    this.#source = source;
    this.#buffer = Buffer.alloc(Math.min(READ_AHEAD, source.size));
  }

  /** The bytes stay valid only until the next call. The caller bounds `length`. */
  async read(position: number, length: number, readAhead = READ_AHEAD): Promise<Buffer> {
    if (position + length > this.size) throw damaged('a record points past the end of the file');
    if (position < this.#start || position + length > this.#end) {
      const filled = Math.min(Math.max(length, readAhead), this.size - position);
      if (filled > this.#buffer.length) this.#buffer = Buffer.alloc(filled);
      await this.#source.read(this.#buffer.subarray(0, filled), position);
      [this.#start, this.#end] = [position, position + filled];
    }
    return this.#buffer.subarray(position - this.#start, position - this.#start + length);
  }
}

export function damaged(problem: string): SluiceError {
  return new SluiceError('not_a_zip', `The file is not a sound ZIP archive: ${problem}. Pack or copy it again.`);
}
