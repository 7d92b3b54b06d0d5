import fc from 'fast-check';
import t from 'tap';
import { inBlocks } from '#gateway/site/remote-blob.js';
import { holds } from '#test/property.js';

t.test('chunks of any lengths come out as whole blocks, although their source reuses its buffer', (t) => {
  const chunks = fc.array(fc.uint8Array({ maxLength: 20 }));
  return holds(
    t,
    [chunks, fc.nat(100), fc.constantFrom(1, 4, 8, Infinity)],
    async (given, length, blockBytes) => {
      async function* source(buffer = Buffer.alloc(20)) {
        for (const chunk of given) yield buffer.subarray(0, Buffer.from(chunk).copy(buffer));
      }
      const pieces = [];
      for await (const piece of inBlocks(source(), length, blockBytes)) pieces.push(Buffer.from(piece));
      const all = Buffer.concat(given);
      const expected = all.length >= length ? length : all.length - (all.length % blockBytes);
      return (
        Buffer.concat(pieces).equals(all.subarray(0, expected)) &&
        pieces.slice(0, -1).every((piece) => piece.length % blockBytes === 0)
      );
    },
    2000,
  );
});
