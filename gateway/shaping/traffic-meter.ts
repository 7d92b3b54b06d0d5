import { type PartyTraffic, TRAFFIC_WINDOW_MS } from '../../shared/internal/fair-sharing.js';
import { type Party, partyKey } from '../../shared/traffic.js';

/** What a party did between two readings. */
export interface Tally {
  /** That crossed the network. */
  bytes: number;
  /** How many more that is than the gateway read or wrote, because socket buffers drained or filled. */
  bufferBytes: number;
  /** That are still running, and would take more if they could. */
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

  constructor(private readAt: number) {}

  count(party: Party, { bytes, bufferBytes, streams }: Tally): void {
    const tally = this.#tallies.get(partyKey(party));
    if (tally) {
      tally.bytes += bytes;
      tally.bufferBytes += bufferBytes;
      tally.streams += streams;
    } else {
      this.#tallies.set(partyKey(party), { party, bytes, bufferBytes, streams });
    }
  }

  /** The parties that were counted within the window. */
  read(now: number): PartyTraffic[] {
    const start = now - TRAFFIC_WINDOW_MS;
    const latest = { from: this.readAt, to: now, tallies: this.#tallies };
    this.#intervals = [...this.#intervals, latest].filter(({ from, to }) => to > Math.max(from, start));
    this.readAt = now;
    this.#tallies = new Map();

    const parties = new Map<number, PartyTraffic>();
    for (const { from, to, tallies } of this.#intervals) {
      const part = (to - Math.max(from, start)) / TRAFFIC_WINDOW_MS;
      for (const [key, { party, bytes, bufferBytes, streams }] of tallies) {
        const { rate = 0, busyPart = 0 } = parties.get(key) ?? {};
        parties.set(key, {
          principalId: party.principalId,
          class: party.class,
          rate: Math.round(rate + (part * 1000 * bytes) / (to - from)),
          bufferRate: to === now ? Math.round((1000 * bufferBytes) / (to - from)) : 0,
          busyPart: busyPart + (streams > 0 ? part : 0),
          streams,
        });
      }
    }
    return [...parties.values()];
  }
}
