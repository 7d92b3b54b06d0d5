import { KiB, MiB } from './limits.js';

export const MIN_CHUNK_BYTES = 128 * KiB;
export const MAX_CHUNK_BYTES = MiB;
/** Past its least size, a chunk ends after 128 KiB on average. */
const HASH_BITS = 17;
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
 * The length of the first chunk of `bytes`, which hold at least `MAX_CHUNK_BYTES` or else all that is left. The bytes
 * just before a boundary choose it, so an insertion changes the chunks around it and no others.
 */
export function chunkLength(bytes: Uint8Array): number {
  const end = Math.min(bytes.length, MAX_CHUNK_BYTES);
  for (let at = MIN_CHUNK_BYTES - WINDOW_BYTES, hash = 0; at < end; at++) {
    hash = ((hash << 1) + (GEAR[bytes[at] ?? 0] ?? 0)) | 0;
    if (hash >>> (32 - HASH_BITS) === 0 && at >= MIN_CHUNK_BYTES) return at + 1;
  }
  return end;
}
