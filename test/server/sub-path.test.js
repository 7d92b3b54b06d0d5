import { readFileSync } from 'node:fs';
import t from 'tap';
import { freePort } from '#ops/processes/programs.js';
import { SluiceClient } from '#sdk/node/client.js';
import { setting } from '#shared/node/variables.js';
import { makeCertificate } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess } from '#test/http.js';
import { startNginx } from '#test/nginx.js';

const [port, certificate] = [await freePort(), makeCertificate()];
const base = `https://127.0.0.1:${port}/tools/sluice`;
const { url, token, admin } = await startCluster(t, { SLUICE_PUBLIC_URL: `${base}/` });
await startNginx(t, port, url, certificate, [['location / {', 'location /tools/sluice {']]);
const proxy = new Client(base, token, { ca: readFileSync(certificate.cert), agent: false });

t.test('every URL in an answer has the path, whether or not the proxy takes it off', async (t) => {
  for (const [client, prefix] of [
    [proxy, '/tools/sluice'],
    [admin, ''],
  ]) {
    const repository = `${prefix}/api/v1/repositories/releases`;
    const put = await client.put(`${repository}/raw/a${prefix.length}`, 'bytes');
    const got = await client.get(`${repository}/raw/a${prefix.length}`);
    for (const path of [put.headers.location, got.headers['content-location']])
      t.equal((await proxy.get(path)).text, 'bytes');
    const transfer = expectSuccess(
      await client.post(`${prefix}/api/v1/transfers`, {
        action: 'download',
        repository: 'releases',
        artifactId: put.body.id,
      }),
    );
    for (const link of [transfer.url, transfer.statusUrl]) t.ok(link.startsWith(`${base}/api/v1/`), link);
    for (const start of [prefix, `${prefix}/console`])
      t.equal((await client.get(start || '/')).headers.location, '/tools/sluice/console/');
  }
  t.equal((await proxy.get('/tools/sluice/console/console.js')).status, 200);
  t.equal((await admin.get('/tools/sluices/health/live')).status, 404);
});

t.test('the SDK works there', async (t) => {
  const client = new SluiceClient(base, () => token, { caFile: certificate.cert });
  const { id } = await client.put('releases', 'by-sdk', new Blob(['bytes']));
  t.equal(await new Response(await client.downloadVerified('releases', id)).text(), 'bytes');
});

t.test("a path that is one of Sluice's own is refused", async (t) => {
  t.throws(
    () => setting({ SLUICE_PUBLIC_URL: 'https://example.com/api/store' }, 'SLUICE_PUBLIC_URL'),
    /must not begin with \/api/,
  );
});
