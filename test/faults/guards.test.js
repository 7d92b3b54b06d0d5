import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent } from 'node:https';
import { connect } from 'node:net';
import t from 'tap';
import { STRANGER_REQUESTS, FAILED_SIGN_INS, STRANGER_CONNECTIONS } from '#shared/limits.js';
import { makeCertificate } from '#test/certificate.js';
import { answer, faultProxy, refusal } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { Client, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';

// With hardly any refill, what is spent stays spent however slowly the test runs.
Object.assign(STRANGER_REQUESTS, { burst: 20, perSecond: 0.001 });
Object.assign(FAILED_SIGN_INS, { burst: 5, perSecond: 0.001 });

const cluster = await startCluster(t, { SLUICE_TRUSTED_PROXIES: '127.0.0.1' });
const { admin } = cluster;
const { R, name: repository } = await admin.repository();
const FILE = `${R}/raw/file`;
await admin.put(FILE, 'content');
const [anonymous, guesser] = [admin.as(undefined), admin.as('sluice_guess')];
const from = (host) => ({ 'x-forwarded-for': `192.0.2.${host}` });
const reader = () => admin.principal([{ repository, actions: ['read'] }]);
const token = async (more) =>
  (await admin.post('/api/v1/transfers', { action: 'download', repository, path: 'file', ...more })).body;

async function repeat(count, request) {
  const outcomes = new Set();
  for (let index = 0; index < count; index++) outcomes.add(outcome(await request()));
  return [...outcomes];
}

t.test('every kind of request without a good credential is limited after the burst', async (t) => {
  const kinds = [
    [anonymous, FILE, '401 credential_missing'],
    [guesser, FILE, '401 credential_invalid'],
    [guesser, R, '401 credential_invalid'],
    [guesser, '/metrics', '401 credential_invalid'],
    [guesser, '/api/v1/nothing', '404 route_not_found'],
  ];
  for (const [host, [client, path, before]] of kinds.entries()) {
    t.same(await repeat(20, () => client.get(path, from(host))), [before]);
    const refused = await client.get(path, from(host));
    t.equal(outcome(refused), '429 too_many_failures');
    t.has(refused, { body: { code: 'rate_limited' }, headers: { 'retry-after': '1' } });
  }
});

t.test('real clients and health checks get through from an address that is over its budget', async (t) => {
  const [expired, known, revoked] = [await token({ ttlSeconds: 1 }), await reader(), await reader()];
  for (const client of [known, revoked]) await client.get(FILE);
  await admin.delete(`/api/v1/keys/${revoked.keyId}`);
  await repeat(20, () => guesser.get(FILE, from(10)));

  const [fresh, { token: secret, url }] = [await reader(), await token()];
  const flood = Array.from({ length: 300 }, (_, index) => admin.as(`sluice_${index}`).get(FILE, from(10)));
  const honest = [
    known.get(FILE, from(10)),
    fresh.get('/api/v1/auth/me', from(10)),
    anonymous.get(`${url}?token=${secret}`, from(10)),
    anonymous.get('/health/live', from(10)),
    anonymous.get('/health/ready', from(10)),
  ];
  t.same((await Promise.all(honest)).map(outcome), Array(5).fill('200'));
  t.same(new Set((await Promise.all(flood)).map(outcome)), new Set(['429 too_many_failures']));

  t.same(await repeat(2, () => revoked.get(FILE, from(10))), ['401 credential_invalid', '429 too_many_failures']);
  await eventually('the token has expired', () => Date.now() >= Date.parse(expired.expiresAt));
  t.equal(outcome(await admin.as(expired.token).get(expired.url, from(10))), '401 token_expired');
});

t.test("a real client's mistakes and health checks cost nothing", async (t) => {
  const client = await reader();
  for (const path of [`${R}/raw/absent`, `${R}/raw/%zz`, '/api/v1/admin/limits', '/nothing'])
    await repeat(21, () => client.get(path, from(20)));
  await repeat(21, () => anonymous.get('/health/live', from(20)));
  t.equal(outcome(await anonymous.get(FILE, from(20))), '401 credential_missing');
  t.notMatch(Object.keys((await client.get('/api/v1/auth/me')).headers).join(), /x-sluice/);
});

t.test('failed sign-ins have a budget of their own, beyond which none reaches control', async (t) => {
  const judge = ({ headers }) => (headers.accept ? answer(200, {}, '{}') : refusal(401, 'unauthorized', 'wrong'));
  const control = await faultProxy(t, cluster.env.SLUICE_CONTROL_URL, judge, { applies: /\/auth\// });
  const gateway = await cluster.addGateway({ SLUICE_CONTROL_URL: control.url });
  const client = anonymous.via(gateway.url);
  await repeat(21, () => client.get(FILE));
  t.same(await repeat(10, () => client.post('/api/v1/auth/login', {}, { accept: 'right' })), ['200']);

  const paths = ['login', 'exchange', '%6cogin', 'x/../login'];
  const guesses = Array.from({ length: 20 }, (_, index) => client.post(`/api/v1/auth/${paths[index % 4]}`, {}));
  const outcomes = (await Promise.all(guesses)).map(outcome).sort();
  t.same(outcomes, [...Array(5).fill('401'), ...Array(15).fill('429 too_many_sign_ins')]);
  t.equal(control.seen.length, 15);
  await gateway.stop();
});

t.test('a wrong password counts as a failed sign-in', async (t) => {
  const guess = () => anonymous.post('/api/v1/auth/login', { name: 'admin', password: 'not the password' }, from(25));
  t.same(await repeat(6, guess), ['401 credential_invalid', '429 too_many_sign_ins']);
});

t.test('connections that show no credential make way, oldest first, and no others do', async (t) => {
  Object.assign(STRANGER_CONNECTIONS, { kept: 4, most: 4 });
  const { cert, key } = makeCertificate();
  const secure = await cluster.addGateway({ SLUICE_TRUSTED_PROXIES: '', SLUICE_TLS_CERT: cert, SLUICE_TLS_KEY: key });
  const agent = new Agent({ ca: readFileSync(cert), keepAlive: true });
  t.teardown(() => agent.destroy());
  const client = new Client(secure.url, cluster.token, { agent });
  async function idle({ url }, count) {
    const sockets = [];
    while (sockets.length < count) {
      const socket = connect(new URL(url).port, '127.0.0.1').on('error', () => undefined);
      t.teardown(() => socket.destroy());
      sockets.push(socket.resume());
      await once(socket, 'connect');
    }
    return sockets;
  }

  const uploading = client.open('PUT', `${R}/raw/slow`, { expect: '100-continue', 'content-length': 1 });
  await once(uploading, 'continue');
  const slowBody = client.as(undefined).open('POST', R, { expect: '100-continue', 'content-length': 9 });
  await once(slowBody, 'continue');
  await client.get(FILE);
  const [ofProxy, ofStrangers] = [await idle(cluster, 10), await idle(secure, 10)];

  await t.rejects(slowBody.response);
  await eventually('six have been closed', () => ofStrangers.filter(({ destroyed }) => destroyed).length === 6);
  t.notOk([...ofStrangers.slice(6), ...ofProxy].some(({ destroyed }) => destroyed));
  const again = client.open('GET', FILE).end();
  t.same([(await again.response).resume().statusCode, again.reusedSocket], [200, true]);
  t.equal((await uploading.end('x').response).resume().statusCode, 201);
  t.match((await client.get('/metrics')).text, /^sluice_evicted_connections_total\S+ 7$/m);
});

t.test('in an outage a download token passes the guards too', async (t) => {
  const { token: secret, url } = await token();
  await anonymous.get('/health/ready');
  await repeat(20, () => guesser.get(FILE, from(30)));
  await cluster.stopControl();
  t.equal(outcome(await admin.as(secret).get(url, from(30))), '200');
  t.equal(outcome(await guesser.get(url, from(30))), '503 control_unavailable');
});
