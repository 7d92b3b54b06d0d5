import { type Failure, SluiceError } from '../../shared/errors.js';
import type { GatewayReport } from '../../shared/internal/renewal.js';
import type { Direction } from '../../shared/traffic.js';
import type { Admission } from './admission.js';
import { RateMeter, type Stream } from './stream.js';

export interface StreamObserver {
  /** Also for a wait that ended in a refusal. */
  waited(stream: Stream): void;
  ended(stream: Stream): void;
}

/** The gateway's streams: it admits them, reports them to control, and ends them on control's word. */
export class Streams {
  /** Not a Set: V8 chains the tables that one outgrows, which carried every small request into the old generation. */
  readonly #open: Stream[] = [];
  readonly #movedByClosed = { download: 0, upload: 0 };
  readonly #meters = { download: new RateMeter(performance.now()), upload: new RateMeter(performance.now()) };
  /** By stream id, as control last told. */
  #cancelled = new Map<string, Failure>();

  constructor(
    private readonly admission: Pick<Admission, 'enter' | 'leave'>,
    private readonly observer: StreamObserver,
    private readonly reporter: Pick<StreamObserver, 'ended'>,
  ) {}

  get size(): number {
    return this.#open.length;
  }

  get open(): readonly Stream[] {
    return this.#open;
  }

  /** Waits for the stream's slot, if it needs one, and holds it while `work` moves the bytes. */
  async run<Result>(stream: Stream, work: () => Promise<Result>): Promise<Result> {
    const cancellation = this.#cancelled.size > 0 && this.#cancelled.get(stream.id);
    if (cancellation) throw SluiceError.fromFailure(cancellation);
    this.#open.push(stream);
    try {
      await this.admission.enter(stream)?.finally(() => this.observer.waited(stream));
      return await work();
    } finally {
      this.admission.leave(stream);
      this.#open.splice(this.#open.lastIndexOf(stream), 1);
      this.#movedByClosed[stream.facts.direction] += stream.moved;
      this.observer.ended(stream);
      this.reporter.ended(stream);
    }
  }

  /** All the bytes of objects that this process has sent or received. */
  moved(direction: Direction): number {
    let bytes = this.#movedByClosed[direction];
    for (const stream of this.#open) if (stream.facts.direction === direction) bytes += stream.moved;
    return bytes;
  }

  report(): Pick<GatewayReport, 'streams' | 'bytesPerSecond'> {
    const now = performance.now();
    const rate = (direction: Direction): number => this.#meters[direction].read(this.moved(direction), now);
    return {
      streams: this.#open.map((stream) => stream.report(now)),
      bytesPerSecond: { download: rate('download'), upload: rate('upload') },
    };
  }

  stop(orders: readonly { id: string; failure: Failure }[]): void {
    const failures = new Map(orders.map(({ id, failure }) => [id, failure]));
    this.#cancelled = new Map([...failures].filter(([, { reason }]) => reason === 'transfer_cancelled'));
    if (failures.size === 0) return;
    for (const stream of this.#open) {
      const failure = failures.get(stream.id);
      if (failure) stream.interrupt(SluiceError.fromFailure(failure));
    }
  }

  stopAll(error: SluiceError): void {
    for (const stream of this.#open) stream.interrupt(error);
  }
}
