import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { createServer } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { tether } from './tether.js';
import { drain, listen } from '../../shared/node/role.js';
import type { Environment } from '../../shared/node/variables.js';

const START_TIMEOUT_MS = 60_000;
const COMMAND_TIMEOUT_MS = 10 * 60_000;

/** Our environment without the operator's own Sluice settings, which must not point a run at their installation. */
export function isolated(env: Environment): Environment {
  const inherited = Object.entries(process.env).filter(([name]) => !/^(AWS_|SLUICE_(?!POSTGRES_BIN$))/.test(name));
  return { ...Object.fromEntries(inherited), AWS_EC2_METADATA_DISABLED: 'true', ...env };
}

/** Runs a script whose values all come from `env`, and gives its output. */
export async function shell(script: string, env: Environment = {}, timeout = COMMAND_TIMEOUT_MS): Promise<string> {
  const options = { env: isolated(env), timeout };
  return (await promisify(execFile)('bash', ['-eo', 'pipefail', '-c', script], options)).stdout.trim();
}

export async function freePort(): Promise<number> {
  const server = createServer();
  const { port } = await listen(server, { host: '127.0.0.1', port: 0 });
  await drain(server, 0);
  return port;
}

export interface Server {
  child: ChildProcess;
  stop: () => Promise<void>;
}

/** Starts a server that ends with this process, and waits until `isReady` stops throwing. */
export async function startServer(
  program: string,
  args: string[],
  {
    env = {},
    log,
    isReady,
    signal = 'TERM',
  }: { env?: Environment; log: number; isReady: () => Promise<unknown>; signal?: 'TERM' | 'KILL' },
): Promise<Server> {
  const child = spawn(program, args, { env: isolated(env), stdio: ['ignore', log, log], detached: true });
  const exited = once(child, 'exit');
  tether(child, signal);
  await once(child, 'spawn');
  const stop = async (): Promise<void> => {
    child.kill(`SIG${signal}`);
    await exited;
  };

  for (const deadline = performance.now() + START_TIMEOUT_MS; ;) {
    await sleep(50);
    try {
      await isReady();
      return { child, stop };
    } catch (cause) {
      if (child.exitCode === null && performance.now() < deadline) continue;
      await stop();
      throw new Error(`${program} ${args.join(' ')} did not start`, { cause });
    }
  }
}
