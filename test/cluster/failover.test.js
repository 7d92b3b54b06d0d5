import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { Database } from '#control/platform/database.js';
import { standbysNeeded } from '#control/platform/primary.js';
import { startControl } from '#control/start.js';
import { createLogger } from '#shared/node/log.js';
import { controlSettings } from '#shared/node/settings.js';
import { startCluster } from '#test/cluster.js';
import { outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { primaryAndStandby } from '#test/replication.js';

const RAW = '/api/v1/repositories/releases/raw';
const { primary, standby } = await primaryAndStandby(t);
const url = `postgres://sluice@127.0.0.1:${standby.port},127.0.0.1:${primary.port}/postgres`;
const cluster = await startCluster(t, {}, { database: { url, stop: () => undefined } });
const { admin } = cluster;
const anotherControl = (env) =>
  startControl(controlSettings({ ...cluster.env, ...env }, '127.0.0.1:0'), createLogger('control', 'silent'));
const metrics = async () => (await admin.get('/metrics')).text;

t.test('the number of standbys is read as PostgreSQL reads it', async (t) => {
  const lists = { '': 0, '*': 1, 'a,b': 1, '"2nd"': 1, '2 (a,b,c)': 2, 'FIRST 2 (a, b)': 2, 'any 3(*)': 3 };
  t.same(Object.keys(lists).map(standbysNeeded), Object.values(lists));
});

t.test('a gateway goes on with the next control', async (t) => {
  const first = await anotherControl();
  const gateway = await cluster.addGateway({ SLUICE_CONTROL_URL: `${first.url},${cluster.env.SLUICE_CONTROL_URL}` });
  t.equal((await admin.via(gateway.url).put(`${RAW}/early`, 'early')).status, 201);
  await first.stop();
  t.equal((await admin.via(gateway.url).get(`${RAW}/early`)).text, 'early');
  await gateway.stop();
});

t.test('a role that cannot see the standby is told what to grant', async (t) => {
  await primary.sql.unsafe(
    'create role blind login; grant all on schema public to blind; grant all on all tables in schema public to blind',
  );
  await t.rejects(anotherControl({ SLUICE_DATABASE_URL: url.replace('sluice@', 'blind@') }), /pg_read_all_stats/);
});

t.test('with no standby nothing is acknowledged, later writes do not begin, and reads go on', async (t) => {
  t.match(await metrics(), /sluice_cluster_standbys\{state="attached"\} 1/);
  const [{ pid }] = await standby.sql`select pid from pg_stat_wal_receiver`;
  process.kill(pid, 'SIGSTOP');
  const caught = admin.post('/api/v1/repositories', { name: 'caught' });
  await eventually(
    'a commit waits',
    async () => (await primary.sql`select from pg_stat_activity where wait_event = 'SyncRep'`).length,
  );
  process.kill(pid, 'SIGKILL');
  await standby.stop();
  t.equal(outcome(await caught), '503 database_unavailable');

  t.equal(outcome(await admin.put(`${RAW}/refused`, 'x')), '503 standby_missing');
  t.equal(outcome(await admin.post('/api/v1/repositories', { name: 'refused' })), '503 standby_missing');
  t.equal((await admin.get(`${RAW}/early`)).text, 'early');
  t.equal((await admin.get('/health/ready')).status, 200);
  t.match(await metrics(), /sluice_cluster_standbys\{state="attached"\} 0/);

  await standby.start();
  await eventually('writes are taken again', async () => (await admin.put(`${RAW}/late`, 'late')).status === 201);
  t.equal((await admin.get(`${RAW}/refused`)).status, 404);
});

t.test('control follows a promotion, and every acknowledged write is there', async (t) => {
  await primary.sql`alter role sluice set client_min_messages = error`;
  await standby.stop();
  // A commit whose wait is cancelled shows on the primary, although no standby has it. It must not become a mark.
  const other = new Database({ url });
  const unreplicated = other
    .change('test', ({ sql }) => sql`insert into repositories (name) values ('unreplicated')`)
    .catch((error) => error.reason);
  await eventually('it shows', async () => {
    await primary.sql`select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'`;
    return (await primary.sql`select from repositories where name = 'unreplicated'`).length;
  });
  t.equal(await unreplicated, 'database_unavailable', 'it is not acknowledged, also with warnings turned off');
  await other.close();
  await eventually('control misses its standby', async () => /state="attached"\} 0/.test(await metrics()));
  await (await cluster.addGateway()).stop();

  await primary.stop();
  writeFileSync(join(primary.directory, 'standby.signal'), '');
  await primary.start();
  for (const path of [`${RAW}/early`, '/api/v1/repositories'])
    t.equal(outcome(await admin.get(path)), '503 database_unavailable', 'a demoted primary is an outage');
  await primary.stop();
  await standby.start();
  await standby.sql`select pg_promote()`;
  // It may have stopped while it was leased. That lease would hold writes up for 45 s.
  await standby.sql`update standby_leases set expires_at = now()`;
  await eventually('writes are taken again', async () => (await admin.put(`${RAW}/promoted`, 'promoted')).status < 300);
  for (const name of ['early', 'late', 'promoted']) t.equal((await admin.get(`${RAW}/${name}`)).text, name);
  t.equal((await admin.get('/api/v1/repositories/unreplicated')).status, 404);
  const fresh = await cluster.addGateway();
  t.equal((await admin.via(fresh.url).get('/health/ready')).status, 200, 'the store is not ahead of it');
});
