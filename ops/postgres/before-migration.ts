import { execFile } from 'node:child_process';
import { readdir, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { connect, lastMigration, latestMigration } from '../../control/platform/index.js';
import { messageOf } from '../../shared/errors.js';
import { renameDurably } from '../../shared/node/files.js';
import type { Logger } from '../../shared/node/log.js';
import { type Cluster, runProgram, stagingFolder } from './cluster.js';
import { type PrivatePostgres, startPostgres } from './server.js';

/** The first migration that the database lacks, unless it is up to date or empty. */
async function nextMigration(url: string): Promise<number | undefined> {
  const sql = connect({ url }, { purpose: 'upgrade', max: 1 });
  try {
    if ((await sql`select where to_regclass('migrations') is not null`).length === 0) return undefined;
    const last = await lastMigration(sql);
    return last < (await latestMigration()) ? last + 1 : undefined;
  } finally {
    await sql.end();
  }
}

/** Copies a cluster that is shut down. The copy of an earlier update goes only when this one is whole. */
async function keepCopy(cluster: Cluster, migration: number): Promise<string> {
  const [parent, prefix] = [dirname(cluster.directory), `${basename(cluster.directory)}-before-migration-`];
  const [copy, staged] = [join(parent, prefix + String(migration).padStart(3, '0')), await stagingFolder(cluster)];
  try {
    await promisify(execFile)('cp', ['-RpL', `${cluster.directory}/.`, staged]);
    await runProgram(cluster, 'initdb', ['--sync-only', staged]);
  } catch (cause) {
    await rm(staged, { recursive: true, force: true });
    throw new Error(`Cannot copy the database before its migration, so it is unchanged. ${messageOf(cause)}`, {
      cause,
    });
  }
  for (const name of await readdir(parent))
    if (/^\d{3}$/.test(name.replace(prefix, '')) && name.startsWith(prefix))
      await rm(join(parent, name), { recursive: true });
  await renameDurably(staged, copy);
  return copy;
}

/** Starts the private database. If this release is going to migrate it, a copy is kept first. */
export async function startWithCopy(cluster: Cluster, log: Logger): Promise<PrivatePostgres> {
  const first = await startPostgres(cluster, log);
  const migration = await first.ready
    .then(() => nextMigration(first.url))
    .catch(async (error: unknown) => {
      await first.stop();
      throw error;
    });
  if (migration === undefined) return first;
  await first.stop();
  log.info({ copy: await keepCopy(cluster, migration) }, 'copied the database before its migration');
  return startPostgres(cluster, log);
}
