import type { Direction, Party } from '../../shared/traffic.js';
import type { Waiter } from './lane.js';
import type { Shaper } from './shaper.js';

/** One stream's way to its allowance. It has one `take` under way at a time. */
export class Flow {
  #waiting: { waiter: Waiter; reject: (reason: Error) => void } | undefined;
  #closed: Error | undefined;

  constructor(
    private readonly shaper: Shaper,
    private readonly direction: Direction,
    private readonly party: Party,
  ) {}

  /** Whether the shaper is holding the stream back, which is then no fault of its peer. */
  get isWaiting(): boolean {
    return this.#waiting !== undefined;
  }

  /** Whether `take` would give all of this at once. Only then is a large buffer worth filling. */
  allows(bytes: number): boolean {
    const now = performance.now();
    const lane = this.shaper.scheduler.lane(this.direction, now);
    return !lane.shapes(this.party) || lane.available(this.party, now) >= bytes;
  }

  /** Gives from 1 to `wanted` bytes of allowance, to be used at once. The promise rejects when the flow closes. */
  take(wanted: number): number | Promise<number> {
    const { party } = this;
    const now = performance.now();
    const lane = this.shaper.scheduler.lane(this.direction, now);
    if (!lane.shapes(party)) return wanted;
    if (this.#closed) return Promise.reject(this.#closed);
    const allowed = lane.take(party, wanted, now);
    if (allowed > 0) return allowed;
    return new Promise((resolve, reject) => {
      const served = (bytes: number): void => {
        this.#waiting = undefined;
        resolve(bytes);
      };
      this.#waiting = { waiter: { party, wanted, resolve: served }, reject };
      this.shaper.wait(this.direction, this.#waiting.waiter);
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
    this.shaper.scheduler.lane(this.direction, now).cancel(this.#waiting.waiter, now);
    this.#waiting.reject(reason);
    this.#waiting = undefined;
  }

  async #takeRest(bytes: number, first: Promise<number>): Promise<void> {
    for (let left = bytes - (await first); left > 0;) left -= await this.take(left);
  }
}
