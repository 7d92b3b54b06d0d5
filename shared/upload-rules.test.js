import fc from 'fast-check';
import t from 'tap';
import { MAX_PART_BYTES, MAX_PARTS, MiB } from '#shared/limits.js';
import { choosePartSize, coverage, partCount, partLength } from '#shared/upload-rules.js';
import { holds } from '#test/property.js';

t.test('any size fits the most parts, and the wanted part size is kept where it does', async (t) => {
  const sizes = [
    fc.integer({ min: 0, max: MAX_PARTS * MAX_PART_BYTES }),
    fc.integer({ min: MiB, max: MAX_PART_BYTES }),
  ];
  await holds(t, sizes, (size, wanted) => {
    const chosen = choosePartSize(size, wanted);
    const fits = (partSize) => partCount(size, partSize) <= MAX_PARTS;
    return fits(chosen) && chosen <= MAX_PART_BYTES && (chosen === wanted) === fits(wanted);
  });
});

t.test('parts cover a file exactly when none is missing or misfit', async (t) => {
  const parts = fc.uniqueArray(fc.record({ index: fc.nat(3), size: fc.integer({ min: 1, max: 3 }) }), {
    selector: (part) => part.index,
  });
  await holds(
    t,
    [fc.nat(9), parts],
    (size, parts) => {
      const { missing, misfit } = coverage(size, 3, parts);
      const offsets = parts
        .flatMap((part) => Array.from({ length: part.size }, (_, n) => part.index * 3 + n))
        .sort((a, b) => a - b);
      return (missing.length + misfit.length === 0) === (String(offsets) === String([...Array(size).keys()]));
    },
    3000,
  );
  t.same(
    [0, 1, 2].map((index) => partLength(5, 3, index)),
    [3, 2, 0],
  );
});
