import type { Direction, Party } from '../../shared/traffic.js';
import type { Waiter } from './fair-limiter.js';
import type { Scheduler } from './scheduler.js';

/** The shaper, as its flows see it. It serves the limiters for as long as any flow waits. */
export interface FlowSource {
  readonly scheduler: Scheduler;
  waitBegan(flow: Flow): void;
  waitEnded(flow: Flow): void;
  /** Someone of whom control has not been told is held back. */
  hurry(now: number): void;
}

/** One stream's way to its allowance. It has one `take` under way at a time. */
export class Flow {
  /** The part of an ordinary turn that it gets among its party's streams. */
  portion: (() => number) | undefined;
  #waiting: { waiter: Waiter; reject: (reason: Error) => void } | undefined;
  #closed: Error | undefined;

  constructor(
    private readonly source: FlowSource,
    private readonly direction: Direction,
    private readonly party: Party,
  ) {}

  /** Whether the shaper is holding the stream back, which is then no fault of its peer. */
  get isWaiting(): boolean {
    return this.#waiting !== undefined;
  }

  get isHeldBack(): boolean {
    return this.source.scheduler.limiter(this.direction, performance.now()).holdsBack(this.party);
  }

  /** Whether `take` would give all of this at once. Only then is a large buffer worth filling. */
  allows(bytes: number): boolean {
    const now = performance.now();
    const limiter = this.source.scheduler.limiter(this.direction, now);
    if (!limiter.shapes(this.party) || limiter.available(this.party, now) >= bytes) return true;
    // Under a high cap the floor feeds a small buffer with no wait, and nothing else would ask for more.
    if (bytes < Infinity && limiter.isNewcomer(this.party, now)) this.source.hurry(now);
    return false;
  }

  /** Takes all of this at once, or nothing. */
  takeNow(bytes: number): boolean {
    const now = performance.now();
    const limiter = this.source.scheduler.limiter(this.direction, now);
    if (!limiter.shapes(this.party)) return true;
    return limiter.available(this.party, now) >= bytes && limiter.take(this.party, bytes, now) === bytes;
  }

  /** Gives from 1 to `wanted` bytes of allowance, to be used at once. The promise rejects when the flow closes. */
  take(wanted: number): number | Promise<number> {
    const { party, source } = this;
    const now = performance.now();
    const limiter = source.scheduler.limiter(this.direction, now);
    if (!limiter.shapes(party)) return wanted;
    if (this.#closed) return Promise.reject(this.#closed);
    const allowed = limiter.take(party, wanted, now);
    if (allowed > 0) return allowed;
    return new Promise((resolve, reject) => {
      const served = (bytes: number): void => {
        this.#endWait();
        resolve(bytes);
      };
      this.#waiting = { waiter: { party, wanted, portion: this.portion?.(), resolve: served }, reject };
      limiter.wait(this.#waiting.waiter, now);
      source.waitBegan(this);
    });
  }

  /** For bytes that move together. There is a promise only if they must wait. */
  takeAll(bytes: number): Promise<void> | undefined {
    for (let left = bytes; left > 0;) {
      const allowed = this.take(left);
      if (typeof allowed !== 'number') return this.#takeRest(left, allowed);
      left -= allowed;
    }
    return undefined;
  }

  close(reason: Error): void {
    this.#closed ??= reason;
    if (!this.#waiting) return;
    const now = performance.now();
    this.source.scheduler.limiter(this.direction, now).cancel(this.#waiting.waiter, now);
    this.#waiting.reject(reason);
    this.#endWait();
  }

  #endWait(): void {
    this.#waiting = undefined;
    this.source.waitEnded(this);
  }

  async #takeRest(bytes: number, first: Promise<number>): Promise<void> {
    for (let left = bytes - (await first); left > 0;) left -= await this.take(left);
  }
}
