import { execFile } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync } from 'node:fs';
import { mkdir, readFile, rename, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { openCluster } from '#ops/postgres/cluster.js';
import { readPostmaster } from '#ops/postgres/postmaster.js';
import { findPrograms } from '#ops/postgres/programs.js';
import { startPostgres } from '#ops/postgres/server.js';
import { createLogger } from '#shared/node/log.js';
import { allGone } from './processes.js';
import { scratchDirectory } from './scratch.js';

const CACHE = fileURLToPath(new URL('../../.tap/postgres/', import.meta.url));

const copy = (from, to) => promisify(execFile)('cp', ['-Rp', from, to]);

/** An empty cluster, made once for each PostgreSQL version and each way of making it. */
async function template() {
  const { major } = await findPrograms();
  const recipe = await readFile(new URL('../../ops/postgres/cluster.ts', import.meta.url));
  const path = join(CACHE, `${major}-${process.getuid()}-${createHash('sha256').update(recipe).digest('hex')}`);
  if (existsSync(path)) return path;

  const { directory } = await openCluster(join(scratchDirectory(), 'postgres'));
  const staged = `${path}.${process.pid}`;
  await mkdir(CACHE, { recursive: true });
  await copy(directory, staged);
  // Another test file may have been quicker.
  await rename(staged, path).catch(() => rm(staged, { recursive: true }));
  return path;
}

/** Puts an empty cluster at `directory`, several times faster than initdb. */
export async function copyEmptyCluster(directory) {
  await copy(await template(), directory);
}

/** A real PostgreSQL of this test file's own, with an empty database: `{url, stop(), takeDown()}`. */
export async function startDatabase() {
  const directory = join(scratchDirectory(), 'postgres');
  await copyEmptyCluster(directory);
  const { url, ready, stop } = await startPostgres(await openCluster(directory), createLogger('test', 'error'));
  await ready;

  /** Shuts the server down, and fails its restarts until the function that it gives is called. */
  async function takeDown() {
    const [version, hidden] = [join(directory, 'PG_VERSION'), join(directory, 'hidden')];
    const { pid } = await readPostmaster(directory);
    await rename(version, hidden);
    process.kill(pid, 'SIGINT');
    await allGone([pid]);
    return () => rename(hidden, version);
  }
  return { url, stop, takeDown };
}
