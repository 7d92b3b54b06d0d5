import {
  type Budgets,
  BURST_SECONDS,
  ceilingPool,
  type PartyDemand,
  paceOf,
  paceOfLease,
  type Terms,
} from '../../shared/internal/budget.js';
import type { FairLimit } from '../../shared/internal/fair-sharing.js';
import { type Direction, type Party, partyKey } from '../../shared/traffic.js';
import { TokenBucket } from './bucket.js';
import { DemandMeter } from './meter.js';

/** How much of its share a party can make up for after it was busy with its socket or the disk. */
const CREDIT_SECONDS = 0.2;
/**
 * This part of the burst is kept for parties that are owed bytes. One connection is seldom waiting at the moment when
 * tokens come, and would lose them all to a party with many.
 */
const KEPT_PART = 0.25;
const FORGET_AFTER_MS = 2000;

export interface Waiter {
  readonly party: Party;
  readonly wanted: number;
  /** Up to 1, which is the default. */
  readonly portion?: number | undefined;
  readonly resolve: (allowed: number) => void;
}

interface Account {
  readonly party: Party;
  readonly meter: DemandMeter;
  /** In the order of their turns. */
  readonly waiters: Set<Waiter>;
  budget: number;
  /** Its place on the limiter's virtual clock. Each byte moves it on by 1 / budget. */
  turn: number;
  activeAt: number;
  reported: boolean;
}

/** One direction of a gateway: a token bucket, shared among parties by fair queueing and among their streams in turn. */
export class FairLimiter {
  readonly #bucket = new TokenBucket();
  readonly #noLease = new TokenBucket();
  readonly #accounts = new Map<number, Account>();
  #ceilings = new Map<number, TokenBucket>();
  /** By party. */
  #fairLimits = new Map<number, TokenBucket>();
  #limited: ReadonlySet<number> = new Set();
  #newcomers: Budgets['newcomers'] | undefined;
  /** The accounts that have waiters, by turn. */
  readonly #queue: Account[] = [];
  /** The latest turn that was served. An account before it is owed bytes. */
  #clock = 0;
  /** Whether anyone waits for the limiter's own tokens, rather than at a ceiling. */
  #contended = false;
  #waiters = 0;

  constructor(private readonly direction: Direction) {}

  shapes(party: Party): boolean {
    return this.#bucket.rate < Infinity || this.#limited.has(party.principalId) || this.holdsBack(party);
  }

  holdsBack(party: Party): boolean {
    return this.#fairLimits.size > 0 && this.#fairLimits.has(partyKey(party));
  }

