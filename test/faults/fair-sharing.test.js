import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { Client, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';

// Only who is held back is asserted here. The simulation and the benchmark judge the shares.
const LINK_BYTES_PER_SECOND = 4 * MiB;
const TICK_MS = 20;
const PATIENCE_MS = 120_000;

const cluster = await startCluster(t);
const { admin } = cluster;
const gateways = [cluster.gateway, await cluster.addGateway()];
const { R, name: repository } = await admin.repository();
const { bytes } = await admin.publishRandom(`${R}/raw/large`, 200 * MiB);

/** Proxies to both gateways, whose connections take turns at one rate in the slow direction. Gives their URLs. */
async function startLink(t, direction) {
  const pairs = [];
  let lastAt = performance.now();
  const timer = setInterval(() => {
    let allowance = (LINK_BYTES_PER_SECOND * Math.min(200, performance.now() - lastAt)) / 1000;
    lastAt = performance.now();
    for (let idle = 0; allowance > 0 && idle < pairs.length; pairs.push(pairs.shift())) {
      const [from, to] = pairs[0];
      const chunk = to.writableNeedDrain ? null : from.read(Math.min(4096, from.readableLength));
      idle = chunk ? 0 : idle + 1;
      allowance -= chunk?.length ?? 0;
      if (chunk) to.write(chunk);
    }
  }, TICK_MS);
  const servers = gateways.map(({ url }) =>
    createServer((near) => {
      const far = connect(new URL(url).port, '127.0.0.1').on('error', () => undefined);
      near.on('error', () => undefined);
      const [from, to] = direction === 'download' ? [far, near] : [near, far];
      to.pipe(from);
      pairs.push([from, to]);
    }).listen(0, '127.0.0.1'),
  );
  await Promise.all(servers.map((server) => once(server, 'listening')));
  t.teardown(() => {
    clearInterval(timer);
    for (const socket of pairs.flat()) socket.destroy();
    for (const server of servers) server.close();
  });
  return servers.map((server) => `http://127.0.0.1:${server.address().port}`);
}

/** Starts a principal's connections through the link. Each download's bytes are compared as they come. */
async function start(t, urls, direction, count) {
  const { name, token } = await admin.principal([{ repository, actions: ['read', 'upload'] }]);
  const requests = Array.from({ length: count }, (_, index) => {
    const client = new Client(urls[index % 2], token);
    if (direction === 'upload') {
      const req = client.open('PUT', `${R}/raw/${uniqueName('file')}`, { 'content-length': bytes.length });
      req.response.catch(() => undefined);
      return req.on('error', () => undefined).end(bytes);
    }
    const req = client.open('GET', `${R}/raw/large`).end();
    let position = 0;
    const compare = (chunk) => chunk.equals(bytes.subarray(position, (position += chunk.length))) || t.fail('bytes');
    req.response.then((res) => res.on('data', compare).on('error', () => undefined));
    return req;
  });
  const stop = () => requests.forEach((req) => req.destroy());
  t.teardown(stop);
  return { name, stop };
}

async function heldBack() {
  const items = await admin.all('/api/v1/admin/transfers');
  return [...new Set(items.filter((item) => item.heldBack).map((item) => item.principal))];
}

async function heldToInMetrics({ url }, direction) {
  const text = (await admin.via(url).get('/metrics')).bytes.toString();
  return Number(new RegExp(`^sluice_held_to_bytes_per_second\\{.*"${direction}".*\\} (\\d+)`, 'm').exec(text)[1]);
}

async function contest(t, direction) {
  const urls = await startLink(t, direction);
  const crowd = await start(t, urls, direction, 8);
  const one = await start(t, urls, direction, 1);
  const isHeld = async () => (await heldBack()).includes(crowd.name);
  await eventually('the crowd is held back', isHeld, PATIENCE_MS);
  return { crowd, one, isHeld };
}

for (const [direction, field] of Object.entries({
  download: 'heldToDownloadBytesPerSecond',
  upload: 'heldToUploadBytesPerSecond',
})) {
  t.test(`a crowd of ${direction}s is held back on both gateways, and admins can see that`, async (t) => {
    await contest(t, direction);
    const rates = await eventually(
      'both gateways show it',
      async () => {
        const shown = (await admin.all('/api/v1/admin/gateways')).map((gateway) => Number(gateway[field]));
        const scraped = await Promise.all(gateways.map((gateway) => heldToInMetrics(gateway, direction)));
        return [...shown, ...scraped].every((rate) => rate > 0) && shown;
      },
      PATIENCE_MS,
    );
    t.equal(rates.length, 2);
  });
}

t.test('when it is switched off, the limits end and control keeps no reports', async (t) => {
  await contest(t, 'download');
  await cluster.limit(t, { fairSharing: false });
  await eventually('nobody is held back', async () => (await heldBack()).length === 0);
  await cluster.sql`truncate fair_sharing`;
  const moved = async () => (await admin.all('/api/v1/admin/transfers')).reduce((sum, item) => sum + +item.bytes, 0);
  const before = await moved();
  await eventually('seconds of traffic have passed', async () => (await moved()) > before + 2 * LINK_BYTES_PER_SECOND);
  t.same(await cluster.sql`select from fair_sharing`, []);
  t.same(await heldBack(), []);
});
