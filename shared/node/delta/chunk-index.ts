// A chunk index describes a file as sections of about 2 MiB. Integers have 32 bits, and are little-endian. A section is:
//
//   its number of chunks, the length of its deflated part, and the SHA-256 of its bytes
//   each chunk's CRC-32, taken with its stamp zeroed
//   deflated: each chunk's length, then each stamp's length in one byte, then the stamps
//
// A CRC and a length only find a likely chunk. The section's SHA-256 decides whether it was the right one.
import { createHash } from 'node:crypto';
import { crc32, deflateRawSync, inflateRawSync } from 'node:zlib';
import { DELTA_CHUNKS } from '../../chunking.js';
import { MAX_CHUNK_INDEX_BYTES, MiB } from '../../limits.js';
import { Chunker, takeStamp } from './chunker.js';

const SECTION_BYTES = 2 * MiB;
export const MAX_SECTION_BYTES = SECTION_BYTES + DELTA_CHUNKS.most;
const SECTION_CHUNKS = 8192;
const HEAD_BYTES = 40;

export interface Chunk {
  /** Equal for chunks that differ only in their stamps. */
  key: number;
  /** Within its section. */
  offset: number;
  length: number;
  stamp: Uint8Array;
}

export interface Section {
  start: number;
  length: number;
  sha256: Buffer;
  chunks: Chunk[];
}

export function chunkKey(crc: number, length: number): number {
  return length * 2 ** 32 + crc;
}

function integers(values: readonly number[]): Buffer {
  const bytes = Buffer.allocUnsafe(4 * values.length);
  for (const [index, value] of values.entries()) bytes.writeUInt32LE(value, 4 * index);
  return bytes;
}

class SectionBuilder {
  readonly #hash = createHash('sha256');
  readonly #crcs: number[] = [];
  readonly #lengths: number[] = [];
  readonly #stampLengths: number[] = [];
  readonly #stamps: number[] = [];
  length = 0;

  get isFull(): boolean {
    return this.length >= SECTION_BYTES || this.#crcs.length === SECTION_CHUNKS;
  }

  add(chunk: Buffer): void {
    this.#hash.update(chunk);
    const stamp = takeStamp(chunk);
    this.#crcs.push(crc32(chunk));
    this.#lengths.push(chunk.length);
    this.#stampLengths.push(stamp.length);
    this.#stamps.push(...stamp);
    this.length += chunk.length;
  }

  finish(): Buffer {
    const parts = [integers(this.#lengths), Buffer.from(this.#stampLengths), Buffer.from(this.#stamps)];
    const deflated = deflateRawSync(Buffer.concat(parts));
    const head = integers([this.#crcs.length, deflated.length]);
    return Buffer.concat([head, this.#hash.digest(), integers(this.#crcs), deflated]);
  }
}

/** Builds a file's index from its bytes, in pieces of any length. */
export class ChunkIndexer {
  readonly #sections: Buffer[] = [];
  #size = 0;
  #section = new SectionBuilder();
  readonly #chunker = new Chunker((chunk) => {
    this.#section.add(chunk);
    if (this.#section.isFull) this.#endSection();
  });

  update(bytes: Uint8Array): void {
    if (this.#size <= MAX_CHUNK_INDEX_BYTES) this.#chunker.update(bytes);
  }

  /** Empty where the index would be too large. */
  digest(): Buffer {
    this.#chunker.finish();
    if (this.#section.length > 0) this.#endSection();
    return Buffer.concat(this.#size <= MAX_CHUNK_INDEX_BYTES ? this.#sections : []);
  }

  #endSection(): void {
    const section = this.#section.finish();
    this.#sections.push(section);
    this.#size += section.length;
    this.#section = new SectionBuilder();
  }
}

/** Throws if the index is malformed. */
export function* sectionsOf(index: Buffer): Generator<Section> {
  for (let at = 0, start = 0; at < index.length;) {
    const [count, deflatedLength] = [index.readUInt32LE(at), index.readUInt32LE(at + 4)];
    const deflatedAt = at + HEAD_BYTES + 4 * count;
    const table = inflateRawSync(index.subarray(deflatedAt, deflatedAt + deflatedLength), { maxOutputLength: 3 * MiB });
    const section: Section = { start, length: 0, sha256: index.subarray(at + 8, at + HEAD_BYTES), chunks: [] };
    for (let each = 0, stampAt = 5 * count; each < count; each++) {
      const length = table.readUInt32LE(4 * each);
      if (length === 0 || length > DELTA_CHUNKS.most || section.length >= SECTION_BYTES || count > SECTION_CHUNKS)
        throw new RangeError('A section of the chunk index is malformed');
      const key = chunkKey(index.readUInt32LE(at + HEAD_BYTES + 4 * each), length);
      const stamp = table.subarray(stampAt, (stampAt += table.readUInt8(4 * count + each)));
      section.chunks.push({ key, offset: section.length, length, stamp });
      section.length += length;
    }
    yield section;
    [at, start] = [deflatedAt + deflatedLength, start + section.length];
  }
}
