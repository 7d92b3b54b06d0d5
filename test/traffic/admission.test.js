import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { finished } from 'node:stream/promises';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { openSession } from '#test/sessions.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const second = await cluster.addGateway();
const { R, name: repository } = await admin.repository();
// Larger than the socket buffers, so that a client who does not read holds its slot.
const LARGE = `${R}/raw/large`;
await admin.publishRandom(LARGE, 24 * MiB);
await admin.publishRandom(`${R}/raw/medium`, MiB + 1);
await admin.publishRandom(`${R}/raw/small`, MiB);

const member = (name, settings) =>
  admin.principal([{ repository, actions: ['read', 'upload'] }], { class: name, ...settings });
const [ci, otherCi, deploy] = [await member('ci'), await member('ci'), await member('deploy')];
const activity = (state) => admin.all(`/api/v1/admin/transfers?state=${state}`);
const queued = (count) => eventually(`${count} are queued`, async () => (await activity('queued')).length === count);
const transfer = async (client, more) =>
  expectSuccess(await client.post('/api/v1/transfers', { action: 'download', repository, path: 'large', ...more }));
const stateOf = async ({ statusUrl }) => (await admin.get(statusUrl)).body;

async function holdSlot(t, client) {
  const res = await client.startDownload(LARGE);
  t.equal(res.statusCode, 200);
  t.teardown(() => res.destroy());
  return res;
}

t.afterEach(async () => {
  for (const { id } of await sql`select id from transfers where state <> 'cancelled'`)
    await admin.delete(`/api/v1/transfers/${id}`);
});
t.beforeEach(() =>
  eventually('all slots are free', async () => {
    const used = await sql`select from slot_reports, jsonb_array_elements(groups) g where (g ->> 'running')::int > 0`;
    return used.length + cluster.gateway.inUse().streams + second.inUse().streams === 0;
  }),
);

t.test('300 plain downloads on one key all succeed under the defaults', async (t) => {
  const responses = await Promise.all(
    Array.from({ length: 300 }, () => ci.startDownload(LARGE, { range: `bytes=0-${2 * MiB - 1}` })),
  );
  t.same(new Set(responses.map((res) => res.statusCode)), new Set([206]));
  await Promise.all(responses.map((res) => finished(res.resume())));
});

t.test('a direct request waits for a slot on any gateway, or is told to come back', async (t) => {
  await cluster.limit(t, { maxDownloads: 1, admissionWaitSeconds: 0 });
  const holder = await holdSlot(t, ci);
  const refused = await ci.via(second.url).get(`${R}/raw/medium`);
  t.same([outcome(refused), refused.body.code, refused.headers['retry-after']], ['503 no_slot', 'busy', '1']);

  t.equal((await ci.get(`${R}/raw/small`)).status, 200, 'a small object takes no slot');
  const { headers } = await ci.head(LARGE);
  t.equal((await ci.get(LARGE, { 'if-none-match': headers.etag })).status, 304);
  t.equal((await ci.put(`${R}/raw/upload`, randomBytes(2 * MiB))).status, 201, 'uploads have their own slots');

  await admin.patch('/api/v1/admin/classes/ci', { admissionWaitSeconds: 60 });
  t.teardown(() => admin.patch('/api/v1/admin/classes/ci', { admissionWaitSeconds: null }));
  const waiting = ci.via(second.url).get(`${R}/raw/medium`);
  await queued(1);
  holder.destroy();
  t.equal((await waiting).status, 200);
});

t.test('an upload gets no 100 Continue before its slot, and a refusal frees its space', async (t) => {
  await cluster.limit(t, { maxUploads: 1, admissionWaitSeconds: 0 });
  const headers = { expect: '100-continue', 'content-length': 2 * MiB };
  const first = ci.open('PUT', `${R}/raw/first`, headers);
  await once(first, 'continue');
  const refused = ci.open('PUT', `${R}/raw/second`, headers).on('continue', () => t.fail('got 100'));
  t.equal((await refused.response).statusCode, 503);
  for (const req of [first, refused]) req.destroy();
  await eventually('the store is tidy', () => cluster.isTidy());
});

t.test('a deploy download gets in while ci fills the slots', async (t) => {
  await cluster.limit(t, { maxDownloads: 4 });
  for (let n = 0; n < 3; n++) await holdSlot(t, ci);
  const more = Array.from({ length: 5 }, () => ci.open('GET', LARGE).end());
  await queued(5);
  await holdSlot(t, deploy.via(second.url));
  t.equal((await activity('queued')).length, 5);
  for (const req of more) req.destroy();
});

