import { type Direction, DIRECTIONS, TRAFFIC_CLASSES, type TrafficClass } from '../../shared/traffic.js';
import type { Stream } from '../streams/stream.js';
import { counter, Durations, type Family, gauge, histogram, type Labels } from './families.js';

export const KINDS_OF_TRAFFIC = DIRECTIONS.flatMap((direction) =>
  TRAFFIC_CLASSES.map((name) => ({ direction, class: name })),
);

class Tally {
  bytesOfEnded = 0;
  readonly firstByte = new Durations();
  readonly wait = new Durations();
}

function byClass(): Record<TrafficClass, Tally> {
  return { deploy: new Tally(), interactive: new Tally(), ci: new Tally(), background: new Tally() };
}

/** Counts streams by direction and class. Those still running are added in at each scrape. */
export class TrafficMetrics {
  readonly #tallies: Record<Direction, Record<TrafficClass, Tally>> = { download: byClass(), upload: byClass() };
  /** Running downloads whose first byte a scrape has counted. */
  readonly #timed = new Set<Stream>();

  /** Also for a wait that ended in a refusal. */
  waited(stream: Stream): void {
    this.#tallyOf(stream).wait.observe(performance.now() - stream.openedAt);
  }

  ended(stream: Stream): void {
    this.#tallyOf(stream).bytesOfEnded += stream.moved;
    if (this.#timed.size === 0 || !this.#timed.delete(stream)) this.#timeFirstByte(stream);
  }

  families(open: readonly Stream[]): Family[] {
    for (const stream of open) if (!this.#timed.has(stream) && this.#timeFirstByte(stream)) this.#timed.add(stream);
    const series = <Value>(read: (tally: Tally, streams: Stream[]) => Value): [Labels, Value][] =>
      KINDS_OF_TRAFFIC.map((kind) => {
        const tally = this.#tallies[kind.direction][kind.class];
        const streams = open.filter((stream) => this.#tallyOf(stream) === tally);
        return [kind, read(tally, streams)];
      });
    return [
      counter(
        'sluice_transferred_bytes_total',
        "Objects' bytes sent and received.",
        series((tally, streams) => streams.reduce((sum, { moved }) => sum + moved, tally.bytesOfEnded)),
      ),
      gauge(
        'sluice_running_streams',
        'Requests that are moving bytes.',
        series((_, streams) => streams.filter(({ waiting }) => !waiting).length),
      ),
      gauge(
        'sluice_waiting_streams',
        'Requests that wait for a slot.',
        series((_, streams) => streams.filter(({ waiting }) => waiting).length),
      ),
      histogram(
        'sluice_admission_wait_seconds',
        'Time that requests waited for a slot.',
        series(({ wait }) => wait),
      ),
      histogram(
        'sluice_time_to_first_byte_seconds',
        "Time from a download's request to its first byte, with any wait for a slot.",
        TRAFFIC_CLASSES.map((name) => [{ class: name }, this.#tallies.download[name].firstByte]),
      ),
    ];
  }

  #tallyOf({ facts }: Stream): Tally {
    return this.#tallies[facts.direction][facts.pass.class];
  }

  /** A download's head goes out together with its first bytes. */
  #timeFirstByte(stream: Stream): boolean {
    const { startedAt, answeredAt } = stream.exchange;
    if (stream.facts.direction !== 'download' || answeredAt === undefined) return false;
    this.#tallyOf(stream).firstByte.observe(answeredAt - startedAt);
    return true;
  }
}
