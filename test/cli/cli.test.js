import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { SluiceClient } from '#sdk/node/index.js';
import { alteredJson, answer, faultProxy, shell } from '#test/cli.js';
import { runToEnd } from '#test/processes.js';
import { SLUICE, startServe } from '#test/serve.js';
import { upack } from '#test/zip.js';

const serve = await startServe();
t.teardown(() => serve.stop());
const client = new SluiceClient(serve.url, () => serve.token);
const { cwd, start, run, json } = shell({ SLUICE_BASE_URL: serve.url, SLUICE_TOKEN: serve.token });
const ALL = { applies: /./ };

t.test('with no settings the local server is used, and its key goes nowhere else', async (t) => {
  const local = shell({ SLUICE_DATA: serve.data });
  t.match(await local.json(['ls']), { items: [{ name: 'releases' }], next: null });

  const other = await faultProxy(t, serve.url, [], ALL);
  t.match(await local.run(['ls'], { env: { SLUICE_BASE_URL: other.url } }), { status: 4, stderr: /SLUICE_TOKEN/ });
  t.match(await local.run(['ls', '--base-url', other.url]), { status: 4 });
  t.same(
    other.seen.map(({ headers }) => headers.authorization),
    [undefined, undefined],
  );
  t.match(await shell().run(['ls']), { status: 2, stderr: /sluice serve/ });
});

t.test('a token file works however it was saved, and a flag beats a variable', async (t) => {
  const saved = {
    utf8: Buffer.from(`\ufeff${serve.token}\r\n`),
    utf16: Buffer.from(`\ufeff${serve.token}\r\n`, 'utf16le'),
  };
  for (const [name, bytes] of Object.entries(saved)) writeFileSync(join(cwd, name), bytes);
  t.match(await run(['ls'], { env: { SLUICE_TOKEN: '', SLUICE_TOKEN_FILE: 'utf16' } }), { status: 0 });
  t.match(await run(['ls', '--token-file', 'utf8'], { env: { SLUICE_TOKEN: 'wrong' } }), { status: 0 });
  t.match(await run(['ls'], { env: { SLUICE_TOKEN_FILE: 'utf8' } }), { status: 2, stderr: /Both/ });

  const misplaced = await run(['ls'], { env: { SLUICE_TOKEN: '', SLUICE_TOKEN_FILE: serve.token } });
  t.equal(misplaced.status, 2);
  t.notMatch(misplaced.stderr, serve.token);
});

t.test("login saves a private profile, whose key goes only to the profile's address", async (t) => {
  const me = shell({ SLUICE_DATA: '' });
  const [saved, other] = [await faultProxy(t, serve.url, [], ALL), await faultProxy(t, serve.url, [], ALL)];
  t.match(await me.run(['login', saved.url], { input: 'wrong' }), { status: 4 });
  const input = Buffer.from(`\ufeff${serve.token}\r\n`, 'utf16le');
  const { file, ...result } = await me.json(['login', `${saved.url}/`], { input });
  t.same(result, { profile: 'default', baseUrl: saved.url, principal: 'admin' });
  t.equal(statSync(file).mode & 0o777, 0o600);

  const statuses = await Promise.all([
    me.run(['ls']),
    me.run(['ls', '--profile', 'default'], { env: { SLUICE_BASE_URL: other.url, SLUICE_TOKEN: 'wrong' } }),
    me.run(['ls'], { env: { SLUICE_TOKEN: 'wrong' } }),
    me.run(['ls'], { env: { SLUICE_BASE_URL: other.url } }),
    me.run(['ls', '--profile', 'default', '--base-url', other.url]),
    me.run(['ls'], { env: { SLUICE_PROFILE: 'missing' } }),
    me.run(['logout', '--profile', '../default']),
  ]);
  t.same(
    statuses.map(({ status }) => status),
    [0, 0, 4, 4, 4, 2, 2],
  );
  t.same(
    other.seen.map(({ headers }) => headers.authorization),
    [undefined, undefined],
  );
  t.same((await me.json(['profiles'])).items, [{ name: 'default', baseUrl: saved.url }]);

  writeFileSync(file, serve.token);
  const damaged = await me.run(['ls']);
  t.match(damaged, { status: 2, stderr: /damaged/ });
  t.notMatch(damaged.stderr, serve.token.slice(0, 10));
  t.same(await me.json(['logout']), { profile: 'default', removed: true });
  t.throws(() => statSync(file), { code: 'ENOENT' });
});

