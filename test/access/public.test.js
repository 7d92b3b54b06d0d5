import { finished } from 'node:stream/promises';
import t from 'tap';
import { MiB, PUBLIC_REQUESTS } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess, outcome, sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();
const { artifact: large } = await admin.publishRandom(`${R}/raw/open/large`, 24 * MiB);
await admin.put(`${R}/raw/open/small`, 'small');
const secret = expectSuccess(await admin.put(`${R}/raw/secret`, 'secret'));

const ANONYMOUS = '/api/v1/principals/anonymous';
const from = (localAddress) => new Client(admin.url, undefined, { localAddress });
const stranger = from('127.0.0.1');
const open = async (...actions) =>
  expectSuccess(
    await admin.put(`${R}/grants/anonymous`, { grants: actions.length > 0 ? [{ actions, pathPrefix: 'open' }] : [] }),
  );

t.test('only what an admin has granted is public, and all else asks for a credential alike', async (t) => {
  t.equal(outcome(await stranger.get(`${R}/raw/open/small`)), '401 credential_missing');
  t.equal(outcome(await stranger.get('/api/v1/repositories')), '401 credential_missing');
  await open('read');
  t.equal((await stranger.get(`${R}/raw/open/small`)).text, 'small');
  t.equal(outcome(await stranger.get(`${R}/raw/open/missing`)), '404 artifact_not_found');
  const refusals = new Set();
  for (const path of [
    ...[
      `${R}/raw/secret`,
      `${R}/raw/missing`,
      `${R}/artifacts/${secret.id}`,
      `${R}/artifacts/${large.id.replace(/.{12}$/, '0'.repeat(12))}`,
    ],
    ...[`${R}/assets`, '/api/v1/search', '/api/v1/repositories/releases/raw/x', '/api/v1/repositories/nowhere/raw/x'],
  ]) {
    const { status, headers, body } = await stranger.get(path);
    refusals.add([status, headers['www-authenticate'], body.message].join());
  }
  t.match([...refusals], [/^401,Bearer/]);
  t.equal(refusals.size, 1);
  for (const authorization of ['Bearer sluice_wrong', 'Bearer ', 'Bearer', ''])
    t.equal(
      outcome(await stranger.get(`${R}/raw/open/small`, { authorization })),
      '401 credential_invalid',
      authorization,
    );
  t.equal(outcome(await stranger.get(`${R}/raw/open/small?token=`)), '401 credential_invalid');

  await open('list', 'read');
  t.same(
    (await stranger.all(`${R}/assets`)).map(({ path }) => path),
    ['open/large', 'open/small'],
  );
  t.equal((await (await admin.principal([])).get(`${R}/raw/open/small`)).status, 200, 'a key gets no less than no key');
  await admin.patch(ANONYMOUS, { disabled: true });
  t.equal(outcome(await stranger.get(`${R}/raw/open/small`)), '401 credential_missing');
  t.equal((await (await admin.principal([])).get(`${R}/raw/open/small`)).status, 404);
  await admin.patch(ANONYMOUS, { disabled: false });
});

t.test('anonymous can be given nothing more, and only by an admin', async (t) => {
  const manager = await admin.principal([{ repository, actions: ['manage', 'read'] }]);
  t.equal(
    outcome(await manager.put(`${R}/grants/anonymous`, { grants: [{ actions: ['read'] }] })),
    '403 permission_missing',
  );
  const rules = [{ claims: { sub: 'x' }, principal: 'anonymous' }];
  for (const attempt of [
    () => admin.put(`${R}/grants/anonymous`, { grants: [{ actions: ['upload'] }] }),
    () => admin.patch(ANONYMOUS, { admin: true }),
    () => admin.patch(ANONYMOUS, { class: 'deploy' }),
    () => admin.post(`${ANONYMOUS}/keys`, {}),
    () => admin.post(`${ANONYMOUS}/keys/import`, { secretHash: sha256('x') }),
    () => admin.put(`${ANONYMOUS}/password`, { password: 'a long password' }),
    () => admin.delete(ANONYMOUS),
    async () => admin.put(`/api/v1/groups/${await admin.group([])}/members/anonymous`),
    () => admin.put('/api/v1/admin/issuers/ci', { issuer: 'https://ci.example.com', audience: 'sluice', rules }),
    () => admin.patch(`/api/v1/principals/${manager.name}`, { class: 'public' }),
  ])
    t.equal(outcome(await attempt()), '400 invalid_request', String(attempt));
});

