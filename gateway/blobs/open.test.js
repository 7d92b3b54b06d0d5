import t from 'tap';
import { openBlob } from '#gateway/blobs/open.js';
import { KiB, MiB } from '#shared/limits.js';

t.test('a span counts as cached again only once a reader has gone through all of it', async (t) => {
  const blob = { id: 'blob', size: 2 * MiB };
  const checked = { version: 'the same', readAt: -Infinity };
  const reader = {
    extentAt: async (offset, isCached) => ({ fd: 0, offset, length: blob.size - offset, ...checked, isCached }),
  };
  const parts = {
    store: { read: () => reader },
    cache: { segments: async () => [{ key: 'blob', start: 0, size: blob.size }] },
    spans: { known: () => checked },
  };
  async function isCachedFor(end) {
    const source = openBlob(parts, blob, { principalId: 1, end });
    const look = (position) => ({ position, mayCheck: false, isPrompt: true });
    await source.pieceAt(look(0));
    const { isCached } = await source.extentAt(look(KiB));
    await source.pieceAt(look(end - KiB));
    return isCached;
  }
  t.same([await isCachedFor(MiB), await isCachedFor(2 * MiB), await isCachedFor(2 * MiB)], [false, false, true]);
});
