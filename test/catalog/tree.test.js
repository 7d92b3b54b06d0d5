import t from 'tap';
import { forgetDeletedFolders } from '#control/catalog/index.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome, sha256 } from '#test/http.js';

const cluster = await startCluster(t);
const { admin } = cluster;

async function treeOf(files, settings) {
  const { R, name } = await admin.repository(settings);
  const ids = {};
  for (const [path, text] of files) ids[text] = expectSuccess(await admin.put(`${R}/raw/${path}`, text)).id;
  return {
    R,
    name,
    at: (text) => `${R}/artifacts/${ids[text]}`,
    move: (from, to, client = admin) => client.post(`${R}/assets/move`, { from, to }),
    used: async () => Number((await admin.get(R)).body.usedBytes),
    async contents() {
      const assets = await admin.all(`${R}/assets`);
      return Promise.all(assets.map(async ({ path }) => `${path}=${(await admin.get(`${R}/raw/${path}`)).text}`));
    },
  };
}

t.test('restoring a revision makes a new one on the same bytes', async (t) => {
  const { R, contents, used } = await treeOf([
    ['a', 'old'],
    ['a', 'newer'],
  ]);
  const keys = await cluster.storedKeys();
  const restore = (revision) => admin.post(`${R}/asset/restore`, { path: 'a', revision });
  t.has(await restore(1), { status: 201, body: { revision: 3 } });
  t.has(await restore(1), { status: 200, body: { revision: 3 } });
  t.equal(outcome(await restore(9)), '404 artifact_not_found');
  t.same([await contents(), await used(), await cluster.storedKeys()], [['a=old'], 11, keys]);
});

t.test('a file moves with its ids and history, a folder with all in it, and nothing is overwritten', async (t) => {
  const { R, at, move, contents } = await treeOf([
    ['d/a', 'a1'],
    ['d/a', 'a2'],
    ['d/e/b', 'b'],
    ['d2/c', 'c'],
    ['taken/e/b', 't'],
  ]);
  t.same((await move('d/a', 'd/z')).body, { moved: 1 });
  t.has((await admin.get(at('a1'))).body, { path: 'd/z', revision: 1 });
  t.equal(outcome(await move('d/', 'taken/')), '409 name_taken');
  t.equal(outcome(await move('d/', 'x')), '400 invalid_path');
  t.equal(outcome(await move('d/', `${'x'.repeat(1022)}/`)), '400 invalid_path');
  t.equal(outcome(await move('nothing/', 'x/')), '404 artifact_not_found');
  t.same((await move('d/', 'd/inner/')).body, { moved: 2 });
  t.same(await contents(), ['d/inner/e/b=b', 'd/inner/z=a2', 'd2/c=c', 'taken/e/b=t']);
  t.equal((await admin.put(`${R}/raw/d/inner/z`, 'a3')).body.revision, 3);
});

t.test('a move cannot bring hidden bytes into view', async (t) => {
  const { name: repository, move } = await treeOf([['secret/a', 'a']]);
  const grants = [
    { repository, actions: ['delete'] },
    { repository, actions: ['upload', 'read'], pathPrefix: 'public' },
  ];
  const mover = await admin.principal(grants);
  t.equal(outcome(await move('secret/a', 'public/a', mover)), '403 permission_missing');
  t.equal(outcome(await move('secret/a', 'elsewhere/a', mover)), '403 permission_missing');
});

t.test('deleting a path or a folder takes all revisions or none, frees quota, and can be undone', async (t) => {
  const { R, at, contents, used } = await treeOf([
    ['d/a', 'a1'],
    ['d/a', 'a2'],
    ['d/b', 'b'],
    ['d2', 'c'],
  ]);
  await admin.put(`${at('a1')}/references/held`);
  t.equal(outcome(await admin.delete(`${R}/asset?path=d/a`)), '409 referenced');
  t.equal(outcome(await admin.delete(`${R}/assets?prefix=d/`)), '409 referenced');
  t.equal(outcome(await admin.delete(`${R}/assets?prefix=`)), '400 invalid_request');
  t.equal(outcome(await admin.delete(`${R}/asset?path=d/b`, { 'if-match': '"other"' })), '412 precondition_failed');
  await admin.delete(`${at('a1')}/references/held`);

  t.equal((await admin.delete(`${R}/assets?prefix=d/`)).status, 204);
  t.same([await contents(), await used()], [['d2=c'], 1]);
  t.equal((await admin.get(`${at('a2')}/content`)).status, 404);
  t.equal((await admin.all(`${R}/deleted`, 1)).length, 3);
  t.equal((await admin.post(`${at('a1')}/undelete`)).status, 200);
  t.same([await contents(), await used()], [['d/a=a2', 'd2=c'], 5]);
});