t.test('principals take turns, and a limit set on one is hard', async (t) => {
  await cluster.limit(t, { maxDownloads: 1 });
  const holder = await holdSlot(t, ci);
  const order = [];
  const ask = async (client) => {
    const res = await client.startDownload(LARGE);
    order.push(client === ci ? 'many' : 'few');
    res.destroy();
  };
  const many = [ask(ci), ask(ci), ask(ci)];
  await queued(3);
  const few = [ask(otherCi), ask(otherCi)];
  await queued(5);
  holder.destroy();
  await Promise.all([...many, ...few]);
  t.same(order, ['many', 'few', 'many', 'few', 'many']);

  await admin.patch('/api/v1/admin/limits', { maxDownloads: 100 });
  await cluster.limit(t, { admissionWaitSeconds: 0 });
  const limited = await member('deploy', { maxDownloads: 1 });
  await holdSlot(t, limited);
  t.equal(outcome(await limited.via(second.url).get(LARGE)), '503 no_slot');
});

t.test('transfers queue by class, show their place, and survive a restart', async (t) => {
  await cluster.limit(t, { maxDownloads: 1 });
  const first = await transfer(ci);
  t.equal(first.state, 'admitted');
  const light = await transfer(ci);
  t.has(light, { state: 'queued', position: 1, token: undefined });
  t.ok(light.etaSeconds > 0);
  const heavy = await transfer(deploy);
  const lowered = await transfer(deploy, { class: 'background' });
  t.same([heavy.position, (await stateOf(light)).position, lowered.position], [1, 2, 3]);
  t.equal(
    outcome(await ci.post('/api/v1/transfers', { action: 'download', repository, path: 'large', class: 'deploy' })),
    '403 permission_missing',
  );
  t.equal((await transfer(ci, { path: 'small' })).state, 'admitted');

  await cluster.stopControl();
  await sql`truncate holds, slot_reports, gateways`;
  await cluster.startControl();
  const events = await ci.startDownload(`${light.statusUrl}/events`);
  t.equal(events.headers['content-type'], 'text/event-stream');
  const admitted = (await deploy.get(`${heavy.statusUrl}?waitSeconds=30`)).body;
  t.equal((await admin.as(admitted.token).get(admitted.url)).status, 200);

  const seen = (await text(events))
    .trim()
    .split('\n\n')
    .map((event) => JSON.parse(event.replace('data: ', '')));
  t.same([seen[0].state, seen.at(-1).state], ['queued', 'admitted'], 'a finished download frees its slot at once');
  t.ok(seen.at(-1).token);
  await eventually('it shows as completed', async () => (await stateOf(heavy)).state === 'completed');
  t.equal((await stateOf(lowered)).position, 1);
});

t.test('an unclaimed slot lapses, and its token is then admitted like a direct request', async (t) => {
  await cluster.limit(t, { maxDownloads: 1, admissionWaitSeconds: 0 });
  const idle = await transfer(ci);
  t.equal(outcome(await otherCi.get(LARGE)), '503 no_slot');
  await sql`update holds set expires_at = now()`;
  const holder = await holdSlot(t, otherCi);
  t.equal(outcome(await admin.as(idle.token).get(idle.url)), '503 no_slot');
  holder.destroy();
  await eventually('it gets in', async () => (await admin.as(idle.token).get(idle.url)).status === 200);
});

t.test('pausing cuts the streams and frees the slot, and resuming queues again', async (t) => {
  await cluster.limit(t, { maxDownloads: 1 });
  const [paused, next] = [await transfer(ci), await transfer(otherCi)];
  const runner = admin.as(paused.token);
  const running = await Promise.all(
    [1, 2, 3].map(() => runner.startDownload(paused.url, { range: `bytes=${8 * MiB}-` })),
  );
  t.has(
    await eventually('it is in the monitor', async () =>
      (await activity('running')).find((item) => item.connections === 3),
    ),
    {
      id: paused.id,
      kind: 'transfer',
      principal: ci.name,
      object: 'large',
    },
  );

  t.equal((await ci.post(`${paused.statusUrl}/pause`)).body.state, 'paused');
  t.equal(outcome(await runner.get(paused.url)), '503 transfer_paused');
  t.equal((await otherCi.get(`${next.statusUrl}?waitSeconds=30`)).body.state, 'admitted');
  for (const res of running) await t.rejects(finished(res.resume()));

  t.has((await ci.post(`${paused.statusUrl}/resume`)).body, { state: 'queued', position: 1 });
  await otherCi.delete(next.statusUrl);
  t.has((await runner.get(`${paused.statusUrl}?waitSeconds=30`)).body, {
    state: 'admitted',
    expiresAt: paused.expiresAt,
  });
  t.equal((await runner.get(paused.url, { range: 'bytes=-5' })).status, 206);
});

t.test('admission checks the rights again', async (t) => {
  await cluster.limit(t, { maxDownloads: 1 });
  const holder = await holdSlot(t, ci);
  const fading = await member('ci');
  const waiting = await transfer(fading);
  await sql`update api_keys set expires_at = now() where id = ${fading.keyId}`;
  holder.destroy();
  t.has((await admin.get(`${waiting.statusUrl}?waitSeconds=30`)).body, {
    state: 'failed',
    error: { reason: 'token_expired' },
  });
});

