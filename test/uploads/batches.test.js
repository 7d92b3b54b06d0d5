import { randomUUID } from 'node:crypto';
import fc from 'fast-check';
import t from 'tap';
import { slicesOf } from '#control/publishing/uploads/batches.js';
import { CLUSTER_SECRET_HEADER, PROTOCOL, PROTOCOL_HEADER } from '#shared/internal/call.js';
import { beginWrites, commitWrites } from '#shared/internal/writes.js';
import { GiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess, sha256 } from '#test/http.js';
import { holds } from '#test/property.js';

const cluster = await startCluster(t);
const { sql } = cluster;
const total = (weights) => weights.reduce((sum, weight) => sum + weight, 0);

/** Publishes empty files in one batch, as a gateway would. Gives the outcome of each. */
async function publishTogether(paths, properties) {
  const ask = async ({ path }, items) =>
    expectSuccess(
      await new Client(cluster.env.SLUICE_CONTROL_URL).post(path, items, {
        [CLUSTER_SECRET_HEADER]: cluster.env.SLUICE_CLUSTER_SECRET,
        [PROTOCOL_HEADER]: PROTOCOL,
      }),
    );
  const [{ id: gateway }] = await sql`select id from gateways`;
  const client = { credential: cluster.token, address: '127.0.0.1', requestId: 'batch' };
  const items = paths.map((path) => {
    const [key, target] = [randomUUID(), { kind: 'asset', path }];
    return {
      ...{ client, repository: 'releases', conditions: {}, properties, target, size: 0 },
      registration: { key, gateway, sequence: 2 ** 30, freeBytes: 100 * GiB },
      content: { name: target, blob: { id: key, size: 0, sha256: sha256(''), layout: 'single' } },
    };
  });
  await ask(beginWrites, items);
  return (await ask(commitWrites, items)).map(({ value, failure }) => value?.outcome ?? failure.reason);
}

t.test('slices keep the order, and only a single item makes one too heavy', (t) =>
  holds(t, [fc.array(fc.nat(30)), fc.nat(40)], (weights, most) => {
    const slices = slicesOf(weights, (weight) => weight, most);
    return (
      String(slices.flat()) === String(weights) &&
      slices.every((slice) => slice.length === 1 || (slice.length > 1 && total(slice) <= most)) &&
      slices.slice(1).every(([first], index) => total(slices[index]) + first > most)
    );
  }),
);

t.test('small files share a transaction, and a batch with large metadata takes several', async (t) => {
  const paths = (folder) => Array.from({ length: 32 }, (_, index) => `${folder}/${index}`);
  await publishTogether(paths('small'));
  await publishTogether(paths('large'), { metadata: { text: 'x'.repeat(60_000) } });
  const rows = await sql`
    select count(*)::int as files, count(distinct xmin::text)::int as transactions from artifacts
    group by split_part(path, '/', 1) order by 2`;
  t.same(
    [...rows],
    [
      { files: 32, transactions: 1 },
      { files: 32, transactions: 4 },
    ],
  );
});

t.test('an item that the database refuses fails alone, and is logged', async (t) => {
  await sql`alter table artifacts add check (path <> 'refused')`;
  const outcomes = await publishTogether(['a', 'b', 'refused', 'c', 'd']);
  t.same(outcomes, ['created', 'created', 'unexpected', 'created', 'created']);
  t.match(
    cluster.logs.findLast(({ msg }) => msg === 'a write failed'),
    { err: { code: '23514' } },
  );
});
