import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { Database } from '#control/platform/database.js';
import { MiB } from '#shared/limits.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { cuttableLink } from '#test/database-faults.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { primaryAndStandby } from '#test/replication.js';

const RAW = '/api/v1/repositories/releases/raw';

/** Control reaches the primary over a link that can be cut. `elsewhere` writes as another control would. */
async function setUp(t, { isSynchronous = true } = {}) {
  const { primary, standby } = await primaryAndStandby(t);
  const setNames = async (names) => {
    await primary.sql.unsafe(`alter system set synchronous_standby_names = '${names}'`);
    await primary.sql`select pg_reload_conf()`;
  };
  if (!isSynchronous) await setNames('');
  const link = await cuttableLink(t, primary.port);
  const reach = () => `postgres://sluice@127.0.0.1:${link.port},127.0.0.1:${standby.port}/postgres`;
  const cluster = await startCluster(t, {}, { reach, database: { url: primary.url, stop: () => undefined } });
  const other = new Database({ url: primary.url });
  t.teardown(() => other.close());
  const leases = async () => (await standby.sql`select from standby_leases`).length;
  if (isSynchronous) await eventually('the standby is leased', leases);
  const { admin } = cluster;
  expectSuccess(await admin.put(`${RAW}/name`, 'old'));
  const { secret: token, id } = expectSuccess(await admin.post('/api/v1/principals/admin/keys', {}));
  const revokeElsewhere = () => other.change('test', ({ sql }) => sql`delete from api_keys where id = ${id}`);
  const served = () => eventually('downloads are back', async () => (await admin.get(`${RAW}/name`)).status === 200);
  // No other control runs here, which would end a transaction that the cut has left open.
  async function cutOff() {
    link.cut();
    await primary.sql`select pg_terminate_backend(pid, 10000) from pg_stat_activity where application_name ~ 'writes|leases'`;
  }
  return {
    primary,
    standby,
    link,
    cutOff,
    cluster,
    admin,
    setNames,
    leases,
    doomed: admin.as(token),
    revokeElsewhere,
    served,
  };
}

t.test('with the primary dead, downloads go on, see the last writes, and keep to the slots', async (t) => {
  const { primary, standby, cluster, admin, doomed, revokeElsewhere, served } = await setUp(t);
  const sluice = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token });
  writeFileSync(join(sluice.home, 'a'), 'a');
  await sluice.json(['pack', sluice.home, '--name', 'app', '--version', '1.0.0', '-o', 'made']);
  await sluice.json(['publish', 'made', 'releases']);
  await sluice.json(['stage', 'put', 'releases:app@1.0.0', 'prod']);
  const large = randomBytes(24 * MiB);
  expectSuccess(await admin.put(`${RAW}/large`, large));
  expectSuccess(await admin.patch('/api/v1/admin/limits', { maxDownloads: 1 }));
  expectSuccess(await admin.get('/health/ready'));
  const [{ sequence }] = await cluster.sql`select sequence from gateways`;
  await eventually(
    'the gateway knows',
    async () => (await cluster.sql`select from gateways where sequence > ${Number(sequence) + 1}`).length,
  );
  expectSuccess(await admin.put(`${RAW}/name`, 'new'));
  await revokeElsewhere();
  await primary.stop();

  await served();
  t.equal((await admin.get(`${RAW}/name`)).text, 'new');
  t.equal((await admin.get(`${RAW}/name?revision=1`)).text, 'old');
  t.equal(outcome(await doomed.get(`${RAW}/name`)), '401 credential_invalid');
  t.equal(outcome(await admin.get(`${RAW}/absent`)), '404 artifact_not_found');
  t.equal((await admin.put(`${RAW}/name`, 'refused')).status, 503);
  t.equal((await admin.get(`${RAW}/large`, { range: 'bytes=5-' })).status, 503, 'a blind resume cannot be judged');
  const running = await admin.startDownload(`${RAW}/large`);
  t.equal(running.statusCode, 200);
  t.equal((await admin.get(`${RAW}/large`)).status, 503, 'the one slot is taken');
  running.destroy();

  t.equal((await sluice.run(['put', '-', 'releases/other', '--attempts', '1'], { input: 'x' })).status, 7);
  for (const command of ['get releases/name', 'fetch releases app', 'install releases app --stage prod --to app'])
    t.has(await sluice.run([...command.split(' '), '--attempts', '1']), { status: 0 }, command);
  t.equal((await doomed.get('/api/v1/repositories/releases/asset?path=name')).status, 401);
  t.equal((await sluice.run(['status'])).status, 7);
  const commands = [
    ['ls', 'releases'],
    ['repo', 'create', 'later'],
    ['put', 'name', 'releases/other'],
  ].map((args) => sluice.start(args));
  const notes = commands.map(({ child }) => new Promise((resolve) => child.stderr.once('data', resolve)));
  t.match(await Promise.all(notes), Array(3).fill(/Waiting up to/));
  await standby.sql`select pg_promote()`;
  for (const { done } of commands) t.has(await done, { status: 0 }, 'the command rides out the failover');

  await eventually('the download is recorded', async () => (await standby.sql`select from named_downloads`).length);
  expectSuccess(await admin.put(`${RAW}/large`, randomBytes(MiB)));
  t.equal(
    (await admin.get(`${RAW}/large`, { range: 'bytes=5-' })).status,
    412,
    'so it is not continued with other bytes',
  );
});

