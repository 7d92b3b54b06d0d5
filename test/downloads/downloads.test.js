import { createHash, randomBytes } from 'node:crypto';
import { rename, rm, truncate, writeFile } from 'node:fs/promises';
import { gzipSync } from 'node:zlib';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { outcome, sha256 } from '#test/http.js';
import { eventually, runToEnd } from '#test/processes.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();

t.test('a download carries its hash, its identity and safe headers', async (t) => {
  const { body: artifact } = await admin.put(`${R}/raw/site/a.html`, '<script>', { 'content-type': 'text/html' });
  const digest = createHash('sha256').update('<script>').digest('base64');
  for (const { status, headers } of [
    await admin.get(`${R}/raw/site/a.html`),
    await admin.head(`${R}/raw/site/a.html`),
  ]) {
    t.equal(status, 200);
    t.has(headers, {
      'content-length': '8',
      etag: `"sha256:${sha256('<script>')}"`,
      'x-checksum-sha256': sha256('<script>'),
      'repr-digest': `sha-256=:${digest}:`,
      digest: `SHA-256=${digest}`,
      'x-artifact-id': artifact.id,
      'content-location': `${R}/artifacts/${artifact.id}/content`,
      'accept-ranges': 'bytes',
      'content-type': 'application/octet-stream',
      'content-disposition': 'attachment; filename="a.html"',
      'x-content-type-options': 'nosniff',
      'x-accel-buffering': 'no',
    });
    t.match(headers['x-request-id'], /^[\w-]{36}$/);
  }
});

t.test('names are decoded once and kept apart', async (t) => {
  const spellings = {
    'a+b': 'a%2Bb',
    'a b': 'a%20b',
    'a%20b': 'a%2520b',
    'A+b': 'A+b',
    'c#/50% off?.txt': 'c%23/50%25%20off%3F.txt',
  };
  for (const [path, encoded] of Object.entries(spellings))
    t.equal((await admin.put(`${R}/raw/${encoded}`, path)).body.path, path);
  for (const [path, encoded] of Object.entries(spellings)) {
    t.equal((await admin.get(`${R}/raw/${encoded}`)).text, path);
    t.equal((await admin.get(`${R}/asset/content?${new URLSearchParams({ path })}`)).text, path);
  }
  t.equal((await admin.get(`${R}/raw/a+b`)).text, 'a+b');

  await admin.put(`${R}/raw/${encodeURIComponent('e\u0301')}`, 'decomposed');
  t.equal((await admin.get(`${R}/raw/${encodeURIComponent('\u00e9')}`)).text, 'decomposed');
  const unescaped = `GET ${R}/raw/\u00e9 HTTP/1.0\r\nAuthorization: Bearer ${admin.token}\r\n\r\n`;
  // Later releases of Node refuse such a URL themselves.
  t.match(await admin.raw(unescaped), /decomposed$|^HTTP\/1.1 400 [^]*Percent-encode .* not ASCII/);
});

t.test('a name outside ASCII gets a fallback and a UTF-8 file name', async (t) => {
  const encoded = encodeURIComponent('отчёт "1".zip');
  await admin.put(`${R}/raw/${encoded}`, 'x');
  const { headers } = await admin.get(`${R}/raw/${encoded}`);
  t.equal(headers['content-disposition'], `attachment; filename="_____ _1_.zip"; filename*=UTF-8''${encoded}`);
});

t.test('bad paths are refused, for reading and writing', async (t) => {
  for (const path of [
    '%zz',
    '%ff',
    '',
    'a//b',
    'a/',
    '../x',
    'a/%2e%2e/b',
    'a/./b',
    'a%5Cb',
    'a%00b',
    'a%0Ab',
    'x'.repeat(1025),
  ]) {
    t.equal(outcome(await admin.get(`${R}/raw/${path}`)), '400 invalid_path', path.slice(0, 20));
    t.equal(outcome(await admin.put(`${R}/raw/${path}`, 'x')), '400 invalid_path');
  }
  t.equal(outcome(await admin.put(`${R}/asset/content?path=a/../b`, 'x')), '400 invalid_path');
  t.equal(outcome(await admin.get(`${R}/raw/a+b?revison=1`)), '400 invalid_request');
  t.equal(outcome(await admin.get(`/api/v1/repositories/%00/raw/a`)), '404 repository_not_found');
  t.equal(outcome(await admin.get(`${R}/artifacts/nonsense/content`)), '404 artifact_not_found');
  t.match(await admin.raw(`GET ${R}/raw/a b HTTP/1.1\r\n\r\n`), /^HTTP\/1.1 400 .*"code":"invalid_input"/s);
});

t.test('ranges work alike on every download route, for cached and streamed blobs', async (t) => {
  for (const padding of [10, 6 * MiB]) {
    const bytes = upack({ name: `ranged${padding}`, version: '1.0.0' }, { data: randomBytes(padding) });
    const size = bytes.length;
    const { body: asset } = await admin.put(`${R}/raw/ranged`, bytes);
    await admin.put(`${R}/packages/content`, bytes);
    const routes = [
      'raw/ranged',
      'asset/content?path=ranged',
      `artifacts/${asset.id}/content`,
      `packages/content?name=ranged${padding}`,
    ];
    for (const route of routes) {
      for (const [range, start] of [
        ['-3', size - 3],
        [`5-${size + 999}`, 5],
        [`-${size + 1}`, 0],
      ]) {
        const answer = await admin.get(`${R}/${route}`, { range: `bytes=${range}` });
        t.same([answer.status, answer.headers['content-range']], [206, `bytes ${start}-${size - 1}/${size}`]);
        t.ok(answer.bytes.equals(bytes.subarray(start)));
      }
      t.same((await admin.get(`${R}/${route}`, { range: 'bytes=2-4' })).bytes, bytes.subarray(2, 5));
      const beyond = await admin.get(`${R}/${route}`, { range: `bytes=${size}-` });
      t.same([outcome(beyond), beyond.headers['content-range']], ['416 range_not_satisfiable', `bytes */${size}`]);
      t.notOk(beyond.headers.etag ?? beyond.headers['content-disposition'], "an error has none of the file's headers");
      t.equal((await admin.get(`${R}/${route}`, { range: 'bytes=0-1,4-5' })).bytes.length, size);
    }
  }
});