t.test('limits are shown and set, with sizes as people write them', async (t) => {
  t.has(await json(['limits', 'set', '--min-free-bytes', '0.5GiB', '--max-reserved-bytes', '2 TB']), {
    minFreeBytes: '536870912',
    maxReservedBytes: '2000000000000',
  });
  await json(['limits', 'set', '--max-reserved-bytes', 'none']);
  const capped = await json(['limits', 'set', '--total-bytes-per-second', '9GiB/s', '--max-uploads', '99']);
  t.has(capped, { totalBytesPerSecond: String(9 * 2 ** 30), maxUploads: 99 });
  t.match(await run(['limits']), { stdout: /^min-free-bytes +512\.0 MiB$.*^max-reserved-bytes +none$/ms });
  for (const flags of [[], ['--min-free-bytes', '5G'], ['--min-free-bytes', 'none']]) {
    t.match(await run(['limits', 'set', ...flags]), { status: 2 });
  }
});

t.test("bash completes through the command's own script", async (t) => {
  const script = `sluice() { "$NODE" "$SLUICE" "$@"; }
    eval "$(sluice completion bash)"
    COMP_WORDS=(sluice upload c) COMP_CWORD=2; _sluice; echo "\${COMPREPLY[@]}"`;
  const { stdout } = await runToEnd('bash', ['-c', script], { env: { NODE: process.execPath, SLUICE } });
  t.equal(stdout, 'cancel\n');
});

t.test('a listing goes on past a kind that only a later server knows', async (t) => {
  const later = alteredJson(({ items }) => items.unshift({ kind: 'link', path: 'latest' }));
  const { url } = await faultProxy(t, serve.url, [later], { applies: /assets/ });
  t.match(await run(['ls', 'releases', '--base-url', url]), { status: 0, stdout: /^link +- +- +latest$/m });
});

t.test('failures go to stderr with their exit code, as text that is safe for a terminal', async (t) => {
  t.match(await run(['--version']), { status: 0, stdout: /^\d+\.\d+\.\d+/ });
  t.match(await run(['get']), { status: 2, stdout: /^$/ });
  const refused = await run(['ls', '--json'], { env: { SLUICE_TOKEN: 'wrong' } });
  t.match(refused, { status: 4, stdout: /^$/ });
  t.match(JSON.parse(refused.stderr), { code: 'unauthorized', reason: 'credential_invalid', requestId: /./ });

  const body = JSON.stringify({ code: 'unavailable', message: 'Down\x1b[2J\nsluice: ok', requestId: 'r' });
  const { url } = await faultProxy(t, serve.url, [answer(503, {}, body)], ALL);
  const down = await run(['ls', '--base-url', url]);
  t.same([down.status, down.stderr], [7, 'sluice: Down\\u001b[2J\\u000asluice: ok\n']);
});

t.test('a repository is created, changed, and deleted only when confirmed', async (t) => {
  t.has(await json(['repo', 'create', 'nightly', '--quota', '1KiB']), {
    quotaBytes: '1024',
    allowVersionReplace: false,
  });
  t.match(await run(['repo', 'create', 'nightly']), { status: 5 });
  t.has(await json(['repo', 'update', 'nightly', '--allow-version-replace']), {
    quotaBytes: '1024',
    allowVersionReplace: true,
  });
  t.match(await run(['repo', 'delete', 'nightly'], { input: 'y\n' }), { status: 2, stderr: /--yes/ });
  t.match(await run(['repo', 'delete', 'nightly', '--yes']), { status: 0 });
  t.match(await run(['repo', 'show', 'nightly']), { status: 3 });
});

t.test('on a terminal a deletion is asked about, and the command ends once it is answered', async (t) => {
  await client.api.createRepository({ body: { name: 'asked' } });
  const env = { NODE_OPTIONS: '--import=data:text/javascript,process.stdin.isTTY=process.stderr.isTTY=true' };
  function answered(reply) {
    const { child, done } = start(['repo', 'delete', 'asked'], { env });
    child.stderr.once('data', () => reply(child));
    return done;
  }
  t.match(await answered((child) => child.stdin.write('\n')), { status: 1, stderr: /repository asked\? \[y\/N\]/ });
  t.match(await answered((child) => child.kill('SIGINT')), { status: 130 });
  t.match(await answered((child) => child.stdin.write('y\n')), { status: 0, stdout: /Deleted/ });
});

