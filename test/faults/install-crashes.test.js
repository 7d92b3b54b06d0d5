import { execFileSync } from 'node:child_process';
import { existsSync, lstatSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { isDeepStrictEqual } from 'node:util';
import t from 'tap';
import { rollBack, SluiceClient, verifyInstall } from '#sdk/node/index.js';
import { build, releases, treeOf, treeOfBuild } from '#test/builds.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { sha256 } from '#test/http.js';
import { scratchDirectory } from '#test/scratch.js';

const SHIM = fileURLToPath(new URL('../support/crashing-disk.cjs', import.meta.url));
const cluster = await startCluster(t);
const { repository, artifacts, agent, publish } = await releases(cluster.admin, ['1.0.0', '2.0.0', '3.0.0']);
const MANY = Array.from({ length: 200 }, (_, index) => `file-${index}`);
await publish(
  '4.0.0',
  build(
    '4.0.0',
    MANY.map((name) => ({ name: `package/${name}`, data: name })),
  ),
);
const TREES = {
  ...Object.fromEntries(Object.keys(artifacts).map((version) => [version, treeOfBuild(version)])),
  '4.0.0': { ...treeOfBuild('4.0.0'), ...Object.fromEntries(MANY.map((name) => [name, `644 ${sha256(name)}`])) },
};
const client = new SluiceClient(cluster.url, () => agent.token);
const { run } = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: agent.token });

/** The version that `current` wholly is. */
function versionAt(to) {
  if (!lstatSync(join(to, 'current'), { throwIfNoEntry: false })) return 'none';
  const tree = treeOf(join(to, 'current'));
  return Object.keys(artifacts).find((version) => isDeepStrictEqual(tree, TREES[version])) ?? 'a mixture';
}

const install = (to, version, options) => client.install(repository, artifacts[version], to, { keep: 2, ...options });

/**
 * Kills the command before each of its steps in turn. What it leaves, and what a power loss would have left, must be one
 * of `allowed`, and `finish` must then bring it to `wanted`.
 */
async function crashEverywhere(t, { installed, args, allowed, wanted, finish, skipped }) {
  const start = scratchDirectory();
  for (const version of installed) await install(join(start, 'app'), version);
  const seen = new Set();
  for (let step = 1; ; step++) {
    const [root, images] = [scratchDirectory(), scratchDirectory()];
    execFileSync('cp', ['-a', `${start}/.`, root]);
    const env = {
      NODE_OPTIONS: `--require=${SHIM}`,
      CRASH_ROOT: root,
      CRASH_AT: String(step),
      CRASH_IMAGES: images,
      ...(skipped && { CRASH_SKIP: skipped }),
    };
    const { status } = await run(
      ['install', ...args, '--to', join(root, 'app'), '--run', `echo $SLUICE_VERSION >${images}/ran`],
      { env },
    );
    if (status !== 'SIGKILL') {
      t.equal(versionAt(join(root, 'app')), wanted);
      t.ok(step > 15, `it has ${step - 1} steps`);
      return t.same([...seen].sort(), allowed.toSorted(), 'crashes came before and after the switch');
    }
    for (const disk of [root, ...['synced', 'names', 'mixed'].map((name) => join(images, name))]) {
      const to = join(disk, 'app');
      seen.add(versionAt(to));
      let ran = existsSync(join(images, 'ran')) ? readFileSync(join(images, 'ran'), 'utf8').trim() : undefined;
      await finish(to, { run: async ({ installed }) => void (ran = installed.version) });
      const { drift } = await verifyInstall(to);
      const folders = readdirSync(to).filter((name) => /^\d/.test(name));
      t.same(
        [versionAt(to), ran, drift, folders.length <= 2],
        [wanted, wanted, [], true],
        `step ${step}, ${disk.split('/').at(-1)}`,
      );
    }
  }
}

t.jobs = 2;

t.test('an update', (t) =>
  crashEverywhere(t, {
    installed: ['1.0.0', '2.0.0'],
    args: [repository, 'app@3.0.0', '--keep', '2'],
    allowed: ['2.0.0', '3.0.0'],
    wanted: '3.0.0',
    finish: (to, hooks) => install(to, '3.0.0', hooks),
  }),
);

t.test('an update with so many files that they are synced together', (t) =>
  crashEverywhere(t, {
    installed: ['1.0.0'],
    args: [repository, 'app@4.0.0'],
    skipped: '/unpacking/',
    allowed: ['1.0.0', '4.0.0'],
    wanted: '4.0.0',
    finish: (to, hooks) => install(to, '4.0.0', hooks),
  }),
);

t.test('a first install', (t) =>
  crashEverywhere(t, {
    installed: [],
    args: [repository, 'app@1.0.0'],
    allowed: ['none', '1.0.0'],
    wanted: '1.0.0',
    finish: (to, hooks) => install(to, '1.0.0', hooks),
  }),
);

t.test('an update whose check fails', (t) =>
  crashEverywhere(t, {
    installed: ['1.0.0'],
    args: [repository, 'app@2.0.0', '--check', 'false'],
    allowed: ['1.0.0', '2.0.0'],
    wanted: '1.0.0',
    finish: (to, hooks) =>
      install(to, '2.0.0', { ...hooks, check: () => Promise.reject(new Error('No.')) }).catch((error) => {
        if (error.code !== 'hook_failed') throw error;
      }),
  }),
);

t.test('a rollback', (t) =>
  crashEverywhere(t, {
    installed: ['1.0.0', '2.0.0'],
    args: ['--rollback'],
    allowed: ['1.0.0', '2.0.0'],
    wanted: '1.0.0',
    finish: (to, hooks) =>
      rollBack(to, hooks).catch((error) => {
        // It was done, and there is nothing before that version.
        if (error.code !== 'not_installed') throw error;
      }),
  }),
);
