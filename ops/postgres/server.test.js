import { execFileSync } from 'node:child_process';
import { existsSync } from 'node:fs';
import { chmod, mkdir, readdir, readFile, stat, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import postgres from 'postgres';
import t from 'tap';
import { checkReachable } from '#ops/postgres/account.js';
import { openCluster } from '#ops/postgres/cluster.js';
import { readPostmaster } from '#ops/postgres/postmaster.js';
import { startPostgres } from '#ops/postgres/server.js';
import { createLogger } from '#shared/node/log.js';
import { copyEmptyCluster } from '#test/postgres.js';
import { allGone, eventually, launch } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

async function emptyCluster() {
  const directory = join(scratchDirectory(), 'postgres');
  await copyEmptyCluster(directory);
  return directory;
}

async function start(t, directory) {
  const server = await startPostgres(await openCluster(directory), createLogger('test', 'silent'));
  t.teardown(server.stop);
  await server.ready;
  return server;
}

async function ask({ url }, query) {
  const sql = postgres(url, { max: 1 });
  try {
    return (await sql.unsafe(query).values())[0]?.[0];
  } finally {
    await sql.end();
  }
}

t.test('is durable and private, whatever postgresql.conf says', async (t) => {
  const directory = await emptyCluster();
  await writeFile(join(directory, 'postgresql.conf'), "fsync = off\nlisten_addresses = 'localhost'\n", { flag: 'a' });
  await chmod(directory, 0o755);
  const server = await start(t, directory);
  t.equal(await ask(server, 'show fsync'), 'on');
  t.equal(await ask(server, 'show server_encoding'), 'UTF8');
  t.equal(await ask(server, 'show listen_addresses'), '');
  t.equal(await ask(server, 'show unix_socket_directories'), directory);
  const { mode, uid } = await stat(directory);
  t.equal(mode & 0o777, 0o700);
  t.not(uid, 0);
});

t.test('is created under a long, odd path, over the remains of an initdb that was cut short', async (t) => {
  const parent = join(scratchDirectory(), `it's a "long", $odd path ${'é'.repeat(60)}`);
  await mkdir(join(parent, 'postgres.new-abc123/base'), { recursive: true });
  await chmod(parent, 0o711);
  const server = await start(t, join(parent, 'postgres'));
  t.same(await readdir(parent), ['postgres']);

  const sockets = await ask(server, 'show unix_socket_directories');
  t.equal((await stat(sockets)).mode & 0o777, 0o700);
  await server.stop();
  t.notOk(existsSync(sockets));
});

t.test('stops a server that an earlier run left behind', async (t) => {
  const directory = await emptyCluster();
  const { programs, account } = await openCluster(directory);
  const args = ['-D', directory, '-k', directory, '-h', '', '-p', '5432'];
  const leftover = launch(join(programs.folder, 'postgres'), args, { ...account, cwd: '/', env: { LC_ALL: 'C' } });
  await eventually('the leftover is ready', async () => (await readPostmaster(directory))?.ready);

  t.equal(await ask(await start(t, directory), 'select 1'), 1);
  t.equal(await leftover.exited, 0);
});

t.test('leaves alone a stranger that has the recorded pid', async (t) => {
  const directory = await emptyCluster();
  const { account } = await openCluster(directory);
  const stranger = launch('sleep', ['600'], { ...account, cwd: '/' });
  const record = `${stranger.pid}\n${directory}\n1\n5432\n${directory}\n\n\nready\n`;
  await writeFile(join(directory, 'postmaster.pid'), record);
  await writeFile(join(directory, '.s.PGSQL.5432.lock'), record);

  t.equal(await ask(await start(t, directory), 'select 1'), 1);
  t.equal(await stranger.stop(), 'SIGTERM');
});

t.test('leaves alone the server of the directory that this one was copied from', async (t) => {
  const original = await emptyCluster();
  await start(t, original);
  const record = await readFile(join(original, 'postmaster.pid'), 'utf8');
  const copy = await emptyCluster();
  execFileSync('cp', ['-p', join(original, 'postmaster.pid'), copy]);

  await start(t, copy);
  t.equal(await readFile(join(original, 'postmaster.pid'), 'utf8'), record);
});

t.test('comes back with its data after SIGKILL', async (t) => {
  const directory = await emptyCluster();
  const server = await start(t, directory);
  await ask(server, 'create table kept as select 7 as number');
  const { pid } = await readPostmaster(directory);
  process.kill(pid, 'SIGKILL');
  await allGone([pid]);
  t.equal(await eventually('it is back', () => ask(server, 'select number from kept').catch(() => false)), 7);
});

t.test('says why it cannot start', async (t) => {
  const damaged = await emptyCluster();
  await writeFile(join(damaged, 'postgresql.conf'), 'work_mem = plenty\n');
  await t.rejects(start(t, damaged), /postgresql\.conf" contains errors/);

  const newer = await emptyCluster();
  await writeFile(join(newer, 'PG_VERSION'), '99\n');
  await t.rejects(openCluster(newer), /PostgreSQL 99, which made this database/);
});

t.test('names the ancestor that its user may not enter', async (t) => {
  const { account } = await openCluster(await emptyCluster());
  const closed = join(scratchDirectory(), 'closed');
  await mkdir(join(closed, 'data'), { recursive: true });
  await chmod(closed, 0o600);
  t.teardown(() => chmod(closed, 0o700));
  const user = account ?? { uid: process.getuid(), gid: process.getgid() };
  await t.rejects(checkReachable(join(closed, 'data'), user), new RegExp(`may not enter ${closed}\\. `));
  t.equal((await stat(closed)).mode & 0o777, 0o600);
});
