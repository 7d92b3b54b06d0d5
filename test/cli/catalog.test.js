import { readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { SluiceClient } from '#sdk/node/client.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { startIssuer } from '#test/issuer.js';
import { startServe } from '#test/serve.js';
import { upack } from '#test/zip.js';

const { url, token, sql, env } = await startCluster(t);
const client = new SluiceClient(url, () => token);
const { api } = client;
const repository = 'releases';
const me = shell({ SLUICE_BASE_URL: url, SLUICE_TOKEN: token });
const json = (line, options) => me.json(line.split(' '), options);
const status = async (line, options) => (await me.run(line.split(' '), options)).status;
const write = (name, content) => writeFileSync(join(me.cwd, name), content);
const put = (path, text = path, options = {}) => client.put(repository, path, new Blob([text]), options);
const publish = (manifest) => client.publish(repository, new Blob([upack(manifest)]));
const callerOf = async (key) => (await new SluiceClient(url, () => key.trim()).api.getCaller()).name;

t.jobs = 3;

t.test('properties are given at upload, edited, searched and held to a schema', async (t) => {
  write('a.txt', 'a');
  write('meta.json', Buffer.from('\ufeff{"os": "linux", // typed\r\n"old": 1,}', 'utf16le'));
  const { id } = await json(
    'put a.txt releases/p/ --label nightly --meta commit=1e5 --meta n:=7 --metadata-file meta.json',
  );
  t.same((await json('meta unset releases/p/a.txt old')).metadata, { os: 'linux', commit: '1e5', n: 7 });
  t.same(await json('label add tested --meta commit=1e5 --yes'), { matched: 1, changed: 1 });
  t.match(await json('search p/a --label tested'), { items: [{ id, labels: ['nightly', 'tested'] }] });
  t.equal(await status('search nothing-like-it'), 3);

  await api.createRepository({ body: { name: 'strict' } });
  await client.put('strict', 'a', new Blob(['a']));
  write('schema.json', '{"properties": {"n": {"type": "integer"}},}');
  t.match(await json('schema set strict schema.json --index os'), { indexed: ['os'] });
  t.equal(await status('meta set strict/a n=7'), 2);

  const metadata = { notes: 'é'.repeat(20_000) };
  const large = await put('p/notes', '', { metadata });
  t.same((await api.getProperties({ repository, id: large.id })).metadata, metadata, 'also past the length of a URL');
});

t.test('a version is staged, rolled back, promoted and shown', async (t) => {
  await api.createRepository({ body: { name: 'public' } });
  const { id } = await publish({ name: 'shop', version: '1.0.0' });
  await publish({ name: 'shop', version: '2.0.0' });
  await publish({ name: 'till', version: '1.0.0', dependencies: ['shop'] });
  await api.stageVersion({ repository, id, stage: 'prod' });
  await json('stage put releases:shop@2.0.0 prod');
  t.match(await json('rollback releases:shop prod --yes'), { id });
  t.match(await json('promote releases:shop@1.0.0 public'), { repository: 'public', version: '1.0.0' });
  await json('ref add releases:shop@1.0.0 deploy/eu');
  t.match(
    (await me.run(['show', `releases:${id}`])).stdout,
    /Stages +prod \(served\)\nNeeded by +releases:till@1.0.0\nReferences +deploy\/eu/,
  );
  t.match(await json('collection create spring releases:shop@1.0.0 public:shop@1.0.0'), { count: 2 });
  t.equal(await status('rm releases:shop --yes'), 2, 'a change never means "latest"');
});

t.test('what is quarantined is served only by id, and is released by name', async (t) => {
  write('q', 'q');
  const file = await put('q', 'q');
  const version = await publish({ name: 'bad', version: '1.0.0' });
  for (const { id } of [file, version]) await api.setStatus({ repository, id, body: { status: 'quarantined' } });
  for (const line of ['get releases/q -', 'put q releases/q', 'fetch releases bad@1.0.0'])
    t.equal(await status(line), 4, line);
  t.equal((await me.run(['get', `releases:${file.id}`, '-'])).stdout, 'q');
  t.notOk((await json('quarantine releases:bad@1.0.0 --clear --yes')).status);
});

t.test('files are restored, moved, deleted and brought back', async (t) => {
  const first = await put('t/a', 'one');
  await put('t/a', 'two');
  t.match(await json('restore releases/t/a 1'), { revision: 3, sha256: first.sha256 });
  t.match(await json('mv releases/t/a releases/u/'), { to: 'u/a', moved: 1 });
  t.equal(await status('rm releases/u/a'), 2, 'it asks first');
  await json('rm releases/u/a --yes');
  t.match(await json('undelete releases/u/a'), { path: 'u/a', revision: 3 });
  await json('rm -r releases/u --yes');
  t.match(await me.run(['ls', 'releases', '--deletions']), { stdout: /3 +releases\/u\/\n/ });
  t.match(await json('undelete releases/u/'), { path: 'u/', artifacts: 3 });
});

t.test('a job deletes a folder that is too large for one step, unless some of it is referenced', async (t) => {
  const { id, size } = await put('big/a/file');
  await put('big/b');
  await api.addReference({ repository, id, key: 'kept' });
  await sql`
    insert into artifacts (id, repository_id, blob_id, published_by, path, revision, lineage)
    select gen_random_uuid(), repository_id, blob_id, published_by, path, -n, lineage
    from artifacts, generate_series(1, 999) n where id = ${id}`;
  await sql`update repositories set used_bytes = used_bytes + ${999 * size} where name = ${repository}`;
  await put('big/0');
  const paths = async () => (await api.listAssets({ repository, prefix: 'big/' })).items.map(({ path }) => path);
  t.match(await me.run(['rm', '-r', 'releases/big', '--yes']), { status: 5, stderr: /referenced/ });
  t.same(await paths(), ['big/0', 'big/a/file', 'big/b']);

  await api.removeReference({ repository, id, key: 'kept' });
  t.match(await me.run(['rm', '-r', 'releases/big', '--yes']), { status: 0, stderr: /1,?002 artifacts/ });
  t.same(await paths(), []);
  const job = await json('undelete releases/big/a/file --no-wait');
  t.match(await json(`job show ${job.id} --wait`), { state: 'succeeded', progress: { done: 1000, total: 1000 } });
  t.equal(await status(`job cancel ${job.id}`), 5, 'it has ended');
});

t.test('a manager signs in with a password, grants, and signs out', async (t) => {
  await api.createPrincipal({
    body: { name: 'lead', kind: 'user', grants: [{ repository, actions: ['manage', 'read'] }] },
  });
  await api.createPrincipal({ body: { name: 'agent', kind: 'service' } });
  await json('passwd lead', { input: 'a long pass phrase\r\n' });
  const lead = shell({ SLUICE_DATA: '' });
  const { file } = await lead.json(['login', url, '--user', 'lead'], { input: 'a long pass phrase\n' });
  const saved = JSON.parse(readFileSync(file, 'utf8'));
  t.same((await lead.json(['grant', 'add', 'agent', 'releases:read'])).grants, [{ actions: ['read'] }]);
  await lead.json(['logout']);
  await t.rejects(callerOf(saved.token), { status: 401 });

  const old = await api.createKey({ name: 'agent' });
  t.equal(await callerOf((await json(`key rotate ${old.id} --overlap 0 --yes`)).secret), 'agent');
  await t.rejects(callerOf(old.secret), { status: 401 });
});

t.test("CI works with an issuer's token and no key", async (t) => {
  const issuer = await startIssuer();
  await api.createPrincipal({ body: { name: 'ci', kind: 'service' } });
  write(
    'issuer.json',
    JSON.stringify({ issuer: issuer.url, audience: 'sluice', rules: [{ claims: { sub: 'job' }, principal: 'ci' }] }),
  );
  await json('issuer set test issuer.json');
  const input = await issuer.sign({ sub: 'job' });
  write('oidc', input);
  t.match(await json('principal show', { env: { SLUICE_TOKEN: '', SLUICE_OIDC_TOKEN_FILE: 'oidc' } }), { name: 'ci' });
  t.match(await json('login --oidc-token-file -', { input }), { principal: 'ci' });
});

t.test('a lost admin key is recovered, whether or not serve runs', async (t) => {
  const { tokenFile } = await json('recover-admin', { env: { SLUICE_DATABASE_URL: env.SLUICE_DATABASE_URL } });
  t.equal(await callerOf(readFileSync(tokenFile, 'utf8')), 'admin');
  t.equal(statSync(tokenFile).mode & 0o777, 0o600);

  const serve = await startServe();
  t.teardown(() => serve.stop());
  const own = join(serve.data, 'admin.token');
  rmSync(own);
  const { stdout } = await me.run(['recover-admin', '--data', serve.data]);
  const key = readFileSync(own, 'utf8').trim();
  t.notMatch(stdout, key);
  t.match(await new SluiceClient(serve.url, () => key).api.getCaller(), { admin: true });
  await serve.stop();
  await me.json(['recover-admin', '--data', serve.data]);
  t.not(readFileSync(own, 'utf8').trim(), key);
});
