import {
  appendFileSync,
  chmodSync,
  existsSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { build, noise, releases, treeOf, treeOfBuild } from '#test/builds.js';
import { altered, faultProxy, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { eventually, runToEnd } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { SLUICE } from '#test/serve.js';
import { symlink, upack, zip } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const LOG =
  'echo "$SLUICE_ACTION $SLUICE_VERSION $SLUICE_PREVIOUS_VERSION $(cat "$SLUICE_CURRENT/version") $SLUICE_TOKEN" >>log';
const LARGE = { name: 'package/large', data: noise('large', 3 * MiB) };

/** A machine whose key may only read. */
async function machine(versions = ['1.0.0', '2.0.0', '3.0.0', '4.0.0']) {
  const made = await releases(admin, versions);
  const env = { SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: made.agent.token };
  const sh = shell(env);
  const to = join(sh.cwd, 'opt', 'app');
  const args = (spec, ...more) => ['install', made.repository, spec, '--to', to, ...more];
  return {
    ...made,
    ...sh,
    env,
    to,
    args,
    install: (version, ...more) => sh.run(args(`app@${version}`, ...more)),
    local: (...more) => shell({}, { cwd: sh.cwd }).run(['install', '--to', to, ...more]),
    current: () => (existsSync(join(to, 'current')) ? readFileSync(join(to, 'current/version'), 'utf8') : undefined),
    folders: () =>
      readdirSync(to)
        .filter((name) => /^\d/.test(name))
        .map((name) => name.split('-')[0]),
    log: () => (existsSync(join(sh.cwd, 'log')) ? readFileSync(join(sh.cwd, 'log'), 'utf8').trim().split(/ *\n/) : []),
  };
}

t.jobs = 2;

t.test('an install keeps modes, links and empty folders, and some versions beside it', async (t) => {
  const { to, install, folders, log } = await machine();
  mkdirSync(join(to, '0.1.0-mine'), { recursive: true });
  t.match(await install('1.0.0', '--run', LOG), { status: 0, stdout: /^Installed app@1.0.0 in \S+ \(\d+ B fetched\)/ });
  t.same(treeOf(join(to, 'current')), treeOfBuild('1.0.0'));
  const first = join(to, readlinkSync(join(to, 'current')));
  const before = statSync(join(first, 'sealed/key'));
  t.match(await install('1.0.0', '--run', LOG), { status: 0, stdout: /already has app@1.0.0/ });
  await install('2.0.0', '--run', LOG);
  t.same(statSync(join(first, 'sealed/key')).ctimeMs, before.ctimeMs, 'the earlier files are untouched');
  t.same(log(), ['install 1.0.0  1.0.0', 'install 2.0.0 1.0.0 2.0.0'], 'a hook gets the facts, and no key');
  await install('3.0.0');
  await install('4.0.0');
  t.same(folders(), ['0.1.0', '2.0.0', '3.0.0', '4.0.0']);
  t.match((await install('2.0.0', '--keep', '2')).stdout, /in place of 4.0.0 \(nothing fetched\)/);
  t.same(folders(), ['0.1.0', '2.0.0', '4.0.0']);
});

t.test('a failed or hanging hook switches back', async (t) => {
  const { install, current, folders, log } = await machine();
  t.match(await install('1.0.0', '--check', 'false'), {
    status: 1,
    stderr: /--check exited with 1. No version is current/,
  });
  t.equal(current(), undefined);
  await install('1.0.0');
  const failed = await install('2.0.0', '--run', LOG, '--check', 'echo said; exit 3');
  t.match(failed, {
    status: 1,
    stdout: /^$/,
    stderr: /said\n.*app@2.0.0 failed: --check exited with 3. 1.0.0 is current again/,
  });
  t.same(log(), ['install 2.0.0 1.0.0 2.0.0', 'revert 1.0.0 2.0.0 1.0.0']);
  t.match(await install('2.0.0', '--check', 'sleep 60 | cat', '--timeout', '1'), {
    status: 1,
    stderr: /did not end within 1 s/,
  });
  t.equal((await install('2.0.0', '--check', ' ')).status, 2);
  t.same([current(), folders()], ['1.0.0', ['1.0.0']]);
});

t.test('a failed install goes back to what ran, also if the state does not know it', async (t) => {
  const { to, install, current, folders, log } = await machine();
  mkdirSync(join(to, 'releases/old'), { recursive: true });
  symlinkSync('releases/old', join(to, 'current'));
  writeFileSync(join(to, 'current/version'), 'mine');
  t.match((await install('1.0.0', '--run', LOG, '--check', 'false')).stderr, /releases\/old is current again/);
  t.same([readlinkSync(join(to, 'current')), log().at(-1)], ['releases/old', 'revert  1.0.0 mine']);

  await install('1.0.0');
  rmSync(join(to, '.sluice/state.json'));
  t.equal((await install('2.0.0', '--check', 'false')).status, 1);
  t.equal(current(), '1.0.0');
  await install('2.0.0');
  t.same(folders(), ['1.0.0', '2.0.0'], 'it may still be running');
  t.equal(statSync(join(to, '.sluice/state.json')).mode & 0o777, 0o644);
});

t.test('a repair costs no kept version', async (t) => {
  const { to, install, local, current } = await machine();
  for (const version of ['1.0.0', '2.0.0']) await install(version, '--keep', '2');
  writeFileSync(join(to, 'current/version'), 'edited');
  await install('2.0.0', '--keep', '2', '--repair');
  await local('--rollback');
  t.equal(current(), '1.0.0');
});

t.test('a hook dies with its installer, and what a finished one has started lives on', async (t) => {
  const { args, start, install, cwd } = await machine();
  const installer = start(args('app@1.0.0', '--run', 'touch started; sleep 2; touch overlapped'));
  await eventually('the hook runs', () => existsSync(join(cwd, 'started')));
  installer.child.kill('SIGKILL');
  await installer.done;
  await install('1.0.0', '--run', '(sleep 2; touch later) >/dev/null 2>&1 &');
  await eventually('the program has lived on', () => existsSync(join(cwd, 'later')));
  t.notOk(existsSync(join(cwd, 'overlapped')));
});

t.test('a rollback needs no server, and --verify finds drift that --repair mends', async (t) => {
  const { to, install, local, current, log } = await machine();
  t.equal((await local('--rollback')).status, 3);
  for (const version of ['1.0.0', '2.0.0', '3.0.0']) await install(version);
  t.match(await local('--rollback', '--run', LOG), { status: 0, stdout: /back at app@2.0.0, in place of 3.0.0/ });
  t.same(log(), ['rollback 2.0.0 3.0.0 2.0.0']);
  t.match(await local('--verify'), { status: 0, stdout: /matches app@2.0.0/ });

  const at = (path) => join(to, 'current', path);
  writeFileSync(at('version'), '2.0.x');
  chmodSync(at('bin/run'), 0o4755);
  rmSync(at('empty'), { recursive: true });
  rmSync(at('start'));
  symlinkSync('version', at('start'));
  writeFileSync(at('bin/new\n'), '');
  const { status, stdout } = await local('--verify', '--json');
  t.same(
    [
      status,
      JSON.parse(stdout)
        .drift.map(({ change, path }) => `${change} ${path}`)
        .sort(),
    ],
    [6, ['added bin/new\n', 'changed start', 'changed version', 'missing empty', 'mode bin/run']],
  );
  const drifted = join(to, readlinkSync(join(to, 'current')));
  await install('2.0.0', '--repair');
  t.same(treeOf(at('')), treeOfBuild('2.0.0'));
  t.equal(readFileSync(join(drifted, 'version'), 'utf8'), '2.0.x', 'the copy that was running is left alone');

  appendFileSync(
    join(
      to,
      readdirSync(to).find((name) => name.startsWith('1.0.0')),
      'bin/run',
    ),
    '#',
  );
  t.match(await local('--rollback'), { status: 6, stderr: /"bin\/run" has changed/ });
  t.equal((await local('--rollback', '--force')).status, 0);
  t.match(await local('--rollback'), { status: 3, stderr: /no earlier version/ });
  t.equal(current(), '1.0.0');
});

t.test('install, fetch and get take deltas, also with a token', async (t) => {
  const { to, repository, publish, artifacts, args, json, run, cwd } = await machine([]);
  for (const version of ['1.0.0', '2.0.0', '3.0.0']) await publish(version, build(version, [LARGE]));
  const reused = async (words, options) => Number((await json(words, options)).reusedBytes) > 2.5 * MiB;
  t.same([await reused(args('app@1.0.0')), await reused(args('app@2.0.0'))], [false, true]);
  const { token } = expectSuccess(
    await admin.post('/api/v1/transfers', { action: 'download', repository, artifactId: artifacts['3.0.0'].id }),
  );
  t.ok(await reused(['install', '--to', to], { env: { SLUICE_TOKEN: token } }));
  t.ok(readFileSync(join(to, 'current/large')).equals(LARGE.data));
  t.equal(readdirSync(join(to, '.sluice/packages')).length, 1);

  const fetch = (version, ...more) => reused(['fetch', repository, `app@${version}`, ...more]);
  t.same([await fetch('1.0.0'), await fetch('2.0.0'), await fetch('3.0.0', '--no-delta')], [false, true, false]);
  t.ok(await reused(['get', `${repository}:app@3.0.0`, 'app-1.0.0.upack', '--force']));
  t.ok(await fetch('1.0.0', 'other', '--base', join(to, 'current/large')));
  t.ok(readFileSync(join(cwd, 'other')).equals(build('1.0.0', [LARGE])));

  t.match((await run(['ls', `${repository}:app`])).stdout, /file +755 +21 B +package\/bin\/run\n/);
  t.equal((await run(['get', `${repository}:app@2.0.0`, '-', '--entry', 'version'])).stdout, '2.0.0');
  t.match(
    (await run(['fetch', repository, 'app', '--entry', 'bin/run'])).stdout,
    /Saved bin\/run of app@3.0.0 as run \(21 B/,
  );
});

t.test('bad input gives a clear error, and the running version stays', async (t) => {
  const { to, repository, publish, args, install, run, start, current, folders, cwd } = await machine([
    '1.0.0',
    '2.0.0',
  ]);
  await install('1.0.0');
  for (const [version, bytes, error] of [
    [
      '3.0.0',
      build('3.0.0', [{ name: `package/${'n'.repeat(256)}`, data: '' }]),
      /cannot hold the package: "nnn.* longer than/,
    ],
    [
      '4.0.0',
      build('4.0.0', [{ name: `package/${`${'d'.repeat(200)}/`.repeat(25)}x`, data: '' }]),
      /too long for this disk/,
    ],
    ['5.0.0', build('5.0.0', [{ name: 'Package/version', data: '' }]), /same name on this disk/],
    ['6.0.0', build('6.0.0', [{ name: 'package/b', data: 'BZh', method: 12 }]), /unpacks only Deflate/],
    ['7.0.0', upack({ name: 'app', version: '7.0.0' }), /nothing in package\//],
    [
      '8.0.0',
      upack({ name: 'other', version: '8.0.0' }, { a: '' }),
      /holds app. Install each package to a folder of its own/,
    ],
  ]) {
    const { name } = await publish(version, bytes);
    const { status, stderr } = await run(args(`${name}@${version}`));
    t.ok(status !== 0 && error.test(stderr), stderr);
  }
  const proxy = await faultProxy(t, cluster.url, () => altered(({ body }) => (body[100] ^= 1)));
  t.match(await run(args('app@2.0.0'), { env: { SLUICE_BASE_URL: proxy.url } }), {
    status: 6,
    stderr: /SHA-256 is not the artifact's/,
  });
  t.same(
    [current(), folders(), readdirSync(join(to, '.sluice')).sort()],
    ['1.0.0', ['1.0.0'], ['lists', 'packages', 'state.json']],
  );

  const first = start(args('app@2.0.0', '--check', 'touch checking; sleep 60'));
  await eventually('the first installer checks', () => existsSync(join(cwd, 'checking')));
  t.match(await install('1.0.0'), { status: 5, stderr: /Process \d+ is installing to or watching/ });
  first.child.kill('SIGINT');
  t.same([(await first.done).status, current()], [130, '1.0.0']);

  mkdirSync(join(cwd, 'taken/current'), { recursive: true });
  t.match(await run(['install', `${repository}:app@1.0.0`, '--to', 'taken']), {
    status: 5,
    stderr: /current is not a link/,
  });
});

t.test('a disk that is too small is found out first, and one that fills up is left as it was', async (t) => {
  const { to, env, publish, args, cwd } = await machine(['1.0.0']);
  await publish('2.0.0', build('2.0.0', [{ name: 'package/large', data: noise('x', 9 * MiB) }]));
  await publish('3.0.0', build('3.0.0', [{ name: 'package/zeros', data: Buffer.alloc(9 * MiB), method: 8 }]));
  await publish('4.0.0', build('4.0.0', [LARGE]));
  mkdirSync(to, { recursive: true });
  // Another program takes the room between the look and the download.
  const filling = async (response, forward) => {
    writeFileSync(join(cwd, 'fill'), '');
    await eventually('the disk is full', () => existsSync(join(cwd, 'full')));
    await altered(() => undefined)(response, forward);
  };
  const proxy = await faultProxy(t, cluster.url, [filling]);
  const install = (version) => [process.execPath, SLUICE, ...args(`app@${version}`, '--no-delta')].join(' ');
  const script = `mount -t tmpfs -o size=8m none ${to} && ${install('1.0.0')} && { ${install('2.0.0')}; ${install('3.0.0')}
    (until [ -e fill ]; do sleep 0.05; done; head -c ${7 * MiB} /dev/zero >${to}/filler; touch full) &
    SLUICE_BASE_URL=${proxy.url} ${install('4.0.0')}; wait; rm ${to}/filler; cat ${to}/current/version; echo; du -sm ${to}; }`;
  const { stdout, stderr } = await runToEnd('unshare', ['-rm', 'sh', '-c', script], { cwd, env });
  t.match(stderr, /needs 10.0 MiB, and its disk has .* free.*\n.*needs 10.0 MiB.*\n.*The disk of \S+ is full/);
  t.match(stdout, /\n1.0.0\n1\t/);
});

t.test('unpack fills a new or empty folder, and nothing outside it', async (t) => {
  const { run, cwd } = shell();
  const unpack = (bytes, folder) => {
    writeFileSync(join(cwd, 'a.upack'), bytes);
    return run(['unpack', 'a.upack', folder]);
  };
  t.match(await unpack(build('1.0.0'), 'deep/new'), {
    status: 0,
    stdout: /Unpacked app@1.0.0 into \S+ \(3 files, 27 B\)/,
  });
  t.same(treeOf(join(cwd, 'deep/new')), treeOfBuild('1.0.0'));
  t.match(await unpack(build('2.0.0'), 'deep/new'), { status: 5, stderr: /not empty/ });

  const legacy = Buffer.from('package/caf\xe9', 'latin1');
  const odd = [
    { name: 'package\\a\\b', data: '', mode: 0 },
    { name: legacy, data: '' },
    { name: 'package/su', data: '', mode: 0o104755 },
    { name: 'package/a/', mode: 0o40644 },
  ];
  mkdirSync(join(cwd, 'odd'));
  t.equal(
    (await unpack(zip([{ name: 'upack.json', data: '{"name":"a","version":"1.0.0"}' }, ...odd]), 'odd')).status,
    0,
  );
  t.same(readdirSync(join(cwd, 'odd'), 'latin1'), ['a', 'caf\xe9', 'su']);
  t.same(
    ['a/b', 'su', 'a'].map((path) => statSync(join(cwd, 'odd', path)).mode & 0o7777),
    [0o644, 0o755, 0o744],
  );

  const outside = scratchDirectory();
  mkdirSync(join(cwd, 'empty'));
  for (const entries of [
    [{ name: 'package/../../escaped', data: 'x' }],
    [symlink('package/out', outside), { name: 'package/out/escaped', data: 'x' }],
    [symlink('package/up', '..')],
    [{ name: 'package/wrong', data: 'x', crc: 1 }],
  ])
    for (const folder of ['bad', 'empty']) t.equal((await unpack(build('1.0.0', entries), folder)).status, 6);
  t.same(
    [readdirSync(cwd), readdirSync(outside), readdirSync(join(cwd, 'empty'))],
    [['a.upack', 'deep', 'empty', 'odd'], [], []],
  );
});

function startWatcher(t, { start, args }, ...more) {
  const watcher = start(args('app', '--stage', 'prod', '--watch', ...more));
  t.teardown(() => watcher.child.kill('SIGKILL'));
  return watcher;
}

t.test(
  'a watcher follows its stage, tries a failed version only when it is staged anew, and leaves a quarantined one',
  async (t) => {
    const made = await machine();
    const { R, A, cwd, stage, quarantine, current, hosts, local, log } = made;
    const reports = (state, version) =>
      eventually(`the host is ${state} at ${version}`, async () =>
        (await hosts()).find((host) => host.state === state && host.running?.version === version),
      );
    const flags = ['--host', 'web-1', '--run', LOG, '--check', 'test ! -e "bad-$SLUICE_VERSION"'];
    let watcher = startWatcher(t, made, ...flags);
    await stage('1.0.0');
    await reports('current', '1.0.0');

    writeFileSync(join(cwd, 'bad-2.0.0'), '');
    await stage('2.0.0');
    t.has(await reports('failed', '1.0.0'), { host: 'web-1', wanted: '2.0.0', problem: '--check exited with 1.' });
    watcher.child.kill('SIGTERM');
    t.equal((await watcher.done).status, 0);
    rmSync(join(cwd, 'bad-2.0.0'));
    watcher = startWatcher(t, made, ...flags);
    let said = '';
    watcher.child.stderr.on('data', (text) => (said += text));
    await eventually('it has looked', () => said.includes('2.0.0 is not tried again'));
    t.equal(log().length, 3);
    await stage('2.0.0');
    await reports('current', '2.0.0');

    await stage('3.0.0');
    await reports('current', '3.0.0');
    await quarantine('3.0.0');
    await reports('current', '2.0.0');
    await stage('4.0.0');
    await reports('current', '4.0.0');
    t.match((await local('--rollback')).stdout, /back at app@2.0.0/, 'never to the quarantined one');
    await reports('failed', '2.0.0');
    await stage('4.0.0');
    await reports('current', '4.0.0');

    for (const version of ['1.0.0', '2.0.0']) expectSuccess(await admin.delete(`${A(version)}/stages/prod`));
    await quarantine('4.0.0');
    await eventually('it has left for a kept version', () => current() === '2.0.0');
    t.equal((await admin.get(`${R}/packages/stage?name=app&stage=prod`)).body.serves, null);
  },
);

t.test('a watcher notes that a kept version is quarantined, and says why it shuns an earlier one', async (t) => {
  const made = await machine();
  const { R, to, stage, quarantine, current, local, hosts } = made;
  const fails = (version) =>
    eventually(`it fails with ${version}`, async () =>
      (await hosts()).find(({ state, wanted }) => state === 'failed' && wanted === version),
    );
  startWatcher(t, made, '--check', 'test "$SLUICE_VERSION" != 4.0.0');
  for (const version of ['1.0.0', '2.0.0', '3.0.0']) {
    await stage(version);
    await eventually(`it runs ${version}`, async () => (await hosts())[0]?.running?.version === version);
  }
  await quarantine('2.0.0');
  await eventually('it has heard', () => readFileSync(join(to, '.sluice/state.json'), 'utf8').includes('quarantined'));
  await eventually('it has rolled back', async () => (await local('--rollback')).status === 0);
  t.equal(current(), '1.0.0');

  await stage('4.0.0');
  await fails('4.0.0');
  expectSuccess(await admin.post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod' }));
  t.equal((await fails('3.0.0')).problem, 'It was rolled back on the host.');
});

t.test('a watcher rides out an outage, and ends if its key is wrong', async (t) => {
  const made = await machine();
  const gateway = await cluster.addGateway();
  await made.stage('1.0.0');
  const watcher = startWatcher(t, made, '--base-url', gateway.url);
  await eventually('it runs the first', () => made.current() === '1.0.0');
  await gateway.stop();
  await made.stage('2.0.0');
  await cluster.addGateway({}, new URL(gateway.url).host);
  await eventually('it runs the second', () => made.current() === '2.0.0');
  await admin.delete(`/api/v1/keys/${made.agent.keyId}`);
  await made.stage('3.0.0');
  t.match(await watcher.done, { status: 4, stdout: /Installed app@1.0.0.*\nInstalled app@2.0.0/ });
});

t.test('CI waits for a rollout, and a bad build halts at its first percentage', async (t) => {
  const made = await machine();
  const { repository, start, cwd, status } = made;
  const ci = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token });
  const wait = (...more) => ci.run(['rollout', `${repository}:app`, 'prod', '--wait', ...more]);
  const put = (version, ...more) => ci.run(['stage', 'put', `${repository}:app@${version}`, 'prod', ...more]);
  await put('1.0.0');
  t.match(await wait('--timeout', '1'), { status: 7, stdout: /No host has reported/ });
  for (const host of ['a', 'b', 'c', 'd']) {
    const args = (spec, ...more) => ['install', repository, spec, '--to', join(cwd, host), '--host', host, ...more];
    startWatcher(t, { start, args }, '--check', 'echo "$SLUICE_VERSION" >>log; test "$SLUICE_VERSION" != 2.0.0');
  }
  await eventually('all have installed', async () => (await status()).hosts.current === 4);

  t.match(
    (await put('2.0.0', '--percent', '25%,100%')).stdout,
    /serves 1.0.0\n2.0.0 goes to 25% of the hosts, then 100%/,
  );
  t.match(await wait(), {
    status: 1,
    stdout: /halted at 25%[^]*4 hosts: 1 failed, 3 current[^]*failed +1.0.0 +2.0.0 .* --check exited with 1/,
  });
  await put('3.0.0', '--percent', '25,50,100');
  t.match(await wait(), { status: 0, stdout: /serves 3.0.0\n4 hosts: 4 current/ });
  t.same(made.log().filter((version) => version === '2.0.0').length, 1);
  const awaiting = async (version) =>
    (await ci.run(['rollout', `${repository}:app@${version}`, 'prod', '--wait'])).status;
  t.same([await awaiting('3.0.0'), await awaiting('2.0.0'), await awaiting('^3')], [0, 1, 2]);
  t.equal((await ci.run(['rollout', `${repository}:app`, 'prod', '--forget', 'e'])).status, 3);
  await put('1.0.0', '--percent', '25');
  t.match(await ci.run(['rollout', `${repository}:app`, 'prod', '--halt', '--reason', 'not yet']), {
    status: 0,
    stdout: /1.0.0 has halted at 25%. admin halted it: not yet/,
  });
});