t.test('conditions follow the ETag', async (t) => {
  const path = `${R}/raw/conditional`;
  const old = (await admin.put(path, '0123456789')).headers.etag;
  t.equal((await admin.get(path, { 'if-none-match': `"x", W/${old}` })).status, 304);
  t.equal((await admin.get(path, { 'if-match': `W/${old}` })).status, 412);
  t.equal((await admin.get(path, { 'if-range': old, range: 'bytes=5-' })).text, '56789');

  await admin.put(path, 'abcdefghij');
  t.has(await admin.get(path, { 'if-range': old, range: 'bytes=5-' }), { status: 200, text: 'abcdefghij' });
  t.equal((await admin.get(path, { 'if-range': new Date().toUTCString(), range: 'bytes=5-' })).status, 200);
  t.equal(outcome(await admin.get(path, { 'if-match': old })), '412 precondition_failed');
  t.equal((await admin.get(path, { 'if-none-match': old })).status, 200);
  t.equal((await admin.get(`${path}?revision=1`)).text, '0123456789');
  t.equal(outcome(await admin.get(`${path}?revision=3`)), '404 artifact_not_found');
});

t.test('curl --compressed gets the bytes of a .gz as they were stored', async (t) => {
  const bytes = gzipSync('text');
  await admin.put(`${R}/raw/a.gz`, bytes, { 'content-type': 'application/gzip' });
  const script = 'curl -fsS --compressed -H "Authorization: Bearer $0" "$1" | openssl sha256';
  t.match((await runToEnd('sh', ['-c', script, admin.token, `${admin.url}${R}/raw/a.gz`])).stdout, sha256(bytes));
});

t.test('an unsupported method is 405', async (t) => {
  const answer = await admin.delete(`${R}/raw/a.gz`);
  t.same([outcome(answer), answer.headers.allow], ['405 method_not_allowed', 'GET, HEAD, PUT']);
  t.equal(outcome(await admin.put('/api/v1/repositories', {})), '405 method_not_allowed');
});

t.test('pipelined requests are answered in order', async (t) => {
  await admin.put(`${R}/raw/first`, '1'.repeat(MiB));
  await admin.put(`${R}/raw/second`, '2');
  const get = (path, extra = '') =>
    `GET ${R}/raw/${path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer ${admin.token}\r\n${extra}\r\n`;
  const text = await admin.raw(get('first') + get('second', 'Connection: close\r\n'));
  t.same(text.split(/HTTP\/1.1 200 .*?\r\n\r\n/s).map(sha256), ['', '1'.repeat(MiB), '2'].map(sha256));
});

t.test('a second gateway sees each finished write and each revocation at once, also under load', async (t) => {
  const reader = await admin.principal([{ repository, actions: ['read'] }]);
  const elsewhere = reader.via((await cluster.addGateway()).url);
  await admin.put(`${R}/raw/counter`, 'start');
  let loading = true;
  const load = Array.from({ length: 4 }, async () => {
    while (loading) await elsewhere.get(`${R}/raw/counter`);
  });
  const seen = [];
  for (let n = 0; n < 30; n++) {
    await admin.put(`${R}/raw/counter`, String(n));
    seen.push(Number((await elsewhere.get(`${R}/raw/counter`)).text));
  }
  await admin.delete(`/api/v1/keys/${reader.keyId}`);
  t.equal(outcome(await elsewhere.get(`${R}/raw/counter`)), '401 credential_invalid');
  loading = false;
  await Promise.all(load);
  t.same(seen, [...Array(30).keys()]);
});

t.test('damaged bytes give a clear error, and the same upload repairs them', async (t) => {
  const cases = [
    ['removed', MiB, (file) => rm(file)],
    ['truncated', MiB, (file) => truncate(file, 1000)],
    ['small and changed', 100, (file) => writeFile(file, Buffer.alloc(100))],
  ];
  for (const [name, size, damage] of cases) {
    const path = `${R}/raw/${encodeURIComponent(name)}`;
    const { bytes, artifact } = await admin.publishRandom(path, size);
    await damage(await cluster.fileOf(artifact));
    const failed = await admin.get(path);
    t.equal(outcome(failed), '500 blob_damaged', name);
    t.notMatch(failed.text, cluster.store);
    t.has(await admin.put(path, bytes), { status: 200, body: artifact });
    t.ok((await admin.get(path)).bytes.equals(bytes));
  }
});

t.test('an unmounted store is reported as unavailable, not as damage, and recovers', async (t) => {
  const { bytes } = await admin.publishRandom(`${R}/raw/mounted`, MiB);
  await rename(cluster.store, `${cluster.store}.away`);
  t.equal(outcome(await admin.get(`${R}/raw/mounted`)), '503 store_unavailable');
  t.equal(outcome(await admin.put(`${R}/raw/new`, 'x')), '503 store_unavailable');
  await eventually('readiness fails', async () => (await admin.get('/health/ready')).status === 503);
  await t.rejects(cluster.addGateway(), /has no stamp/);
  await rename(`${cluster.store}.away`, cluster.store);
  await eventually('readiness returns', async () => (await admin.get('/health/ready')).status === 200);
  t.ok((await admin.get(`${R}/raw/mounted`)).bytes.equals(bytes));
});