t.test('a control that is cut off sees what others write, or answers 503', async (t) => {
  const { standby, link, cutOff, admin, doomed, revokeElsewhere, served } = await setUp(t);
  await cutOff();
  await served();
  t.equal((await doomed.get(`${RAW}/name`)).text, 'old');

  await standby.sql`select pg_wal_replay_pause()`;
  await eventually(
    'replay has paused',
    async () => (await standby.sql`select where pg_get_wal_replay_pause_state() = 'paused'`).length,
  );
  await revokeElsewhere();
  t.equal((await doomed.get(`${RAW}/name`)).status, 503, 'the standby has the revocation, and does not show it');
  await standby.sql`select pg_wal_replay_resume()`;
  await served();
  t.equal(outcome(await doomed.get(`${RAW}/name`)), '401 credential_invalid');

  await standby.stop();
  await standby.start();
  t.equal((await admin.get(`${RAW}/name`)).status, 503, 'a standby that has restarted may not have replayed all');
  link.mend();
});

t.test('a primary that gives up its standby acknowledges nothing while another control may read there', async (t) => {
  const { primary, standby, link, cutOff, admin, setNames, doomed, revokeElsewhere, served } = await setUp(t);
  await cutOff();
  await standby.sql`alter system set primary_conninfo = ''`;
  await standby.sql`select pg_reload_conf()`;
  await eventually(
    'the standby has left',
    async () => (await primary.sql`select from pg_stat_replication`).length === 0,
  );
  await setNames('');
  await t.rejects(revokeElsewhere(), { reason: 'database_unavailable' });

  link.mend();
  await eventually('the lease is given up', async () => (await primary.sql`select from standby_leases`).length === 0);
  await t.resolves(revokeElsewhere());
  await served();
  await primary.stop();
  for (const client of [admin, doomed]) t.equal((await client.get(`${RAW}/name`)).status, 503);
});

t.test('a log that ends within a record is read, once recovery has shown that it has no more', async (t) => {
  const { primary, standby, admin, served } = await setUp(t);
  await standby.sql`alter system set wal_retrieve_retry_interval = '1s'`;
  await standby.sql`select pg_reload_conf()`;
  // The log's writer flushes whole pages, and nothing commits after this record.
  const lock = await primary.sql.reserve();
  await lock`begin`;
  await lock`lock installation, standby_leases in exclusive mode`;
  await lock`select pg_logical_emit_message(true, 'test', repeat('x', 20000))`;
  await eventually(
    'a part has arrived',
    async () => (await standby.sql`select where pg_last_wal_receive_lsn() - pg_last_wal_replay_lsn() > 8192`).length,
  );
  await primary.stop();
  await t.resolves(served());
  t.equal((await standby.sql`select where pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()`).length, 1);
  t.equal((await admin.get(`${RAW}/name`)).text, 'old');
});

t.test('an asynchronous standby is never read', async (t) => {
  const { primary, admin, leases } = await setUp(t, { isSynchronous: false });
  t.equal(await leases(), 0);
  await primary.stop();
  t.equal((await admin.get(`${RAW}/name`)).status, 503);
});

t.test('a control that is cut off within a statement does not keep the write lock', async (t) => {
  const { primary, admin } = await setUp(t, { isSynchronous: false });
  const link = await cuttableLink(t, primary.port);
  const lost = new Database({ url: `postgres://sluice@127.0.0.1:${link.port}/postgres` });
  t.teardown(() => lost.close(0));
  await new Promise((resolve) => {
    const change = lost.change('test', async ({ sql }) => {
      link.cutReplies();
      resolve();
      // The driver asks for the types of a new statement's values before it sends them.
      await sql`insert into repositories (name) values (${'lost'})`;
    });
    change.catch(() => undefined);
  });
  await eventually(
    'the database waits for the rest of the statement',
    async () =>
      (await primary.sql`select from pg_stat_activity where (state, wait_event) = ('active', 'ClientRead')`).length,
  );
  await eventually('writes are back', async () => (await admin.put(`${RAW}/name`, 'new')).status === 201);
  t.equal((await admin.get('/api/v1/repositories/lost')).status, 404);
});
