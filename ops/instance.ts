import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Environment } from '../shared/node/variables.js';
import { freePort, type Server, startServer } from './processes/programs.js';

export const SLUICE = fileURLToPath(new URL('../cli/sluice.cjs', import.meta.url));

const READY_TIMEOUT_MS = 5000;

export interface Instance extends Server {
  url: string;
  token: string;
}

export interface InstanceOptions {
  env?: Environment;
  /** To listen on. Its `url` is on loopback in any case. */
  host?: string;
  flags?: readonly string[];
}

/** For a benchmark that watches or counts gateways one by one. */
export const ONE_GATEWAY = ['--gateways', '1'];

async function requireReady(url: string): Promise<void> {
  const answer = await fetch(`${url}/health/ready`, { signal: AbortSignal.timeout(READY_TIMEOUT_MS) });
  const text = await answer.text();
  if (!answer.ok) throw new Error(text);
}

/** A throwaway `sluice serve` with its default settings, in `data`. */
export async function startInstance(
  data: string,
  log: number,
  { env = {}, host = '127.0.0.1', flags = [] }: InstanceOptions = {},
): Promise<Instance> {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const server = await startServer(
    process.execPath,
    [SLUICE, 'serve', '--data', data, '--listen', `${host}:${port}`, ...flags],
    {
      env,
      log,
      isReady: () => requireReady(url),
    },
  );
  return { ...server, url, token: (await readFile(join(data, 'admin.token'), 'utf8')).trim() };
}
