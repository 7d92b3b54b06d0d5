import { createHash } from 'node:crypto';
import fc from 'fast-check';
import t from 'tap';
import { KiB, MiB } from '#shared/limits.js';
import { ChunkIndexer, sectionsOf } from '#shared/node/delta/chunk-index.js';
import { putStamp, takeStamp } from '#shared/node/delta/chunker.js';
import { noise } from '#test/builds.js';
import { holds } from '#test/property.js';

const SIGNATURES = ['PK\x03\x04', 'PK\x01\x02'].map((text) => Buffer.from(text));
const TIME_FIELD = Buffer.from('5554050001aabbccdd', 'hex');

/** Noise, zeros and the beginnings of ZIP records. */
const files = fc
  .array(
    fc.oneof(
      fc.tuple(fc.nat(), fc.nat(600 * KiB)).map(([seed, size]) => noise(seed, size)),
      fc.nat(300 * KiB).map((size) => Buffer.alloc(size)),
      fc.constantFrom(...SIGNATURES, TIME_FIELD),
      fc.uint8Array({ maxLength: 60, max: 12 }),
    ),
    { maxLength: 30, size: 'max' },
  )
  .map((parts) => Buffer.concat(parts));

function indexOf(bytes, piece = MiB) {
  const indexer = new ChunkIndexer();
  for (let at = 0; at < bytes.length; at += piece) indexer.update(bytes.subarray(at, at + piece));
  return indexer.digest();
}

t.test('an index describes its file, however the bytes arrive', (t) =>
  holds(
    t,
    [files, fc.integer({ min: 1000, max: 2 * MiB })],
    (bytes, piece) => {
      const index = indexOf(bytes);
      let end = 0;
      for (const { start, length, sha256, chunks } of sectionsOf(index)) {
        const section = Buffer.from(bytes.subarray(start, start + length));
        for (const { offset, length, stamp } of chunks) {
          takeStamp(section.subarray(offset, offset + length));
          putStamp(section.subarray(offset, offset + length), stamp);
        }
        if (start !== end || !createHash('sha256').update(section).digest().equals(sha256)) return false;
        end += length;
      }
      return end === bytes.length && index.equals(indexOf(bytes, piece));
    },
    40,
  ),
);

t.test('a stamp can be put back into any record', (t) => {
  const rest = fc.array(fc.oneof(fc.constant(TIME_FIELD), fc.uint8Array({ maxLength: 30, max: 20 })), { minLength: 4 });
  return holds(t, [fc.constantFrom(...SIGNATURES), fc.nat(400), rest], (signature, extraLength, parts) => {
    const isLocal = signature === SIGNATURES[0];
    const fixed = noise(extraLength, isLocal ? 30 : 46).fill(signature, 0, 4);
    fixed.writeUInt32LE(extraLength * 2 ** 16, isLocal ? 26 : 28);
    const record = Buffer.concat([fixed, ...parts]);
    const copy = Buffer.from(record);
    const stamp = takeStamp(copy);
    const isBlank = takeStamp(Buffer.from(copy)).every((byte) => byte === 0);
    putStamp(copy, stamp);
    return stamp.length >= 4 && stamp.length <= 255 && isBlank && copy.equals(record);
  });
});

t.test('a damaged index is refused, or describes bounded sections', (t) => {
  const index = indexOf(noise(1, 3 * MiB));
  return holds(t, [fc.nat(index.length - 1), fc.nat(255)], (at, byte) => {
    try {
      return [...sectionsOf(Buffer.from(index).fill(byte, at, at + 1))].every(({ length }) => length < 3 * MiB);
    } catch (error) {
      return error instanceof RangeError || error.code.startsWith('Z_');
    }
  });
});
