import { chmodSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { withInstallation } from '#control/installation.js';
import { Database } from '#control/platform/database.js';
import { isRoot } from '#ops/postgres/account.js';
import { freePort } from '#ops/processes/programs.js';
import { startCluster } from '#test/cluster.js';
import { eventually, launch } from '#test/processes.js';
import { newServer } from '#test/replication.js';
import { scratchDirectory } from '#test/scratch.js';
import { findProgram } from '../../ops/setup/system-packages.js';

const server = await (await newServer(t, { settings: 'synchronous_commit = local' })).start();

/** Gives the URL of a PgBouncer in front of the server. */
async function startPgBouncer(t, ...settings) {
  const [directory, port] = [scratchDirectory(), await freePort()];
  chmodSync(directory, 0o755);
  writeFileSync(join(directory, 'users'), '"sluice" ""\n');
  const lines = [
    ...['[databases]', `* = host=127.0.0.1 port=${server.port}`, '[pgbouncer]', 'listen_addr = 127.0.0.1'],
    ...[`listen_port = ${port}`, 'unix_socket_dir =', 'auth_type = trust', `auth_file = ${directory}/users`],
    ...['default_pool_size = 40', ...settings, ''],
  ];
  writeFileSync(join(directory, 'pgbouncer.ini'), lines.join('\n'));
  const bouncer = launch(findProgram('pgbouncer'), [
    ...(isRoot() ? ['-u', 'nobody'] : []),
    join(directory, 'pgbouncer.ini'),
  ]);
  t.teardown(() => bouncer.stop());
  await eventually('PgBouncer listens', () => /process up/.test(bouncer.output.stderr));
  return `postgres://sluice@127.0.0.1:${port}/postgres`;
}

t.test('in session mode Sluice works, and each pool has its settings', async (t) => {
  const url = await startPgBouncer(t, 'pool_mode = session');
  const { admin } = await startCluster(t, {}, { database: { url, stop: () => undefined } });
  t.equal((await admin.put('/api/v1/repositories/releases/raw/a', 'pooled')).status, 201);
  t.equal((await admin.get('/api/v1/repositories/releases/raw/a')).text, 'pooled');

  const database = new Database({ url });
  t.teardown(() => database.close());
  const settingsOf = async (sql) =>
    (await sql`select current_setting('synchronous_commit') || ' ' || current_setting('lock_timeout') as both`)[0].both;
  t.equal(await settingsOf(database.writes), 'on 10s');
  t.equal(await settingsOf(database.leases), 'off 10s');
});

t.test('transaction mode is refused by name', async (t) => {
  for (const order of [0, 1]) {
    const url = await startPgBouncer(
      t,
      'pool_mode = transaction',
      `server_round_robin = ${order}`,
      'min_pool_size = 2',
    );
    await t.rejects(
      withInstallation({ url }, () => undefined),
      /transaction mode.*pool_mode = session/,
    );
  }
});
