import { once } from 'node:events';
import { readFile, rm } from 'node:fs/promises';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { codeOf, unlessMissing } from '../../shared/errors.js';
import type { Logger } from '../../shared/node/log.js';

/** Nothing listens on this port: it only names the socket file. */
export const PORT = 5432;
export const SOCKET_NAME = `.s.PGSQL.${PORT}`;
export const STOP_GRACE_MS = 60_000;
export const POLL_MS = 10;

const PID_FILE = 'postmaster.pid';

/** What PostgreSQL's main process says of itself. It may be long dead. */
export interface Postmaster {
  pid: number;
  directory: string;
  socketDirectory: string;
  ready: boolean;
}

export async function readPostmaster(directory: string): Promise<Postmaster | undefined> {
  const lines = (await unlessMissing(readFile(join(directory, PID_FILE), 'utf8')))?.split('\n');
  if (!lines) return undefined;
  const [pid, ownDirectory = '', , , socketDirectory = '', , , status] = lines;
  return { pid: Number(pid), directory: ownDirectory, socketDirectory, ready: status?.trim() === 'ready' };
}

async function answers({ socketDirectory }: Postmaster): Promise<boolean> {
  const socket = connect(join(socketDirectory, SOCKET_NAME));
  try {
    await once(socket, 'connect');
    return true;
  } catch (error) {
    // A full backlog: something listens.
    return codeOf(error) === 'EAGAIN';
  } finally {
    socket.destroy();
  }
}

/**
 * Stops a PostgreSQL that outlived an earlier run, and removes its lock files. The recorded pid may be a stranger's
 * by now, or, in a copied directory, the original's: it is signalled only while this very cluster's socket answers.
 */
export async function clearLeftover(directory: string, socketDirectory: string, log: Logger): Promise<void> {
  const leftover = await readPostmaster(directory);
  if (leftover?.directory === directory && leftover.pid > 1 && (await answers(leftover))) {
    log.warn({ leftoverPid: leftover.pid }, 'stopping a PostgreSQL left by an earlier run');
    process.kill(leftover.pid, 'SIGINT');
    const deadline = performance.now() + STOP_GRACE_MS;
    while (await answers(leftover)) {
      if (performance.now() > deadline) {
        throw new Error(`The PostgreSQL of an earlier run does not stop. End process ${leftover.pid} and start again.`);
      }
      await sleep(POLL_MS);
    }
  }
  // PostgreSQL would take a reused pid for a living server. Its shared memory still guards against a real one.
  await rm(join(directory, PID_FILE), { force: true });
  await rm(join(socketDirectory, `${SOCKET_NAME}.lock`), { force: true });
}
