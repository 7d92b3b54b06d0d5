import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { outcome, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { sampleRequests } from '#test/samples.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;

/** What repeating must leave alone: every table, but for the count of commits, and what time and the sweeper change. */
async function catalog() {
  await eventually('nothing is under way', async () => {
    const busy =
      await sql`select from jobs where state in ('queued', 'running') union all select from segments where state in ('writing', 'deleting')
      union all select from verifications where finished_at is null`;
    return busy.length === 0;
  });
  const tables =
    await sql`select relname from pg_class where relkind = 'r' and relpersistence = 'p' and relnamespace = 'public'::regnamespace
      and relname <> 'committers'`;
  const rows = tables.map(async ({ relname }) => [
    relname,
    (
      await sql`select to_jsonb(t) - 'last_used_at' - 'last_downloaded_at' - 'reindex_after' as row from ${sql(relname)} t order by 1`
    ).map(({ row }) => row),
  ]);
  return Object.fromEntries(await Promise.all(rows));
}

const USE_UP_THEIR_CREDENTIAL = new Set(['logOut', 'finishSso']);

t.test('every operation does on a repeat what the OpenAPI document says', async (t) => {
  for await (const { id, described, method, path, body, headers } of sampleRequests(cluster)) {
    const saves = described['x-repeat'] === 'saved-result';
    t.equal(
      described.parameters?.some(({ name }) => name === 'Idempotency-Key') ?? false,
      saves,
      `${id}: ${described['x-repeat']}`,
    );
    const send = () => admin.send(method, path, body, { ...headers, ...(saves && { 'idempotency-key': id }) });
    const first = await send();
    t.ok(first.status < 300, `${id}: ${outcome(first)}`);
    const before = await catalog();
    const second = await send();
    if (saves) t.same([second.status, second.body], [first.status, first.body]);
    else
      t.ok(
        second.status < 300 || (method === 'DELETE' && second.status === 404) || USE_UP_THEIR_CREDENTIAL.has(id),
        `${id} again: ${outcome(second)}`,
      );
    const after = await catalog();
    // Signing in again gives one more brief credential, and says so in the audit log.
    if (described.security.length === 0) for (const table of ['api_keys', 'audit']) after[table] = before[table];
    // A report's time shows that its host is alive.
    for (const host of [...before.hosts, ...after.hosts]) delete host.reported_at;
    t.same(after, before, `${id} changes nothing the second time`);
  }
});

t.test('duplicates that arrive together get one result', async (t) => {
  const create = () => admin.post('/api/v1/principals/admin/keys', { name: 'once' }, { 'idempotency-key': 'together' });
  const answers = await Promise.all(Array.from({ length: 8 }, create));
  t.equal(new Set(answers.map(({ status, text }) => `${status} ${text}`)).size, 1);
  t.equal((await admin.all('/api/v1/principals/admin/keys')).filter(({ name }) => name === 'once').length, 1);
});

t.test('a key belongs to one request of one principal, and a failure does not spend it', async (t) => {
  const key = { 'idempotency-key': 'shared' };
  const name = uniqueName('repo');
  t.equal(outcome(await admin.post('/api/v1/repositories', { name: 'releases' }, key)), '409 name_taken');
  t.equal(outcome(await admin.post('/api/v1/repositories', { name, quotaBytes: 5 }, key)), '201');
  t.equal(outcome(await admin.post('/api/v1/repositories', { quotaBytes: '5', name }, key)), '201');
  t.equal(outcome(await admin.post('/api/v1/repositories', { name, quotaBytes: 6 }, key)), '409 idempotency_mismatch');
  const another = await admin.principal([], { admin: true });
  t.equal(outcome(await another.post('/api/v1/repositories', { name, quotaBytes: 5 }, key)), '409 name_taken');
});

t.test('a saved result lasts seven days', async (t) => {
  const create = async () =>
    (await admin.post('/api/v1/principals/admin/keys', {}, { 'idempotency-key': 'aging' })).body.id;
  const first = await create();
  const age = async (hours) => {
    await sql`update saved_results set created_at = now() - make_interval(hours => ${hours})`;
    await cluster.stopControl();
    await cluster.startControl();
  };
  await age(7 * 24 - 1);
  t.equal(await create(), first);
  await age(7 * 24 + 1);
  await eventually('it is forgotten', async () => (await create()) !== first);
});
