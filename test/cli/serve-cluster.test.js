import { existsSync } from 'node:fs';
import { readFile, rename, stat, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import postgres from 'postgres';
import t from 'tap';
import { newKeySecret } from '#control/identity/callers.js';
import { startDatabase } from '#test/postgres.js';
import { eventually, launch, runToEnd } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { SLUICE } from '#test/serve.js';
import { getFile, putFile } from '#test/transfers.js';

const urlOf = async (role) => JSON.parse((await role.printed(/.*\n/))[0]).url;
const saidItWaits = ({ output }, cause) =>
  eventually(
    'it says what it waits for',
    () => output.stderr.includes('waiting to start') && cause.test(output.stderr),
  );

async function newSite(t) {
  const database = await startDatabase();
  t.teardown(database.stop);
  const cwd = scratchDirectory();
  const env = {
    SLUICE_DATABASE_URL: database.url,
    SLUICE_STORE: join(cwd, 'store'),
    SLUICE_CLUSTER_SECRET: 'a-secret-for-this-test',
  };
  function launchRole(role, more = {}) {
    const child = launch(process.execPath, [SLUICE, role, '--listen', '127.0.0.1:0', '--json'], {
      env: { ...env, ...more },
    });
    t.teardown(child.stop);
    return child;
  }
  return {
    cwd,
    env,
    launchRole,
    init: (args = [], more = {}) =>
      runToEnd(process.execPath, [SLUICE, 'init', ...args], { cwd, env: { ...env, ...more } }),
    async start(role, more) {
      const child = launchRole(role, more);
      return { url: await urlOf(child), stop: child.stop };
    },
  };
}

t.test('init, control and gateway make a cluster', async (t) => {
  const { cwd, init, start } = await newSite(t);
  const tokenFile = join(cwd, 'admin.token');
  const first = await init(['--json']);
  t.match(JSON.parse(first.stdout), { created: true, tokenFile });
  t.equal((await stat(tokenFile)).mode & 0o777, 0o600);
  const token = (await readFile(tokenFile, 'utf8')).trim();
  t.notOk((first.stdout + first.stderr).includes(token));

  t.match(await init(['--token-file', 'second.token']), { status: 0, stdout: /set up before/ });
  t.notOk(existsSync(join(cwd, 'second.token')), 'a second run makes no second key');
  t.match(await init([], { SLUICE_STORE: join(cwd, 'typo') }), { status: 1, stderr: /has no stamp/ });
  t.notOk(existsSync(join(cwd, 'typo')), 'nor a second store');

  const control = await start('control');
  const gateway = await start('gateway', { SLUICE_CONTROL_URL: control.url });
  const created = await fetch(`${gateway.url}/api/v1/repositories`, {
    method: 'POST',
    headers: { authorization: `Bearer ${token}`, 'content-type': 'application/json' },
    body: JSON.stringify({ name: 'releases' }),
  });
  t.equal(created.status, 201);
  await putFile({ url: gateway.url, token }, 'a.txt', 'text');
  t.equal(await getFile({ url: gateway.url, token }, 'a.txt'), 'text');
  t.equal(await gateway.stop(), 0);
  t.equal(await control.stop(), 0);
});

t.test('init overwrites no file, and takes up the key of a run that was cut short', async (t) => {
  const { cwd, init, start } = await newSite(t);
  const tokenFile = join(cwd, 'admin.token');
  await writeFile(tokenFile, 'my notes');
  t.match(await init(), { status: 2, stderr: /holds no Sluice key/ });
  t.equal(await readFile(tokenFile, 'utf8'), 'my notes');

  const token = newKeySecret();
  await writeFile(tokenFile, `${token}\n`);
  t.match(await init(), { status: 0 });
  const { url } = await start('control');
  t.equal((await fetch(`${url}/api/v1/repositories`, { headers: { authorization: `Bearer ${token}` } })).status, 200);
});

t.test('each command names the setting that it lacks', async (t) => {
  for (const [command, name] of [
    ['init', 'SLUICE_DATABASE_URL'],
    ['control', 'SLUICE_DATABASE_URL'],
    ['gateway', 'SLUICE_CONTROL_URL'],
  ]) {
    t.match(await runToEnd(process.execPath, [SLUICE, command]), { status: 2, stderr: `${name} is not set` });
  }
});

t.test('a database that does not answer is named, without its password', async (t) => {
  const cwd = scratchDirectory();
  const env = {
    SLUICE_DATABASE_URL: `postgres://sluice:not-for-logs@${encodeURIComponent(cwd)}/sluice`,
    SLUICE_STORE: cwd,
    SLUICE_CLUSTER_SECRET: 'a-secret-for-this-test',
  };
  const result = await runToEnd(process.execPath, [SLUICE, 'init'], { cwd, env });
  t.match(result, { status: 1, stderr: /Cannot open the database: .*Check SLUICE_DATABASE_URL/ });
  const control = launch(process.execPath, [SLUICE, 'control', '--listen', '127.0.0.1:0'], { env });
  await saidItWaits(control, /Cannot open the database/);
  t.equal(await control.stop(), 0);
  t.notMatch(result.stderr + control.output.stderr + control.output.stdout, 'not-for-logs');
});

t.test(
  'control waits for its database, and a gateway for its disk, and a breaking migration stops control',
  async (t) => {
    const { cwd, env, init, launchRole } = await newSite(t);
    await init();
    const late = join(cwd, 'late');
    const { host } = new URL(env.SLUICE_DATABASE_URL);
    const [socketDirectory] = host.split(':');
    const control = launchRole('control', {
      SLUICE_DATABASE_URL: env.SLUICE_DATABASE_URL.replace(socketDirectory, encodeURIComponent(late)),
    });
    await saidItWaits(control, /Cannot open the database/);
    await symlink(decodeURIComponent(socketDirectory), late);
    const gateway = launchRole('gateway', {
      SLUICE_CONTROL_URL: await urlOf(control),
      SLUICE_STORE: join(cwd, 'disk'),
    });
    await saidItWaits(gateway, /has no stamp/);
    await rename(env.SLUICE_STORE, join(cwd, 'disk'));
    t.equal((await fetch(`${await urlOf(gateway)}/health/ready`)).status, 200);

    const sql = postgres(env.SLUICE_DATABASE_URL);
    await sql`insert into migrations (number, breaking) values (999, true)`.finally(() => sql.end());
    t.equal(await control.exited, 2);
    t.match(control.output.stderr, /later release.*migration 999/);
  },
);
