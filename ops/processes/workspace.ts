import { chmod, mkdtemp, open, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface Workspace {
  /** PostgreSQL's user can pass through it. */
  directory: string;
  /** A file descriptor for the servers' output. */
  log: number;
  /** Has a server stopped at the end, the last one first. */
  adopt: <Started extends { stop: () => Promise<void> }>(server: Started) => Started;
}

/** A temporary directory for throwaway servers, which is removed with them. */
export async function withWorkspace<Result>(use: (workspace: Workspace) => Promise<Result>): Promise<Result> {
  const directory = await mkdtemp(join(tmpdir(), 'sluice-run-'));
  await chmod(directory, 0o711);
  const logFile = await open(join(directory, 'servers.log'), 'a');
  const stops: (() => Promise<void>)[] = [];
  const adopt: Workspace['adopt'] = (server) => {
    stops.unshift(() => server.stop());
    return server;
  };
  try {
    return await use({ directory, log: logFile.fd, adopt });
  } finally {
    for (const stop of stops) await stop();
    await logFile.close();
    await rm(directory, { recursive: true, force: true });
  }
}
