import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, renameSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { eventually, launch, processTable, runToEnd } from './processes.js';
import { scratchDirectory } from './scratch.js';

const ROOT = fileURLToPath(new URL('../../', import.meta.url));
/** Debian 13 has a Node that is new enough. With Debian 12's PostgreSQL it is like a machine that has been upgraded. */
const SUITES = ['trixie', 'bookworm'];
const PACKAGES = 'systemd,systemd-sysv,dbus,nodejs,postgresql-15,postgresql-17,curl,procps';

/** The mirror that this machine's apt uses. */
async function debianMirror() {
  const format = ['indextargets', '--format', '$(REPO_URI)', 'Label: Debian'];
  const [mirror] = (await promisify(execFile)('apt-get', format)).stdout.split('\n');
  if (!mirror) throw new Error('These tests need a Debian machine, on which "apt-get update" has run.');
  return mirror;
}

async function image() {
  const path = join(ROOT, '.tap', `debian-${PACKAGES.replaceAll(',', '-')}.tar`);
  if (existsSync(path)) return path;
  const [mirror, staged] = [await debianMirror(), join(ROOT, '.tap', 'debian-partial.tar')];
  mkdirSync(join(ROOT, '.tap'), { recursive: true });
  rmSync(staged, { force: true });
  const sources = SUITES.map((suite) => `deb ${mirror} ${suite} main`);
  const args = ['--variant=apt', `--include=${PACKAGES}`, SUITES[0], staged, ...sources];
  await promisify(execFile)('mmdebstrap', args, { maxBuffer: 2 ** 26, cwd: '/' });
  renameSync(staged, path);
  return path;
}

/**
 * Boots systemd in a container with no network but its own loopback, and with this clone as the command `sluice`.
 * `run` gives a script's `{status, stdout, stderr}`, and `must` the output of one that has to succeed.
 */
export async function bootContainer(t) {
  const root = join(scratchDirectory(), 'root');
  mkdirSync(root);
  await promisify(execFile)('tar', ['-xf', await image(), '-C', root]);
  symlinkSync('/opt/sluice/dist/cli/sluice.cjs', join(root, 'usr/local/bin/sluice'));
  symlinkSync('/dev/null', join(root, 'etc/systemd/system/postgresql.service'));
  const options = ['--boot', '--quiet', '--private-network', '--register=no', '--keep-unit', '--console=passive'];
  const nspawn = launch('systemd-nspawn', [...options, `--directory=${root}`, `--bind-ro=${ROOT}:/opt/sluice`], {
    env: { SYSTEMD_NSPAWN_UNIFIED_HIERARCHY: '1' },
  });
  t.teardown(() => nspawn.stop());

  const init = await eventually('systemd runs', () => {
    if (!nspawn.running()) throw new Error(nspawn.output.stderr);
    return processTable().find(
      ({ parent, command }) => parent === nspawn.pid && /^\S*(init|systemd)\b(?!-)/.test(command),
    )?.pid;
  });
  const run = (script, env = {}) => {
    const variables = Object.entries({ PATH: '/usr/local/bin:/usr/sbin:/usr/bin', HOME: '/root', ...env });
    const inside = ['env', '-i', ...variables.map((pair) => pair.join('=')), 'bash', '-ec', script];
    return runToEnd('nsenter', ['--target', String(init), '--all', '--root', '--wd', ...inside]);
  };
  async function must(script, env) {
    const { status, stdout, stderr } = await run(script, env);
    if (status !== 0) throw new Error(`${script} exited with ${status}: ${stdout}${stderr}`);
    return stdout.trim();
  }
  await eventually('it has booted', async () =>
    /running|degraded/.test((await run('systemctl is-system-running')).stdout),
  );
  return { root, run, must };
}
