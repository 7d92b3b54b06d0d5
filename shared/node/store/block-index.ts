import { createXXHash64 } from 'hash-wasm';
import { KiB } from '../../limits.js';

// A block index is the checksum of each of a blob's blocks, in order, and nothing else. It needs no version and no
// checksum of its own: where it disagrees with the bytes, the blob's SHA-256 decides, and it is built again.

/** No more than a slow download holds anyway, so that it can check the very bytes that it sends. */
export const INDEX_BLOCK_BYTES = 64 * KiB;
export const CHECKSUM_BYTES = 8;
/** A block index is read by pages, each of which covers 256 MiB of its blob. */
export const INDEX_PAGE_BYTES = 32 * KiB;
/** A blob up to this size is read whole and checked by its SHA-256. */
export const SMALL_BLOB_BYTES = 256 * KiB;

/** On blocks of this size one Arm core does 8.0 GiB/s, against 4.7 with AES-GMAC and 3.5 with zlib's CRC-32. */
const xxhash = await createXXHash64();

export function needsBlockIndex(size: number): boolean {
  return size > SMALL_BLOB_BYTES;
}

export function blocksIn(bytes: number): number {
  return Math.ceil(bytes / INDEX_BLOCK_BYTES);
}

/** Where the block with this byte begins. */
export function startOfBlock(position: number): number {
  return position - (position % INDEX_BLOCK_BYTES);
}

/**
 * The checksums of whole blocks that begin at `start`. Each covers its place too, and the key of the blob's first
 * segment, so bytes that are right elsewhere do not pass here.
 */
export function checksumsOf(firstKey: string, start: number, bytes: Uint8Array): Buffer {
  const checksums = Buffer.alloc(blocksIn(bytes.length) * CHECKSUM_BYTES);
  for (let offset = 0; offset < bytes.length; offset += INDEX_BLOCK_BYTES) {
    xxhash.init().update(`${firstKey} ${start + offset}\n`);
    const checksum = xxhash.update(bytes.subarray(offset, offset + INDEX_BLOCK_BYTES)).digest('binary');
    checksums.set(checksum, blocksIn(offset) * CHECKSUM_BYTES);
  }
  return checksums;
}

/** Builds a blob's index from its bytes, in chunks of any length. */
export class BlockIndexer {
  #index = Buffer.alloc(0);
  #indexed = 0;
  #unfinished: Buffer | undefined;
  #filled = 0;

  constructor(readonly firstKey: string) {}

  update(bytes: Uint8Array): void {
    for (let rest = bytes; rest.length > 0;) {
      // Shared memory that is not aligned to a word would enter the hash byte by byte. `fill` uses memcpy.
      const whole = this.#filled === 0 && rest.byteOffset % 8 === 0 ? startOfBlock(rest.length) : 0;
      if (whole > 0) this.#add(rest.subarray(0, whole));
      rest = rest.subarray(whole || this.#gather(rest));
    }
  }

  digest(): Buffer {
    if (this.#unfinished) this.#add(this.#unfinished.subarray(0, this.#filled));
    return this.#index.subarray(0, blocksIn(this.#indexed) * CHECKSUM_BYTES);
  }

  #gather(bytes: Uint8Array): number {
    const block = (this.#unfinished ??= Buffer.allocUnsafeSlow(INDEX_BLOCK_BYTES));
    const taken = Math.min(bytes.length, block.length - this.#filled);
    block.fill(bytes, this.#filled, (this.#filled += taken));
    if (this.#filled === block.length) this.#add(block);
    return taken;
  }

  #add(blocks: Uint8Array): void {
    const checksums = checksumsOf(this.firstKey, this.#indexed, blocks);
    const at = blocksIn(this.#indexed) * CHECKSUM_BYTES;
    if (at + checksums.length > this.#index.length)
      this.#index = Buffer.concat([this.#index], 2 * at + checksums.length);
    this.#index.set(checksums, at);
    this.#indexed += blocks.length;
    this.#filled = 0;
  }
}
