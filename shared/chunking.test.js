import { createCipheriv, createHash } from 'node:crypto';
import fc from 'fast-check';
import t from 'tap';
import { chunkLength, DEFLATE_CHUNKS } from '#shared/chunking.js';
import { MiB } from '#shared/limits.js';

const NOISE = createCipheriv('aes-128-ctr', Buffer.alloc(16), Buffer.alloc(16)).update(Buffer.alloc(16 * MiB));

function chunksOf(bytes) {
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
    chunks.push(bytes.subarray(at, at + chunkLength(bytes.subarray(at), DEFLATE_CHUNKS)));
  return chunks;
}

t.test('chunks keep to their sizes, whatever the bytes', async (t) => {
  for (const bytes of [NOISE, Buffer.alloc(3 * MiB), Buffer.alloc(3 * MiB, 'text ')])
    t.ok(
      chunksOf(bytes)
        .slice(0, -1)
        .every(({ length }) => length > DEFLATE_CHUNKS.least && length <= DEFLATE_CHUNKS.most),
    );
  t.ok(Math.abs(chunksOf(NOISE).length - 64) < 12, 'they have about 256 KiB');
  t.same(
    [0, 1, DEFLATE_CHUNKS.least].map((size) => chunkLength(NOISE.subarray(0, size), DEFLATE_CHUNKS)),
    [0, 1, DEFLATE_CHUNKS.least],
  );
});

t.test('an edit changes only the chunks around it', async (t) => {
  const hashOf = (chunk) => createHash('sha1').update(chunk).digest('hex');
  const known = new Set(chunksOf(NOISE).map(hashOf));
  const isLocal = (at, removed, inserted) => {
    const edited = Buffer.concat([NOISE.subarray(0, at), Buffer.alloc(inserted, 'new'), NOISE.subarray(at + removed)]);
    return chunksOf(edited).filter((chunk) => !known.has(hashOf(chunk))).length <= 6;
  };
  t.doesNotThrow(() =>
    fc.assert(fc.property(fc.nat(NOISE.length), fc.nat(50_000), fc.nat(50_000), isLocal), { seed: 1, numRuns: 20 }),
  );
});
