import { createHash, randomBytes } from 'node:crypto';
import { chmod, mkdtemp, open, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { GiB, MiB } from '../../shared/limits.js';
import { type Instance, startInstance } from '../instance.js';
import type { Server } from '../programs.js';
import { type Nginx, startNginx } from './nginx.js';

export const LARGE_FILE_BYTES = 2 * GiB;

export interface LargeFile {
  file: string;
  size: number;
  sha256: string;
  /** The machine's SHA-256 speed in MiB/s. */
  hashRate: number;
}

/** Sluice and its peers, side by side on loopback and on one disk. */
export interface Stage {
  directory: string;
  log: number;
  sluice: Instance;
  nginx: Nginx;
  large: LargeFile;
  /** Has a further server stopped with the others. */
  adopt: <Started extends Server>(server: Started) => Started;
}

async function writeLargeFile(file: string): Promise<LargeFile> {
  const hash = createHash('sha256');
  let hashingMs = 0;
  function* blocks(): Generator<Buffer> {
    for (let written = 0; written < LARGE_FILE_BYTES; written += MiB) {
      const block = randomBytes(MiB);
      const startedAt = performance.now();
      hash.update(block);
      hashingMs += performance.now() - startedAt;
      yield block;
    }
  }
  await writeFile(file, blocks(), { flush: true });
  return {
    file,
    size: LARGE_FILE_BYTES,
    sha256: hash.digest('hex'),
    hashRate: LARGE_FILE_BYTES / MiB / (hashingMs / 1000),
  };
}

export async function withStage<Result>(use: (stage: Stage) => Promise<Result>): Promise<Result> {
  const directory = await mkdtemp(join(tmpdir(), 'sluice-bench-'));
  await chmod(directory, 0o711);
  const logFile = await open(join(directory, 'servers.log'), 'a');
  const servers: Server[] = [];
  const adopt: Stage['adopt'] = (server) => {
    servers.push(server);
    return server;
  };
  try {
    const large = await writeLargeFile(join(directory, 'large'));
    const sluice = adopt(await startInstance(join(directory, 'sluice'), logFile.fd));
    const nginx = adopt(await startNginx(join(directory, 'nginx'), logFile.fd));
    return await use({ directory, log: logFile.fd, sluice, nginx, large, adopt });
  } finally {
    for (const server of servers.reverse()) await server.stop();
    await logFile.close();
    await rm(directory, { recursive: true, force: true });
  }
}