t.test("a key has its principal's rights until it is revoked", async (t) => {
  await json(['principal', 'create', 'ci', '--class', 'ci', '--grant', 'releases/builds/:upload']);
  const created = await run(['key', 'create', 'ci', '--expires', '90d']);
  const asCi = { env: { SLUICE_TOKEN: created.stdout }, input: 'x' };
  t.notMatch(created.stderr, created.stdout.trim());
  t.match(await run(['put', '-', 'releases/builds/a'], asCi), { status: 0 });
  t.match(await run(['get', 'releases/builds/a', '-'], asCi), { status: 4 });

  t.match(await run(['principal', 'grant', 'ci', 'releases/builds/:read']), {
    stdout: /builds\/?:(upload,read|read,upload)/,
  });
  t.match(await run(['get', 'releases/builds/a', '-'], asCi), { status: 0, stdout: /^x$/ });
  t.match(await run(['principal', 'revoke', 'ci', 'releases:read']), { status: 3 });
  t.same((await json(['principal', 'revoke', 'ci', 'releases/builds/:upload'])).grants[0].actions, ['read']);
  t.has(await json(['principal', 'update', 'ci', '--quota', '1MB']), {
    quotaBytes: '1000000',
    class: 'ci',
    admin: false,
  });
  t.match(await run(['principal', 'list']), { stdout: /^ci +service +ci +active +releases\/builds/m });

  const { items } = await json(['key', 'list', 'ci']);
  t.ok(Date.parse(items[0].expiresAt) > Date.now());
  await json(['key', 'revoke', items[0].id, '-y']);
  t.match(await run(['principal', 'show'], asCi), { status: 4 });
  t.same(await json(['principal', 'delete', 'ci', '-y']), { name: 'ci', deleted: true });
});

t.test('a folder is packed, published and fetched', async (t) => {
  await mkdir(join(cwd, 'app'));
  writeFileSync(join(cwd, 'app/index.html'), 'hello');
  const packing = ['pack', 'app', '--group', 'web', '--name', 'shop', '--version', '1.9.0'];
  t.match(await run(packing), { status: 0, stdout: /shop-1\.9\.0\.upack/ });
  t.match(await run(packing), { status: 5, stderr: /--force/ });
  t.has(await json(['publish', 'shop-1.9.0.upack', 'releases']), { group: 'web', name: 'shop', created: true });
  await json(['fetch', 'releases', 'web/shop', 'fetched/']);
  t.same(readFileSync(join(cwd, 'fetched/shop-1.9.0.upack')), readFileSync(join(cwd, 'shop-1.9.0.upack')));

  const other = upack({ group: 'web', name: 'shop', version: '1.9.0' });
  t.match(await run(['publish', '-', 'releases'], { input: other }), { status: 5 });
  t.match(await run(['publish', 'app/index.html', 'releases']), { status: 6 });
});

t.test('fetch takes the latest stable version unless told otherwise', async (t) => {
  for (const version of ['2.0.0-rc.10', '1.9.0', '2.0.0-rc.2', '1.10.0']) {
    await client.publish('releases', new Blob([upack({ name: 'lib', version })]));
  }
  const fetched = async (...args) => (await json(['fetch', 'releases', ...args])).file;
  t.equal(await fetched('lib@latest'), 'lib-1.10.0.upack');
  t.equal(await fetched('lib@~1.9'), 'lib-1.9.0.upack');
  t.equal(await fetched('lib', '--prerelease'), 'lib-2.0.0-rc.10.upack');
  t.match(await run(['fetch', 'releases', 'lib@3.0.0']), { status: 3 });

  const { items } = await json(['ls', 'releases', '--versions', 'lib']);
  t.same(
    items.map(({ version }) => version),
    ['2.0.0-rc.10', '2.0.0-rc.2', '1.10.0', '1.9.0'],
  );
  t.match(await run(['ls', 'releases', '--packages']), { stdout: /^lib +1\.10\.0$/m });
  t.match(await run(['ls', 'releases']), { stdout: /^folder .* builds\/\npackage .* lib@1\.10\.0$/m });
});
