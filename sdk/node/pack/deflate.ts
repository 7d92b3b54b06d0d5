import { promisify } from 'node:util';
import { constants, deflateRaw, deflateRawSync } from 'node:zlib';
import { DEFLATE_CHUNKS } from '../../../shared/chunking.js';
import { KiB } from '../../../shared/limits.js';

const LEVEL = 4;
/** Handing a smaller chunk to another thread costs about as much as deflating it. */
const THREADED_FROM_BYTES = 96 * KiB;
const SAMPLE_BYTES = 2 * KiB;
const SAMPLED_AT = [0.1, 0.5, 0.9];
const deflate = promisify(deflateRaw);

/** Deflating is slowest on data that is compressed already, so a large chunk is tried on samples first. */
function shrinks(chunk: Buffer): boolean {
  if (chunk.length < DEFLATE_CHUNKS.least) return true;
  const starts = SAMPLED_AT.map((part) => Math.floor(part * chunk.length));
  const samples = Buffer.concat(starts.map((start) => chunk.subarray(start, start + SAMPLE_BYTES)));
  return deflateRawSync(samples, { level: constants.Z_BEST_SPEED }).length < 0.98 * samples.length;
}

/** The result refers to nothing before it and ends on a whole byte, so those of a file join into one stream. */
export function deflateChunk(chunk: Buffer, isLast: boolean): Buffer | Promise<Buffer> {
  const isWorthIt = shrinks(chunk);
  return (chunk.length < THREADED_FROM_BYTES || !isWorthIt ? deflateRawSync : deflate)(chunk, {
    level: isWorthIt ? LEVEL : constants.Z_NO_COMPRESSION,
    finishFlush: isLast ? constants.Z_FINISH : constants.Z_SYNC_FLUSH,
    chunkSize: chunk.length + KiB,
  });
}