t.test('a session queues for its slot, and keeps it between parts', async (t) => {
  await cluster.limit(t, { maxUploads: 1, admissionWaitSeconds: 0 });
  const bytes = randomBytes(3 * MiB);
  const [first, waiting] = [await openSession(ci, R, bytes), await openSession(otherCi, R, bytes)];
  t.same([first.upload.state, waiting.upload.state], ['reserved', 'queued']);
  t.ok(Date.parse(waiting.upload.expiresAt) > Date.now() + 86_400_000, 'waiting does not count as never starting');
  for (const index of [0, 1, 2]) {
    t.equal(outcome(await waiting.send(index)), '503 no_slot');
    t.equal(outcome(await first.send(index, { via: index % 2 ? ci : ci.via(second.url) })), '204');
  }
  await first.complete();
  await eventually('the next is admitted', async () => (await waiting.status()).state === 'reserved');
  t.equal((await (await waiting.sendAll()).complete()).status, 200);
});

t.test(
  'under overload in every class the queue stays bounded, and every waiter is served or told to come back',
  async (t) => {
    await cluster.limit(t, { maxDownloads: 2, maxQueued: 10, admissionWaitSeconds: 2 });
    const holders = [await holdSlot(t, ci), await holdSlot(t, ci)];
    const clients = [deploy, await member('interactive'), otherCi, await member('background')];
    const answers = [];
    const asked = Array.from({ length: 60 }, async (_, n) => {
      const client = n % 8 < 4 ? clients[n % 4] : clients[n % 4].via(second.url);
      answers.push(await client.get(`${R}/raw/medium`));
    });
    await eventually('the excess is refused', () => answers.length >= 50);
    t.same(new Set(answers.slice(0, 50).map(outcome)), new Set(['503 queue_full']));
    for (const holder of holders) holder.destroy();
    await Promise.all(asked);
    t.ok(answers.some(({ status }) => status === 200));
    t.ok(
      answers.every(({ status, headers, body }) => status === 200 || (body.code === 'busy' && headers['retry-after'])),
    );

    await admin.patch('/api/v1/admin/limits', { maxQueued: 1 });
    await Promise.all([holdSlot(t, ci), holdSlot(t, ci)]);
    t.equal((await transfer(ci)).state, 'queued');
    t.equal(
      outcome(await ci.post('/api/v1/transfers', { action: 'download', repository, path: 'large' })),
      '503 queue_full',
    );
    t.equal((await transfer(deploy)).state, 'queued', 'one principal cannot lock the others out');
    await admin.patch('/api/v1/admin/limits', { admissionWaitSeconds: 0 });
    t.equal(outcome(await deploy.get(`${R}/raw/medium`)), '503 no_slot');
  },
);

t.test('an admin sees the gateways, and can cut a request', async (t) => {
  const res = await holdSlot(t, ci.via(second.url));
  const [item] = await eventually('it is in the monitor', async () => {
    const running = await activity('running');
    return running.length === 1 && running[0].class === 'ci' && running[0].bytes !== '0' && running;
  });
  const gateways = await admin.all('/api/v1/admin/gateways', 1);
  t.same(
    gateways.map(({ state }) => state),
    ['up', 'up'],
  );
  t.match(
    gateways.find(({ id }) => id === item.gateways[0]),
    { name: second.url, downloads: 1 },
  );
  t.equal((await admin.delete(`/api/v1/admin/transfers/${item.id}`)).status, 204);
  await eventually('it is cut', () => second.inUse().streams === 0);
  await t.rejects(finished(res.resume()));
});

t.test('a busy principal gets a block of slots, which a lowered limit takes back', async (t) => {
  const busy = await member('ci');
  const counted = async () => {
    const groups = await sql`select g from slot_reports, jsonb_array_elements(groups) g`;
    return groups.reduce((sum, { g }) => sum + g.running, 0);
  };
  let isBusy = true;
  const answers = [];
  const asking = (async () => {
    while (isBusy) answers.push((await busy.get(`${R}/raw/medium`, { range: 'bytes=0-0' })).status);
  })();
  await eventually('control counts more slots than the one request', async () => (await counted()) > 1);
  expectSuccess(await admin.patch(`/api/v1/principals/${busy.name}`, { maxDownloads: 1 }));
  await eventually('the block has been returned', async () => (await counted()) <= 1);
  isBusy = false;
  await asking;
  t.same(new Set(answers), new Set([206]));

  await cluster.limit(t, { admissionWaitSeconds: 0 });
  await eventually('its slot is free', async () => (await counted()) === 0);
  await holdSlot(t, busy);
  t.equal(outcome(await busy.get(`${R}/raw/medium`)), '503 no_slot');
});
