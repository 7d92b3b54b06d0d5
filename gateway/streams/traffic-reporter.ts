import { inBothDirections } from '../../shared/internal/budget.js';
import {
  FAIR_LIMIT_LIFE_MS,
  type FairLimit,
  type PartyTraffic,
  reportTraffic,
  TRAFFIC_REPORT_MS,
} from '../../shared/internal/fair-sharing.js';
import { KiB } from '../../shared/limits.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { DIRECTIONS, partyKey } from '../../shared/traffic.js';
import type { ControlClient } from '../cluster/client.js';
import type { Scheduler } from '../shaping/scheduler.js';
import { TrafficMeter } from '../shaping/traffic-meter.js';
import type { SocketQueues } from './socket-queues.js';
import type { Stream } from './stream.js';

/** A smaller stream waits for round trips and syncs, and would gain nothing from more bandwidth. */
const LARGE_STREAM_BYTES = 256 * KiB;
/** What an upload that is held back may have waiting in its socket. It covers a round trip to anywhere. */
const UNREAD = { seconds: 0.3, leastBytes: 64 * KiB };
/** Reading the sockets' queues takes 2 ms for these. The gulps of more streams even out without it. */
const MOST_QUEUES_READ = 1000;

interface Progress {
  /** By the gateway. */
  moved: number;
  /** Over the network. */
  carried: number;
}

export interface TrafficReporterParts {
  gatewayId: string;
  control: Pick<ControlClient, 'call'>;
  scheduler: Scheduler;
  queues: SocketQueues;
  openStreams: () => readonly Stream[];
  log: Logger;
}

/** Tells control what each party moves, and hears whom to hold back. An idle gateway makes no call. */
export class TrafficReporter {
  readonly #meters = inBothDirections(() => new TrafficMeter(performance.now()));
  readonly #loop: Loop;
  readonly #stopping = new AbortController();
  /** How much of each running stream has been counted. */
  readonly #counted = new Map<Stream, Progress>();
  #readAt = 0;
  #pauseMs = TRAFFIC_REPORT_MS.competing;

  constructor(private readonly parts: TrafficReporterParts) {
    this.#loop = new Loop(
      'reporting traffic',
      () => this.#pauseMs,
      () => this.#report(),
      parts.log,
    );
  }

  ended(stream: Stream): void {
    this.#count(stream, stream.moved, false);
    if (this.#counted.size > 0) this.#counted.delete(stream);
    if (stream.facts.direction === 'upload') this.parts.queues.limitUnread(stream.exchange.req.socket, Infinity);
  }

  stop(): Promise<void> {
    this.#stopping.abort();
    return this.#loop.stop();
  }

  #count(stream: Stream, carried: number, isRunning: boolean): Progress {
    const { facts, moved, openedAt } = stream;
    const progress = this.#counted.get(stream) ?? { moved: 0, carried: 0 };
    const bytes = Math.max(0, carried - progress.carried);
    const isLarge = (facts.size ?? Infinity) > LARGE_STREAM_BYTES && (isRunning || moved > 0);
    this.#meters[facts.direction].count(facts.pass, {
      bytes,
      bufferBytes: bytes - (moved - progress.moved),
      busyMs: isLarge ? performance.now() - Math.max(openedAt, this.#readAt) : 0,
      streams: Number(isLarge && isRunning),
    });
    progress.moved = moved;
    progress.carried += bytes;
    return progress;
  }

  #countRunning(stream: Stream, looksAtQueue: boolean): void {
    const { facts, moved, exchange } = stream;
    const queued = looksAtQueue ? this.parts.queues.length(exchange.req.socket, facts.direction) : 0;
    const carried = facts.direction === 'download' ? moved - queued : moved + queued;
    this.#counted.set(stream, this.#count(stream, carried, true));
  }

  async #report(): Promise<void> {
    const { gatewayId, control, scheduler, openStreams } = this.parts;
    const running = openStreams().filter(({ waiting }) => !waiting);
    for (const stream of running) this.#countRunning(stream, running.length <= MOST_QUEUES_READ);
    const sentAt = (this.#readAt = performance.now());
    const traffic = inBothDirections((direction) => this.#meters[direction].read(sentAt));
    this.#pauseMs = TRAFFIC_REPORT_MS.competing;
    if (DIRECTIONS.every((direction) => traffic[direction].length === 0)) return;

    const { signal } = this.#stopping;
    try {
      const answer = await control.call(reportTraffic, { gateway: gatewayId, traffic }, FAIR_LIMIT_LIFE_MS, signal);
      const now = performance.now();
      scheduler.holdBack(answer.limits, now);
      this.#limitUnread(answer.limits.upload, traffic.upload);
      this.#pauseMs = Math.max(0, sentAt + answer.reportInMs - now);
    } catch (error) {
      this.#limitUnread([], []);
      if (!signal.aborted) throw error;
    }
  }

  /** Only a full buffer tells a sender that it is held back. */
  #limitUnread(limits: readonly FairLimit[], traffic: readonly PartyTraffic[]): void {
    const streams = new Map(traffic.map((party) => [partyKey(party), party.streams]));
    const rates = new Map(limits.map((limit) => [partyKey(limit), limit.rate]));
    for (const { facts, exchange } of this.parts.openStreams()) {
      if (facts.direction !== 'upload') continue;
      const key = partyKey(facts.pass);
      const rate = (rates.get(key) ?? Infinity) / Math.max(1, streams.get(key) ?? 0);
      this.parts.queues.limitUnread(exchange.req.socket, Math.max(UNREAD.leastBytes, UNREAD.seconds * rate));
    }
  }
}
