import { type ChildProcess, spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { shell } from '../../ops/processes/programs.js';
import type { Direction } from '../../shared/traffic.js';
import { type Destination, LARGE_FILE } from '../fairness/load.js';
import type { Host } from '../../ops/network.js';

const SOCKET = /^\S+\s+\S+\s+(\S+\s+\S+)\s+(.*)$/gm;
const DOWNLOAD = 'exec wrk -t 1 -c "$CONNECTIONS" -d 10m -H "$AUTH" "$URL"';
const SLOW_DOWNLOAD = 'exec curl -fsS --limit-rate "$RATE" -H "$AUTH" -o /dev/null "$URL"';
/** The body never ends, so nothing is published, and the store is rid of it soon after. */
const UPLOAD = 'exec curl -fsS --limit-rate "$RATE" -H "$AUTH" -T - "$URL" </dev/zero';

export interface ClientsOptions {
  direction: Direction;
  host: Host;
  /** One for each gateway. The connections are spread over them. */
  destinations: readonly Destination[];
  connections: number;
  /** In bytes a second, for a client that reads or sends slowly. */
  rate?: number | undefined;
}

/** One principal's wrk or curl processes, which move bytes until they are stopped. */
export class Clients {
  readonly #processes: ChildProcess[];
  readonly #bytesBySocket = new Map<string, number>();

  constructor(private readonly options: ClientsOptions) {
    const { direction, destinations, connections, rate } = options;
    const used = destinations.slice(0, connections);
    const each = connections / used.length;
    this.#processes = used.flatMap((destination) =>
      direction === 'download'
        ? this.#start(rate === undefined ? DOWNLOAD : SLOW_DOWNLOAD, destination, LARGE_FILE, each)
        : Array.from({ length: each }, () => this.#start(UPLOAD, destination, randomUUID(), 1)),
    );
  }

  /** What TCP has delivered, as the gateways' sockets count it. Neither side's buffers are in that. */
  async bytes(): Promise<number> {
    if (this.#processes.some(({ exitCode }) => exitCode !== null)) throw new Error('A client has failed');
    const { direction, host } = this.options;
    const counter = direction === 'download' ? /bytes_acked:(\d+)/ : /bytes_received:(\d+)/;
    const sockets = await shell('ss -tinHO state established src "$ADDRESS"', { ADDRESS: host.serverAddress });
    for (const [, ends = '', facts = ''] of sockets.matchAll(SOCKET))
      this.#bytesBySocket.set(ends, Number(counter.exec(facts)?.[1] ?? 0));
    return [...this.#bytesBySocket.values()].reduce((sum, bytes) => sum + bytes, 0);
  }

  async stop(): Promise<void> {
    const running = this.#processes.splice(0).filter(({ exitCode }) => exitCode === null);
    for (const child of running) child.kill('SIGKILL');
    await Promise.all(running.map((child) => once(child, 'exit')));
  }

  #start(script: string, { url, token }: Destination, path: string, connections: number): ChildProcess {
    const { host, rate = 0 } = this.options;
    const env = {
      PATH: process.env.PATH,
      URL: `${url.replace('127.0.0.1', host.serverAddress)}/raw/${path}`,
      AUTH: `Authorization: Bearer ${token}`,
      CONNECTIONS: String(connections),
      RATE: String(Math.round(rate)),
    };
    return spawn('env', [...host.prefix, 'bash', '-c', script], { env, stdio: ['ignore', 'ignore', 'inherit'] });
  }
}

/** The bytes a second of each, over the coming seconds. */
export async function ratesOf(seconds: number, ...all: Clients[]): Promise<number[]> {
  const read = async (): Promise<[number[], number]> => [
    await Promise.all(all.map((clients) => clients.bytes())),
    performance.now(),
  ];
  const [before, from] = await read();
  await sleep(seconds * 1000);
  const [after, to] = await read();
  return after.map((bytes, index) => (1000 * (bytes - (before[index] ?? 0))) / (to - from));
}
