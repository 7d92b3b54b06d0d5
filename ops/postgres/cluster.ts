import { execFile, type SpawnOptions } from 'node:child_process';
import { existsSync } from 'node:fs';
import { chmod, mkdtemp, readdir, readFile, rm, stat } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { unlessMissing } from '../../shared/errors.js';
import { renameDurably } from '../../shared/node/files.js';
import { tether } from '../processes/tether.js';
import { checkReachable, giveTo, isRoot, type SystemUser, unprivilegedAccount } from './account.js';
import { findPrograms, type Programs } from './programs.js';

export const SUPERUSER = 'sluice';

const INITDB_OPTIONS = [
  `--username=${SUPERUSER}`,
  // The only way in is a socket in a directory that nobody else may enter.
  '--auth-local=trust',
  '--auth-host=reject',
  '--encoding=UTF8',
  // Byte order: no update of the system's locales can change it under an index.
  '--locale=C',
  '--data-checksums',
];

/** A PostgreSQL data directory, and what it takes to run it. */
export interface Cluster {
  directory: string;
  programs: Programs;
  account: SystemUser | undefined;
}

/** PostgreSQL's programs get none of our secrets and none of the user's PG variables. */
export function programOptions({ account }: Cluster): Pick<SpawnOptions, 'uid' | 'gid' | 'cwd' | 'env'> {
  const { PATH, LD_LIBRARY_PATH } = process.env;
  return { ...account, cwd: '/', env: { PATH, LD_LIBRARY_PATH, LC_ALL: 'C' } };
}

/** Runs one of the cluster's programs to its end. */
export async function runProgram(cluster: Cluster, name: string, args: string[], cwd = '/'): Promise<void> {
  const running = promisify(execFile)(join(cluster.programs.folder, name), args, { ...programOptions(cluster), cwd });
  tether(running.child, 'INT');
  await running;
}

/** A new, empty folder beside the cluster. What is made there gets its name only when whole, so a crash leaves no half. */
export async function stagingFolder(cluster: Cluster): Promise<string> {
  const parent = dirname(cluster.directory);
  const prefix = `${basename(cluster.directory)}.new-`;
  for (const name of await readdir(parent)) {
    if (name.startsWith(prefix)) await rm(join(parent, name), { recursive: true, force: true, maxRetries: 10 });
  }

  const staged = await mkdtemp(join(parent, prefix));
  if (cluster.account) await giveTo(cluster.account, staged);
  return staged;
}

/** Makes an empty cluster in a staging folder. */
export async function stageEmptyCluster(cluster: Cluster): Promise<string> {
  const staged = await stagingFolder(cluster);
  await runProgram(cluster, 'initdb', [...INITDB_OPTIONS, staged]);
  return staged;
}

/** Where an upgraded cluster waits, whole, for the old one to make way. */
export function upgradedFolder(directory: string): string {
  return `${directory}.upgraded`;
}

async function accountFor(directory: string): Promise<SystemUser> {
  const owner = await unlessMissing(stat(directory));
  const account = owner && owner.uid !== 0 ? { uid: owner.uid | 0, gid: owner.gid | 0 } : await unprivilegedAccount();
  await checkReachable(dirname(directory), account);
  // A copy that root made.
  if (owner?.uid === 0) await giveTo(account, directory);
  return account;
}

/** Opens the cluster in `directory`, a real path whose parent exists, and creates it if there is none. */
export async function openCluster(directory: string): Promise<Cluster> {
  if (!existsSync(directory)) await unlessMissing(renameDurably(upgradedFolder(directory), directory));
  const account = isRoot() ? await accountFor(directory) : undefined;
  const version = await unlessMissing(readFile(join(directory, 'PG_VERSION'), 'utf8'));
  const programs = await findPrograms(account, version === undefined ? undefined : Number(version));
  const cluster = { directory, programs, account };
  if (version === undefined) await renameDurably(await stageEmptyCluster(cluster), directory);
  await chmod(directory, 0o700);
  return cluster;
}
