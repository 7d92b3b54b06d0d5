import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { openSync } from 'node:fs';
import { readdir, readlink } from 'node:fs/promises';
import { basename, join } from 'node:path';
import type { Environment } from '../../shared/node/variables.js';
import { isolated, shell } from '../processes/programs.js';
import { until } from './until.js';

/** The example network of ops/deploy. It exists only in the drills' own namespaces. */
export const NETWORK = '10.77.0';
/** The clients and S3 are here, on the switch itself. */
export const HUB = `${NETWORK}.1`;

export async function buildSwitch(): Promise<void> {
  await shell(
    `ip link set lo up; ip link add switch type bridge; ip addr add ${HUB}/24 dev switch; ip link set switch up`,
  );
}

function namespaceOf(pid: string | number): Promise<string | undefined> {
  return readlink(`/proc/${pid}/ns/net`).catch(() => undefined);
}

/** A network namespace with one port on the switch. The drills' PID namespace ends it, and all that runs in it. */
export class Machine {
  private constructor(
    readonly name: string,
    readonly address: string,
    private readonly holder: number,
    private readonly log: number,
  ) {}

  static async build(name: string, host: number, logs: string): Promise<Machine> {
    const { pid = 0 } = spawn('unshare', ['--net', 'sleep', 'infinity'], { stdio: 'ignore' });
    await until(`${name} has a namespace`, async () => (await namespaceOf(pid)) !== (await namespaceOf('self')));
    const machine = new Machine(name, `${NETWORK}.${host}`, pid, openSync(join(logs, `${name}.log`), 'a'));
    await shell(`ip link add name ${name} type veth peer name eth0 netns ${pid}; ip link set ${name} master switch up`);
    await machine.run(`ip link set lo up; ip addr add ${machine.address}/24 dev eth0; ip link set eth0 up`);
    return machine;
  }

  run(script: string, env: Environment = {}): Promise<string> {
    return shell(`nsenter -t ${this.holder} -n bash -ec "$SCRIPT"`, { ...env, SCRIPT: script });
  }

  start(command: string[], env: Environment = {}): ChildProcess {
    const options = { env: isolated(env), cwd: '/' };
    return spawn('nsenter', ['-t', String(this.holder), '-n', ...command], {
      ...options,
      stdio: ['ignore', this.log, this.log],
    });
  }

  async signalAll(signal: NodeJS.Signals, except?: string): Promise<void> {
    for (const pid of await this.#processes(except)) {
      try {
        process.kill(pid, signal);
      } catch {
        // It has ended by itself.
      }
    }
  }

  /** Spares only the program `except`. It freezes the others first, so that none can react to another's death. */
  async kill(except?: string): Promise<void> {
    await this.signalAll('SIGSTOP', except);
    await until(`nothing runs on ${this.name}`, async () => {
      await this.signalAll('SIGKILL', except);
      return (await this.#processes(except)).length === 0;
    });
  }

  /** Drops packets without a word: those of these machines, or with none given, of all. */
  async cutOff(...others: Machine[]): Promise<void> {
    const peers = others.length > 0 ? `{ ${others.map(({ address }) => address).join(', ')} }` : `${NETWORK}.0/24`;
    await this.run(`nft -f - <<RULES
      table ip partition {
        chain arriving { type filter hook input priority 0; iifname eth0 ip saddr ${peers} drop; }
        chain leaving { type filter hook postrouting priority 0; oifname eth0 ip daddr ${peers} drop; }
      }
RULES`);
  }

  async reconnect(): Promise<void> {
    await this.run('nft flush ruleset');
  }

  async #processes(except: string | undefined): Promise<number[]> {
    const own = await namespaceOf(this.holder);
    const pids = (await readdir('/proc')).map(Number).filter((pid) => pid > 0 && pid !== this.holder);
    const isOurs = async (pid: number): Promise<boolean> =>
      (await namespaceOf(pid)) === own && basename(await readlink(`/proc/${pid}/exe`).catch(() => '')) !== except;
    const ours = await Promise.all(pids.map(isOurs));
    return pids.filter((_, index) => ours[index]);
  }
}

export async function stopGently(child: ChildProcess): Promise<void> {
  const exited = once(child, 'exit');
  child.kill('SIGTERM');
  await exited;
  if (child.exitCode !== 0)
    throw new Error(`A process ended with ${String(child.exitCode ?? child.signalCode)} on SIGTERM`);
}
