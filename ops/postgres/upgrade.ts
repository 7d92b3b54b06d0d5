// Moves the private database to a newer major version of PostgreSQL. The old files are copied, and never changed.
import { existsSync } from 'node:fs';
import { lstat, readFile, rename, rm, stat, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import postgres from 'postgres';
import { messageOf, unlessMissing } from '../../shared/errors.js';
import { renameDurably } from '../../shared/node/files.js';
import type { Logger } from '../../shared/node/log.js';
import { type Cluster, runProgram, stageEmptyCluster, SUPERUSER, upgradedFolder } from './cluster.js';
import { PORT } from './postmaster.js';
import { installedPrograms } from './programs.js';
import { chooseSocketDirectory, withPostgres } from './server.js';

const SETTINGS_FILES = ['postgresql.conf', 'postgresql.auto.conf'];

/** pg_upgrade explains itself on stdout. */
function lastWordsOf(error: unknown): string {
  const said = error instanceof Object && 'stdout' in error ? String(error.stdout) : '';
  return `${messageOf(error)} ${said.trim().split('\n').slice(-8).join(' ')}`.trim();
}

/** It fails, and with it the upgrade, if the new version does not know one of them. */
async function carrySettings(old: Cluster, next: Cluster): Promise<void> {
  for (const name of SETTINGS_FILES) {
    const text = await unlessMissing(readFile(join(old.directory, name)));
    if (text) await writeFile(join(next.directory, name), text, { flush: true });
  }
}

async function copyInto(old: Cluster, next: Cluster, log: Logger): Promise<void> {
  const sockets = await chooseSocketDirectory(next);
  const options = {
    'old-bindir': old.programs.folder,
    'old-datadir': old.directory,
    'new-bindir': next.programs.folder,
    'new-datadir': next.directory,
    socketdir: sockets,
    // So that the next start can stop a server that an interrupted upgrade has left.
    'old-port': PORT,
    'new-port': PORT,
    username: SUPERUSER,
  };
  try {
    const args = Object.entries(options).map(([name, value]) => `--${name}=${value}`);
    await runProgram(next, 'pg_upgrade', args, next.directory);
  } finally {
    if (sockets !== next.directory) await rm(sockets, { recursive: true, force: true });
  }
  await rm(join(next.directory, 'delete_old_cluster.sh'), { force: true });
  await carrySettings(old, next);
  await withPostgres(next, log, async (url) => {
    const sql = postgres(url, { max: 1 });
    // The planner's statistics stay behind.
    await sql`analyze`.finally(() => sql.end());
  });
}

/** The new database would land on another disk than the one that was chosen for it. */
async function requireRenamable(directory: string): Promise<void> {
  const [own, parent] = await Promise.all([lstat(directory), stat(dirname(directory))]);
  if (own.isSymbolicLink() || own.dev !== parent.dev)
    throw new Error(`${directory} is a link or a mount point. Run pg_upgrade yourself, or restore a backup.`);
}

/** An earlier one of this version may be there, after someone has gone back to a copy of it. */
function placeForOld({ directory, programs }: Cluster): string {
  const name = `${directory}-${programs.major}`;
  return existsSync(name) ? `${name}-${Date.now()}` : name;
}

/** Gives the cluster to run. If the upgrade fails, that is the old one. */
export async function upgradeToNewest(old: Cluster, log: Logger): Promise<Cluster> {
  const [programs] = await installedPrograms(old.account);
  if (!programs || programs.major <= old.programs.major) return old;
  const [versions, upgraded] = [{ from: old.programs.major, to: programs.major }, upgradedFolder(old.directory)];
  log.info(versions, 'upgrading PostgreSQL');
  const kept = placeForOld(old);
  let staged: string | undefined;
  try {
    await requireRenamable(old.directory);
    // pg_upgrade takes only a cluster that was shut down cleanly.
    await withPostgres(old, log, () => Promise.resolve());
    await rm(upgraded, { recursive: true, force: true });
    staged = await stageEmptyCluster({ ...old, programs });
    await copyInto(old, { ...old, programs, directory: staged }, log);
    await renameDurably(staged, upgraded);
    await rename(old.directory, kept);
  } catch (error) {
    for (const folder of [staged ?? upgraded, upgraded]) await rm(folder, { recursive: true, force: true });
    log.warn({ ...versions, cause: lastWordsOf(error) }, 'cannot upgrade PostgreSQL, so the old version goes on');
    return old;
  }
  await renameDurably(upgraded, old.directory);
  log.info({ ...versions, kept }, 'upgraded PostgreSQL, and kept the old database');
  return { ...old, programs };
}