t.test(
  'public downloads run in a class of their own, and end with the grant, as do tokens that rest on it',
  async (t) => {
    await open('read');
    const running = await stranger.startDownload(`${R}/raw/open/large`, { 'x-traffic-class': 'background' });
    const activity = () => admin.all('/api/v1/admin/transfers');
    await eventually('it is reported', async () => (await activity()).length > 0);
    t.has(await activity(), [{ principal: 'anonymous', class: 'public' }]);
    const { id } = expectSuccess(
      await (
        await admin.principal([])
      ).post('/api/v1/transfers', { action: 'download', repository, path: 'open/small' }),
    );
    await open();
    await eventually('it is cut', () => cluster.gateway.inUse().streams === 0);
    await t.rejects(finished(running.resume()));
    t.equal((await admin.get(`/api/v1/transfers/${id}`)).body.state, 'cancelled');
  },
);

t.test('addresses take turns: for requests, for slots and for bandwidth', async (t) => {
  await open('read');
  const [crowd, single] = [from('127.0.0.3'), from('127.0.0.4')];
  const start = (client) =>
    new Client(admin.url, undefined, { agent: false, ...client.options }).open('GET', `${R}/raw/open/large`).end();
  const streams = () => cluster.gateway.inUse().streams;

  await admin.patch(ANONYMOUS, { maxDownloads: 2 });
  const requests = Array.from({ length: PUBLIC_REQUESTS.runningPerAddress + 8 }, () => start(crowd));
  await eventually('the crowd has all its places', () => streams() === PUBLIC_REQUESTS.runningPerAddress);
  t.equal((await single.get(`${R}/raw/open/small`)).status, 200);
  const late = start(single);
  await eventually('the latecomer waits for a slot', () => streams() === PUBLIC_REQUESTS.runningPerAddress + 1);
  (await Promise.any(requests.map(({ response }) => response))).destroy();
  t.equal((await late.response).statusCode, 200, 'it gets the next slot');
  for (const request of [...requests, late]) request.destroy();
  await eventually('all have left', () => streams() === 0);

  await admin.patch(ANONYMOUS, { maxDownloads: null, downloadBytesPerSecond: 4 * MiB });
  await eventually('one connection gets over a third beside eight', async () => {
    const received = { crowd: 0, single: 0 };
    const readers = [...Array(8).fill('crowd'), 'single'].map((name) => [name, start({ crowd, single }[name])]);
    const responses = await Promise.all(readers.map(([, request]) => request.response));
    for (const [index, response] of responses.entries())
      response.on('error', () => undefined).on('data', (chunk) => (received[readers[index][0]] += chunk.length));
    await eventually('they are under way', () => received.crowd + received.single > 2 * MiB);
    Object.assign(received, { crowd: 0, single: 0 });
    await eventually('they have gone on', () => received.crowd + received.single > 4 * MiB);
    for (const response of responses) response.destroy();
    return received.single / (received.crowd + received.single) > 0.35;
  });
  await admin.patch(ANONYMOUS, { downloadBytesPerSecond: null });
});

t.test('an outage opens nothing', async (t) => {
  t.equal((await stranger.get(`${R}/raw/open/small`)).status, 200);
  await cluster.stopControl();
  for (const path of ['raw/open/small', 'raw/secret', `artifacts/${secret.id}/content`, 'assets'])
    t.equal(outcome(await stranger.get(`${R}/${path}`)), '503 control_unavailable');
});
