import { chmod, mkdtemp, open, readFile, rm, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import { createSecureContext, rootCertificates, type SecureContext } from 'node:tls';
import { SluiceClient } from '../../sdk/node/client.js';
import { startInstance } from '../../ops/instance.js';

const TMPFS_MAGIC = 0x01021994;

/** An installation that the operator has named, with an admin's key. */
export interface Installation {
  baseUrl: string;
  token: string;
  caFile?: string | undefined;
}

export interface Endpoint {
  url: string;
  /** One for all connections: reading the authorities anew costs each many times its handshake. */
  secureContext: SecureContext;
}

export interface Target extends Endpoint {
  token: string;
  admin: SluiceClient;
  /** Of a throwaway instance. */
  local?: { directory: string; pid: number | undefined; inMemory: boolean };
}

export async function targetOf({ baseUrl, token, caFile }: Installation): Promise<Target> {
  const admin = new SluiceClient(baseUrl, () => token, { caFile });
  const ca = caFile === undefined ? undefined : [...rootCertificates, await readFile(caFile, 'utf8')];
  return { url: admin.baseUrl, secureContext: createSecureContext({ ca }), token, admin };
}

/** A new directory in `parent` that PostgreSQL's user can reach. */
export async function withDirectory<Result>(
  parent: string,
  use: (directory: string) => Promise<Result>,
): Promise<Result> {
  const directory = await mkdtemp(join(parent, 'sluice-bench-'));
  try {
    await chmod(directory, 0o711);
    return await use(directory);
  } finally {
    await rm(directory, { recursive: true, force: true });
  }
}

export async function withThrowaway<Result>(parent: string, use: (target: Target) => Promise<Result>): Promise<Result> {
  return withDirectory(parent, async (directory) => {
    const logFile = join(directory, 'serve.log');
    const log = await open(logFile, 'a');
    const instance = await startInstance(join(directory, 'data'), log.fd)
      .catch(async (cause: unknown) => {
        const lastLine = (await readFile(logFile, 'utf8')).trim().split('\n').at(-1) ?? '';
        throw new Error(`The throwaway instance did not start. ${lastLine}`, { cause });
      })
      .finally(() => log.close());
    try {
      const local = { directory, pid: instance.child.pid, inMemory: (await statfs(directory)).type === TMPFS_MAGIC };
      return await use({ ...(await targetOf({ baseUrl: instance.url, token: instance.token })), local });
    } finally {
      await instance.stop();
    }
  });
}
