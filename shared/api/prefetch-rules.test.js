import fc from 'fast-check';
import t from 'tap';
import { parsePrefetchRule } from '#shared/api/prefetch-rules.js';
import { holds } from '#test/property.js';

t.test('each form is read, and a text in none is refused', async (t) => {
  const rule = (key, isRoot) => ({ kind: 'package', repository: 'r', key, isRoot, stage: 'prod' });
  t.same(['r:*@prod', 'r:Web/EU/*@prod', 'r:Web/Shop@prod', 'r:shop@prod'].map(parsePrefetchRule), [
    rule('', true),
    rule('web/eu', true),
    rule('web/shop', false),
    rule('shop', false),
  ]);
  t.same(
    ['r/', 'r/Builds', 'r/Builds/'].map((text) => parsePrefetchRule(text).key),
    ['', 'Builds', 'Builds'],
  );
  for (const text of [
    '',
    'r',
    'r:*',
    'r:shop',
    'r:sh*@prod',
    'r:*@*',
    '*:*@prod',
    'r:/*@prod',
    'r/builds/*',
    'r/../x',
    'r//',
  ])
    t.equal(parsePrefetchRule(text), undefined, text);
});

t.test('a rule that is read names a valid repository, and holds no wildcard', async (t) => {
  const text = fc
    .string({ unit: fc.constantFrom('a', 'B', ':', '/', '*', '@', '.', ' ', '\n'), maxLength: 8 })
    .map((rest) => `a${rest}`);
  await holds(
    t,
    [text],
    (given) => {
      const rule = parsePrefetchRule(given);
      return !rule || (/^[a.]+$/.test(rule.repository) && !/\*|\/$/.test(rule.key));
    },
    3000,
  );
});
