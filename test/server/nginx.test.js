import { createHash, randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { freePort } from '#ops/processes/programs.js';
import { makeCertificate } from '#test/certificate.js';
import { Client, outcome, sha256 } from '#test/http.js';
import { startNginx } from '#test/nginx.js';
import { startServe } from '#test/serve.js';
import { getFile, rawPath } from '#test/transfers.js';

const MiB = 2 ** 20;

const certificate = makeCertificate();
const ca = await readFile(certificate.cert);
const port = await freePort();
const origin = `https://127.0.0.1:${port}`;
const server = await startServe({ env: { SLUICE_PUBLIC_URL: origin, SLUICE_TRUSTED_PROXIES: '127.0.0.1' } });
t.teardown(server.stop);
await startNginx(t, port, server.url, certificate);

const proxy = new Client(origin, server.token, { ca, agent: false });

const large = randomBytes(48 * MiB);

t.test('a large chunked upload passes through, unspooled', async (t) => {
  const outgoing = proxy.open('PUT', rawPath('large.bin'), { 'transfer-encoding': 'chunked' });
  for (let offset = 0; offset < large.length; offset += MiB) outgoing.write(large.subarray(offset, offset + MiB));
  outgoing.end();
  t.match(await json(await outgoing.response), { size: String(large.length), sha256: sha256(large) });
});

t.test('a slow reader gets the whole file', async (t) => {
  const response = await proxy.startDownload(rawPath('large.bin'), { 'accept-encoding': 'gzip' });
  t.equal(response.headers['content-length'], String(large.length));
  const hash = createHash('sha256');
  let sincePause = Infinity;
  for await (const chunk of response) {
    hash.update(chunk);
    sincePause += chunk.length;
    if (sincePause < 8 * MiB) continue;
    sincePause = 0;
    await sleep(200);
  }
  t.equal(hash.digest('hex'), sha256(large));
});

t.test('a download resumes', async (t) => {
  const headers = { range: 'bytes=-1000', 'if-range': `"sha256:${sha256(large)}"` };
  const { status, bytes } = await proxy.get(rawPath('large.bin'), headers);
  t.equal(status, 206);
  t.ok(bytes.equals(large.subarray(-1000)));
});

t.test('paths arrive as they were sent', async (t) => {
  for (const [sent, name] of [
    ['a%2Bb', 'a+b'],
    ['a%20b', 'a b'],
    ['a%2520b', 'a%20b'],
    ['c%23/50%25%3F', 'c#/50%?'],
  ]) {
    t.equal((await proxy.put(rawPath(sent), name)).body.path, name);
    t.equal(await getFile(server, sent), name);
  }
  for (const sent of ['a//b', 'a/../b']) {
    t.equal(outcome(await proxy.put(rawPath(sent), 'x')), '400 invalid_path', sent);
  }
});

t.test('a client cannot choose the request id in the log', async (t) => {
  const claims = { 'x-request-id': 'chosen-by-the-client' };
  const { headers } = await proxy.get(rawPath('a%2Bb'), claims);
  t.not(headers['x-request-id'], claims['x-request-id']);
});
