import fc from 'fast-check';
import t from 'tap';
import { termsOf, wordsOf } from '#control/catalog/search/terms.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { holds } from '#test/property.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const [open, closed] = [await admin.repository(), await admin.repository()];

const put = async (R, path, query = '', text = 'x') =>
  expectSuccess(await admin.put(`${R}/raw/${encodeURI(path)}?${query}`, text));
const nameOf = (item) => item.path ?? item.name;
const found = async (query, client = admin) =>
  (await client.all(`/api/v1/search?${new URLSearchParams(query)}`, 2)).map(nameOf).sort();

const report = await put(open.R, 'docs/Годовой Отчёт.pdf', 'label=finance');
await put(open.R, 'docs/年度报告书.pdf');
await put(
  open.R,
  'docs/Café_50%.txt',
  `label=finance&label=draft&metadata=${encodeURIComponent('{"commit":"deadbeef","os":["linux","mac"],"n":7}')}`,
);
const shop = expectSuccess(
  await admin.put(
    `${open.R}/packages/content`,
    upack({ group: 'Web', name: 'ShopFront', version: '1.4.0', description: 'Sells *teapots*\0', tags: 'retail' }),
  ),
);
const secret = await put(closed.R, 'docs/secret-report.pdf', 'label=finance&label=classified');

t.test('words match anywhere in names, descriptions and labels, in any script and case', async (t) => {
  const cases = {
    ОТЧЁТ: [report.path],
    'pdf годов': [report.path],
    报告: ['docs/年度报告书.pdf'],
    度: ['docs/年度报告书.pdf'],
    cafe: ['docs/Café_50%.txt'],
    '0%': ['docs/Café_50%.txt'],
    '%': ['docs/Café_50%.txt'],
    draf: ['docs/Café_50%.txt'],
    hopfr: ['ShopFront'],
    'web/shopfront@1.4': ['ShopFront'],
    'teapot retail': ['ShopFront'],
    "'; --": [],
  };
  for (const [q, expected] of Object.entries(cases)) t.same(await found({ q }), expected, q);
});

t.test('the index finds every part of every word', async (t) => {
  await holds(t, [fc.string({ unit: 'grapheme', maxLength: 12 }), fc.nat(12), fc.nat(12)], (text, from, length) =>
    wordsOf(text).every((word) => {
      const terms = termsOf([word], []);
      return termsOf(
        [
          Array.from(word)
            .slice(from, from + length)
            .join(''),
        ],
        [],
      ).every((term) => terms.includes(term));
    }),
  );
});

t.test('filters narrow, and counts follow them', async (t) => {
  t.same(
    await found([
      ['label', 'finance'],
      ['label', 'draft'],
    ]),
    ['docs/Café_50%.txt'],
  );
  t.same(await found({ label: 'financ' }), []);
  t.same(
    await found([
      ['metadata', 'os=mac'],
      ['metadata', 'n=7'],
    ]),
    ['docs/Café_50%.txt'],
  );
  t.same(await found({ kind: 'package', repository: open.name }), ['ShopFront']);
  await admin.put(`${open.R}/artifacts/${shop.id}/status`, { status: 'approved' });
  await admin.put(`${open.R}/artifacts/${shop.id}/stages/prod`);
  t.same(await found({ status: 'approved', stage: 'prod', sha256: shop.sha256 }), ['ShopFront']);
  t.has((await admin.get('/api/v1/search?label=finance&limit=1')).body.counts, {
    total: 3,
    capped: false,
    repositories: [
      { value: open.name, count: 2 },
      { value: closed.name, count: 1 },
    ],
    labels: [{ value: 'finance', count: 3 }],
  });
});

t.test('metadata is searched as text in the indexed fields only, also in what was published before', async (t) => {
  t.same(await found({ q: 'deadbe' }), []);
  await Promise.all(Array.from({ length: 520 }, (_, n) => put(open.R, `bulk/${n}`, `metadata={"commit":"c${n}z"}`)));
  await admin.put(`${open.R}/schema`, { schema: {}, indexed: ['commit'] });
  t.same(await found({ q: 'deadbe' }), ['docs/Café_50%.txt']);
  await eventually(
    'the rest is indexed',
    async () => (await admin.get('/api/v1/search?q=bulk+z')).body.counts.total === 520,
  );
  await admin.delete(`${open.R}/assets?prefix=bulk/`);
});

t.test('a search sees each change at once', async (t) => {
  const first = await put(open.R, 'changing', 'label=one');
  await put(open.R, 'changing', '', 'second');
  t.same([await found({ q: 'changing' }), await found({ label: 'one' })], [['changing'], ['changing']]);
  t.equal((await found({ q: 'changing', revisions: true })).length, 2);
  await admin.post(`${open.R}/assets/move`, { from: 'changing', to: 'renamed' });
  t.same([await found({ q: 'changing' }), await found({ q: 'renamed' })], [[], ['renamed']]);
  await admin.delete(`${open.R}/asset?path=renamed`);
  t.same(await found({ q: 'renamed' }), []);
  await admin.post(`${open.R}/artifacts/${first.id}/undelete`);
  t.same(await found({ q: 'renamed' }), ['renamed']);
});

t.test('results, counts and collections show only what the caller may list', async (t) => {
  const outsider = await admin.principal([
    { repository: open.name, actions: ['list'], pathPrefix: 'docs' },
    { repository: open.name, actions: ['list'], pathPrefix: 'WEB/' },
    { repository: closed.name, actions: ['read'] },
  ]);
  t.equal((await found({}, outsider)).length, 4);
  t.same(await found({ repository: closed.name }, outsider), []);
  t.notMatch((await outsider.get('/api/v1/search?label=finance')).text, new RegExp(`classified|secret|${closed.name}`));

  await admin.post('/api/v1/collections', { name: 'audit', artifactIds: [secret.id, report.id, shop.id] });
  await admin.post('/api/v1/collections', { name: 'hidden', artifactIds: [secret.id] });
  t.same(
    (await outsider.all('/api/v1/collections')).map(({ name, count }) => `${name} ${count}`),
    ['audit 2'],
  );
  t.same((await outsider.all('/api/v1/collections/audit/artifacts', 1)).map(nameOf), [report.path, 'ShopFront']);
  t.equal(outcome(await outsider.get('/api/v1/collections/hidden')), '404 collection_not_found');
  t.equal(outcome(await outsider.delete(`/api/v1/collections/audit/artifacts/${shop.id}`)), '403 permission_missing');
  t.equal(
    outcome(await outsider.post('/api/v1/collections', { name: 'mine', artifactIds: [secret.id] })),
    '404 artifact_not_found',
  );
  t.has((await outsider.post('/api/v1/collections', { name: 'mine' })).body, { owner: outsider.name, count: 0 });
  await outsider.put(`/api/v1/collections/mine/artifacts/${shop.id}`);
  t.equal((await outsider.get('/api/v1/collections/mine')).body.count, 1);
});

t.test("a saved search is its owner's, and can be narrowed", async (t) => {
  await admin.put('/api/v1/searches/money', { query: { label: 'finance' } });
  t.equal((await found({ saved: 'money' })).length, 3);
  t.same(await found({ saved: 'money', q: 'secret' }), [secret.path]);
  const other = await admin.principal([{ repository: '*', actions: ['list'] }]);
  t.equal(outcome(await other.get('/api/v1/search?saved=money')), '404 search_not_found');
});
