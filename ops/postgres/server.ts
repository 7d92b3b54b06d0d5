import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from '../../shared/node/log.js';
import { supervise, type Supervised, waitForExit } from '../processes/supervise.js';
import { tether } from '../processes/tether.js';
import { giveTo } from './account.js';
import { type Cluster, programOptions, SUPERUSER } from './cluster.js';
import { clearLeftover, POLL_MS, PORT, readPostmaster, SOCKET_NAME, STOP_GRACE_MS } from './postmaster.js';

/** macOS's limit; Linux allows 107. */
const MAX_SOCKET_PATH_BYTES = 103;
/** How long the backends of a killed PostgreSQL get to notice and let go of its shared memory. */
const ORPHAN_WAIT_MS = 30_000;
const LAST_WORDS_MS = 200;

/** Given on the command line, where no edit of postgresql.conf can override them. */
const FIXED_SETTINGS = {
  listen_addresses: '',
  port: PORT,
  unix_socket_permissions: '0700',
  fsync: 'on',
  synchronous_commit: 'on',
  full_page_writes: 'on',
  // One line for each message, with no statement and no row in it.
  log_line_prefix: '',
  log_error_verbosity: 'terse',
  log_min_error_statement: 'panic',
  // On macOS only this method empties the drive's cache.
  ...(process.platform === 'darwin' && { wal_sync_method: 'fsync_writethrough' }),
};

export interface PrivatePostgres extends Supervised {
  readonly url: string;
}

function urlOf(socketDirectory: string): string {
  return `postgres://${SUPERUSER}@${encodeURIComponent(socketDirectory)}:${PORT}/postgres?sslmode=disable`;
}

/** The way in to the server that another process keeps running on the cluster in `directory`. */
export async function runningUrl(directory: string): Promise<string> {
  const postmaster = await readPostmaster(directory);
  if (postmaster?.ready) return urlOf(postmaster.socketDirectory);
  throw new Error(`The PostgreSQL in ${directory} is starting or stopping. Try again in a moment.`);
}

export async function chooseSocketDirectory({ directory, account }: Cluster): Promise<string> {
  const fits = Buffer.byteLength(join(directory, SOCKET_NAME)) <= MAX_SOCKET_PATH_BYTES;
  // Commas and quotes mean something in PostgreSQL's lists of directories and hosts.
  if (fits && !/[,"]/.test(directory)) return directory;
  // Not TMPDIR, which may itself be long, or closed to the account.
  const short = await mkdtemp('/tmp/sluice-postgres-');
  if (account) await giveTo(account, short);
  return short;
}

/** Runs the server once, and returns why it ended. */
async function runServer(
  cluster: Cluster,
  socketDirectory: string,
  log: Logger,
  stop: AbortSignal,
  onReady: () => void,
): Promise<string> {
  const settings = Object.entries({ ...FIXED_SETTINGS, unix_socket_directories: socketDirectory });
  const child = spawn(
    join(cluster.programs.folder, 'postgres'),
    ['-D', cluster.directory, ...settings.flatMap(([name, value]) => ['-c', `${name}=${value}`])],
    // Detached, or a terminal's Ctrl+C would stop it under the gateways that are still draining.
    { ...programOptions(cluster), detached: true, stdio: ['ignore', 'ignore', 'pipe'] },
  );
  tether(child, 'INT');

  let complaint = '';
  const lines = createInterface(child.stderr).on('line', (line) => {
    const routine = /^(LOG|HINT|DETAIL):/.test(line);
    if (!routine) complaint = line;
    log[routine ? 'debug' : 'warn']({ child: 'postgres' }, line);
  });
  const lastWords = once(lines, 'close');

  const ended = waitForExit(child, { when: stop, signal: 'SIGINT', graceMs: STOP_GRACE_MS });
  while (await Promise.race([ended.then(() => false), sleep(POLL_MS, true)])) {
    const postmaster = await readPostmaster(cluster.directory);
    if (postmaster?.ready && postmaster.pid === child.pid) {
      complaint = '';
      onReady();
      break;
    }
  }
  const how = await ended;
  // Orphaned backends can hold the pipe open.
  await Promise.race([lastWords, sleep(LAST_WORDS_MS)]);
  return `PostgreSQL ${how}. ${complaint}`.trim();
}

/** Keeps a cluster's server running. The caller must be the only one to use the cluster. */
export async function startPostgres(cluster: Cluster, log: Logger): Promise<PrivatePostgres> {
  const socketDirectory = await chooseSocketDirectory(cluster);

  async function run(stop: AbortSignal, onReady: () => void): Promise<never> {
    const deadline = performance.now() + ORPHAN_WAIT_MS;
    for (;;) {
      await clearLeftover(cluster.directory, socketDirectory, log);
      const cause = await runServer(cluster, socketDirectory, log, stop, onReady);
      if (!cause.includes('pre-existing shared memory') || performance.now() > deadline) throw new Error(cause);
      await sleep(500, undefined, { signal: stop });
    }
  }

  const server = supervise('postgres', run, log);
  return {
    url: urlOf(socketDirectory),
    ready: server.ready,
    async stop() {
      await server.stop();
      if (socketDirectory !== cluster.directory) await rm(socketDirectory, { recursive: true, force: true });
    },
  };
}

/** Runs the server for as long as `use` takes, and leaves the cluster cleanly shut down. */
export async function withPostgres<Result>(
  cluster: Cluster,
  log: Logger,
  use: (url: string) => Promise<Result>,
): Promise<Result> {
  const postgres = await startPostgres(cluster, log);
  try {
    await postgres.ready;
    return await use(postgres.url);
  } finally {
    await postgres.stop();
  }
}
