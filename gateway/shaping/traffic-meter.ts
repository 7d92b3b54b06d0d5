import { type PartyTraffic, TRAFFIC_WINDOW_MS } from '../../shared/internal/fair-sharing.js';
import { type Party, partyKey } from '../../shared/traffic.js';

/** A party that moves nothing for this long has paused, and wants no share. One that a crowd starves is seldom so silent. */
const PAUSED_MS = 4000;
/** Beside the busy parties, a reading has only so many of the fastest. */
const MOST_LIGHT_PARTIES = 32;

/** What a party did between two readings. */
export interface Tally {
  /** That crossed the network. */
  bytes: number;
  /** How many more that is than the gateway read or wrote, because socket buffers drained or filled. */
  bufferBytes: number;
  /** How long its large streams ran, added up. Those would take more if they could. */
  busyMs: number;
  /** Of them, those that are still running. */
  streams: number;
}

interface Interval {
  from: number;
  to: number;
  tallies: Map<number, Tally & { party: Party }>;
}

/** Measures each party's traffic in one direction. It has no clock. */
export class TrafficMeter {
  #intervals: Interval[] = [];
  #tallies: Interval['tallies'] = new Map();

  #movedAt = new Map<number, number>();

  constructor(private readAt: number) {}

  count(party: Party, { bytes, bufferBytes, busyMs, streams }: Tally): void {
    const tally = this.#tallies.get(partyKey(party));
    if (tally) {
      tally.bytes += bytes;
      tally.bufferBytes += bufferBytes;
      tally.busyMs += busyMs;
      tally.streams += streams;
    } else {
      this.#tallies.set(partyKey(party), { party, bytes, bufferBytes, busyMs, streams });
    }
  }

  /** The parties that were counted within the window. */
  read(now: number): PartyTraffic[] {
    const start = now - TRAFFIC_WINDOW_MS;
    this.#ignorePaused(now);
    const latest = { from: this.readAt, to: now, tallies: this.#tallies };
    this.#intervals = [...this.#intervals, latest].filter(({ from, to }) => to > Math.max(from, start));
    this.readAt = now;
    this.#tallies = new Map();

    const parties = new Map<number, PartyTraffic>();
    for (const { from, to, tallies } of this.#intervals) {
      const part = (to - Math.max(from, start)) / TRAFFIC_WINDOW_MS;
      for (const [key, { party, bytes, bufferBytes, busyMs, streams }] of tallies) {
        const { rate = 0, busyPart = 0 } = parties.get(key) ?? {};
        parties.set(key, {
          principalId: party.principalId,
          class: party.class,
          rate: Math.round(rate + (part * 1000 * bytes) / (to - from)),
          bufferRate: to === now ? Math.round((1000 * bufferBytes) / (to - from)) : 0,
          busyPart: busyPart + part * Math.min(1, busyMs / (to - from)),
          streams,
        });
      }
    }
    const all = [...parties.values()].sort((a, b) => b.rate - a.rate);
    return [
      ...all.filter(({ busyPart }) => busyPart > 0),
      ...all.filter(({ busyPart }) => busyPart === 0).slice(0, MOST_LIGHT_PARTIES),
    ];
  }

  #ignorePaused(now: number): void {
    const earlier = this.#movedAt;
    this.#movedAt = new Map();
    for (const [key, tally] of this.#tallies) {
      const movedAt = tally.bytes > 0 ? now : (earlier.get(key) ?? now);
      this.#movedAt.set(key, movedAt);
      if (now - movedAt >= PAUSED_MS) tally.busyMs = 0;
    }
  }
}
