import fc from 'fast-check';
import t from 'tap';
import { SendWindow } from '#sdk/uploads/window.js';
import { MiB } from '#shared/limits.js';
import { holds } from '#test/property.js';

/** Sends at each rate for half a minute. */
function partsAfter(partSize, ...rates) {
  const window = new SendWindow(partSize, 0);
  let now = 0;
  for (const rate of rates) for (let step = 0; step < 300; step++) window.add(rate / 10, (now += 100));
  return window.parts;
}

t.test('a slow link gets few parts at once, and a fast one many', async (t) => {
  t.same(
    [partsAfter(32 * MiB), partsAfter(32 * MiB, 1e6), partsAfter(32 * MiB, 4e6), partsAfter(32 * MiB, 100e6)],
    [1, 1, 2, 30],
  );
});

t.test('the parts on their way take ten seconds, and at most one part more, also after a change of speed', (t) => {
  const rates = fc.integer({ min: 1e4, max: 1e9 });
  return holds(t, [fc.integer({ min: MiB, max: 256 * MiB }), rates, rates], (partSize, before, rate) => {
    const bytes = partsAfter(partSize, before, rate) * partSize;
    return bytes >= 9.99 * rate && bytes <= 10.01 * rate + partSize;
  });
});
