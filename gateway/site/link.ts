// Shares one direction of the link to the main site. A reader that is held back takes nothing from its socket, and TCP
// then slows its sender.
import { BURST_SECONDS } from '../../shared/internal/budget.js';
import { KiB } from '../../shared/limits.js';
import { TokenBucket } from '../shaping/bucket.js';

const TICK_MS = 4;
/** How far a user may be ahead of another, and how much it may make up for after a pause. */
const SLACK_BYTES = 256 * KiB;
/** A user that waits for the network holds others back between its chunks too, but not once its sender has stalled. */
const HUNGER_MS = { least: 1, lingering: 20, longest: 500 };
const FORGET_AFTER_MS = 1000;

/** Whose bytes cross the link. Classes share it by their weights, and then each class's users by theirs. */
export interface LinkUser {
  key: string;
  weight: number;
  class: string;
  classWeight: number;
}

/** It gets only what all others leave. */
export const PREFETCH: LinkUser = { key: '', weight: 1, class: '', classWeight: 1 };

interface Account {
  user: LinkUser;
  /** Its place on the virtual clock. Each byte moves it on by 1 / its share. */
  turn: number;
  activeAt: number;
  readonly waiters: { bytes: number; go: () => void }[];
  /** Its reads that wait for the network, by their starts. */
  readonly reading: Set<{ since: number }>;
  hungryUntil: number;
}

export class Link {
  movedBytes = 0;
  readonly #bucket = new TokenBucket();
  readonly #accounts = new Map<string, Account>();
  #clock = 0;
  #timer: NodeJS.Timeout | undefined;

  constructor() {
    this.setCap(null);
  }

  setCap(bytesPerSecond: number | null): void {
    const rate = bytesPerSecond ?? Infinity;
    this.#bucket.setPace({ rate, burst: BURST_SECONDS * rate }, performance.now());
  }

  /**
   * Gives the chunks of `source` as their user's turns come. With no cap, a user that waits for the network holds back
   * those that are ahead of it. That is right only if the link alone keeps it waiting, which `isLinkBound` says.
   */
  async *carry(
    source: AsyncIterable<Buffer>,
    userOf: () => LinkUser,
    isLinkBound = false,
  ): AsyncGenerator<Buffer, void> {
    const read = { since: 0 };
    let account: Account | undefined;
    const beginRead = (): void => {
      read.since = performance.now();
      account = isLinkBound ? this.#accountOf(userOf(), read.since) : undefined;
      account?.reading.add(read);
    };
    try {
      beginRead();
      for await (const chunk of source) {
        const now = performance.now();
        account?.reading.delete(read);
        if (account && now - read.since > HUNGER_MS.least) account.hungryUntil = now + HUNGER_MS.lingering;
        this.movedBytes += chunk.length;
        await new Promise<void>((go) => {
          this.#accountOf(userOf(), now).waiters.push({ bytes: chunk.length, go });
          this.#serve();
        });
        yield chunk;
        beginRead();
      }
    } finally {
      account?.reading.delete(read);
    }
  }

  #accountOf(user: LinkUser, now: number): Account {
    const account = this.#accounts.get(user.key) ?? {
      user,
      turn: 0,
      activeAt: now,
      waiters: [],
      reading: new Set(),
      hungryUntil: 0,
    };
    this.#accounts.set(user.key, account);
    account.user = user;
    account.activeAt = now;
    account.turn = Math.max(account.turn, this.#clock - SLACK_BYTES);
    return account;
  }

  /** Scaled so that the smallest is 1. */
  #shareOf(user: LinkUser, users: readonly LinkUser[]): number {
    const inClass = new Map<string, number>();
    for (const each of users) inClass.set(each.class, (inClass.get(each.class) ?? 0) + each.weight);
    const shareOf = (each: LinkUser): number => (each.classWeight * each.weight) / (inClass.get(each.class) ?? 1);
    return shareOf(user) / Math.min(...users.map(shareOf));
  }

  #next(demand: readonly Account[], now: number): Account | undefined {
    const { rate, burst } = this.#bucket;
    const tokens = this.#bucket.tokens(now);
    if (tokens < 0) return undefined;
    const isHungry = ({ reading, hungryUntil }: Account): boolean =>
      now < hungryUntil || [...reading].some(({ since }) => now - since < HUNGER_MS.longest);
    // Tokens that pile up show that the link is slower than its cap.
    const hungry = rate === Infinity || tokens >= burst / 2 ? demand.filter(isHungry) : [];
    const [first] = demand.filter(({ waiters }) => waiters.length > 0).sort((a, b) => a.turn - b.turn);
    if (first) return hungry.every(({ turn }) => first.turn <= turn + SLACK_BYTES) ? first : undefined;
    const prefetch = this.#accounts.get(PREFETCH.key);
    return prefetch?.waiters.length && hungry.length === 0 && tokens >= burst / 2 ? prefetch : undefined;
  }

  #serve(): void {
    const now = performance.now();
    for (const [key, { waiters, reading, activeAt }] of this.#accounts)
      if (waiters.length + reading.size === 0 && now - activeAt > FORGET_AFTER_MS) this.#accounts.delete(key);
    const demand = [...this.#accounts.values()].filter(({ user }) => user !== PREFETCH);
    for (let account, waiter; (account = this.#next(demand, now)) && (waiter = account.waiters.shift());) {
      this.#bucket.spend(waiter.bytes, now);
      account.activeAt = now;
      if (account.user !== PREFETCH) {
        this.#clock = Math.max(this.#clock, account.turn);
        account.turn +=
          waiter.bytes /
          this.#shareOf(
            account.user,
            demand.map(({ user }) => user),
          );
      }
      waiter.go();
    }
    if (this.#timer || ![...this.#accounts.values()].some(({ waiters }) => waiters.length > 0)) return;
    this.#timer = setTimeout(() => {
      this.#timer = undefined;
      this.#serve();
    }, TICK_MS);
  }
}
