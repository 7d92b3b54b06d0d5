import { randomUUID } from 'node:crypto';
import t from 'tap';
import { formatSegmentList, parseSegmentList } from '#shared/node/store/segment-list.js';
import { scratchDirectory } from '#test/scratch.js';
import { conformance, newStore, write } from '#test/store-suite.js';

await conformance(t, () => ({ SLUICE_STORE: scratchDirectory() }));

t.test('a file is never written twice', async (t) => {
  const store = await newStore({ SLUICE_STORE: scratchDirectory() });
  const { key } = await write(store, Buffer.from('a'));
  await t.rejects(store.create(key), { reason: 'store_failed' });
});

t.test('a sidecar that shrinks while it is read is no damage', async (t) => {
  const store = await newStore({ SLUICE_STORE: scratchDirectory() });
  const { key } = await write(store, Buffer.from('a'));
  let isWriting = true;
  async function keepReading() {
    while (isWriting) await store.readSidecar(key, 'blocks');
  }
  async function keepWriting() {
    for (let round = 0; round < 60; round++)
      await store.writeSidecar(key, 'blocks', Buffer.alloc(round % 2 ? 8 : 4096));
  }
  const writing = keepWriting().finally(() => (isWriting = false));
  await t.resolves(Promise.all([writing, ...Array.from({ length: 8 }, keepReading)]));
});

t.test('a segment list that lost its end is damage', async (t) => {
  const text = formatSegmentList([10, 25].map((size) => ({ key: randomUUID(), size })));
  for (let length = 0; length < text.length - 1; length += 7) {
    t.throws(() => parseSegmentList(text.slice(0, length), 35), { reason: 'blob_damaged' });
  }
});
