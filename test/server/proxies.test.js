import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { createServer as createSecureServer } from 'node:https';
import { BlockList } from 'node:net';
import t from 'tap';
import { SluiceClient } from '#sdk/node/index.js';
import { outboundAgent } from '#shared/node/outbound.js';
import { noise } from '#test/builds.js';
import { makeCertificate } from '#test/certificate.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { forwardProxy } from '#test/forward-proxy.js';
import { expectSuccess } from '#test/http.js';
import { startIssuer } from '#test/issuer.js';
import { eventually } from '#test/processes.js';

const proxy = await forwardProxy(t);
Object.assign(process.env, { http_proxy: `ci:p%40ss@${proxy.address}`, no_proxy: '' });
const { cert, key } = makeCertificate();
const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin } = cluster;
const asked = () => proxy.seen.splice(0).map(({ method, url }) => `${method} ${url}`);
t.beforeEach(asked);

async function receiver(t, server) {
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => server.close().closeAllConnections());
  return server.address().port;
}

t.test('the SDK goes through the proxy, with its password, also to a name that only the proxy knows', async (t) => {
  const url = cluster.url.replace('127.0.0.1', 'sluice.invalid');
  const client = new SluiceClient(url, () => cluster.token);
  const bytes = noise('proxy', 3e6);
  const artifact = await client.put('releases', 'file', new Blob([bytes]));
  t.ok(
    Buffer.from(await new Response(await client.downloadVerified('releases', artifact)).arrayBuffer()).equals(bytes),
  );
  t.same(new Set(proxy.seen.map(({ credentials }) => credentials)), new Set([`Basic ${btoa('ci:p@ss')}`]));
  t.match(asked().at(-1), `GET ${url}/api/v1/`);
});

t.test('the command tunnels HTTPS and checks the certificate, and heeds NO_PROXY', async (t) => {
  const { url } = await cluster.addGateway({ SLUICE_TLS_CERT: cert, SLUICE_TLS_KEY: key });
  const env = { SLUICE_BASE_URL: url, SLUICE_TOKEN: cluster.token, SLUICE_CA_FILE: cert, http_proxy: '' };
  const ls = async (more) => [
    (await shell({ ...env, https_proxy: proxy.address, ...more }).run(['ls'])).status,
    asked(),
  ];
  const tunnel = [`CONNECT ${new URL(url).host}`];
  t.same(await ls(), [0, tunnel]);
  t.same(await ls({ SLUICE_CA_FILE: '' }), [1, tunnel]);
  t.same(await ls({ no_proxy: 'example.com, 127.0.0.1' }), [0, []]);
  t.same(await ls({ https_proxy: 'proxy.invalid:3128' }), [0, []], 'a proxy elsewhere cannot reach our loopback');
  t.same(await ls({ https_proxy: 'socks5://secret@127.0.0.1:1' }), [2, []]);
});

t.test("control fetches an issuer's keys, and delivers webhooks, through the proxy", async (t) => {
  const issuer = await startIssuer();
  const rules = [{ claims: { sub: 'ci' }, principal: (await admin.principal([])).name }];
  expectSuccess(await admin.put('/api/v1/admin/issuers/ci', { issuer: issuer.url, audience: 'sluice', rules }));
  expectSuccess(await admin.as().post('/api/v1/auth/exchange', { token: await issuer.sign({ sub: 'ci' }) }));
  t.ok(asked().includes(`GET ${issuer.url}/keys`));

  let host;
  const port = await receiver(
    t,
    createServer((req, res) => res.end((host = req.headers.host))),
  );
  expectSuccess(await admin.post('/api/v1/webhooks', { url: `http://localhost:${port}/hook` }));
  await admin.put('/api/v1/repositories/releases/raw/event', 'x');
  t.equal(await eventually('it is delivered', () => host), `localhost:${port}`);
  t.same(asked(), [`CONNECT 127.0.0.1:${port}`], 'the proxy is given the address that was checked');
});

t.test('the address check holds behind a proxy', async (t) => {
  const port = await receiver(
    t,
    createSecureServer({ cert: readFileSync(cert), key: readFileSync(key) }, (_, res) => res.end('ok')),
  );
  const allowed = new BlockList();
  const agent = outboundAgent(allowed, readFileSync(cert, 'utf8'));
  t.teardown(() => agent.destroy());
  const get = (origin) => agent.request({ origin, path: '/', method: 'GET' });
  for (const origin of [
    `https://127.0.0.1:${port}`,
    `https://localhost:${port}`,
    `http://localhost:${port}`,
    `http://[::1]:${port}`,
  ])
    await t.rejects(get(origin), /loopback, private or link-local/);
  t.same(asked(), []);
  allowed.addAddress('127.0.0.1');
  t.equal(await (await get(`https://127.0.0.1:${port}`)).body.text(), 'ok');
});
