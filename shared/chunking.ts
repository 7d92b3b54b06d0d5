import { KiB, MiB } from './limits.js';

/** `least` is a power of two, and chunks have twice that on average. */
export interface ChunkSizes {
  least: number;
  most: number;
}

/** `pack` deflates each of these by itself. Smaller ones would compress worse. */
export const DEFLATE_CHUNKS: ChunkSizes = { least: 128 * KiB, most: MiB };
/** A delta fetches or reuses each of these as a whole. */
export const DELTA_CHUNKS: ChunkSizes = { least: 32 * KiB, most: 256 * KiB };

/** A byte is shifted out of the hash after so many more. */
const WINDOW_BYTES = 32;

/** A number for each byte, from a xorshift generator. Other numbers would move every boundary. */
const GEAR = new Int32Array(256);
for (let index = 0, state = 0x51_01_ce_00; index < GEAR.length; index++) {
  state ^= state << 13;
  state ^= state >>> 17;
  GEAR[index] = state ^= state << 5;
}

/**
 * The length of the first chunk of `bytes`, which hold at least `most` bytes or else all that is left. The bytes
 * just before a boundary choose it, so an insertion changes the chunks around it and no others.
 */
export function chunkLength(bytes: Uint8Array, { least, most }: ChunkSizes): number {
  const end = Math.min(bytes.length, most);
  const ignoredBits = Math.clz32(least) + 1;
  for (let at = least - WINDOW_BYTES, hash = 0; at < end; at++) {
    hash = ((hash << 1) + (GEAR[bytes[at] ?? 0] ?? 0)) | 0;
    if (hash >>> ignoredBits === 0 && at >= least) return at + 1;
  }
  return end;
}
