import { createHash, randomUUID } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { SluiceClient } from '../../sdk/node/client.js';
import { KiB } from '../../shared/limits.js';
import type { PrincipalClass } from '../../shared/api/access.js';
import type { Direction } from '../../shared/traffic.js';
import { Counters } from './counters.js';
import { call, FILLER, LARGE_FILE, Load, REPOSITORY, type Destination } from './load.js';

const WARM_UP_MS = 3000;
const STEADY_MS = 7000;
const CAP_WINDOW_MS = 5000;
const HANDOVER_MS = 5000;
const HANDOVER_WINDOW_MS = 500;
const IN_USE_PART = 0.95;
export const SLOW_PART = 0.05;
const NEWCOMERS = 20;
const NEWCOMER_PAUSE_MS = 250;
const CATALOG_PAUSE_MS = 10;

/** An installation with a repository that holds the large file. */
export interface TwoGateways {
  /** An admin's, to each gateway's root. */
  gateways: readonly Destination[];
  /** Makes a new principal, and gives its destination to the repository through each gateway. */
  addPrincipal: (trafficClass: PrincipalClass) => Promise<readonly Destination[]>;
  /** Revokes those principals and waits until their streams have ended. An abandoned upload would drain for seconds. */
  clear: () => Promise<void>;
}

export interface CappedCluster extends TwoGateways {
  cap: number;
}

/** A principal, with its number of connections to each gateway. */
export interface Competitor {
  class: PrincipalClass;
  connections: readonly [number, number];
}

async function timed(work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return performance.now() - startedAt;
}

/** Experiments in one direction, one after another, while the gateways' counters are watched. */
export class Trials {
  readonly #counters: Counters;
  readonly #over = new AbortController();
  readonly #signal: AbortSignal;
  #startedAt = 0;
  /** The least of the cap that was used in any window of a contest. */
  lowestUse = Infinity;

  private constructor(
    private readonly cluster: CappedCluster,
    private readonly direction: Direction,
    signal: AbortSignal,
  ) {
    this.#counters = new Counters(cluster.gateways, direction);
    this.#signal = AbortSignal.any([signal, this.#over.signal]);
  }

  static async run<Result>(
    cluster: CappedCluster,
    direction: Direction,
    signal: AbortSignal,
    use: (trials: Trials) => Promise<Result>,
  ): Promise<Result> {
    const trials = new Trials(cluster, direction, signal);
    await trials.#counters.read(signal);
    trials.#startedAt = performance.now();
    trials.#counters.watch(trials.#signal).catch((error: unknown) => trials.#over.abort(error));
    try {
      return await use(trials);
    } catch (error) {
      trials.#signal.throwIfAborted();
      throw error;
    } finally {
      trials.#over.abort();
    }
  }

  /** The most of the cap that was used in any window so far, with all the starts and stops. */
  async highestUse(): Promise<number> {
    const windows = this.#counters.windows(this.#startedAt, await this.#wait(0), CAP_WINDOW_MS);
    return Math.max(...windows.map(({ rate }) => rate)) / this.cluster.cap;
  }

  /** Each competitor's part of all the bytes, as the clients count them. */
  contest(competitors: readonly Competitor[]): Promise<number[]> {
    return this.#underLoad(competitors, async (loads) => {
      const [from, before] = [performance.now(), loads.map(({ bytes }) => bytes)];
      await sleep(STEADY_MS, undefined, { signal: this.#signal });
      const moved = loads.map(({ bytes }, index) => bytes - (before[index] ?? 0));
      const windows = this.#counters.windows(from, await this.#wait(0), CAP_WINDOW_MS);
      this.lowestUse = Math.min(this.lowestUse, ...windows.map(({ rate }) => rate / this.cluster.cap));
      const total = moved.reduce((sum, bytes) => sum + bytes);
      return moved.map((bytes) => bytes / total);
    });
  }

