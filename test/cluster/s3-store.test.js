import { randomBytes } from 'node:crypto';
import dns from 'node:dns';
import { once } from 'node:events';
import t from 'tap';
import { INDEX_BLOCK_BYTES } from '#shared/node/store/block-index.js';
import { openStore } from '#shared/node/store/index.js';
import { startS3Relay } from '#ops/drills/s3-relay.js';
import { eachAtOnce } from '#shared/each.js';
import { MiB } from '#shared/limits.js';
import { storeSetting } from '#shared/node/store-address.js';
import { startCluster } from '#test/cluster.js';
import { forwardProxy } from '#test/forward-proxy.js';
import { outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { s3Variables } from '#test/s3.js';
import { conformance, listed, newStore, read, write } from '#test/store-suite.js';

const relay = await startS3Relay(s3Variables().AWS_ENDPOINT_URL);
const relayed = () => ({ ...s3Variables(), AWS_ENDPOINT_URL: relay.url });
const cluster = await startCluster(t, relayed());
t.teardown(relay.stop);
t.afterEach(() => Object.assign(relay, { decide: () => undefined, fired: 0 }));

await conformance(t, s3Variables);

t.test('a listing goes on past a page of 1,000', async (t) => {
  const store = await newStore(s3Variables());
  const keys = [];
  await eachAtOnce(Array(1005).keys(), 8, async () => void keys.push((await write(store, Buffer.from('x'))).key));
  t.same(await listed(store, 400), keys.sort());
});

t.test('the bucket can be named in the host', async (t) => {
  // Not every resolver knows that all of .localhost is loopback.
  const { lookup } = dns;
  dns.lookup = (name, ...rest) => lookup(name.endsWith('.localhost') ? '127.0.0.1' : name, ...rest);
  t.teardown(() => (dns.lookup = lookup));
  // The cluster's gateway keeps looking at its store through the shared relay.
  const relay = await startS3Relay(s3Variables().AWS_ENDPOINT_URL);
  t.teardown(relay.stop);
  const hosts = new Set();
  relay.decide = ({ headers, url }) => void hosts.add(`${headers.host.split(':')[0]} ${url.startsWith('/sluice/')}`);
  const AWS_ENDPOINT_URL = relay.url.replace('127.0.0.1', 's3.localhost');
  const store = await newStore({ ...s3Variables(), AWS_ENDPOINT_URL, SLUICE_S3_ADDRESSING: 'virtual' });
  const segment = await write(store, Buffer.from('abc'));
  t.same([String(await read(store, [segment])), await listed(store)], ['abc', [segment.key]]);
  t.same([...hosts], ['sluice.s3.localhost false']);
});

t.test('refusals, lost answers, cuts and spoiled bodies are tried again', async (t) => {
  const store = await newStore(relayed());
  const bytes = randomBytes(17 * MiB);
  for (const mishap of [{ refuse: [503, 'SlowDown'] }, { cutAfter: 0 }, { cutAfter: 100_000 }, { spoil: true }]) {
    const seen = new Set();
    relay.decide = ({ method, url, headers }) => {
      const request = `${method} ${url} ${headers.range?.split('-')[1]}`;
      return !seen.has(request) && seen.add(request) ? mishap : undefined;
    };
    const segment = await write(store, bytes);
    t.ok((await read(store, [segment])).equals(bytes), JSON.stringify(mishap));
    await store.remove([segment.key]);
    t.same(await listed(store), []);
  }
  t.ok(relay.fired >= 16);
});

t.test('the next piece is asked for before this one ends, also across segments', async (t) => {
  const store = await newStore(relayed());
  const segments = [await write(store, randomBytes(2 * MiB)), await write(store, randomBytes(MiB))];
  const asked = [];
  relay.decide = ({ url }) => void asked.push(url.split('/').at(-1));
  const reader = store.read(segments.map((segment, n) => ({ ...segment, start: n * 2 * MiB })));
  const block = Buffer.alloc(64 * 1024);
  for (let position = 0; position < 2 * MiB; position += block.length) await reader.read(block, position);
  t.ok(await eventually('the second segment is asked for', () => asked.includes(segments[1].key)));
  await reader.close();
});

t.test('a range is read without asking for a byte beyond its last block', async (t) => {
  const raw = '/api/v1/repositories/releases/raw/long';
  const { bytes } = await cluster.admin.publishRandom(raw, 50 * MiB);
  const lasts = [];
  relay.decide = ({ url, headers }) => {
    const piece = Number(/\.(\d+)$/.exec(url)?.[1] ?? 0);
    if (headers.range) lasts.push(piece * 16 * MiB + Number(headers.range.split('-')[1]));
  };
  t.ok((await cluster.admin.get(raw, { range: `bytes=0-${20 * MiB}` })).bytes.equals(bytes.subarray(0, 20 * MiB + 1)));
  t.equal(Math.max(...lasts), 20 * MiB + INDEX_BLOCK_BYTES - 1);
});

t.test('a wrong key or bucket is an outage, never damage', async (t) => {
  const env = s3Variables();
  const { location } = await newStore(env);
  for (const wrong of [{ AWS_SECRET_ACCESS_KEY: 'wrong' }, { SLUICE_STORE: 's3://no-such-bucket' }]) {
    const store = await openStore({ ...location, address: storeSetting({ ...env, ...wrong }) });
    await t.rejects(read(store, [{ key: crypto.randomUUID(), size: 1 }]), { reason: 'store_unavailable' });
  }
  await t.rejects(cluster.addGateway({ AWS_SECRET_ACCESS_KEY: 'wrong' }), /Cannot use s3:.*SignatureDoesNotMatch/);
});

t.test('an upload that is in the store waits for its commit while the store is silent', async (t) => {
  const { admin } = cluster;
  const req = admin.open('PUT', '/api/v1/repositories/releases/raw/patient', {
    expect: '100-continue',
    'content-length': 1,
  });
  req.flushHeaders();
  await once(req, 'continue');
  let [isStored, looksSince] = [false, 0];
  relay.decide = ({ method, url }) => {
    isStored ||= method === 'PUT' && !url.endsWith('sluice-probe.txt');
    return url.endsWith('sluice-store.txt') && !(isStored && ++looksSince > 3)
      ? { refuse: [503, 'SlowDown'] }
      : undefined;
  };
  await eventually('the store counts as missing', async () => (await admin.get('/health/ready')).status === 503);
  t.equal((await req.end('x').response).resume().statusCode, 201);
});

t.test('a gateway that has not yet seen its store does not call it full', async (t) => {
  relay.decide = () => ({ delayMs: 500 });
  const starting = cluster.addGateway();
  const [, first] = await eventually('it has renewed', async () => {
    const rows = await cluster.sql`select free_bytes from gateways order by steady_since`;
    return rows.length === 2 && rows;
  });
  t.not(Number(first.free_bytes), 0);
  await (await starting).stop();
});

t.test('a full store refuses uploads and leaves nothing behind, while downloads go on', async (t) => {
  const { admin } = cluster;
  const raw = '/api/v1/repositories/releases/raw';
  const { bytes } = await admin.publishRandom(`${raw}/kept`, 40 * MiB);
  relay.decide = ({ method, url }) =>
    method === 'PUT' && url.endsWith('.1') ? { refuse: [403, 'QuotaExceeded'] } : undefined;
  t.equal(outcome(await admin.put(`${raw}/refused`, bytes)), '507 storage_full');
  t.ok((await admin.get(`${raw}/kept`)).bytes.equals(bytes));
  t.same(
    (await admin.get(`${raw}/kept`, { range: `bytes=${16 * MiB - 2}-${16 * MiB + 1}` })).bytes,
    bytes.subarray(16 * MiB - 2, 16 * MiB + 2),
  );
  await eventually('its pieces are swept', () => cluster.isTidy());
  t.same(await cluster.verify(), []);
  t.equal(cluster.gateway.inUse().files, 0);
});

t.test('a store behind a proxy is written and read through it', async (t) => {
  const proxy = await forwardProxy(t);
  const bytes = randomBytes(17 * MiB);
  for (const [exceptions, isProxied] of [
    ['', true],
    ['127.0.0.1', false],
  ]) {
    const gateway = await cluster.spawnGateway({ http_proxy: proxy.address, no_proxy: exceptions });
    const client = cluster.admin.via(gateway.url);
    const path = `/api/v1/repositories/releases/raw/proxied-${isProxied}`;
    t.equal((await client.put(path, bytes.fill(String(isProxied), 0, 5))).status, 201);
    t.ok((await client.get(path)).bytes.equals(bytes));
    await gateway.stop();
    const methods = proxy.seen.splice(0).flatMap(({ method, url }) => (url.endsWith('.1') ? method : []));
    t.same([...new Set(methods)], isProxied ? ['PUT', 'GET'] : []);
  }
});
