import fc from 'fast-check';
import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { holds } from '#test/property.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;

const daysAgo = (days) => `createdAt=${new Date(Date.now() - days * 86_400_000).toISOString()}`;
const titleOf = ({ path, revision, group, name, version }) =>
  path ? `${path}#${revision}` : `${group && `${group}/`}${name}@${version}`;

async function repository() {
  const { R } = await admin.repository();
  let count = 0;
  return {
    R,
    file: async (path, query = '') => expectSuccess(await admin.put(`${R}/raw/${path}?${query}`, `${count++}`)),
    version: async (identity, query = '') => {
      const [, group, name, version] = /^(?:(.*)\/)?(.*)@(.*)$/.exec(identity);
      return expectSuccess(await admin.put(`${R}/packages/content?${query}`, upack({ group, name, version })));
    },

    /** Gives what these rules delete. It throws unless the preview, its totals and the run agree, and nothing is left to do. */
    async apply(retention) {
      expectSuccess(await admin.patch(R, { retention }));
      const previewed = [];
      const first = expectSuccess(await admin.post(`${R}/retention/preview?limit=3`));
      for (
        let page = first;
        page;
        page = page.next && expectSuccess(await admin.post(`${R}/retention/preview?limit=3&after=${page.next}`))
      )
        previewed.push(...page.items.map(({ artifact }) => artifact));
      const earlier = new Set((await admin.all(`${R}/deleted`)).map(({ artifact }) => artifact.id));
      const { deleted, done } = expectSuccess(await admin.post(`${R}/retention/run`));
      const gone = (await admin.all(`${R}/deleted`))
        .map(({ artifact }) => artifact)
        .filter(({ id }) => !earlier.has(id));
      const bytes = gone.reduce((sum, { size }) => sum + Number(size), 0);
      const left = expectSuccess(await admin.post(`${R}/retention/preview`)).count;
      const [said, did] = [
        [previewed.map(titleOf).sort(), first.count, first.freedBytes, true, 0],
        [gone.map(titleOf).sort(), deleted, String(bytes), done, left],
      ].map((figures) => JSON.stringify(figures));
      if (said !== did) throw new Error(`The preview said ${said}, and the run did ${did}`);
      return gone.map(titleOf).sort();
    },
  };
}

t.test('the last N are the N highest and the N newest', async (t) => {
  const { version, apply } = await repository();
  for (const each of ['main.0', 'main.1', 'pr7.1', 'pr8.1', 'main.2']) await version(`app@1.0.0-${each}`);
  t.same(await apply({ prereleases: { keepLast: 2 } }), ['app@1.0.0-main.0', 'app@1.0.0-main.1']);
});

t.test('the most specific scope decides, and one with no rule keeps all', async (t) => {
  const { file, version, apply } = await repository();
  for (const name of ['lib', 'Web/shop', 'web/cart'])
    for (const each of ['1.0.0', '2.0.0', '3.0.0']) await version(`${name}@${each}`);
  for (const path of ['logs/a', 'logs/audit/a', 'logs-old/a']) for (let count = 0; count < 3; count++) await file(path);
  const scopes = [
    { packages: 'web/cart' },
    { packages: 'WEB/*', versions: { keepLast: 1 } },
    { path: 'logs', revisions: { keepLast: 1 } },
    { path: 'logs/audit/' },
  ];
  t.same(await apply({ versions: { keepLast: 2 }, scopes }), [
    'Web/shop@1.0.0',
    'Web/shop@2.0.0',
    'lib@1.0.0',
    'logs/a#1',
    'logs/a#2',
  ]);
});

t.test('labels protect, and approved builds are spared unless a rule says otherwise', async (t) => {
  const { version, apply } = await repository();
  await version('app@1.0.0', 'label=keep');
  await version('app@2.0.0', 'status=approved');
  for (const each of ['3.0.0', '4.0.0']) await version(`app@${each}`, 'label=other');
  const retention = { versions: { keepLast: 1 }, keepLabels: ['keep'] };
  t.same(await apply(retention), ['app@3.0.0']);
  t.same(await apply({ ...retention, keepApproved: false }), ['app@2.0.0']);
});

t.test('files expire only by a rule of their own, and only whole', async (t) => {
  const { R, file, apply } = await repository();
  for (const path of ['tmp/old', 'tmp/old', 'tmp/renewed', 'tmp/held', 'tmpfile', 'other/old'])
    await file(path, daysAgo(40));
  await file('tmp/renewed');
  await admin.put(`${R}/artifacts/${(await admin.get(`${R}/asset?path=tmp/held`)).body.id}/references/site`);
  await file('tmp/held', daysAgo(40));
  t.same(await apply({ scopes: [{ path: 'tmp/', files: { keepDays: 30 } }] }), ['tmp/old#1', 'tmp/old#2']);
  t.equal((await admin.get(`${R}/raw/tmp/old`)).status, 404);
  const [{ artifact }] = await admin.all(`${R}/deleted`);
  await admin.post(`${R}/artifacts/${artifact.id}/undelete`);
  t.equal((await admin.all(`${R}/asset/history?path=tmp/old`)).length, 2, 'and come back whole');

  for (const wrong of [
    { files: { keepDays: 1 } },
    { scopes: [{ files: { keepDays: 1 } }] },
    { scopes: [{ packages: '*', files: { keepDays: 1 } }] },
    { scopes: [{ path: 'a' }, { path: 'a/' }] },
  ])
    t.equal((await admin.patch(R, { retention: wrong })).status, 400);
});