  /** The milliseconds until a principal on one gateway uses what a principal on the other gives up. */
  handover(how: 'stops' | 'slows'): Promise<number> {
    const { cap } = this.cluster;
    const competitors: Competitor[] = [
      { class: 'ci', connections: [4, 0] },
      { class: 'ci', connections: [0, 1] },
    ];
    return this.#underLoad(competitors, async ([, leaver]) => {
      const from = performance.now();
      if (how === 'stops') await leaver?.stop();
      else leaver?.slowTo(SLOW_PART * cap);
      const due = how === 'stops' ? cap : (1 - SLOW_PART) * cap;
      const windows = this.#counters.windows(from, await this.#wait(HANDOVER_MS), HANDOVER_WINDOW_MS, 0);
      return (windows.find(({ rate }) => rate >= IN_USE_PART * due)?.start ?? Infinity) - from;
    });
  }

  /** With the whole cap in use on one gateway: new principals' first bytes, and catalog calls, on both. */
  async latencies(): Promise<{ newcomers: number[]; catalog: number[] }> {
    const newcomers: (() => Promise<unknown>)[] = [];
    for (let index = 0; index < NEWCOMERS; index++) {
      const destination = (await this.cluster.addPrincipal('interactive'))[index % 2];
      if (destination) newcomers.push(await this.#prepareNewcomer(destination));
    }
    const lister = await this.cluster.addPrincipal('interactive');
    const signal = this.#signal;
    return this.#underLoad([{ class: 'ci', connections: [32, 0] }], async () => {
      const times = { newcomers: new Array<number>(), catalog: new Array<number>() };
      const arrive = async (): Promise<void> => {
        for (const firstBytes of newcomers) {
          times.newcomers.push(await timed(firstBytes));
          await sleep(NEWCOMER_PAUSE_MS, undefined, { signal });
        }
      };
      const list = async (destination: Destination): Promise<void> => {
        while (times.newcomers.length < NEWCOMERS) {
          times.catalog.push(await timed(async () => buffer(await call(destination, '/assets', signal))));
          await sleep(CATALOG_PAUSE_MS, undefined, { signal });
        }
      };
      await Promise.all([arrive(), ...lister.map(list)]);
      return times;
    });
  }

  /**
   * Gives what to time. A sender cannot see when its first byte is taken, so it repeats a small part that the server has.
   * That is admitted, shaped and hashed like any upload, and answered without the sync that ends one.
   */
  async #prepareNewcomer(destination: Destination): Promise<() => Promise<unknown>> {
    const signal = this.#signal;
    if (this.direction === 'download') {
      return async () => {
        const chunks = (await call(destination, `/raw/${LARGE_FILE}`, signal))[Symbol.asyncIterator]();
        await chunks.next();
        await chunks.return?.();
      };
    }
    const part = FILLER.subarray(0, 4 * KiB);
    const descriptor = { target: { kind: 'asset' as const, path: randomUUID() }, size: part.length };
    const client = new SluiceClient(new URL(destination.url).origin, () => destination.token);
    const { id } = await client.create(REPOSITORY, randomUUID(), descriptor, signal);
    const headers = { 'x-checksum-sha256': createHash('sha256').update(part).digest('hex') };
    const send = async (): Promise<unknown> =>
      buffer(await call(destination, `/uploads/${id}/parts/0`, signal, part, headers));
    await send();
    return send;
  }

  /** Gives the time at which the wait ended, once the counters reach that far. */
  async #wait(ms: number): Promise<number> {
    await sleep(ms, undefined, { signal: this.#signal });
    const now = performance.now();
    await this.#counters.read(this.#signal);
    return now;
  }

  async #underLoad<Result>(
    competitors: readonly Competitor[],
    measure: (loads: Load[]) => Promise<Result>,
  ): Promise<Result> {
    const loads: Load[] = [];
    try {
      for (const { class: trafficClass, connections } of competitors) {
        const destinations = (await this.cluster.addPrincipal(trafficClass)).flatMap((destination, index) =>
          Array.from({ length: connections[index] ?? 0 }, () => destination),
        );
        loads.push(new Load(this.direction, destinations, (error) => this.#over.abort(error)));
      }
      await sleep(WARM_UP_MS, undefined, { signal: this.#signal });
      return await measure(loads);
    } finally {
      await Promise.all(loads.map((load) => load.stop()));
      await this.cluster.clear();
    }
  }
}
