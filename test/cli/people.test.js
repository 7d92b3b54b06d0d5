import { chmodSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { eventually } from '#test/processes.js';
import { startProvider } from '#test/provider.js';

const { url, token, admin } = await startCluster(t);
const me = shell({ SLUICE_BASE_URL: url, SLUICE_TOKEN: token });
const run = (line, options) => me.run(line.split(' '), options);
const as = (SLUICE_TOKEN) => ({ env: { SLUICE_TOKEN } });

t.jobs = 3;

t.test('a group gives rights, and explain says which', async (t) => {
  const [{ name: repository }, agent] = [await admin.repository(), await admin.principal([])];
  await run(`group create developers --grant ${repository}/builds/:read`);
  t.equal((await run(`group add developers ${agent.name} nobody`)).status, 3);
  t.match((await run('group members developers')).stderr, 'has no members');
  await run(`group add developers ${agent.name}`);
  t.match(await run(`explain ${agent.name} read ${repository}/builds/a`, as(agent.token)), {
    status: 0,
    stdout: /may read[^]*group developers's grant/,
  });
  t.match(await run(`explain ${agent.name} upload ${repository}:web/shop@1.0.0`), {
    status: 4,
    stdout: /may not upload[^]*lacks "upload"/,
  });
  for (const line of ['events', `events --repository ${repository}`, 'search app'])
    t.match(await run(line, as(agent.token)), { status: 4, stderr: 'lacks the right "list"' });
  await run(`grant add group:developers ${repository}:list`);
  t.match(
    (await run(`grant list ${repository}`)).stdout,
    `group:developers  ${repository}/builds/:read ${repository}:list`,
  );
  t.equal((await run(`events --repository ${repository}`, as(agent.token))).status, 0);
  await run(`group remove developers ${agent.name}`);
  t.equal((await run(`ls ${repository}`, as(agent.token))).status, 3);
});

t.test('what is public is fetched with no key, and an agent rotates its own', async (t) => {
  // What is public is every principal's, so this needs a server of its own.
  const { url, token, admin } = await startCluster(t);
  const run = (line, options) => shell({ SLUICE_BASE_URL: url, SLUICE_TOKEN: token }).run(line.split(' '), options);
  const { name, R } = await admin.repository();
  for (const path of ['open/file', 'closed']) await admin.put(`${R}/raw/${path}`, path);
  await run(`grant add anonymous ${name}/open:list,read`);
  t.match(await run(`get ${name}/open/file -`, as('')), { status: 0, stdout: 'open/file' });
  t.match(await run(`get ${name}/closed -`, as('')), { status: 4, stderr: 'no key for it' });
  t.match(await run(`show ${name}/open/file`, as('')), { status: 0, stdout: 'SHA-256' });
  t.match(await run('search file', as('')), { status: 0, stdout: 'open/file' });
  const reader = await admin.principal([{ repository: 'releases', actions: ['read'] }]);
  t.match(await run('events', as(reader.token)), { status: 0, stderr: 'lacks the right "list" in releases' });

  const agent = await admin.principal([]);
  t.equal((await run('key rotate', as(agent.token))).status, 4);
  await run(`principal update ${agent.name} --rotates-own-keys`);
  const { stdout } = await run('key rotate --overlap 0 --yes', as(agent.token));
  t.equal((await admin.as(stdout.trim()).get('/api/v1/auth/me')).body.name, agent.name);
  t.equal((await agent.get('/api/v1/auth/me')).status, 401);
});

t.test('sluice login signs on through a browser, and on a machine that has none', async (t) => {
  const provider = await startProvider(url);
  provider.accounts.set('7', { preferred_username: 'tester' });
  const { clientSecret, ...settings } = provider.settings;
  writeFileSync(join(me.cwd, 'company.json'), `\ufeff// typed\r\n${JSON.stringify(settings)}`);
  writeFileSync(join(me.cwd, 'client.secret'), `${clientSecret}\r\n`);
  t.match((await run('sso set company company.json --secret-file client.secret')).stdout, `${url}/console/`);

  const remote = shell({ SLUICE_DATA: '' });
  const { child, done } = remote.start(['login', url, '--sso', '--no-browser']);
  let told = '';
  child.stderr.on('data', (text) => (told += text));
  const [address] = await eventually('it gives an address', () => /http\S+(?=\n)/.exec(told));
  child.stdin.end(`${(await provider.visit(address, '7')).search.slice(1)}\n`);
  t.match(await done, { status: 0, stdout: 'as tester until' });
  t.equal((await remote.json(['principal', 'show'])).name, 'tester');

  const desktop = shell({ SLUICE_DATA: '', SSH_CONNECTION: '' });
  const [browser, opened] = [join(desktop.cwd, 'browser'), join(desktop.cwd, 'opened')];
  writeFileSync(opened, '');
  writeFileSync(browser, '#!/bin/sh\nprintf "%s\\n" "$1" > opened\n');
  chmodSync(browser, 0o755);
  const login = desktop.run(['login', url, '--sso'], { env: { BROWSER: browser } });
  const back = await provider.visit(
    await eventually('it opens the browser', () => readFileSync(opened, 'utf8').trim()),
    '7',
  );
  const listener = `http://127.0.0.1:${back.searchParams.get('state').split('.')[1]}`;
  t.equal((await fetch(`${listener}/?state=another&code=x`)).status, 404);
  t.equal((await fetch(`${listener}/${back.search}`)).status, 200);
  t.match(await login, { status: 0, stdout: 'as tester until' });
  t.match((await desktop.run(['logout'])).stdout, 'Its sign-in has ended');
});
