import type { ChildProcess } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { SluiceClient } from '../../sdk/node/client.js';
import type { ClientOptions } from '../../sdk/options.js';
import type { Environment } from '../../shared/node/variables.js';
import { shell } from '../processes/programs.js';
import type { Workspace } from '../processes/workspace.js';
import { BUCKET, type Ceph, startCeph } from './ceph.js';
import { DEPLOY } from './deploy.js';
import { buildSwitch, HUB, Machine, NETWORK, stopGently } from './machine.js';
import { Patroni } from './patroni.js';
import { type S3Relay, startS3Relay } from './s3-relay.js';
import { until } from './until.js';

export const ENTRY = `http://${NETWORK}.10:8470`;

type MachinePair = readonly [Machine, Machine];

interface SiteMachines {
  directory: string;
  doors: MachinePair;
  gateways: MachinePair;
  worker: Machine;
  controls: MachinePair;
  patroni: Patroni;
  ceph: Ceph;
  relay: S3Relay;
}

function importSdk(release: string): Promise<{ SluiceClient: typeof SluiceClient }>;
function importSdk(release: string): Promise<unknown> {
  return import(pathToFileURL(join(release, 'dist', 'sdk', 'node', 'client.js')).href);
}

async function answers(url: string): Promise<boolean> {
  const answer = await fetch(`${url}/health/ready`, { signal: AbortSignal.timeout(3000) });
  await answer.text();
  return answer.ok;
}

/** A highly available installation, as ops/deploy describes it, with a namespace for each machine. */
export class Cluster {
  token = '';
  #Client = SluiceClient;
  readonly #secret = randomBytes(24).toString('hex');
  readonly #roles = new Map<Machine, ChildProcess>();

  private constructor(
    readonly parts: SiteMachines,
    /** The folder of the release that roles start from. */
    public release: string,
  ) {}

  get admin(): SluiceClient {
    return this.client({ maxAttempts: 10 });
  }

  static async build(workspace: Workspace, logs: string, release: string): Promise<Cluster> {
    const { directory } = workspace;
    const machine = (name: string, host: number): Promise<Machine> => Machine.build(name, host, logs);
    const pair = async (kind: string, base: number): Promise<MachinePair> => [
      await machine(`${kind}-1`, base + 1),
      await machine(`${kind}-2`, base + 2),
    ];
    await buildSwitch();
    const patroni = new Patroni([...(await pair('db', 40)), await machine('db-3', 43)], join(directory, 'databases'));
    const [ceph] = await Promise.all([startCeph(workspace, 3), patroni.bootstrap()]);
    const cluster = new Cluster(
      {
        directory,
        doors: await pair('door', 10),
        gateways: await pair('gateway', 20),
        worker: await machine('worker', 23),
        controls: await pair('control', 30),
        patroni,
        ceph,
        relay: await startS3Relay(ceph.env.AWS_ENDPOINT_URL, HUB),
      },
      release,
    );
    await cluster.useSdkOf(release);

    const tokenFile = join(directory, 'admin.token');
    await cluster.sluice('init --token-file "$FILE"', {
      FILE: tokenFile,
      SLUICE_DATABASE_URL: patroni.url,
      ...cluster.#storeVariables(),
    });
    cluster.token = (await readFile(tokenFile, 'utf8')).trim();
    const { doors, gateways, worker, controls } = cluster.parts;
    for (const door of doors) cluster.startDoor(door);
    await Promise.all([...controls, ...gateways, worker].map((each) => cluster.start(each)));
    return cluster;
  }

  client(options: ClientOptions): SluiceClient {
    return new this.#Client(ENTRY, () => this.token, options);
  }

  async useSdkOf(release: string): Promise<void> {
    this.#Client = (await importSdk(release)).SluiceClient;
  }

  /** Runs the command as a client of the entry address. */
  sluice(args: string, env: Environment = {}): Promise<string> {
    return shell(`"$NODE" "$SLUICE" ${args}`, {
      NODE: process.execPath,
      SLUICE: this.#program(),
      SLUICE_BASE_URL: ENTRY,
      SLUICE_TOKEN: this.token,
      ...env,
    });
  }

  startDoor(door: Machine): void {
    const pidFile = (name: string): string =>
      join(this.parts.directory, `${door.name}-${name}-${randomBytes(4).toString('hex')}.pid`);
    door.start(['haproxy', '-db', '-f', join(DEPLOY, 'haproxy.cfg')]);
    door.start([
      'keepalived',
      '-nlP',
      '-f',
      join(DEPLOY, 'keepalived.conf'),
      '-p',
      pidFile('main'),
      '-r',
      pidFile('vrrp'),
    ]);
  }

  /** Starts the machine's role, and waits until it is ready. */
  async start(machine: Machine, more: Environment = {}): Promise<void> {
    const { controls, doors, worker, patroni } = this.parts;
    const isControl = controls.includes(machine);
    const env = isControl
      ? { SLUICE_DATABASE_URL: patroni.url }
      : {
          ...this.#storeVariables(),
          SLUICE_CONTROL_URL: controls.map((control) => this.#urlOf(control)).join(),
          SLUICE_PUBLIC_URL: ENTRY,
          SLUICE_TRUSTED_PROXIES: doors.map(({ address }) => address).join(),
          SLUICE_DRAIN_DELAY_MS: '3000',
          SLUICE_JOBS_ONLY: String(machine === worker),
        };
    const command = [
      process.execPath,
      this.#program(),
      isControl ? 'control' : 'gateway',
      '--listen',
      new URL(this.#urlOf(machine)).host,
    ];
    this.#roles.set(machine, machine.start(command, { SLUICE_CLUSTER_SECRET: this.#secret, ...env, ...more }));
    await until(`${machine.name} is ready`, () => answers(this.#urlOf(machine)), 200);
  }

  async stopRole(machine: Machine): Promise<void> {
    const running = this.#roles.get(machine);
    if (running?.exitCode === null && running.signalCode === null) await stopGently(running);
  }

  async restart(machine: Machine, more: Environment = {}): Promise<void> {
    await this.stopRole(machine);
    await this.start(machine, more);
  }

  /** Waits until every part is back. */
  async whole(): Promise<void> {
    await this.parts.patroni.whole();
    for (const url of [...[...this.#roles.keys()].map((machine) => this.#urlOf(machine)), ENTRY])
      await until(`${url} is ready`, () => answers(url), 200);
  }

  async stop(): Promise<void> {
    const { doors, patroni } = this.parts;
    await Promise.all([...doors, ...this.#roles.keys(), ...patroni.machines].map((machine) => machine.kill()));
  }

  #urlOf(machine: Machine): string {
    return `http://${machine.address}:${this.parts.controls.includes(machine) ? 8471 : 8470}`;
  }

  #program(): string {
    return join(this.release, 'dist', 'cli', 'sluice.cjs');
  }

  #storeVariables(): Environment {
    return { ...this.parts.ceph.env, AWS_ENDPOINT_URL: this.parts.relay.url, SLUICE_STORE: `s3://${BUCKET}/store` };
  }
}
