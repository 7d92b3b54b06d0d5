import { Counter, Gauge, Histogram, type Registry } from 'prom-client';
import { type Direction, DIRECTIONS, TRAFFIC_CLASSES, type TrafficClass } from '../../shared/traffic.js';
import type { Shaper } from '../shaping/shaper.js';
import type { Stream } from '../streams/stream.js';
import type { StreamObserver } from '../streams/streams.js';

/** In seconds. */
export const DURATION_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120];

export const KINDS_OF_TRAFFIC = DIRECTIONS.flatMap((direction) =>
  TRAFFIC_CLASSES.map((name) => ({ direction, class: name })),
);

function kindOf({ facts }: Stream): { direction: Direction; class: TrafficClass } {
  return { direction: facts.direction, class: facts.pass.class };
}

/** Counts streams by direction and class. Those still running are added in at each scrape. */
export class TrafficMetrics implements StreamObserver {
  readonly #bytes: Counter<'direction' | 'class'>;
  readonly #waits: Histogram<'direction' | 'class'>;
  readonly #firstBytes: Histogram<'class'>;
  /** What scrapes have counted of the streams that are still running. */
  readonly #counted = new Map<Stream, { bytes: number; isTimed: boolean }>();

  constructor(registry: Registry, shaper: Shaper, openStreams: () => readonly Stream[]) {
    const byKind = { labelNames: ['direction', 'class'] as const, registers: [registry] };
    const countRunning = (): void => {
      for (const stream of openStreams()) this.#counted.set(stream, this.#count(stream));
    };
    this.#bytes = new Counter({
      name: 'sluice_transferred_bytes_total',
      help: "Objects' bytes sent and received.",
      ...byKind,
      collect: countRunning,
    });
    this.#waits = new Histogram({
      name: 'sluice_admission_wait_seconds',
      help: 'Time that requests waited for a slot.',
      buckets: DURATION_BUCKETS,
      ...byKind,
    });
    this.#firstBytes = new Histogram({
      name: 'sluice_time_to_first_byte_seconds',
      help: "Time from a download's request to its first byte, with any wait for a slot.",
      labelNames: ['class'],
      buckets: DURATION_BUCKETS,
      registers: [registry],
      collect: countRunning,
    });
    for (const name of TRAFFIC_CLASSES) this.#firstBytes.zero({ class: name });
    for (const kind of KINDS_OF_TRAFFIC) {
      this.#bytes.inc(kind, 0);
      this.#waits.zero(kind);
    }

    const gaugeOfStreams = (name: string, help: string, waiting: boolean): Gauge =>
      new Gauge<string>({
        name,
        help,
        ...byKind,
        collect() {
          for (const kind of KINDS_OF_TRAFFIC) this.set(kind, 0);
          for (const stream of openStreams()) if (stream.waiting === waiting) this.inc(kindOf(stream));
        },
      });
    gaugeOfStreams('sluice_running_streams', 'Requests that are moving bytes.', false);
    gaugeOfStreams('sluice_waiting_streams', 'Requests that wait for a slot.', true);
    new Gauge({
      name: 'sluice_held_to_bytes_per_second',
      help: 'The rate to which fair sharing limits the principals that it holds back; 0 when there are none.',
      labelNames: ['direction'],
      registers: [registry],
      collect() {
        for (const direction of DIRECTIONS) this.set({ direction }, shaper.heldToRate(direction) ?? 0);
      },
    });
  }

  waited(stream: Stream): void {
    this.#waits.observe(kindOf(stream), (performance.now() - stream.openedAt) / 1000);
  }

  ended(stream: Stream): void {
    this.#count(stream);
    if (this.#counted.size > 0) this.#counted.delete(stream);
  }

  /** Counts what no scrape has yet. A download's head goes out together with its first bytes. */
  #count(stream: Stream): { bytes: number; isTimed: boolean } {
    const before = this.#counted.size > 0 ? this.#counted.get(stream) : undefined;
    const { facts, moved, exchange } = stream;
    this.#bytes.inc(kindOf(stream), moved - (before?.bytes ?? 0));
    if (facts.direction !== 'download' || exchange.answeredAt === undefined) return { bytes: moved, isTimed: false };
    if (!before?.isTimed)
      this.#firstBytes.observe({ class: facts.pass.class }, (exchange.answeredAt - exchange.startedAt) / 1000);
    return { bytes: moved, isTimed: true };
  }
}