t.test('the last N folders are the newest and the highest numbered', async (t) => {
  const { file, apply } = await repository();
  for (const build of [8, 9, 10, 11]) for (const name of ['app.zip', 'logs/out']) await file(`builds/${build}/${name}`);
  await file('builds/2/late');
  await file('builds/README');
  for (const commit of ['ffe1', '0a7c', '9b33']) await file(`commits/${commit}/app.zip`);
  const scopes = ['builds', 'commits'].map((path) => ({ path, files: { keepLastFolders: 2 } }));
  t.same(await apply({ scopes }), [
    ...[8, 9].flatMap((build) => [`builds/${build}/app.zip#1`, `builds/${build}/logs/out#1`]),
    'commits/ffe1/app.zip#1',
  ]);
});

t.test('a folder with a quarantined or deprecated file pushes out no good one', async (t) => {
  const { R, file, apply } = await repository();
  for (const [build, status] of ['quarantined', null, null, 'quarantined', 'deprecated'].entries()) {
    await file(`builds/${build}/notes`);
    expectSuccess(await admin.put(`${R}/artifacts/${(await file(`builds/${build}/app`)).id}/status`, { status }));
  }
  t.same(await apply({ scopes: [{ path: 'builds', files: { keepLastFolders: 2 } }] }), [
    'builds/0/app#1',
    'builds/0/notes#1',
  ]);
});

t.test('the folders that rules name are shown only to who may list them all', async (t) => {
  const retention = { revisions: { keepLast: 5 }, scopes: [{ path: 'customer/', revisions: { keepLast: 1 } }] };
  const { R, name } = await admin.repository({ retention });
  for (const pathPrefix of ['open', undefined, 'other']) {
    const reader = await admin.principal([{ repository: name, actions: ['list'], pathPrefix }]);
    const answers = await Promise.all(
      [R, '/api/v1/repositories', `/api/v1/events?repository=${name}`].map((path) => reader.get(path)),
    );
    t.same(
      answers.map(({ text }) => [text.includes('"keepLast":5'), text.includes('customer')]),
      Array(3).fill([true, !pathPrefix]),
    );
  }
});

t.test('whatever the rules, the preview and the run agree, and no path goes back to an earlier revision', async (t) => {
  const optional = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 3 });
  const ruleWith = (count) =>
    optional(
      fc.oneof(
        ...[[count], ['keepDays'], [count, 'keepDays']].map((fields) =>
          fc.record(Object.fromEntries(fields.map((field) => [field, fc.integer({ min: 1, max: 3 })]))),
        ),
      ),
    );
  const [Rule, FileRule] = [ruleWith('keepLast'), ruleWith('keepLastFolders')];
  const Retention = fc.record({
    versions: Rule,
    revisions: Rule,
    keepLabels: fc.constant(['keep']),
    scopes: fc.tuple(
      fc.record({ path: fc.constant('b'), files: FileRule, revisions: Rule }),
      fc.record({ packages: fc.constant('x*'), prereleases: Rule }),
    ),
  });
  const Upload = fc.record({
    name: fc.constantFrom('b/1/a', 'b/1/b', 'b/2/a', 'b/10/a', 'b/x/a', 'b/top', 'c', 'x@1.0.0-', 'y@1.0.'),
    days: fc.constantFrom(0, 1.5, 2.5, 9),
    extra: fc.constantFrom('', '', '', '', '&label=keep', '&status=approved', '&status=deprecated'),
  });
  let deleted = 0;
  await holds(
    t,
    [Retention, fc.array(Upload, { minLength: 12, maxLength: 20 })],
    async (retention, uploads) => {
      const { R, file, version, apply } = await repository();
      const published = [];
      for (const [index, { name, days, extra }] of uploads.entries())
        published.push(
          await (name.includes('@')
            ? version(name + ((index * 7) % 20), daysAgo(days) + extra)
            : file(name, daysAgo(days) + extra)),
        );
      const current = new Set((await admin.all(`${R}/assets`)).map(titleOf));
      const gone = await apply(retention);
      deleted += gone.length;
      const spared = published.filter(({ labels, status }) => labels || status === 'approved').map(titleOf);
      return (
        (await admin.all(`${R}/assets`)).every((asset) => current.has(titleOf(asset))) &&
        !spared.some((title) => gone.includes(title))
      );
    },
    12,
  );
  t.ok(deleted > 12, 'the rules deleted something');
});
