import {
  atFloor,
  type BudgetRequest,
  FLOOR_LIFE_MS,
  type Grant,
  inBothDirections,
  RATE_LIFE_MS,
  RENEWAL_MS,
  type Terms,
} from '../../shared/internal/budget.js';
import { FAIR_LIMIT_LIFE_MS, type FairLimits } from '../../shared/internal/fair-sharing.js';
import { type Direction, DIRECTIONS } from '../../shared/traffic.js';
import { FairLimiter } from './fair-limiter.js';

const NOTHING_ALLOWED: Terms = { leases: {}, downloadPart: 0.5, gatewayCap: 0 };

/** A gateway's side of the lease. It has no clock: every call brings the time of a monotonic one. */
export class Scheduler {
  readonly #limiters = inBothDirections((direction) => new FairLimiter(direction));
  #terms = NOTHING_ALLOWED;
  /** What the terms become without another grant, soonest first. */
  #lapses: { at: number; terms: Terms }[] = [];
  #fairLimitsEndAt = Infinity;
  #limitedVersion = '';
  #sequence = 0;
  #sent = { at: -Infinity, terms: NOTHING_ALLOWED };

  constructor(private readonly gateway: string) {}

  /** The only way to a limiter, so that no byte is allowed under a lease that has lapsed. */
  limiter(direction: Direction, now: number): FairLimiter {
    this.terms(now);
    if (now >= this.#fairLimitsEndAt) {
      this.#fairLimitsEndAt = Infinity;
      for (const each of DIRECTIONS) this.#limiters[each].setFairLimits([], now);
    }
    return this.#limiters[direction];
  }

  holdBack(limits: FairLimits['limits'], now: number): void {
    this.#fairLimitsEndAt = now + FAIR_LIMIT_LIFE_MS;
    for (const direction of DIRECTIONS) this.#limiters[direction].setFairLimits(limits[direction], now);
  }

  terms(now: number): Terms {
    for (let lapse = this.#lapses[0]; lapse && lapse.at <= now; lapse = this.#lapses[0]) {
      this.#lapses.shift();
      this.#adopt(lapse.terms, lapse.at);
    }
    return this.#terms;
  }

  hasLease(now: number): boolean {
    return this.terms(now) !== NOTHING_ALLOWED;
  }

  /** Serves those who wait, and says whether a newcomer among them needs a renewal before its time. */
  tick(now: number): boolean {
    for (const direction of DIRECTIONS) this.limiter(direction, now).serve(now);
    return this.mayHurry(now) && DIRECTIONS.some((direction) => this.#limiters[direction].hasNews);
  }

  mayHurry(now: number): boolean {
    return now - this.#sent.at >= RENEWAL_MS.urgent;
  }

  request(now: number): BudgetRequest {
    const terms = this.terms(now);
    this.#sent = { at: now, terms };
    return {
      gateway: this.gateway,
      sequence: ++this.#sequence,
      held: terms.leases,
      demand: inBothDirections((direction) => this.#limiters[direction].report(now)),
      limitedVersion: this.#limitedVersion,
    };
  }

  /** Gives everything up, and makes the request that says so. */
  leave(now: number): BudgetRequest {
    this.terms(now);
    this.#lapses = [];
    this.#adopt(NOTHING_ALLOWED, now);
    return { ...this.request(now), demand: null };
  }

  /** Says whether the grant was taken. */
  accept(sequence: number, { terms, budgets, limited }: Grant, now: number): boolean {
    if (sequence !== this.#sequence) return false;
    // A new ledger extends whatever the request said it held. If that has lapsed since, another gateway may have it.
    if (this.terms(now) !== this.#sent.terms) return false;

    const sentAt = this.#sent.at;
    this.#lapses = [
      { at: Math.max(now, sentAt + RATE_LIFE_MS), terms: atFloor(terms) },
      { at: Math.max(now, sentAt + FLOOR_LIFE_MS), terms: NOTHING_ALLOWED },
    ];
    this.#adopt(terms, now);
    this.#limitedVersion = limited?.version ?? this.#limitedVersion;
    for (const direction of DIRECTIONS) {
      if (limited) this.#limiters[direction].setLimited(limited[direction]);
      this.#limiters[direction].setBudgets(budgets[direction]);
    }
    return true;
  }

  #adopt(terms: Terms, now: number): void {
    this.#terms = terms;
    for (const direction of DIRECTIONS) this.#limiters[direction].setTerms(terms, now);
  }
}
