import { randomBytes, randomUUID } from 'node:crypto';
import fc from 'fast-check';
import t from 'tap';
import { Blobs } from '#gateway/store/blobs.js';
import { LocalStore } from '#gateway/store/local.js';
import { formatSegmentList, parseSegmentList } from '#gateway/store/segment-list.js';
import { stampStore } from '#gateway/store/stamp.js';
import { holds } from '#test/property.js';
import { scratchDirectory } from '#test/scratch.js';

const location = { directory: scratchDirectory(), installationId: randomUUID() };
await stampStore(location.directory, location.installationId);
const store = new LocalStore(location);
await store.prepare();

async function write(bytes) {
  const key = randomUUID();
  const writer = await store.create(key);
  await writer.write(bytes);
  await writer.finish();
  await writer.close();
  return { key, size: bytes.length };
}

async function blobOf(pieces) {
  const segments = await Promise.all(pieces.map(write));
  const { key } = await write(Buffer.from(formatSegmentList(segments)));
  return { segments, blob: { id: key, size: Buffer.concat(pieces).length, layout: 'list' } };
}

t.test('a key is written once, and removing it is repeatable', async (t) => {
  const { key } = await write(Buffer.from('a'));
  await t.rejects(store.create(key), { reason: 'store_failed' });
  await store.remove([key]);
  await store.remove([key]);
  await t.rejects(store.open(key), { reason: 'blob_damaged' });
  await t.rejects(store.create('../escape'), /Not a storage key/);
});

t.test('any range reads back across segments', async (t) => {
  const pieces = [5, 1, 0, 17, 3].map((size) => randomBytes(size));
  const { blob } = await blobOf(pieces);
  const reader = await new Blobs(store).open(blob);
  await holds(t, [fc.nat(26), fc.nat(26)], async (a, b) => {
    const target = Buffer.alloc(Math.abs(a - b));
    await reader.read(target, Math.min(a, b));
    return target.equals(Buffer.concat(pieces).subarray(Math.min(a, b), Math.max(a, b)));
  });
  await reader.close();
  t.equal(store.openFiles, 0);
});

t.test('the last bytes are read without touching earlier segments', async (t) => {
  const { blob, segments } = await blobOf([Buffer.from('abc'), Buffer.from('def')]);
  await store.remove([segments[0].key]);
  const reader = await new Blobs(store).open(blob);
  const target = Buffer.alloc(2);
  await reader.read(target, 4);
  t.equal(target.toString(), 'ef');
  await t.rejects(reader.read(target, 0), { reason: 'blob_damaged' });
});

t.test('a segment list that lost its end is damage', async (t) => {
  const text = formatSegmentList([10, 25].map((size) => ({ key: randomUUID(), size })));
  for (let length = 0; length < text.length - 1; length += 7) {
    t.throws(() => parseSegmentList(text.slice(0, length), 35), { reason: 'blob_damaged' });
  }
});
