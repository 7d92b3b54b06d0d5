import { SluiceError } from '../../shared/errors.js';
import { BLOCK_LIFE_MS, type SlotGroup, type SlotVerdict } from '../../shared/internal/slots.js';
import { networkOf } from '../guards/rate-limiter.js';
import type { Stream } from './stream.js';

export type GroupName = Pick<SlotGroup, 'direction' | 'principalId' | 'class' | 'ticketId'>;

/** Called once: with nothing when the stream may start. */
type Settle = (refusal?: Error) => void;

/** A block holds so many more slots than were in use at once. */
const SPARE_SLOTS = 4;
/** A group asks for a block after a period in which so many of its requests began. */
const BUSY = { periodMs: 250, turns: 8 };

/** The streams of one party, or of one transfer or session, that wait for slots or hold them. */
export class StreamGroup {
  /** In order of arrival. */
  readonly waiting = new Map<Stream, Settle>();
  readonly running = new Set<Stream>();
  /** With how much of each has been reported. Streams that take no slot count here too. */
  readonly #moving = new Map<Stream, number>();
  #unreportedBytes = 0;
  #lastTurnAt: number | undefined;
  #hadWaiters = false;
  #block = { slots: 0, until: 0 };
  #wantedBlock = 0;
  /** How many have begun in this period, and the most that ran at once. */
  #period = { since: performance.now(), turns: 0, peak: 0 };

  constructor(readonly name: GroupName) {}

  get isEmpty(): boolean {
    return this.waiting.size + this.#moving.size + this.#unreportedBytes + this.#block.slots === 0 && !this.#isRecent;
  }

  get hasBlock(): boolean {
    return this.#block.slots > 0 && performance.now() < this.#block.until;
  }

  /** Lets in the longest waiters for whom the block has room. */
  admitFromBlock(): void {
    for (const stream of this.#waitersInTurn()) {
      if (!this.hasBlock || this.running.size >= this.#block.slots) return;
      this.admit(stream);
    }
  }

  track(stream: Stream): void {
    this.#moving.set(stream, 0);
  }

  admit(stream: Stream): void {
    this.running.add(stream);
    this.track(stream);
    this.#period.turns++;
    this.#period.peak = Math.max(this.#period.peak, this.running.size);
    this.#lastTurnAt = performance.now();
    this.settle(stream);
  }

  settle(stream: Stream, refusal?: Error): void {
    const settle = this.waiting.get(stream);
    this.waiting.delete(stream);
    settle?.(refusal);
  }

  remove(stream: Stream): void {
    this.#unreportedBytes += stream.moved + stream.credit - (this.#moving.get(stream) ?? 0);
    this.#moving.delete(stream);
    this.running.delete(stream);
  }

  /** Bytes in a report that is lost stay uncounted, which only makes a slot wait out its idle time. */
  report(now: number): SlotGroup {
    let movedBytes = this.#unreportedBytes;
    this.#unreportedBytes = 0;
    for (const [stream, reported] of this.#moving) {
      movedBytes += stream.moved - reported;
      this.#moving.set(stream, stream.moved);
    }
    const [oldest] = this.waiting.keys();
    this.#hadWaiters = oldest !== undefined;
    const wantedBlock = this.#sizeOfBlock(now);
    this.#block.slots = this.hasBlock ? Math.min(this.#block.slots, wantedBlock) : 0;
    return {
      ...this.name,
      running: Math.max(this.running.size, this.#block.slots),
      wantedBlock,
      waiting: this.waiting.size,
      waitedMs: now - (oldest?.openedAt ?? now),
      sinceTurnMs: this.#lastTurnAt === undefined ? null : now - this.#lastTurnAt,
      movedBytes,
    };
  }

  /** Acts on the answer to the report of `askedAt`. Those that came later have not been turned down yet. */
  apply({ admitted, refused, waitSeconds, block }: SlotVerdict, askedAt: number): void {
    for (const stream of [...this.#waitersInTurn()].slice(0, admitted)) this.admit(stream);
    this.#block = { slots: block, until: askedAt + BLOCK_LIFE_MS };
    this.admitFromBlock();
    const waiters = [...this.#waitersInTurn()];

    const { direction } = this.name;
    const judged = this.#hadWaiters ? waiters.filter((stream) => stream.openedAt <= askedAt) : [];
    for (const stream of judged.splice(judged.length - Math.min(refused, judged.length))) {
      this.settle(stream, new SluiceError('queue_full', `The queue for ${direction}s is full. Try again shortly.`));
    }
    for (const stream of judged.filter(({ openedAt }) => askedAt - openedAt >= waitSeconds * 1000)) {
      const message = `No ${direction} slot came free in ${waitSeconds} s. Try again shortly, or queue a transfer.`;
      this.settle(stream, new SluiceError('no_slot', message));
    }
  }

  /** In order of arrival. The public's go by address, so that one with fewer downloads comes first. */
  #waitersInTurn(): Iterable<Stream> {
    if (this.name.class !== 'public' || this.waiting.size < 2) return this.waiting.keys();
    const counts = new Map<string, number>();
    const places = [...this.running, ...this.waiting.keys()].map((stream) => {
      const network = networkOf(stream.exchange.address);
      const place = counts.get(network) ?? 0;
      counts.set(network, place + 1);
      return { stream, place };
    });
    return places
      .slice(this.running.size)
      .sort((a, b) => a.place - b.place)
      .map(({ stream }) => stream);
  }

  /** A group is kept between its requests, so that it can tell how often they come. */
  get #isRecent(): boolean {
    return this.name.ticketId === undefined && performance.now() - (this.#lastTurnAt ?? -Infinity) < BUSY.periodMs;
  }

  #sizeOfBlock(now: number): number {
    const { since, turns, peak } = this.#period;
    if (now - since >= BUSY.periodMs) {
      this.#wantedBlock = turns >= BUSY.turns && this.#isRecent ? peak + SPARE_SLOTS : 0;
      this.#period = { since: now, turns: 0, peak: this.running.size };
    }
    return this.#wantedBlock;
  }
}
