import { execFileSync } from 'node:child_process';
import { createHash, randomBytes } from 'node:crypto';
import { getEventListeners, once } from 'node:events';
import { appendFileSync, existsSync, readdirSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import * as portable from '#sdk/index.js';
import * as node from '#sdk/node/index.js';
import { altered, alteredJson, answer, cutAfter, faultProxy, loseAnswer, refusal, stallAfter } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';

const serve = await startCluster(t);

const bytes = randomBytes(300_000);
const sha256 = (data) => createHash('sha256').update(data).digest('hex');
const busy = answer(503, { 'retry-after': '0' }, JSON.stringify({ code: 'busy', message: 'Busy.', requestId: 'r' }));
const badGateway = answer(502, {}, '<html>proxy page</html>');
/** Resolves with the error, so that a test can look at fields that `t.rejects` does not. */
const failure = (promise) =>
  promise.then(
    () => undefined,
    (error) => error,
  );

async function collect(items) {
  const all = [];
  for await (const item of items) all.push(item);
  return all;
}

const platforms = await Promise.all(
  Object.entries({ portable, node }).map(async ([repository, { SluiceClient }]) => {
    const client = new SluiceClient(serve.url, () => serve.token);
    await client.api.createRepository({ body: { name: repository } });
    return { repository, SluiceClient, client, asset: await client.put(repository, 'data.bin', new Blob([bytes])) };
  }),
);

for (const { repository, SluiceClient, client, asset } of platforms) {
  async function behind(t, faults, options, proxyOptions) {
    const { url, seen } = await faultProxy(t, serve.url, faults, proxyOptions);
    const proxied = new SluiceClient(url, async () => serve.token, { baseDelayMs: 1, ...options });
    const open = (more) => proxied.downloadVerified(repository, asset.id, more);
    return { proxied, seen, open, read: async (more) => buffer(await open(more)) };
  }

  t.test(`${repository}: files come back under their own names`, async (t) => {
    const names = ['a+b', 'a b', 'a%20b', 'c#/50% off?.txt', 'x(1)/a;b=1.zip', 'отчёт "1".zip', 'a&b=%zz'];
    for (const name of names) await client.put(repository, `n/${name}`, new Blob([name]));
    for (const name of names) {
      const { id } = await client.api.getAsset({ repository, path: `n/${name}` });
      t.equal(String(await buffer(await client.downloadVerified(repository, id))), name);
    }
    const paths = async (prefix) =>
      (await collect(client.all.listAssets({ repository, prefix, limit: 2 }))).map(({ path }) => path);
    t.same(await paths('n/'), names.map((name) => `n/${name}`).sort());
    t.same(await paths('n/a%'), ['n/a%20b']);
    t.same(await paths('n/a_'), []);
    await t.rejects(client.put(repository, 'a/../b', new Blob([])), { code: 'invalid_argument' });
    await t.rejects(client.api.getRepository({ repository: '..' }), { code: 'invalid_argument' });
  });

  t.test(`${repository}: uploads say whether they made something new`, async (t) => {
    t.match(asset, { created: true, size: '300000', sha256: sha256(bytes), revision: 1 });
    t.match(await client.put(repository, 'data.bin', new Blob([bytes])), { created: false, id: asset.id });
    await t.rejects(client.put(repository, 'data.bin', new Blob(['x']), { ifAbsent: true }), { status: 412 });
    const empty = await client.put(repository, 'empty', new Blob([]));
    t.equal((await buffer(await client.downloadVerified(repository, empty))).length, 0);

    const manifest = { name: 'app', version: '1.0.0' };
    t.match(await client.publish(repository, new Blob([upack(manifest)])), { kind: 'package', ...manifest });
    const conflict = await failure(client.publish(repository, new Blob([upack(manifest, { a: 'a' })])));
    t.type(conflict, portable.SluiceHttpError);
    t.match(conflict, { status: 409, code: 'conflict', reason: 'version_exists', requestId: /./, serverMessage: /./ });
  });

  t.test(`${repository}: catalog calls take idempotency keys and If-Match`, async (t) => {
    const name = `${repository}-2`;
    const create = () => client.api.createRepository({ body: { name } }, { idempotencyKey: name });
    const { version } = await create();
    t.match(await create(), { name, version });
    const edit = () => client.api.updateRepository({ repository: name, body: { quotaBytes: 5 } }, { ifMatch: version });
    t.equal((await edit()).quotaBytes, '5');
    await t.rejects(edit(), { status: 412 });
    t.equal(await client.api.deleteRepository({ repository: name }), undefined);
    t.match(await client.api.createKey({ name: (await client.api.getCaller()).name }), { secret: /./ });
    t.ok(
      (await collect(client.all.listEvents())).some((event) => event.artifactId === asset.id),
      'the feed ends',
    );
  });

  t.test(`${repository}: only what is safe and meant to be is retried`, async (t) => {
    const { proxied, seen } = await behind(t, Array(5).fill(badGateway), {}, { applies: /./ });
    const calls = [
      () => proxied.api.getCaller(),
      () => proxied.download(repository, asset.id),
      () => proxied.api.createRepository({ body: { name: 'x' } }, { retry: true }),
      () => proxied.api.updateRepository({ repository }, { retry: true, ifMatch: 1 }),
    ];
    for (const call of calls) await t.rejects(call(), { status: 502 });
    t.equal(seen.length, 4);
    t.match(await proxied.api.getCaller({}, { retry: true }), { admin: true });
  });

  t.test(`${repository}: an upload whose answer is lost makes one revision`, async (t) => {
    const { proxied, seen } = await behind(t, [busy, loseAnswer]);
    const progress = [];
    const stored = await proxied.put(repository, 'lost', new Blob([bytes]), {
      onProgress: (step) => progress.push(step),
    });
    t.match(stored, { revision: 1, created: false });
    t.same(
      seen.map(({ headers }) => headers['x-checksum-sha256']),
      Array(3).fill(sha256(bytes)),
    );
    t.has(progress.at(-1), { phase: 'sending', doneBytes: bytes.length, totalBytes: bytes.length });
  });

  t.test(`${repository}: a download continues by Range, on one budget`, async (t) => {
    const unframed = altered((reply) => {
      delete reply.headers['content-length'];
      reply.body = reply.body.subarray(0, 1000);
    });
    const { read, seen } = await behind(t, [unframed, unframed, stallAfter(1000)], {
      maxAttempts: 2,
      attemptTimeoutMs: 1500,
    });
    const retries = [];
    t.same(await read({ onRetry: ({ error }) => retries.push(error.code) }), bytes);
    t.same(
      seen.map(({ headers }) => headers.range),
      [undefined, 'bytes=1000-', 'bytes=2000-', 'bytes=3000-'],
    );
    t.same(retries, ['connection_failed', 'connection_failed', 'timeout']);

    const spent = await behind(t, Array(9).fill(cutAfter(1000)), { maxRetries: 2 });
    t.type(await failure(spent.read()), portable.SluiceNetworkError);
    t.equal(spent.seen.length, 3);
  });

  t.test(`${repository}: a slow reader is not a stall`, async (t) => {
    const { proxied } = await behind(t, [], { attemptTimeoutMs: 700, maxRetries: 0 });
    const stream = await proxied.downloadVerified(repository, asset);
    await sleep(800);
    t.same(await buffer(stream), bytes);
  });

  t.test(`${repository}: waits cost no retries, and end at their limit or on abort`, async (t) => {
    const waits = [];
    const patient = await behind(t, Array(7).fill(busy), { maxRetries: 0, onWait: (wait) => waits.push(wait) });
    t.same(await patient.read(), bytes);
    t.equal(waits.length, 7);
    await t.rejects((await behind(t, [busy])).read({ waitLimitMs: 0 }), { code: 'busy' });

    const controller = new AbortController();
    const { read } = await behind(t, [busy], { baseDelayMs: 60_000 });
    const onWait = () => setImmediate(() => controller.abort(new Error('enough')));
    await t.rejects(read({ signal: controller.signal, onWait }), { message: 'enough' });
  });

  t.test(`${repository}: cancelling a stream frees its connection and its signal`, async (t) => {
    const { open, seen } = await behind(t, [stallAfter(10)]);
    const { signal } = new AbortController();
    const stream = await open({ signal });
    const closed = new Promise((resolve) => seen[0].socket.on('close', resolve));
    await stream.cancel();
    await closed;
    t.same(getEventListeners(signal, 'abort'), []);
  });

  t.test(`${repository}: a saved start is hashed again`, async (t) => {
    const { read, seen } = await behind(t, []);
    t.same(await read({ prefix: new Blob([bytes.subarray(0, 77)]) }), bytes.subarray(77));
    t.equal((await read({ prefix: new Blob([bytes]) })).length, 0);
    t.equal(seen.length, 1);
    await t.rejects(read({ prefix: new Blob(['wrong']) }), { name: 'SluiceIntegrityError', code: 'sha256_mismatch' });
    await t.rejects(read({ prefix: new Blob([bytes, 'x']) }), { name: 'SluiceClientError', code: 'size_mismatch' });
    t.same(
      await buffer(await client.download(repository, asset.id, { range: { start: 5, end: 9 } })),
      bytes.subarray(5, 10),
    );
  });

  t.test(`${repository}: an answer that a proxy changed gives no byte`, async (t) => {
    const changes = [
      ['etag_mismatch', ({ headers }) => (headers.etag = `W/${headers.etag}`)],
      ['unexpected_encoding', ({ headers }) => (headers['content-encoding'] = 'gzip')],
      ['range_mismatch', (reply) => (reply.status = 200)],
      ['range_mismatch', ({ headers }) => (headers['content-range'] = 'bytes 0-299999/300000')],
      ['size_mismatch', ({ headers }) => (headers['content-range'] = 'bytes 1-300000/300001')],
      ['size_mismatch', ({ headers }) => (headers['content-length'] = '300001')],
    ];
    const { open, seen } = await behind(
      t,
      changes.map(([, change]) => altered(change)),
    );
    for (const [code] of changes) await t.rejects(open({ prefix: new Blob([bytes.subarray(0, 1)]) }), { code });
    t.equal(seen.length, changes.length);
  });

  t.test(`${repository}: a damaged download never reaches its full length`, async (t) => {
    const { open } = await behind(t, [altered(({ body }) => (body[5] ^= 1))]);
    let received = 0;
    const reading = open().then((stream) =>
      stream.pipeTo(new WritableStream({ write: (chunk) => void (received += chunk.length) })),
    );
    await t.rejects(reading, { code: 'sha256_mismatch' });
    t.ok(received < bytes.length);
  });

  t.test(`${repository}: no redirect is followed, and no error holds a secret or a page`, async (t) => {
    const elsewhere = await faultProxy(t, serve.url, [], { applies: /./ });
    const echo = JSON.stringify({ code: 'forbidden', message: `Bad key ${serve.token}`, requestId: 'r' });
    const page = `<html>proxy page ${serve.token}</html>`;
    const faults = [
      answer(307, { location: elsewhere.url }),
      answer(403, {}, echo),
      answer(502, {}, page),
      answer(200, {}, page),
    ];
    const { proxied } = await behind(t, [...faults, faults[3]], {}, { applies: /./ });
    for (const status of [307, 403, 502, 200]) {
      const error = await failure(proxied.api.getCaller());
      t.equal(error.status, status);
      t.notMatch(JSON.stringify(error) + error.stack, new RegExp(`${serve.token}|proxy page`));
    }
    await t.rejects(proxied.api.deleteKey({ id: 'x' }), { code: 'unexpected_response' }, 'a page is not a deletion');
    t.equal(elsewhere.seen.length, 0);
    const malformed = new SluiceClient(serve.url, () => 'two\nlines');
    await t.rejects(malformed.api.getCaller(), { message: 'The token must be one line of ASCII text.' });
  });
}

const client = new node.SluiceClient(serve.url, () => serve.token);

t.test('what a later server adds to an answer is handed on, and a wrong answer is still refused', async (t) => {
  const grants = [{ repository: '*', actions: ['read', 'teleport'] }];
  const link = { kind: 'link', path: 'l' };
  const faults = [
    alteredJson((caller) => Object.assign(caller, { class: 'urgent', grants, colour: 'red' })),
    alteredJson(({ items }) => items.unshift(link)),
    alteredJson((upload) => Object.assign(upload, { state: 'scanning', target: { ...upload.target, more: 1 } })),
    refusal(418, 'teapot', 'short_and_stout'),
    alteredJson((caller) => Object.assign(caller, { class: 7 })),
    alteredJson((caller) => Object.assign(caller, { class: 'urgent', name: undefined })),
    alteredJson(({ items }) => items.unshift({ path: 'no kind' })),
  ];
  const { url } = await faultProxy(t, serve.url, faults, { applies: /./ });
  const later = new node.SluiceClient(url, () => serve.token);
  const list = () => later.api.listAssets({ repository: 'node' });
  t.has(await later.api.getCaller(), { class: 'urgent', grants });
  t.has((await list()).items, [link, { kind: 'asset' }]);
  t.has(await later.create('node', 'later', { target: { kind: 'asset', path: 'later' } }), { state: 'scanning' });
  await t.rejects(list(), { status: 418, code: 'teapot', reason: 'short_and_stout' });
  for (const call of [later.api.getCaller, later.api.getCaller, list]) {
    await t.rejects(call(), { code: 'unexpected_response' });
  }
});

t.test('a file that changes after it was hashed is not published', async (t) => {
  const file = join(scratchDirectory(), 'file');
  writeFileSync(file, bytes);
  const onProgress = () => utimesSync(file, 1, 1);
  await t.rejects(client.putFile('node', 'changing', file, { onProgress }), { code: 'file_changed' });
  await t.rejects(client.api.getAsset({ repository: 'node', path: 'changing' }), { status: 404 });
});

t.test('a stream that fails is not published, and its own error is given', async (t) => {
  async function* broken() {
    yield bytes;
    throw new Error('the source broke');
  }
  await t.rejects(client.putFile('node', 'broken', broken()), { message: 'the source broke' });
  await t.rejects(client.api.getAsset({ repository: 'node', path: 'broken' }), { status: 404 });
});

t.test('a large upload that is refused early gives the refusal', async (t) => {
  const stranger = new node.SluiceClient(serve.url, () => 'not-a-real-key', { maxRetries: 0 });
  await t.rejects(stranger.put('node', 'big', new Blob([Buffer.alloc(64 * 2 ** 20)])), { status: 401 });
});

t.test('a name that is taken during a download is left alone', async (t) => {
  const asset = await client.api.getAsset({ repository: 'node', path: 'data.bin' });
  const out = join(scratchDirectory(), 'out');
  const onProgress = () => existsSync(out) || writeFileSync(out, 'theirs');
  await t.rejects(client.downloadFile('node', asset, out, { onProgress }), { code: 'file_exists' });
  t.equal(readFileSync(out, 'utf8'), 'theirs');
  t.same(await client.downloadFile('node', asset, out, { force: true }), {
    downloaded: true,
    resumedFrom: bytes.length,
    reusedBytes: 0,
  });
});

t.test('downloads to one path at once never mix', async (t) => {
  const asset = await client.api.getAsset({ repository: 'node', path: 'data.bin' });
  const directory = scratchDirectory();
  const download = () => failure(client.downloadFile('node', asset, join(directory, 'out')));
  const errors = (await Promise.all(Array.from({ length: 4 }, download))).filter(Boolean);
  t.same(
    errors.filter(({ code }) => code !== 'file_locked'),
    [],
  );
  t.same(readFileSync(join(directory, 'out')), bytes);
  t.same(readdirSync(directory), ['out']);
});

t.test('a download whose lock or part file another process took gives the name to no file', async (t) => {
  const asset = await client.api.getAsset({ repository: 'node', path: 'data.bin' });
  const intrusions = [
    (out) => rmSync(`${out}.sluice-lock`, { recursive: true, force: true }),
    (out) => appendFileSync(`${out}.sluice-part`, 'theirs'),
  ];
  for (const intrude of intrusions) {
    const out = join(scratchDirectory(), 'out');
    await t.rejects(client.downloadFile('node', asset, out, { onProgress: () => intrude(out) }), {
      code: 'file_locked',
    });
    t.notOk(existsSync(out));
    await client.downloadFile('node', asset, out);
    t.ok(readFileSync(out).equals(bytes), 'and the next run is whole');
  }
});

t.test('a private authority is trusted only through its CA file', async (t) => {
  const [key, caFile] = ['key.pem', 'ca.pem'].map((name) => join(scratchDirectory(), name));
  const request =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...request.split(' '), '-keyout', key, '-out', caFile], { stdio: 'ignore' });
  const tls = { key: readFileSync(key), cert: readFileSync(caFile) };
  const server = createServer(tls, (_, response) => response.end('{"items":[],"next":null}'));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  const list = async () =>
    new node.SluiceClient(`https://127.0.0.1:${server.address().port}`, () => 'token').api.listRepositories();

  await t.rejects(list(), { code: 'untrusted_certificate', message: /SLUICE_CA_FILE/ });
  t.teardown(() => delete process.env.SLUICE_CA_FILE);
  process.env.SLUICE_CA_FILE = key;
  await t.rejects(list(), { code: 'invalid_argument' });
  process.env.SLUICE_CA_FILE = caFile;
  t.same(await list(), { items: [], next: null });
});
