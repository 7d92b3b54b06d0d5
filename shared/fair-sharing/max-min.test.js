import fc from 'fast-check';
import t from 'tap';
import { levelOf, shareAt, sumOf } from '#shared/fair-sharing/max-min.js';
import { holds } from '#test/property.js';

const claims = fc.array(
  fc.record({
    weight: fc.integer({ min: 1, max: 1000 }),
    demand: fc.oneof(fc.nat(100), fc.nat(), fc.constant(Infinity)),
  }),
);

t.test('the shares use all of the capacity, unless every demand is met', (t) =>
  holds(t, [fc.nat(), claims], (capacity, claims) => {
    const level = levelOf(capacity, claims);
    const used = sumOf(claims, (claim) => shareAt(level, claim));
    const wanted = sumOf(claims, ({ demand }) => demand);
    return Math.abs(used - Math.min(capacity, wanted)) < 1e-3;
  }),
);

t.test('what a modest claim leaves is shared by weight', async (t) => {
  const claims = [
    { weight: 3, demand: Infinity },
    { weight: 8, demand: 20 },
    { weight: 1, demand: 50 },
  ];
  t.same(
    claims.map((claim) => shareAt(levelOf(100, claims), claim)),
    [60, 20, 20],
  );
});
