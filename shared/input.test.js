import fc from 'fast-check';
import t from 'tap';
import { assetPathProblem, encodeAssetPath, parseAssetPath } from '#shared/asset-path.js';
import { failedCondition } from '#shared/etags.js';
import { parseQuery, percentDecode } from '#shared/input.js';
import { holds } from '#test/property.js';

const text = fc.string({
  unit: fc.oneof(fc.constantFrom(...'/.%+&= \\?#'), fc.string({ unit: 'grapheme', maxLength: 1 })),
});

t.test('a valid path survives a URL, and stays below its root', async (t) => {
  await holds(t, [text], (typed) => {
    const path = typed.normalize('NFC');
    if (assetPathProblem(path) !== undefined) return true;
    const { pathname } = new URL(`http://host/root/${encodeAssetPath(path)}`);
    return pathname.startsWith('/root/') && parseAssetPath(percentDecode(pathname.slice(6), 'path')) === path;
  });
});

t.test("a path's limit counts bytes", async (t) => {
  t.equal(assetPathProblem('é'.repeat(512)), undefined);
  t.match(assetPathProblem(`${'é'.repeat(512)}a`), '1024 bytes');
});

t.test('a query reads back as URLSearchParams wrote it', async (t) => {
  await holds(t, [fc.dictionary(text, text)], (query) => {
    const search = new URLSearchParams(Object.entries(query)).toString();
    return JSON.stringify(parseQuery(search)) === JSON.stringify(query);
  });
  t.throws(() => parseQuery('path=%ff'), { reason: 'invalid_request' });
});

t.test('If-Match compares strongly and If-None-Match weakly', async (t) => {
  t.equal(failedCondition({ ifMatch: '"a,b", "c"' }, '"c"'), undefined);
  t.equal(failedCondition({ ifMatch: 'W/"c"' }, '"c"'), 'If-Match');
  t.equal(failedCondition({ ifMatch: '*' }, undefined), 'If-Match');
  t.equal(failedCondition({ ifNoneMatch: 'W/"c"' }, '"c"'), 'If-None-Match');
  t.equal(failedCondition({ ifNoneMatch: '*' }, undefined), undefined);
});
