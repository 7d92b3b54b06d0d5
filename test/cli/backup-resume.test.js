import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import postgres from 'postgres';
import t from 'tap';
import { isBackupDue } from '#control/upkeep/backups/schedule.js';
import { emptyData, R } from '#test/backups.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess, outcome } from '#test/http.js';
import { startDatabase } from '#test/postgres.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { startServe } from '#test/serve.js';
import { backUp, emptyTarget } from '#test/vaults.js';

const MIGRATION_LOCK = 0x51_01ce;
const received = [];
const receiver = createServer(async (request, response) => {
  received.push(`${request.url} ${(await json(request)).data.path}`);
  response.end();
});
await once(receiver.listen(0, '127.0.0.1'), 'listening');
t.teardown(() => receiver.close().closeAllConnections());
const hook = (path) => ({ url: `http://127.0.0.1:${receiver.address().port}${path}`, types: ['artifact.published'] });

const [vault, env] = [scratchDirectory(), { SLUICE_ALLOWED_TARGETS: '127.0.0.1/32' }];
const original = await startCluster(t, env);
expectSuccess(await original.admin.post('/api/v1/webhooks', hook('/real')));
await backUp(original, vault);
const points = () => readdirSync(vault).filter((name) => name.startsWith('point-')).length;

t.test('a restored copy reaches neither the receivers nor the vault until an admin resumes them', async (t) => {
  const data = await emptyData();
  t.match(await shell().run(['backup', 'restore', vault, '--data', data]), {
    status: 0,
    stdout: /Paused by the restore: scheduled backups and 1 webhook\.\n.*sluice backup resume/,
  });
  const serve = await startServe({ data, env: { ...env, SLUICE_BACKUP_VAULT: vault } });
  t.teardown(serve.stop);
  const admin = new Client(serve.url, serve.token);
  const sluice = shell({ SLUICE_BASE_URL: serve.url, SLUICE_TOKEN: serve.token });

  expectSuccess(await admin.post('/api/v1/webhooks', hook('/rehearsal')));
  await admin.put(`${R}/raw/held`, 'held');
  await eventually('a webhook made since has the event', () => received.includes('/rehearsal held'));
  t.match(await sluice.run(['webhook', 'ls']), { stdout: /paused +http:\S+\/real/ });
  t.match(await sluice.run(['backup', 'status']), { stderr: /Paused by the restore/ });
  t.match(await sluice.run(['status']), { stdout: /Paused by the restore/ });
  t.equal(outcome(await admin.post('/api/v1/admin/backups')), '409 paused');
  t.same(received, ['/rehearsal held']);

  t.same(await sluice.json(['backup', 'resume', '--only', 'webhooks']), { paused: { backups: true, webhooks: 0 } });
  await eventually('the event that was held back arrives', () => received.includes('/real held'));
  t.same([points(), await admin.all('/api/v1/admin/backups')], [1, []]);

  t.same(await sluice.json(['backup', 'resume']), { paused: { backups: false, webhooks: 0 } });
  await eventually('the schedule has made a point', () => points() === 2);
});

t.test('a restore that replaces the original pauses nothing, and is not behind the store that it fills', async (t) => {
  const [own, database, store] = [scratchDirectory(), await startDatabase(), scratchDirectory()];
  t.teardown(database.stop);
  await backUp(original, own);
  const [data, places] = [scratchDirectory(), { SLUICE_DATABASE_URL: database.url, SLUICE_STORE: store }];
  const empty = await startServe({ data, env: places });
  await eventually('the empty installation has marked its store', () =>
    readdirSync(store).some((name) => name.startsWith('sluice-mark-')),
  );
  await empty.stop();

  const sluice = shell(places);
  t.has(await sluice.json(['backup', 'restore', own, '--replaces-original']), {
    paused: { backups: false, webhooks: 0 },
  });
  const serve = await startServe({ data, env: places });
  t.equal((await original.admin.via(serve.url).put(`${R}/raw/new`, 'new')).status, 201);
  await serve.stop();
});

t.test('a run that a fast clock put in the future does not hold the schedule up', async (t) => {
  const { sql } = original;
  await backUp(original, scratchDirectory(), { scheduled: true });
  t.equal(await isBackupDue(sql, 24), false);
  await sql`update backups set started_at = started_at + interval '1 year'`;
  t.equal(await isBackupDue(sql, 24), true);
});

t.test("the role's timeouts end neither a backup nor a restore", async (t) => {
  const own = scratchDirectory();
  const target = await emptyTarget(t, own);
  const restored = postgres(target.url, { max: 2 });
  t.teardown(() => restored.end());

  /** Keeps a lock until the work has waited for it longer than the timeouts allow. */
  async function outwait(sql, lock, work) {
    const holder = await sql.reserve();
    await holder`begin`;
    await holder.unsafe(lock);
    const timeouts = await sql`select name from pg_settings where name in ('statement_timeout', 'transaction_timeout')`;
    for (const { name } of timeouts) await sql.unsafe(`alter role current_user set ${name} = '2s'`);
    let hasEnded = false;
    const working = work().finally(() => (hasEnded = true));
    working.catch(() => undefined);
    const waited = () => sql`
      select from pg_stat_activity
      where application_name = 'sluice backup' and wait_event_type = 'Lock' and query_start < now() - interval '2.5 s'`;
    await eventually('it has waited', async () => hasEnded || (await waited()).length > 0);
    await holder`rollback`;
    holder.release();
    await sql`alter role current_user reset all`;
    return working;
  }
  await t.resolves(outwait(original.sql, 'lock table collections', () => backUp(original, own)));
  await t.resolves(outwait(restored, `select pg_advisory_xact_lock(${MIGRATION_LOCK})`, () => target.restore()));
});