t.test('deleting the current revision uncovers the one before', async (t) => {
  const { R, at, contents } = await treeOf([
    ['a', '1'],
    ['a', '2'],
  ]);
  await admin.delete(at('2'));
  t.same(await contents(), ['a=1']);
  t.equal((await admin.put(`${R}/raw/a`, '3')).body.revision, 3);
  await admin.post(`${at('2')}/undelete`);
  t.same([await contents(), (await admin.get(`${R}/raw/a?revision=2`)).text], [['a=3'], '2']);
});

t.test('undeleting needs the name and the quota', async (t) => {
  const { R, at } = await treeOf([['a', '12345']], { quotaBytes: 7 });
  await admin.delete(`${R}/asset?path=a`);
  await admin.put(`${R}/raw/a`, 'new');
  t.equal(outcome(await admin.post(`${at('12345')}/undelete`)), '409 name_taken');
  await admin.post(`${R}/assets/move`, { from: 'a', to: 'b' });
  t.equal(outcome(await admin.post(`${at('12345')}/undelete`)), '507 quota');
});

t.test('a file cannot be moved to where its mover may do more with it', async (t) => {
  const { name: repository, move } = await treeOf([['prod/f', 'f']]);
  for (const action of ['list', 'read', 'annotate', 'promote', 'reference']) {
    const mover = await admin.principal([
      { repository, actions: ['upload', 'delete'] },
      { repository, actions: [action], pathPrefix: 'mine' },
    ]);
    t.equal(outcome(await move('prod/f', 'mine/f', mover)), '403 permission_missing', action);
  }
});

t.test('each deletion is listed once, and a folder comes back whole', async (t) => {
  const { R, name, at, contents, used } = await treeOf([
    ['file', '1'],
    ['file', '2'],
    ['file', '3'],
    ['docs/a', 'a1'],
    ['docs/a', 'a2'],
    ['docs/sub/b', 'b'],
    ['docs/gone', 'g'],
  ]);
  const [before, space] = [await contents(), await used()];
  const undelete = (body, client = admin) => client.post(`${R}/assets/undelete-async`, { path: 'docs/', ...body });
  const listed = async (client = admin) =>
    (await client.all(`${R}/deletions`, 2)).map(({ path, artifact, artifacts }) =>
      [path ?? `${artifact.path}#${artifact.revision}`, artifacts].join(' '),
    );
  for (const path of [at('1'), `${R}/asset?path=file`, at('g'), `${R}/assets?prefix=docs/`])
    expectSuccess(await admin.delete(path));
  t.same(await listed(), ['docs/ 3', 'docs/gone#1 1', 'file#3 2', 'file#1 1']);
  const partial = await admin.principal([{ repository: name, actions: ['delete'], pathPrefix: 'docs/sub' }]);
  t.same(await listed(partial), ['docs/sub/b#1 1']);
  t.equal((await undelete({}, partial)).status, 404);

  const [{ id: deletionId }] = await admin.all(`${R}/deletions`);
  expectSuccess(await admin.put(`${R}/raw/docs/a`, 'anew'));
  t.equal(outcome(await undelete()), '409 name_taken');
  t.same(await contents(), ['docs/a=anew']);
  expectSuccess(await admin.delete(`${R}/assets?prefix=docs/`));
  t.has(expectSuccess(await undelete({ deletionId })), { state: 'succeeded', progress: { done: 3 } });
  t.equal(outcome(await undelete({ deletionId })), '404 artifact_not_found');
  for (const text of ['g', '3', '1']) expectSuccess(await admin.post(`${at(text)}/undelete`));
  t.same([await contents(), await used(), await listed()], [before, space, ['docs/ 1']]);

  await cluster.collect();
  await forgetDeletedFolders(cluster.sql);
  t.equal((await cluster.sql`select from deleted_folders`).length, 0);
});

t.test('a search and a collection mark an earlier revision', async (t) => {
  const { R, name } = await admin.repository();
  const ids = [];
  for (const text of ['old', 'new']) ids.push(expectSuccess(await admin.put(`${R}/raw/file?label=${name}`, text)).id);
  expectSuccess(await admin.post('/api/v1/collections', { name, artifactIds: ids }));
  for (const path of [`search?label=${name}`, `collections/${name}/artifacts`]) {
    const { items } = expectSuccess(await admin.get(`/api/v1/${path}`));
    t.same(items.map(({ revision, earlier }) => `${revision} ${earlier}`).sort(), ['1 true', '2 undefined']);
  }
});

t.test('a promotion can be held to what its target holds', async (t) => {
  const [source, target] = [await treeOf([['a', 'new']]), await treeOf([['a', 'old']])];
  const promote = (replaces) => admin.post(`${source.at('new')}/promote`, { repository: target.name, replaces });
  for (const replaces of [null, sha256('other')]) t.equal(outcome(await promote(replaces)), '412 precondition_failed');
  t.same(await target.contents(), ['a=old']);
  t.has(expectSuccess(await promote(sha256('old'))), { outcome: 'replaced' });
});
