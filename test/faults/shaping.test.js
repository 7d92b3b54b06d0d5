import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { finished } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { KiB, MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome, sha256, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { openSession } from '#test/sessions.js';
import { upack } from '#test/zip.js';

// Only upper bounds are put on rates, since a busy machine cannot break those. The benchmark measures the rest.
const CAP = 4 * MiB;
const BURST_SECONDS = 0.05;

const cluster = await startCluster(t, { SLUICE_UPLOAD_IDLE_TIMEOUT_MS: '1000', SLUICE_UPLOAD_DEADLINE_MS: '1000' });
const { admin, sql } = cluster;
const second = await cluster.addGateway();
const { R, name: repository } = await admin.repository();
const LARGE = `${R}/raw/large`;
const large = await admin.publishRandom(LARGE, 48 * MiB);
const medium = await admin.publishRandom(`${R}/raw/medium`, 2 * MiB);
const small = await admin.publishRandom(`${R}/raw/small`, 200 * KiB);
await admin.publishRandom(`${R}/raw/empty`, 0);

const member = (settings) => admin.principal([{ repository, actions: ['read', 'upload'] }], settings);
const gateways = () => admin.all('/api/v1/admin/gateways');
const leased = async (direction) => (await gateways()).map((row) => row[`leased${direction}BytesPerSecond`]);

/** Waits until every gateway has confirmed that it holds only leases of the present settings. */
async function settle() {
  const [{ now }] = await sql`select clock_timestamp() as now`;
  const renewals = () => sql`
    select gateway_id, sequence from bandwidth_leases
    where renewed_at > ${now} and gateway_id in (select id from gateways)`;
  const count = (await gateways()).length;
  const first = await eventually('all have renewed', async () => {
    const rows = await renewals();
    return rows.length === count && new Map(rows.map((row) => [row.gateway_id, Number(row.sequence)]));
  });
  await eventually('and again', async () =>
    (await renewals()).every((row) => row.sequence > first.get(row.gateway_id)),
  );
}

async function cap(t, limits) {
  await cluster.limit(t, limits);
  await settle();
}

function floorsAreHeld() {
  return eventually('every gateway holds a floor', async () => {
    const rows = await sql`select held, granted from bandwidth_leases where gateway_id in (select id from gateways)`;
    return rows.every(
      ({ held, granted }) => held.download?.floor > CAP / 400 && granted.leases.download.floor > CAP / 400,
    );
  });
}

/** A download that is read as fast as it comes, until the test ends. */
async function pull(t, client) {
  const res = await client.startDownload(LARGE);
  const reader = { bytes: 0, res };
  res.on('data', (chunk) => (reader.bytes += chunk.length)).on('error', () => undefined);
  t.teardown(() => res.destroy());
  return reader;
}

const movesOn = (reader, bytes = 1) => {
  const target = reader.bytes + bytes;
  return eventually(`${bytes} more bytes have come`, () => reader.bytes >= target);
};

/** Fails if `work` moves the bytes that it reports faster than `rate` allows. */
async function expectAtMost(t, rate, message, work) {
  const startedAt = performance.now();
  const bytes = await work();
  const allowed = Math.round(rate * ((performance.now() - startedAt) / 1000 + BURST_SECONDS));
  t.ok(bytes <= allowed, `${message}: ${bytes} bytes of ${allowed} allowed`);
}

async function fetchAll(clients, { artifact }) {
  const answers = await Promise.all(clients.map((client) => client.get(`${R}/raw/${artifact.path}`)));
  if (answers.some(({ bytes }) => sha256(bytes) !== artifact.sha256)) throw new Error('Wrong bytes came');
  return clients.length * Number(artifact.size);
}

async function putAll(clients, size) {
  const bytes = randomBytes(size);
  const answers = await Promise.all(clients.map((client) => client.put(`${R}/raw/${uniqueName('file')}`, bytes)));
  if (answers.some((answer) => expectSuccess(answer).sha256 !== sha256(bytes))) throw new Error('Wrong bytes went');
  return clients.length * size;
}

const onBoth = (client) => [client, client.via(second.url)];

/** A gateway whose way to control can be cut. */
async function addGatewayOnLink(t) {
  const { hostname: host, port } = new URL(cluster.env.SLUICE_CONTROL_URL);
  const sockets = new Set();
  let isUp = true;
  const link = createServer((near) => {
    if (!isUp) return near.destroy();
    const far = connect({ host, port });
    for (const socket of [near, far]) sockets.add(socket.on('error', () => undefined));
    near.pipe(far).pipe(near);
  }).listen(0, '127.0.0.1');
  await once(link, 'listening');
  const gateway = await cluster.addGateway({ SLUICE_CONTROL_URL: `http://127.0.0.1:${link.address().port}` });
  function setUp(up) {
    isUp = up;
    if (!up) for (const socket of sockets) socket.destroy();
  }
  t.teardown(async () => {
    setUp(true);
    await gateway.stop();
    setUp(false);
    link.close();
  });
  return { url: gateway.url, setUp };
}

t.test('with no cap, nothing is leased or written', async (t) => {
  await fetchAll(onBoth(admin), medium);
  t.same(await leased('Download'), [null, null]);
  t.same(await sql`select from bandwidth_leases`, []);
});

t.test('each cap holds over both gateways, and the bytes stay right', async (t) => {
  await cap(t, { downloadBytesPerSecond: CAP, uploadBytesPerSecond: CAP / 2 });
  await expectAtMost(t, CAP, 'downloads', () => fetchAll(onBoth(admin), medium));
  await expectAtMost(t, CAP, 'cached files', () => fetchAll(Array(8).fill(onBoth(admin)).flat(), small));
  await expectAtMost(t, CAP / 2, 'uploads', () => putAll(onBoth(admin), MiB));
  const rates = (await leased('Download')).map(Number);
  t.ok(rates.every((rate) => rate > 0) && rates[0] + rates[1] <= CAP + 1, `the gateways show their leases: ${rates}`);

  t.equal((await admin.get(`${R}/raw/empty`)).status, 200);
  const ranges = await Promise.all(
    Array.from({ length: 8 }, () => admin.get(`${R}/raw/small`, { range: 'bytes=7-150000' })),
  );
  t.ok(ranges.every(({ bytes }) => bytes.equals(small.bytes.subarray(7, 150_001))));
});

t.test('a combined cap holds over both directions', async (t) => {
  await cap(t, { totalBytesPerSecond: CAP });
  await expectAtMost(t, CAP, 'together', async () => {
    const [down, up] = await Promise.all([fetchAll([admin], medium), putAll(onBoth(admin), MiB)]);
    return down + up;
  });
});

t.test("a gateway's cap holds", async (t) => {
  await cap(t, { gatewayBytesPerSecond: CAP });
  await expectAtMost(t, CAP, 'on one', () => fetchAll([admin, admin], medium));
});

t.test('a ceiling holds over all gateways with no cluster cap', async (t) => {
  const limited = await member({ downloadBytesPerSecond: CAP, uploadBytesPerSecond: CAP / 2 });
  t.teardown(() => admin.delete(`/api/v1/principals/${limited.name}`));
  await settle();
  await expectAtMost(t, CAP, 'downloads', () => fetchAll(onBoth(limited), medium));
  await expectAtMost(t, CAP / 2, 'uploads', () => putAll(onBoth(limited), MiB));

  await admin.patch(`/api/v1/principals/${limited.name}`, { downloadBytesPerSecond: KiB });
  await settle();
  const crawling = await pull(t, limited);
  await fetchAll([admin], large);
  t.ok(crawling.bytes < MiB, 'and holds nobody else back');
});

t.test('large blocks keep to a high cap', async (t) => {
  await cap(t, { downloadBytesPerSecond: 120 * MiB });
  await expectAtMost(t, 120 * MiB, 'two at once', () => fetchAll([admin, admin], large));
});

t.test('a change of the cap binds a running download', async (t) => {
  await cap(t, { downloadBytesPerSecond: CAP });
  const reader = await pull(t, admin);
  await movesOn(reader, MiB);
  await cap(t, { downloadBytesPerSecond: 64 * KiB });
  await expectAtMost(t, 64 * KiB, 'lowered', async () => {
    const before = reader.bytes;
    await movesOn(reader, 64 * KiB);
    // What was on its way when the count began.
    return reader.bytes - before - 16 * KiB;
  });
  await admin.patch('/api/v1/admin/limits', { downloadBytesPerSecond: null });
  await finished(reader.res);
  t.equal(reader.bytes, large.bytes.length, 'lifted');
});

t.test('weights decide who gets more, and connections do not', async (t) => {
  await cap(t, { downloadBytesPerSecond: CAP });
  const [deploy, ci] = [await member({ class: 'deploy' }), await member({ class: 'ci' })];
  const crowd = await Promise.all(Array.from({ length: 8 }, (_, index) => pull(t, onBoth(ci)[index % 2])));
  const one = await pull(t, deploy);
  await settle();
  const ofCrowd = () => crowd.reduce((sum, { bytes }) => sum + bytes, 0);
  const before = ofCrowd();
  await movesOn(one, CAP);
  t.ok(ofCrowd() - before < CAP, `the crowd got ${((ofCrowd() - before) / CAP).toFixed(2)} as much`);
});

t.test('a PUT that shaping slows does not time out', async (t) => {
  await cap(t, { uploadBytesPerSecond: 48 * KiB });
  await expectAtMost(t, 48 * KiB, 'each chunk waits longer than a sender may', () => putAll([admin], 130 * KiB));
});

t.test("Sluice's own reading counts as downloads", async (t) => {
  await cap(t, { downloadBytesPerSecond: 2 * MiB });
  const session = await (await openSession(admin, R, randomBytes(2 * MiB))).sendAll();
  await expectAtMost(t, 2 * MiB, 'verification', async () => Number(expectSuccess(await session.complete()).size));

  await cap(t, { downloadBytesPerSecond: 300 });
  const bytes = upack({ name: 'shaped', version: '1.0.0' });
  await expectAtMost(t, 300, 'an archive check', async () =>
    Number(expectSuccess(await admin.put(`${R}/packages/content`, bytes)).size),
  );
});

t.test('streams that wait hold no block, and end when they are aborted or revoked', async (t) => {
  await cap(t, { downloadBytesPerSecond: 1, uploadBytesPerSecond: 1 });
  const agent = await member();
  const { inUse } = cluster.gateway;
  const begin = () => [
    agent.open('GET', LARGE).end(),
    agent.open('GET', `${R}/raw/small`).end(),
    agent.open('PUT', `${R}/raw/never`).end(randomBytes(KiB)),
    agent.open('PUT', `${R}/raw/never`).end(randomBytes(100 * KiB)),
  ];
  const streamsAre = (count) => eventually(`${count} streams are open`, () => inUse().streams === count);

  const aborted = begin();
  await streamsAre(4);
  t.equal(inUse().buffers, 0);
  for (const req of aborted) req.destroy();
  await streamsAre(0);

  const revoked = begin();
  await streamsAre(4);
  await admin.delete(`/api/v1/keys/${agent.keyId}`);
  await streamsAre(0);
  const { statusCode: status, headers } = await revoked[2].response;
  t.equal(outcome({ status, headers }), '401 credential_invalid');
  await eventually('their demand is forgotten', async () => {
    const rows = await sql`select demand from bandwidth_leases where demand is not null`;
    return rows.every(({ demand }) => demand.download.length + demand.upload.length === 0);
  });
  t.same(inUse(), { buffers: 0, files: 0, streams: 0 });
});

t.test('a gateway that is cut off trickles, never breaks the cap, and recovers', async (t) => {
  const remote = await addGatewayOnLink(t);
  await cap(t, { downloadBytesPerSecond: CAP });
  await floorsAreHeld();
  await expectAtMost(t, CAP, 'through it all', async () => {
    const stranded = await pull(t, admin.via(remote.url));
    await movesOn(stranded, MiB);
    remote.setUp(false);
    const other = await pull(t, admin);
    await movesOn(other, 2 * CAP);
    await expectAtMost(t, CAP / 100, 'at the floor', async () => {
      const before = stranded.bytes;
      await movesOn(stranded, 8 * KiB);
      return stranded.bytes - before - 4 * KiB;
    });
    other.res.destroy();
    remote.setUp(true);
    await movesOn(stranded, CAP);
    return stranded.bytes + other.bytes;
  });
});

t.test('a gateway that stops returns its lease', async (t) => {
  await cluster.limit(t, { downloadBytesPerSecond: CAP });
  const leaving = await cluster.addGateway();
  await pull(t, admin.via(leaving.url));
  await floorsAreHeld();
  const { id } = await eventually('it is listed', async () =>
    (await gateways()).find(({ name }) => name.includes(leaving.url)),
  );
  await leaving.stop();
  const [row] = await sql`select demand, held, granted from bandwidth_leases where gateway_id = ${id}`;
  t.same([row.demand, row.held, row.granted.leases], [null, {}, {}]);
});

t.test('streams trickle while control is down, and recover with a new ledger', async (t) => {
  await cap(t, { downloadBytesPerSecond: CAP });
  await expectAtMost(t, CAP, 'through it all', async () => {
    const readers = await Promise.all(onBoth(admin).map((client) => pull(t, client)));
    await floorsAreHeld();
    await cluster.stopControl();
    await sql`truncate bandwidth_ledger, bandwidth_leases`;
    // The life of a lease.
    await sleep(3000);
    await Promise.all(readers.map((reader) => movesOn(reader, 8 * KiB)));
    await cluster.startControl();
    await Promise.all(readers.map((reader) => movesOn(reader, 2 * MiB)));
    return readers[0].bytes + readers[1].bytes;
  });
});
