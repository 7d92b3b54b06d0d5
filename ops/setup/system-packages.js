import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { createInterface } from 'node:readline/promises';
import { run } from './run.js';

/** The programs whose package has another name: on every system, and for each package manager. */
const PACKAGES = {
  '7zz': '7zip',
  'ansible-playbook': 'ansible-core',
  aria2c: 'aria2',
  nft: 'nftables',
  ip: 'iproute2',
  promtool: 'prometheus',
  'systemd-analyze': 'systemd',
  'systemd-nspawn': 'systemd-container',
  fusepy: ['python3-fusepy', 'fuse3'],
  vde_switch: 'vde-switch',
  wirefilter: 'vde-wirefilter',
};
const MANAGERS = [
  {
    program: 'apt-get',
    refresh: ['apt-get', 'update'],
    install: ['env', 'DEBIAN_FRONTEND=noninteractive', 'apt-get', 'install', '-y', '--no-install-recommends'],
    packages: { postgres: 'postgresql', ps: 'procps', etcd: 'etcd-server', patroni: ['patroni', 'python3-etcd'] },
  },
  { program: 'dnf', install: ['dnf', 'install', '-y'], packages: { postgres: 'postgresql-server', ps: 'procps-ng' } },
  {
    program: 'zypper',
    install: ['zypper', '--non-interactive', 'install'],
    packages: { postgres: 'postgresql-server', ps: 'procps' },
  },
  {
    program: 'pacman',
    install: ['pacman', '-S', '--needed', '--noconfirm'],
    packages: { postgres: 'postgresql', ps: 'procps-ng' },
  },
  { program: 'apk', install: ['apk', 'add', '--no-cache'], packages: { postgres: 'postgresql', ps: 'procps' } },
  { program: 'brew', install: ['brew', 'install'], packages: { postgres: 'postgresql@17' }, withoutRoot: true },
];

/** An ordinary user's PATH often lacks /usr/sbin, where nginx is. */
export function findProgram(name) {
  const folders = [...(process.env.PATH ?? '').split(delimiter), '/usr/sbin'];
  return folders.map((folder) => join(folder, name)).find((path) => existsSync(path));
}

async function missingOf(programs) {
  const { installedPrograms } = await import('#ops/postgres/programs.js');
  const hasPostgres = (await installedPrograms()).length > 0;
  const isThere = { postgres: hasPostgres, fusepy: existsSync('/usr/lib/python3/dist-packages/fusepy.py') };
  return programs.filter((name) => !(isThere[name] ?? findProgram(name)));
}

function describe(programs) {
  return programs.map((name) => (name === 'postgres' ? "PostgreSQL's server programs (15 or later)" : name)).join(', ');
}

async function agrees(question) {
  const terminal = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise((resolve) => terminal.once('close', () => resolve('no')));
  const answer = await Promise.race([terminal.question(`${question} [Y/n] `).catch(() => 'no'), closed]);
  terminal.close();
  return /^(y|yes|)$/i.test(answer.trim());
}

/** Installs those of the programs that are missing, after asking if someone is there to answer. */
export async function installPrograms(programs) {
  const missing = await missingOf(programs);
  if (missing.length === 0) return;

  const lack = `This machine lacks ${describe(missing)}.`;
  if (missing.includes('postgres') && process.env.SLUICE_POSTGRES_BIN?.trim()) {
    throw new Error("SLUICE_POSTGRES_BIN names a folder without PostgreSQL's server programs (15 or later).");
  }
  const manager = MANAGERS.find(({ program }) => findProgram(program));
  if (!manager) throw new Error(`${lack} Install what is missing, and run this again.`);

  const install = [...manager.install, ...missing.flatMap((name) => manager.packages[name] ?? PACKAGES[name] ?? name)];
  const steps = manager.refresh ? [manager.refresh, install] : [install];
  const byHand = `Run this${manager.withoutRoot ? '' : ' as root'}, then try again:\n  ${steps.map((step) => step.join(' ')).join(' && ')}`;
  const needsSudo = !manager.withoutRoot && process.getuid() !== 0;
  if (needsSudo && !findProgram('sudo')) throw new Error(`${lack} ${byHand}`);

  const attended = process.stdin.isTTY;
  if (attended && !(await agrees(`${lack} Install with ${manager.program}${needsSudo ? ', through sudo' : ''}?`))) {
    throw new Error(`Nothing was installed. ${byHand}`);
  }
  const sudo = needsSudo ? ['sudo', ...(attended ? [] : ['-n'])] : [];
  try {
    if (manager.refresh) run([...sudo, ...manager.refresh]);
  } catch {
    // One unreachable source fails the refresh, and the others may well have what we need.
  }
  try {
    run([...sudo, ...install]);
  } catch (cause) {
    throw new Error(`${lack} ${byHand}`, { cause });
  }

  const still = await missingOf(missing);
  if (still.length > 0)
    throw new Error(`${manager.program} did not provide ${describe(still)}. See docs/guides/server.md.`);
}
