// Runs in namespaces of its own, and prints the figures of one direction on one network: cases.js DIRECTION NETWORK
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { z } from 'zod';
import { shell } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { PrincipalClass } from '../../shared/api/access.js';
import { DIRECTIONS } from '../../shared/traffic.js';
import { withTwoGateways } from '../fairness/cluster.js';
import type { TwoGateways } from '../fairness/trials.js';
import { Clients, ratesOf } from './clients.js';
import { type Figures, LINK_BITS_PER_SECOND, NETWORKS } from './figures.js';
import { buildNetwork, type Host, HOSTS, LOOPBACK_HOSTS, setLinkSpeed } from '../../ops/network.js';

const WARM_UP_SECONDS = 3;
const FULL_SPEED_PART = 0.95;
const SLOW_READER_PART = 0.05;
/** Control forgets all that it has learnt once no gateway reports traffic. */
const FORGETTING_SECONDS = 3;

const direction = z.enum(DIRECTIONS).parse(process.argv[2]);
const network = z.enum(NETWORKS).parse(process.argv[3]);

function wait(seconds: number): Promise<void> {
  return sleep(seconds * 1000);
}

class Cases {
  readonly #running: Clients[] = [];

  constructor(
    private readonly cluster: TwoGateways,
    private readonly admin: SluiceClient,
  ) {}

  async onLink(): Promise<Figures> {
    const capacity = await setLinkSpeed(LINK_BITS_PER_SECOND);
    const figures = { ...(await this.#oneAgainstMany(capacity)), ...(await this.#classes()) };
    const slowLinkCost = await this.#costOf(capacity, () => this.#start(HOSTS.slow, 1));
    const slowReaderCost = await this.#costOf(capacity, () =>
      this.#start(HOSTS.second, 1, 'ci', SLOW_READER_PART * capacity),
    );
    return { ...figures, slowLinkCost, slowReaderCost };
  }

  async onLoopback(): Promise<Figures> {
    const one = await this.#start(LOOPBACK_HOSTS.second, 1);
    await wait(1);
    const [alone = NaN] = await ratesOf(WARM_UP_SECONDS, one);
    const crowd = await this.#start(LOOPBACK_HOSTS.first, 32);
    await wait(10);
    const [own = NaN, others = NaN] = await ratesOf(10, one, crowd);
    await this.#clear();
    return { share: own / (own + others), ofAlone: own / alone, totalOfAlone: (own + others) / alone };
  }

  async #oneAgainstMany(capacity: number): Promise<Figures> {
    await this.admin.api.updateLimits({ body: { fairSharing: false } });
    const crowd = await this.#start(HOSTS.first, 32);
    const unshared = await this.#rateAlone(crowd, capacity);
    await this.admin.api.updateLimits({ body: { fairSharing: true } });
    const alone = await this.#rateAlone(crowd, capacity);

    const one = await this.#start(HOSTS.second, 1);
    const after = async (seconds: number, ofLink: number): Promise<[share: number, use: number]> => {
      await wait(seconds);
      const [own = NaN, others = NaN] = await ratesOf(10, one, crowd);
      return [own / (own + others), (own + others) / ofLink];
    };
    const [share, use] = await after(10, capacity);
    const [halvedShare, halvedUse] = await after(15, await setLinkSpeed(LINK_BITS_PER_SECOND / 2));
    const [doubledShare, doubledUse] = await after(15, await setLinkSpeed(LINK_BITS_PER_SECOND));

    await one.stop();
    const leftAt = performance.now();
    let fullSpeedSeconds = 0;
    while (fullSpeedSeconds < 10 && ((await ratesOf(0.5, crowd))[0] ?? 0) < FULL_SPEED_PART * alone)
      fullSpeedSeconds = (performance.now() - leftAt) / 1000;
    await this.#clear();
    const aloneCost = 1 - alone / unshared;
    return { share, use, halvedShare, halvedUse, doubledShare, doubledUse, aloneCost, fullSpeedSeconds };
  }

  async #classes(): Promise<Figures> {
    const weights = new Map((await this.admin.api.listClasses()).items.map(({ name, weight }) => [name, weight]));
    const [deployWeight = NaN, ciWeight = NaN] = [weights.get('deploy'), weights.get('ci')];
    const ci = await this.#start(HOSTS.first, 32);
    await wait(WARM_UP_SECONDS);
    const deploy = await this.#start(HOSTS.second, 2, 'deploy');
    await wait(10);
    const [own = NaN, others = NaN] = await ratesOf(10, deploy, ci);
    await this.#clear();
    return { classesOff: Math.abs(own / (own + others) - deployWeight / (deployWeight + ciWeight)) };
  }

  /** What the first principal loses in the second's first 20 s, beyond the bytes that the second takes. */
  async #costOf(capacity: number, startSecond: () => Promise<Clients>): Promise<number> {
    const first = await this.#start(HOSTS.first, 8);
    const alone = await this.#rateAlone(first, capacity);
    const [own = NaN, seconds = NaN] = await ratesOf(20, first, await startSecond());
    await this.#clear();
    return 1 - own / (alone - seconds);
  }

  /** Over a whole cycle of BBR's. TCP counts bytes once the gap before them is filled, so a count can exceed what the link carries. */
  async #rateAlone(clients: Clients, capacity: number): Promise<number> {
    await wait(WARM_UP_SECONDS);
    const [rate = NaN] = await ratesOf(10, clients);
    return Math.min(rate, capacity);
  }

  async #start(host: Host, connections: number, name: PrincipalClass = 'ci', rate?: number): Promise<Clients> {
    const destinations = await this.cluster.addPrincipal(name);
    const clients = new Clients({ direction, host, destinations, connections, rate });
    this.#running.push(clients);
    return clients;
  }

  async #clear(): Promise<void> {
    await Promise.all(this.#running.splice(0).map((clients) => clients.stop()));
    await this.cluster.clear();
    await wait(FORGETTING_SECONDS);
  }
}

const figures = await withWorkspace(async ({ directory, log }) => {
  await shell('ip link set lo up');
  if (network !== 'loopback') await buildNetwork(directory, LINK_BITS_PER_SECOND, network === 'delayed' ? 40 : 0);
  const options = { data: join(directory, 'sluice'), log, host: '0.0.0.0', signal: new AbortController().signal };
  return withTwoGateways(options, (cluster, admin) => {
    const cases = new Cases(cluster, admin);
    return network === 'loopback' ? cases.onLoopback() : cases.onLink();
  });
});
console.log(JSON.stringify(figures));
