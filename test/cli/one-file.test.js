import { execFileSync } from 'node:child_process';
import { cpSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { releases, treeOf, treeOfBuild } from '#test/builds.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { runToEnd } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const cluster = await startCluster(t);
const { repository, agent, stage } = await releases(cluster.admin, ['1.0.0']);
await stage('1.0.0');
const env = { SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: agent.token };
const INSTALL = ['install', repository, 'app', '--stage', 'prod', '--to'];

t.test('a gateway gives anyone the client and its hash, and that script works alone', async (t) => {
  const cwd = scratchDirectory();
  const fetch =
    'curl -fsSO --compressed "$SLUICE_BASE_URL/client/sluice.cjs" && curl -fsS "$SLUICE_BASE_URL/client/sluice.cjs.sha256" | sha256sum -c';
  t.has(await runToEnd('sh', ['-c', fetch], { cwd, env }), { status: 0, stdout: 'sluice.cjs: OK\n' });
  const { run } = shell(env, { program: join(cwd, 'sluice.cjs'), cwd });
  t.equal((await run([...INSTALL, 'app'])).status, 0);
  t.same(treeOf(join(cwd, 'app/current')), treeOfBuild('1.0.0'));
  t.equal((await run(['pack', 'app/current', '--name', 'again', '--version', '1.0.0'])).status, 0);
  t.equal((await run(['--version'])).stdout, `${JSON.parse(readFileSync('package.json')).version}\n`);
  t.match(await run(['serve']), { status: 2, stderr: /only the client/ });
  const script = readFileSync(join(cwd, 'sluice.cjs'), 'utf8');
  t.notMatch(script, /from artifacts|\/internal\/lookup|pg_notify/);
  t.match(script, /^\/\/ ## undici/m);
});

t.test('the executable installs a package in a root file system that has no Node', async (t) => {
  const root = scratchDirectory();
  const { run } = shell();
  t.match(await run(['build-client', join(root, 'sluice'), '--node', '/bin/true']), {
    status: 1,
    stderr: /cannot become a single executable/,
  });
  t.equal((await run(['build-client', join(root, 'sluice'), '--node', process.execPath])).status, 0);
  t.same(readdirSync(root), ['sluice']);
  for (const library of execFileSync('ldd', [join(root, 'sluice')], { encoding: 'utf8' }).match(/\/\S+/g))
    cpSync(library, join(root, library), { dereference: true });
  const { status, stderr } = await runToEnd('unshare', ['-r', `--root=${root}`, '/sluice', ...INSTALL, '/opt/app'], {
    env: { ...env, NODE_EXTRA_CA_CERTS: '' },
  });
  t.same([status, stderr], [0, '']);
  t.same(treeOf(join(root, 'opt/app/current')), treeOfBuild('1.0.0'));
});

t.test("systemd accepts the unit of a site's gateway", async (t) => {
  const file = join(scratchDirectory(), 'sluice-site.service');
  writeFileSync(
    file,
    readFileSync('ops/deploy/sluice-site.service', 'utf8').replace('/usr/local/bin/sluice', process.execPath),
  );
  t.has(await runToEnd('systemd-analyze', ['verify', file]), { status: 0, stderr: '' });
});

t.test('systemd accepts the unit, and its command installs with the settings that the guide shows', async (t) => {
  const folder = scratchDirectory();
  const unit = readFileSync('ops/deploy/sluice-install@.service', 'utf8');
  mkdirSync(join(folder, 'units'));
  writeFileSync(
    join(folder, 'units/sluice-install@app.service'),
    unit.replace('/usr/local/bin/sluice', process.execPath),
  );
  t.has(await runToEnd('systemd-analyze', ['verify', join(folder, 'units/sluice-install@app.service')]), {
    status: 0,
    stderr: '',
  });

  const settings = {
    PACKAGE: `${repository}:app`,
    STAGE: 'prod',
    RUN: 'true',
    CHECK: 'test -x "$SLUICE_CURRENT/start"',
  };
  const guide = readFileSync('docs/guides/agents.md', 'utf8');
  for (const name of Object.keys(settings)) t.match(guide, `\n${name}=`);
  const words = /ExecStart=\S+ (.*)/.exec(unit)[1].replace('/opt/%i', join(folder, 'app')).split(' ');
  const { child, done } = shell(env).start(words.map((word) => settings[/^\$\{(\w+)\}$/.exec(word)?.[1]] ?? word));
  child.stdout.once('data', () => child.kill('SIGTERM'));
  t.match(await done, { status: 0, stdout: /Installed app@1.0.0/ });
});
