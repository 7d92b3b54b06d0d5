import fc from 'fast-check';

/** Asserts a property over seeded inputs. A failure reports the smallest input that breaks it. */
export function holds(t, arbitraries, predicate, numRuns = 300) {
  const property = fc.asyncProperty(...arbitraries, async (...values) => predicate(...values));
  return t.resolves(fc.assert(property, { seed: 8470, numRuns }), `holds for ${numRuns} inputs`);
}