  /** The rate to which all the parties that it holds back are limited together; null when there are none. */
  get heldToRate(): number | null {
    const buckets = [...this.#fairLimits.values()];
    return buckets.length === 0 ? null : buckets.reduce((sum, { rate }) => sum + rate, 0);
  }

  /** Whether someone waits of whom control has not been told. */
  get hasNews(): boolean {
    return this.#queue.some(({ reported }) => !reported);
  }

  isNewcomer(party: Party, now: number): boolean {
    return !this.#accountOf(party, now).reported;
  }

  setLimited(principalIds: readonly number[]): void {
    this.#limited = new Set(principalIds);
  }

  setTerms(terms: Terms, now: number): void {
    this.#bucket.setPace(paceOf(terms, this.direction), now);
    const ceilings = new Map<number, TokenBucket>();
    for (const { party } of this.#accounts.values()) {
      const lease = terms.leases[ceilingPool(this.direction, party.principalId)];
      if (!lease) continue;
      const bucket = this.#ceilings.get(party.principalId) ?? new TokenBucket();
      bucket.setPace(paceOfLease(lease), now);
      ceilings.set(party.principalId, bucket);
    }
    this.#ceilings = ceilings;
  }

  setFairLimits(limits: readonly FairLimit[], now: number): void {
    const buckets = limits.map((limit) => {
      const bucket = this.#fairLimits.get(partyKey(limit)) ?? new TokenBucket();
      bucket.setPace({ rate: limit.rate, burst: BURST_SECONDS * limit.rate }, now);
      return [partyKey(limit), bucket] as const;
    });
    this.#fairLimits = new Map(buckets);
  }

  setBudgets({ parties, newcomers }: Budgets): void {
    this.#newcomers = newcomers;
    const budgets = new Map(
      parties.map(([principalId, name, budget]) => [partyKey({ principalId, class: name }), budget]),
    );
    for (const [key, account] of this.#accounts) {
      const budget = Math.max(1, budgets.get(key) ?? newcomers[account.party.class]);
      account.turn = ((account.turn - this.#clock) * account.budget) / budget;
      account.budget = budget;
    }
    this.#clock = 0;
    this.#queue.sort((a, b) => a.turn - b.turn);
  }

  report(now: number): PartyDemand[] {
    const demand: PartyDemand[] = [];
    for (const [key, account] of this.#accounts) {
      if (account.waiters.size === 0 && now - account.activeAt > FORGET_AFTER_MS) this.#accounts.delete(key);
      else demand.push([account.party.principalId, account.party.class, account.meter.demand(now)]);
      account.reported = true;
    }
    return demand;
  }

  /** The bytes that the party could take without waiting. */
  available(party: Party, now: number): number {
    const account = this.#accountOf(party, now);
    if (account.waiters.size > 0) return 0;
    const tokens = Math.min(this.#tokensFor(account, now), this.#ownTokens(account, now));
    return Math.max(0, Math.floor(this.#contended ? Math.min(tokens, this.#owed(account)) : tokens));
  }

  /** Gives 0 when the party must wait. */
  take(party: Party, wanted: number, now: number): number {
    const account = this.#accountOf(party, now);
    const available = this.available(party, now);
    if (available < this.#pieceFor(account, wanted)) return 0;
    return this.#spend(account, Math.min(wanted, available), now);
  }

  wait(waiter: Waiter, now: number): void {
    const account = this.#accountOf(waiter.party, now);
    if (account.waiters.size === 0) {
      account.meter.beginWait(now);
      this.#enqueue(account);
    }
    account.waiters.add(waiter);
    this.#waiters++;
    this.#contended ||= !this.#isAtCeiling(account, this.#pieceFor(account, waiter.wanted), now);
  }

  cancel(waiter: Waiter, now: number): void {
    const account = this.#accounts.get(partyKey(waiter.party));
    if (!account?.waiters.has(waiter)) return;
    this.#release(account, waiter, now);
    if (account.waiters.size === 0) this.#queue.splice(this.#queue.indexOf(account), 1);
    this.#contended &&= this.#waiters > 0;
  }

  /** Serves waiters in turn while the tokens last, passing over those at their ceilings. */
  serve(now: number): void {
    for (let index = 0; ;) {
      const account = this.#queue[index];
      const [waiter] = account?.waiters ?? [];
      this.#contended = waiter !== undefined;
      if (!account || !waiter) return;
      const piece = Math.min(waiter.wanted, Math.ceil(this.#pieceFor(account, Infinity) * (waiter.portion ?? 1)));
      if (this.#isAtCeiling(account, piece, now)) {
        index++;
        continue;
      }
      if (this.#tokensFor(account, now) < piece) return;
      this.#queue.splice(index, 1);
      this.#spend(account, piece, now);
      this.#release(account, waiter, now);
      if (account.waiters.size > 0) this.#enqueue(account);
      waiter.resolve(piece);
    }
  }

  #accountOf(party: Party, now: number): Account {
    const key = partyKey(party);
    let account = this.#accounts.get(key);
    if (!account) {
      const budget = Math.max(1, this.#newcomers?.[party.class] ?? 1);
      const turn = this.#clock - CREDIT_SECONDS;
      account = {
        party,
        meter: new DemandMeter(now),
        waiters: new Set(),
        budget,
        turn,
        activeAt: now,
        reported: false,
      };
      this.#accounts.set(key, account);
    }
    return account;
  }

  /** Its principal's ceiling and its fair limit, where it has them. */
  #ownBuckets({ party }: Account): TokenBucket[] {
    const { principalId } = party;
    const ceiling = this.#limited.has(principalId) ? (this.#ceilings.get(principalId) ?? this.#noLease) : undefined;
    return [ceiling, this.#fairLimits.get(partyKey(party))].filter((bucket) => bucket !== undefined);
  }

  #ownTokens(account: Account, now: number): number {
    return Math.min(...this.#ownBuckets(account).map((bucket) => bucket.tokens(now)));
  }

  #isAtCeiling(account: Account, piece: number, now: number): boolean {
    return this.#ownTokens(account, now) < piece;
  }

  #pieceFor(account: Account, wanted: number): number {
    const own = this.#ownBuckets(account).map((bucket) => bucket.piece(account.waiters.size));
    return Math.min(wanted, this.#bucket.piece(this.#waiters), ...own);
  }

  /** Negative for an account that is ahead. */
  #owed({ turn, budget }: Account): number {
    return Math.min((this.#clock - turn) * budget, CREDIT_SECONDS * Math.min(budget, this.#bucket.rate));
  }

  #tokensFor(account: Account, now: number): number {
    const tokens = this.#bucket.tokens(now);
    return account.turn < this.#clock || tokens === Infinity ? tokens : tokens - KEPT_PART * this.#bucket.burst;
  }

  #spend(account: Account, bytes: number, now: number): number {
    const start = this.#clock - this.#owed(account) / account.budget;
    this.#clock = Math.max(this.#clock, start);
    account.turn = start + bytes / account.budget;
    account.activeAt = now;
    account.meter.count(bytes);
    this.#bucket.spend(bytes, now);
    for (const bucket of this.#ownBuckets(account)) bucket.spend(bytes, now);
    return bytes;
  }

  #enqueue(account: Account): void {
    this.#queue.splice(this.#queue.findLastIndex(({ turn }) => turn <= account.turn) + 1, 0, account);
  }

  #release(account: Account, waiter: Waiter, now: number): void {
    account.waiters.delete(waiter);
    this.#waiters--;
    if (account.waiters.size === 0) account.meter.endWait(now);
  }
}
