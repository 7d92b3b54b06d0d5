import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import fs from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { altered, faultProxy, PARTS, partsSeen, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome, sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin } = cluster;
const env = { SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token };
const sluice = shell(env);
const app = upack({ name: 'app', version: '1.0.0' });

function write(root, files) {
  for (const [name, content] of Object.entries(files)) {
    fs.mkdirSync(dirname(join(root, name)), { recursive: true });
    fs.writeFileSync(join(root, name), content);
  }
  return root;
}
const tree = (files) => write(scratchDirectory(), files);

async function run(args, through = sluice, options = {}) {
  const { status, stdout, stderr } = await through.run([...args, '--json', '--yes'], options);
  return { status, stderr, ...(stdout && JSON.parse(stdout)) };
}
const remarks = (result, kind) =>
  result.remarks
    .filter((each) => each.kind === kind)
    .map(({ place }) => place)
    .sort();
const contents = async (R) =>
  (await admin.all(`${R}/inventory`))
    .map(({ artifact: { path, name, sha256, labels, status }, metadata }) =>
      JSON.stringify([path ?? name, sha256, labels, status, metadata]),
    )
    .sort();

/** Serves `files` on loopback. A function answers by itself. */
async function serveFiles(t, files) {
  const asked = [];
  const server = createServer((req, res) => {
    const file = files[new URL(req.url, 'http://source').pathname.slice(1)];
    asked.push(`${req.method} ${req.url}`);
    if (typeof file === 'function') file(req, res);
    else
      res.writeHead(file ? 200 : 404, file && { etag: `"${sha256(file)}"`, 'content-length': file.length }).end(file);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${server.address().port}`, asked };
}

t.test(
  'a dry run reports sizes, invalid packages and collisions, and the import skips only what is wrong',
  async (t) => {
    const { R, name } = await admin.repository();
    const source = tree({
      'a/Read.me': '1',
      'a/read.me': '22',
      é: 'x',
      'e\u0301': 'y',
      'bad.upack': 'no zip',
      'p/app.upack': app,
      'back\\slash': '',
      '.sluice-own': '',
    });
    fs.symlinkSync('a', join(source, 'link'));
    fs.writeFileSync(Buffer.from(`${source}/\xff`, 'latin1'), '');
    const dry = await run(['import', source, name, '--dry-run']);
    t.has(dry, { files: 5, bytes: String(5 + app.length), packages: 1, added: 3, collisions: 2, skipped: 1 });
    t.same(remarks(dry, 'failed'), ['back\\slash', 'bad.upack', 'e\u0301', 'é', '\ufffd']);
    t.same(await contents(R), []);

    const real = await run(['import', source, name]);
    t.has(real, { added: 3, failed: 5, reconciled: { names: 3, differences: 0 } });
    t.not(real.status, 0);
    t.same((await admin.get(`${R}/packages/content?name=app`)).bytes, app);
    t.match(
      (await admin.get('/metrics')).text,
      new RegExp(`transferred_bytes_total\\{(?=.*background)(?=.*upload).*\\} ${3 + app.length}\n`),
    );
  },
);

t.test('a second run is the delta: changes, nothing older, and deletions only when asked', async (t) => {
  const { R, name } = await admin.repository();
  const source = tree({ same: '1', changed: '1', older: '1', theirs: '1', gone: '1', 'gone-theirs': '1' });
  await admin.put(`${R}/raw/never-imported`, 'x');
  const again = (...flags) => run(['import', source, name, ...flags]);
  t.has(await again(), { status: 0, added: 6 });
  t.has(await again(), { status: 0, unchanged: 6, sentBytes: '0', onlyInRepository: 1 });
  t.has(await run(['import', source, name], shell(env)), { unchanged: 6, sentBytes: '0' }, 'also with no journal');

  write(source, { changed: '2', older: '2', added: '2' });
  fs.utimesSync(join(source, 'older'), 1000, 1000);
  for (const path of ['theirs', 'gone-theirs']) await admin.put(`${R}/raw/${path}`, '3');
  for (const path of ['gone', 'gone-theirs']) fs.rmSync(join(source, path));
  const delta = await again();
  t.has(delta, { status: 5, added: 1, replaced: 1, deleted: 0, unchanged: 1, sentBytes: '2' });
  t.same(remarks(delta, 'heldBack'), ['older', 'theirs']);
  t.has(await again('--delete', '--overwrite'), { deleted: 1, replaced: 2, heldBack: 1 });
  t.same(
    (await admin.all(`${R}/assets`)).map(({ path }) => path),
    ['added', 'changed', 'gone-theirs', 'never-imported', 'older', 'same', 'theirs'],
  );

  for (const file of fs.readdirSync(source)) fs.rmSync(join(source, file));
  t.has(await again('--delete'), { status: 1, deleted: 0 }, 'an empty source deletes nothing');
});

t.test('newer bytes stay: beside a source that was only touched, and behind a later row that fails', async (t) => {
  const { R, name } = await admin.repository();
  let modified = new Date(1000);
  const remote = (req, res) => res.writeHead(200, { 'last-modified': modified.toUTCString() }).end('1');
  const { url } = await serveFiles(t, { remote });
  const rows = `source,path\nlocal,local\n${url}/remote,remote\nv1,doc\nv2,doc\n`;
  const folder = tree({ local: '1', v2: '2', v1: '1', 'list.csv': rows });
  const again = () => run(['import', join(folder, 'list.csv'), name]);
  t.has(await again(), { status: 0, added: 3 });

  for (const path of ['local', 'remote']) await admin.put(`${R}/raw/${path}`, 'newer');
  modified = new Date(Date.now() + 60_000);
  for (const file of ['local', 'v1']) fs.utimesSync(join(folder, file), modified, modified);
  fs.rmSync(join(folder, 'v2'));
  t.has(await again(), { replaced: 0, heldBack: 3, failed: 1 });
  const texts = ['local', 'remote', 'doc'].map(async (path) => (await admin.get(`${R}/raw/${path}`)).text);
  t.same(await Promise.all(texts), ['newer', 'newer', '2']);
});

t.test('what is published while an import runs stays, also while a large file is on its way', async (t) => {
  for (const [size, pattern] of [
    [1, /content\?path=x/],
    [9 * MiB, /\/asset\?path=x/],
    [9 * MiB, PARTS.applies],
  ]) {
    const { R, name } = await admin.repository();
    let overtaking;
    async function overtake(...request) {
      await (overtaking ??= admin.put(`${R}/raw/x`, 'newer'));
      return altered(() => undefined)(...request);
    }
    const proxy = await faultProxy(t, cluster.url, () => overtake, { applies: pattern });
    const result = await run(['import', tree({ x: randomBytes(size) }), name], sluice, {
      env: { SLUICE_BASE_URL: proxy.url },
    });
    t.has(result, { status: 5, added: 0, heldBack: 1 }, String(pattern));
    t.equal((await admin.get(`${R}/raw/x`)).text, 'newer');
  }
});

t.test('--delete with no journal says that it cannot delete', async (t) => {
  const { name } = await admin.repository();
  const source = tree({ a: '1', b: '1' });
  await run(['import', source, name]);
  fs.rmSync(join(source, 'b'));
  t.match(await run(['import', source, name, '--delete'], shell(env)), { status: 5, deleted: 0, stderr: /No journal/ });
});

t.test('--delete spares what is still in the source under another address, unreadable, or behind a link', async (t) => {
  const { R, name } = await admin.repository();
  const { url } = await serveFiles(t, { 'app.upack': app, a: Buffer.from('a') });
  const folder = tree({ 'sub/linked': '1', stays: '1' });
  const list = join(tree({ stays: '1' }), 'list.csv');
  const listing = (...rows) => {
    fs.writeFileSync(list, ['source,path', 'stays,listed', ...rows].join('\n'));
    return run(['import', list, name, '--delete']);
  };
  t.has(await listing(`${url}/app.upack?signed=1`, `${url}/a,a`), { added: 3 });
  const ids = async () => (await admin.all(`${R}/inventory`)).map(({ artifact }) => artifact.id).sort();
  await run(['import', folder, name]);
  const before = await ids();

  t.has(await listing(`${url}/app.upack?signed=2`, `${url}/absent,a`), { deleted: 0, failed: 1, onlyInRepository: 3 });
  t.has(await listing(`${url}/absent.upack`, `${url}/a,a`), { deleted: 0 });
  fs.renameSync(join(folder, 'sub'), join(folder, '.sluice-elsewhere'));
  fs.symlinkSync('.sluice-elsewhere', join(folder, 'sub'));
  t.has(await run(['import', folder, name, '--delete']), { deleted: 0, skipped: 1 });
  t.same(await ids(), before);
  t.has(await listing(), { status: 0, deleted: 2 });
});

t.test('a killed import goes on within a large file, and one that changes meanwhile is skipped', async (t) => {
  const { R, name } = await admin.repository();
  const bytes = randomBytes(33 * MiB);
  const source = tree({ large: bytes });
  let onSecond = () => killed.child.kill('SIGKILL');
  const earlier = await cluster.sql`select from upload_parts`;
  const hasFirst = async () => (await cluster.sql`select from upload_parts`).length > earlier.length;
  const proxy = await faultProxy(
    t,
    cluster.url,
    ({ url }) => url.endsWith('/1') && onSecond && (() => eventually('part 0 is in', hasFirst).then(onSecond)),
    PARTS,
  );
  const through = { env: { SLUICE_BASE_URL: proxy.url } };
  const killed = sluice.start(['import', source, name], through);
  t.equal((await killed.done).status, 'SIGKILL');
  onSecond = undefined;
  t.has(await run(['import', source, name], sluice, through), { status: 0, added: 1 });
  t.same(partsSeen(proxy), [0, 1, 1]);
  t.equal((await admin.get(`${R}/asset?path=large`)).body.sha256, sha256(bytes));

  write(source, { a: '1', b: '1' });
  const meddler = await faultProxy(t, cluster.url, () => void write(source, { a: randomBytes(9), b: randomBytes(9) }));
  const result = await run(['import', source, name, '-j', '1'], sluice, { env: { SLUICE_BASE_URL: meddler.url } });
  t.has(result, { status: 6, added: 1, failed: 1 });
  t.match(result.stderr, /changed while it was being read/);
});

t.test('a list brings files and URLs with their properties, in its own order, and once', async (t) => {
  const { R, name } = await admin.repository();
  const files = { 'x/remote file': Buffer.from('remote'), 'dl.upack': app, wrong: Buffer.from('wrong') };
  const { url, asked } = await serveFiles(t, { ...files, 'x/remote%20file': files['x/remote file'] });
  const rows = (label) =>
    `source,path,sha256,labels,metadata.build\nv1,doc,,,\nv2,doc,${sha256('2')},"${label}",7\n${url}/x/remote%20file?key=hidden,,,,\n${url}/dl.upack,,,,\n${url}/wrong,,${sha256('right')},,\n${url}/absent,,,,\n`;
  const list = join(tree({ v2: '2', v1: '1', 'list.csv': rows('a,b') }), 'list.csv');
  const first = await run(['import', list, name]);
  t.has(first, { added: 3, replaced: 1, failed: 2, reconciled: { names: 3, differences: 0 } });
  t.notMatch(first.stderr, /hidden/);
  t.same(
    (await admin.all(`${R}/asset/history?path=doc`)).map(({ sha256 }) => sha256),
    [sha256('2'), sha256('1')],
  );
  t.equal((await admin.get(`${R}/raw/x/remote%20file`)).text, 'remote');

  asked.length = 0;
  fs.writeFileSync(list, rows('c'));
  t.has(await run(['import', list, name]), { added: 0, replaced: 0, annotated: 1, unchanged: 4, sentBytes: '0' });
  t.same(
    asked.filter((request) => request.startsWith('GET')),
    ['GET /wrong'],
  );
  t.has(
    (await admin.all(`${R}/inventory`)).find(({ artifact }) => artifact.path === 'doc'),
    { artifact: { labels: ['c'] }, metadata: { build: '7' } },
  );
});

t.test('the server imports URLs as a job that outlives its gateway, and keeps to the address rules', async (t) => {
  const { R, name } = await admin.repository();
  const bytes = randomBytes(3 * MiB);
  let isStalling = true;
  const { url, asked } = await serveFiles(t, {
    'app.upack': app,
    old: Buffer.from('old'),
    chunked: (req, res) => (isStalling ? res.write('x') : res.write(bytes) | res.end()),
    moved: (req, res) => res.writeHead(302, { location: '/old' }).end(),
    outside: (req, res) => res.writeHead(302, { location: `${url.replace('127.0.0.1', '127.0.0.2')}/old` }).end(),
  });
  const items = [
    ['old', 'big'],
    ['chunked', 'big'],
    ['app.upack'],
    ['moved', 'moved'],
    ['outside', 'outside'],
    ['absent?key=hidden', 'absent'],
  ];
  t.equal(
    outcome(await admin.post(`${R}/imports`, { items: [{ url: url.replace('127.0.0.1', '127.0.0.2') }] })),
    '400 target_refused',
  );
  const { id } = expectSuccess(
    await admin.post(`${R}/imports`, {
      items: items.map(([file, path]) => ({ url: `${url}/${file}`, path, labels: ['in'] })),
    }),
  );
  await eventually('it is fetching', () => asked.includes('GET /chunked'));
  await cluster.gateway.stop();
  isStalling = false;
  await cluster.addGateway({}, new URL(cluster.url).host);

  const I = `/api/v1/admin/imports/${id}`;
  t.has((await admin.get(`${I}?waitSeconds=30`)).body, {
    state: 'finished',
    counts: { added: 3, heldBack: 1, failed: 2, waiting: 0 },
  });
  const failures = await admin.all(`${I}/items?outcome=failed`);
  t.match(failures, [{ message: /SLUICE_ALLOWED_TARGETS/ }, { url: /absent$/, message: /404/ }]);
  t.ok((await admin.get(`${R}/raw/big`)).bytes.equals(bytes));
  await eventually('no stray byte is left', () => cluster.isTidy());

  const list = join(
    tree({ 'urls.csv': `url,path,sha256\n${url}/chunked,big,${sha256(bytes)}\n${url}/app.upack,,\n${url}/old,new,\n` }),
    'urls.csv',
  );
  asked.length = 0;
  t.has(await run(['import', list, name, '--on-server']), { status: 0, added: 1, unchanged: 2 });
  t.same(asked.sort(), ['GET /app.upack', 'GET /old']);

  await admin.put(`${R}/raw/new`, 'newer');
  t.has(await run(['import', list, name, '--on-server']), { status: 5, heldBack: 1, replaced: 0 });
  t.has(await run(['import', list, name, '--on-server', '--overwrite']), { status: 0, replaced: 1 });
});

t.test(
  'an export comes back whole through import, also with names that no disk takes, and then by its deltas',
  async (t) => {
    const [from, to] = [await admin.repository(), await admin.repository()];
    const put = async (path, body, query = '') =>
      expectSuccess(await admin.put(`${from.R}/raw/${encodeURIComponent(path)}${query}`, body));
    for (const path of [
      'a',
      'a/b',
      'x'.repeat(300),
      '.sluice-index.jsonl',
      'app-1.0.0.upack',
      ' spaced ',
      'doomed',
      'empty',
    ])
      await put(path, path === 'empty' ? '' : path);
    const marked = await put('marked', 'm', `?label=a,b&metadata=${encodeURIComponent('{"n":[1]}')}`);
    await admin.put(`${from.R}/artifacts/${marked.id}/status`, { status: 'quarantined' });
    await admin.put(`${from.R}/packages/content`, app);

    const whole = scratchDirectory();
    const first = await run(['export', from.name, whole]);
    t.has(first, { status: 0, written: 10, renamed: 4 });
    t.has(await run(['import', whole, to.name]), { status: 0, added: 10 });
    t.same(await contents(to.R), await contents(from.R));
    t.has(await run(['export', from.name, whole]), { status: 0, written: 0, unchanged: 10 });

    await put(' spaced ', 'changed');
    await admin.delete(`${from.R}/asset?path=doomed`);
    await admin.post(`${from.R}/assets/move`, { from: 'empty', to: 'moved' });
    const delta = scratchDirectory();
    t.has(await run(['export', from.name, delta, '--since', first.cursor]), { written: 2, deleted: 2 });
    t.has(await run(['import', delta, to.name, '--delete']), { status: 0, added: 1, replaced: 1, deleted: 2 });
    t.same(await contents(to.R), await contents(from.R));

    fs.writeFileSync(join(whole, ' spaced '), 'edited by hand');
    t.has(await run(['export', from.name, whole, '--delete']), { status: 5, failed: 1, deleted: 2, cursor: null });
    t.same(
      [fs.readFileSync(join(whole, ' spaced '), 'utf8'), fs.existsSync(join(whole, 'doomed'))],
      ['edited by hand', false],
    );
  },
);

t.test("a killed export still knows its files, and no other repository's export goes into its folder", async (t) => {
  const { R, name } = await admin.repository();
  for (const path of ['a', 'b', 'c']) await admin.put(`${R}/raw/${path}`, 'old');
  const out = scratchDirectory();
  let fetches = 0;
  const proxy = await faultProxy(t, cluster.url, ({ url }) => {
    if (url.endsWith('/content') && ++fetches === 3) killed.child.kill('SIGKILL');
  });
  const killed = sluice.start(['export', name, out, '-j', '1'], { env: { SLUICE_BASE_URL: proxy.url } });
  t.equal((await killed.done).status, 'SIGKILL');
  const [changed, deleted] = fs.readdirSync(out).filter((file) => file.length === 1);
  await admin.put(`${R}/raw/${changed}`, 'new');
  await admin.delete(`${R}/asset?path=${deleted}`);
  t.match(await run(['import', out, 'releases']), { status: 2, stderr: /export that has not ended/ });
  t.match(await run(['export', 'releases', out]), { status: 5, stderr: /holds an export of/ });
  t.has(await run(['export', name, out, '--delete']), { status: 0, written: 2, deleted: 1 });
  t.same([fs.readFileSync(join(out, changed), 'utf8'), fs.existsSync(join(out, deleted))], ['new', false]);
});

t.test("export --delete keeps a moved file, and refuses another server's repository of the same name", async (t) => {
  const { R, name } = await admin.repository();
  const names = Array.from({ length: 6 }, (_, n) => String(n).repeat(300));
  await admin.put(`${R}/raw/${names[0]}`, 'x');
  const out = scratchDirectory();
  for (const [index, from] of names.entries()) {
    t.has(await run(['export', name, out, '--delete']), { status: 0 });
    t.equal(fs.readdirSync(join(out, '.sluice-files')).length, 1);
    await admin.post(`${R}/assets/move`, { from, to: names[index + 1] ?? 'last' });
  }

  const other = await startCluster(t);
  await other.admin.post('/api/v1/repositories', { name });
  const there = { env: { SLUICE_BASE_URL: other.url, SLUICE_TOKEN: other.token } };
  t.match(await run(['export', name, out, '--delete'], sluice, there), { status: 5, stderr: /export of another/ });
  t.equal(fs.readdirSync(join(out, '.sluice-files')).length, 1);
});

t.test('a tree that is imported and exported is the same tree', async (t) => {
  const { name } = await admin.repository();
  const source = tree({
    'deep/er/отчёт "1".txt': 'x',
    'c#/50% off?.txt': 'y',
    large: randomBytes(9 * MiB),
    'app-1.0.0.upack': app,
  });
  const out = scratchDirectory();
  await run(['import', source, name]);
  await run(['export', name, out]);
  t.equal(String(execFileSync('diff', ['-r', '-x', '.sluice*', source, out])), '');
});

t.test('a read-only repository serves, and refuses every change but a quarantine', async (t) => {
  const { R, name } = await admin.repository();
  const { id } = expectSuccess(await admin.put(`${R}/packages/content`, app));
  await admin.put(`${R}/raw/a`, 'a');
  await sluice.json(['repo', 'update', name, '--read-only']);
  const other = expectSuccess(await admin.put('/api/v1/repositories/releases/raw/other', 'x'));
  const refused = [
    admin.put(`${R}/raw/b`, 'b'),
    admin.put(`${R}/packages/content`, app),
    admin.post(`${R}/uploads`, { target: { kind: 'package' } }),
    admin.delete(`${R}/asset?path=a`),
    admin.post(`${R}/assets/move`, { from: 'a', to: 'b' }),
    admin.patch(`${R}/artifacts/${id}/properties`, { labels: ['x'] }),
    admin.put(`${R}/artifacts/${id}/stages/prod`),
    admin.post(`/api/v1/repositories/releases/artifacts/${other.id}/promote`, { repository: name }),
  ];
  t.same(new Set((await Promise.all(refused)).map(outcome)), new Set(['409 read_only']));
  t.equal((await admin.get(`${R}/raw/a`)).text, 'a');
  t.equal((await admin.put(`${R}/artifacts/${id}/status`, { status: 'quarantined' })).status, 200);
});

t.test('a mapping brings principals, rights and known keys, which are stored hashed', async (t) => {
  const secret = 'an-old-key-that-agents-have';
  const principals = [
    {
      name: 'deployer',
      class: 'deploy',
      grants: ['releases:read'],
      keys: [{ name: 'old', secret }, { sha256: sha256(`${secret}-2`) }],
    },
    { name: 'weak', keys: [{ secret: 'hunter2' }] },
  ];
  const file = join(tree({ 'mapping.json': JSON.stringify({ principals }) }), 'mapping.json');
  const first = await run(['import-access', file]);
  t.has(first, { status: 2, created: 1, keys: 2, failed: 1 });
  t.has(await run(['import-access', file]), { created: 0, existing: 1 });
  for (const key of [secret, `${secret}-2`])
    t.has((await admin.as(key).get('/api/v1/auth/me')).body, {
      name: 'deployer',
      class: 'deploy',
      grants: [{ actions: ['read'] }],
    });
  t.equal((await admin.all('/api/v1/principals/deployer/keys')).length, 2);
  t.notMatch(JSON.stringify([first, cluster.logs, await admin.all('/api/v1/audit')]), /an-old-key|hunter2/);
});
