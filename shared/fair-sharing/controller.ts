import { type PartyTraffic, TRAFFIC_WINDOW_MS } from '../internal/fair-sharing.js';
import { KiB } from '../limits.js';
import { partyKey } from '../traffic.js';
import { sumOf } from './max-min.js';
import type { ByParty, Estimate, Finding, Holding, Raise, Trial } from './estimate.js';

/** Lighter traffic fills no link that is worth sharing, and says little about it. */
const MIN_TOTAL = 256 * KiB;
const BUSY_PART = 0.5;
const WHOLE_WINDOW_PART = 0.8;
const TOTALS_KEPT = 6;

/** Parts of a party's share. A leader that lags is set free, and may then overrun the others, so it must lag by more. */
const SHARE_PART = { lagging: 0.9, leaderLagging: 0.75, caughtUp: 0.9, keepingUp: 0.75 };
/** A slow client can take its share for a moment, in one gulp. */
const KEEPING_UP_MS = 1500;
/** Of the leaders' shares. It makes up for the noise in the capacity, and the others take the rest. */
const HELD_PART = 0.97;
/** So long that the rates of its second half were all measured after the lag began. */
const LAG_MS = 2 * TRAFFIC_WINDOW_MS;
/** For each step. */
const PEAK_DECAY = 0.9;

/** How long a party's own limit is believed. That doubles with each trial that finds it again. */
const OWN_LIMIT_MS = { first: 15_000, most: 120_000 };
/** A slow client moves its bytes in gulps, so it lags only if it is short by this part of the total. */
const NOTICED_PART = 0.02;
/** A trial offers such a party this much more than its limit. */
const OWN_LIMIT_HEADROOM = 1.25;

/** A trial keeps at most this part of the capacity free for the laggards. */
const OFFERED_PART = 0.25;
/** A connection that a crowd has starved may be in a retransmission timeout. One that has gained before gets longer. */
const PATIENCE_MS = { first: 1250, proven: 4000, afterGain: 2000, most: 15_000 };
/** What a proxy's buffers may hold of each of the leaders' streams, by the laggards' failures. A trial waits that out. */
const UNSEEN_BYTES = [192 * KiB, 512 * KiB, 2048 * KiB];
/** The laggards must first gain half their rate, or a part of the offer. After that TCP may climb slowly. */
const GAIN = { firstOfRate: 0.5, firstOfOffer: 0.15, later: 0.1 };
/** After a trial that gained nothing, the next waits so long that such trials cost this part of the traffic. A party that has been fast does not wait. */
const WASTED_PART = 0.035;

/** A hold that no gain has just borne out is tested soon: before another trial can be due. */
const RAISE = { everyMs: 8000, soonMs: 1500, forMs: 1500, recoveryMs: 4000, first: 1.15, most: 4 };

/** The rate that each party may claim of a capacity, by `partyKey`. A demand may be infinite. */
export type Divide = (capacity: number, demandOf: (party: PartyTraffic) => number) => Map<number, number>;

function isBusy({ busyPart }: PartyTraffic): boolean {
  return busyPart >= BUSY_PART;
}

function rateOf(parties: readonly PartyTraffic[]): number {
  return sumOf(parties, ({ rate }) => rate);
}

/**
 * Finds out by experiment whether parties share a bottleneck, and holds back those that take more than their share of
 * it. The others are not limited. They take what the leaders leave, so the total is the bottleneck's capacity.
 */
export class Controller {
  constructor(
    private readonly estimate: Estimate,
    private readonly parties: readonly PartyTraffic[],
    private readonly divide: Divide,
    private readonly now: number,
  ) {}

  /** Advances the estimate by one look at the traffic. */
  step(): void {
    const { estimate, now } = this;
    const rates = this.#rates;
    estimate.totals = [...estimate.totals, rateOf(this.parties)].slice(-TOTALS_KEPT);
    estimate.findings = Object.fromEntries(
      Object.entries(estimate.findings).filter(([key, found]) => key in rates || now < (found?.ownLimit?.until ?? 0)),
    );
    estimate.leaders = this.#leaders.map(partyKey);
    const isContested = this.#others.some(isBusy) || this.#leaders.filter(isBusy).length > 1;
    if (estimate.leaders.length === 0 || (!isContested && !estimate.trial)) this.#release();

    if (estimate.trial) this.#continueTrial(estimate.trial);
    else if (!estimate.raise) this.#watch();
    else this.#continueRaise(estimate.raise);
  }

  /** The leaders' limits, by `partyKey`. */
  limits(): Map<number, number> {
    const { leaders, raise } = this.estimate;
    if (leaders.length === 0) return new Map();
    const shares = this.#shares();
    const part = this.#others.some(isBusy) ? HELD_PART : 1;
    return new Map(leaders.map((key) => [key, (raise?.factor ?? 1) * part * (shares.get(key) ?? Infinity)]));
  }

  get #rates(): ByParty<number> {
    return Object.fromEntries(this.parties.map((party) => [partyKey(party), party.rate]));
  }

  get #leaders(): PartyTraffic[] {
    return this.#among(this.estimate.leaders);
  }

  get #others(): PartyTraffic[] {
    const leaders = new Set(this.estimate.leaders);
    return this.parties.filter((party) => !leaders.has(partyKey(party)));
  }

  get #typicalTotal(): number {
    const { totals } = this.estimate;
    return totals.toSorted((a, b) => a - b)[Math.floor(totals.length / 2)] ?? 0;
  }

  #among(keys: readonly number[]): PartyTraffic[] {
    const wanted = new Set(keys);
    return this.parties.filter((party) => wanted.has(partyKey(party)));
  }

  #findingOf(party: PartyTraffic): Finding | undefined {
    return this.estimate.findings[partyKey(party)];
  }

  /** The most that a party might take. Its own limit is in doubt once that is old, or far from its rate. */
  #mightTake(party: PartyTraffic): number {
    if (!isBusy(party)) return party.rate;
    const { rate = Infinity, until = 0 } = this.#findingOf(party)?.ownLimit ?? {};
    const hasFallen = party.rate < rate / 2 && rate - party.rate > NOTICED_PART * this.#typicalTotal * 2;
    return this.now >= until || hasFallen || party.rate > 2 * rate ? Infinity : Math.max(rate, party.rate);
  }

  /** What a trial keeps free for a laggard, with the rate that it has. */
  #offeredTo(party: PartyTraffic, { laggards }: Trial): number {
    const more = (OFFERED_PART * this.estimate.capacity) / laggards.length;
    return Math.min(OWN_LIMIT_HEADROOM * this.#mightTake(party), party.rate + more);
  }

  /** Outside a trial, room is kept only for a party that has shown that it takes it. */
  #shares(): Map<number, number> {
    const { capacity, leaders, trial } = this.estimate;
    const [held, laggards] = [new Set(leaders), new Set(trial?.laggards)];
    return this.divide(capacity, (party) => {
      const found = this.#findingOf(party);
      if (!isBusy(party)) return party.rate;
      if (trial && laggards.has(partyKey(party))) return this.#offeredTo(party, trial);
      if (found?.ownLimit) return Math.max(party.rate, found.ownLimit.rate);
      return found || held.has(partyKey(party)) ? Infinity : party.rate;
    });
  }

  #release(): void {
    Object.assign(this.estimate, { leaders: [], trial: undefined, raise: undefined });
  }

  #hold({ capacity, leaders }: Holding, raiseInMs: number): void {
    const nextRaiseAt = this.now + raiseInMs;
    Object.assign(this.estimate, { capacity, leaders, trial: undefined, raise: undefined, lags: {}, nextRaiseAt });
  }

  #noteOwnLimit(party: PartyTraffic, rate: number): void {
    const { ownLimit, failures = 0 } = this.#findingOf(party) ?? {};
    const until = this.now + Math.min(OWN_LIMIT_MS.most, OWN_LIMIT_MS.first * 2 ** failures);
    this.estimate.findings[partyKey(party)] =
      ownLimit && this.now < ownLimit.until
        ? { ownLimit: { ...ownLimit, rate }, failures }
        : { ownLimit: { rate, until }, failures: failures + 1 };
  }

  #noteAppetite(parties: readonly PartyTraffic[]): void {
    for (const party of parties) this.estimate.findings[partyKey(party)] = { failures: 0 };
  }

  #watch(): void {
    const { estimate, now } = this;
    const total = rateOf(this.parties);
    const isShared =
      now >= estimate.recoveredAt &&
      total >= MIN_TOTAL &&
      new Set(this.parties.map(({ principalId }) => principalId)).size > 1;
    const shares = isShared ? this.divide(total, (party) => this.#mightTake(party)) : undefined;
    const limits = this.limits();
    const lags: Estimate['lags'] = {};
    for (const party of this.parties.filter(isBusy)) {
      const [key, most] = [partyKey(party), this.#mightTake(party)];
      const due = Math.min(shares?.get(key) ?? 0, most, limits.get(key) ?? Infinity);
      const enough = SHARE_PART[limits.has(key) ? 'leaderLagging' : 'lagging'] * due;
      if (party.rate >= enough || (most < Infinity && due - party.rate < NOTICED_PART * total)) continue;
      const { since, peak } = estimate.lags[key] ?? { since: now, peak: 0 };
      lags[key] = { since, peak: now - since < TRAFFIC_WINDOW_MS ? 0 : Math.max(PEAK_DECAY * peak, party.rate) };
    }
    estimate.lags = lags;
    estimate.capacity = Math.max(estimate.capacity, Math.min(...estimate.totals));

    // One that moves nothing at all has stopped reading or sending, and no link is to blame.
    const laggards = this.parties.map(partyKey).filter((key) => (lags[key]?.peak ?? 0) > KiB);
    const isDue = (key: number): boolean =>
      now - (lags[key]?.since ?? now) >= LAG_MS &&
      (now >= estimate.nextTrialAt || estimate.findings[key]?.failures === 0);
    if (laggards.some(isDue)) {
      const settled = this.parties.filter((party) => (lags[partyKey(party)]?.peak ?? party.rate) > 0);
      const before = settled.map((party) => [partyKey(party), lags[partyKey(party)]?.peak ?? party.rate] as const);
      this.#beginTrial(laggards, Object.fromEntries(before), this.#typicalTotal);
    } else if (estimate.leaders.length > 0 && now >= estimate.nextRaiseAt) {
      this.#beginRaise(RAISE.first);
    }
  }

  #beginTrial(laggards: number[], ratesBefore: ByParty<number>, capacity: number): void {
    const { estimate, now } = this;
    const fallback = { capacity: estimate.capacity, leaders: estimate.leaders };
    const rate = sumOf(laggards, (key) => ratesBefore[key] ?? 0);
    const times = { startedAt: now, steppedAt: now, patienceMs: 0, endsAt: now, wastedMs: 0 };
    const trial = { laggards, ratesBefore, fallback, ...times, goal: rate };
    const freed = new Set(laggards);
    Object.assign(estimate, { trial, capacity, leaders: estimate.leaders.filter((key) => !freed.has(key)) });
    const { offer } = this.#makeRoom(trial);
    if (offer === 0 || estimate.leaders.every((key) => freed.has(key))) {
      this.#hold(fallback, RAISE.soonMs);
      return;
    }

    const failures = this.#among(laggards).map((party) => this.#findingOf(party)?.failures);
    const fewest = failures.reduce((least: number, count = 0) => Math.min(least, count), UNSEEN_BYTES.length - 1);
    const unseen = (UNSEEN_BYTES[fewest] ?? 0) * sumOf(this.#leaders, ({ streams }) => streams);
    const isStarved = rate < offer / 2;
    const drainMs = isStarved || fallback.leaders.length === 0 ? (1000 * unseen) / offer : 0;
    const patienceMs = isStarved && failures.includes(0) ? PATIENCE_MS.proven : PATIENCE_MS.first;
    trial.patienceMs = Math.min(PATIENCE_MS.most, patienceMs + drainMs);
    trial.endsAt += trial.patienceMs;
    trial.goal += Math.min(GAIN.firstOfRate * rate, GAIN.firstOfOffer * offer);
  }

  /** Holds back whoever is over its share. Gives those who still lag, and the rate that is kept free for them. */
  #makeRoom(trial: Trial): { lagging: PartyTraffic[]; offer: number } {
    const { estimate } = this;
    const laggards = new Set(trial.laggards);
    const shares = this.divide(estimate.capacity, (party) =>
      laggards.has(partyKey(party)) ? this.#offeredTo(party, trial) : this.#mightTake(party),
    );
    const shareOf = (party: PartyTraffic): number => shares.get(partyKey(party)) ?? Infinity;
    const dueTo = (party: PartyTraffic): number => Math.min(shareOf(party), this.#offeredTo(party, trial));
    const enough = SHARE_PART[trial.caughtUpAt === undefined ? 'caughtUp' : 'keepingUp'];
    const lagging = this.#among(trial.laggards).filter((party) => isBusy(party) && party.rate < enough * dueTo(party));
    const ahead = lagging.length > 0 ? this.#others.filter((party) => party.rate > shareOf(party)) : [];
    estimate.leaders = [...estimate.leaders, ...ahead.map(partyKey)];
    // A crowd that lags for a moment would overrun a leader with few connections as soon as it has recovered.
    const strengthOf = (party: PartyTraffic): number => party.streams / shareOf(party);
    const weakest = this.#leaders.filter(isBusy).reduce((least, party) => Math.min(least, strengthOf(party)), Infinity);
    const crowds = this.#others.filter((party) => strengthOf(party) > 2 * weakest);
    estimate.leaders = [...estimate.leaders, ...crowds.map(partyKey)];
    return { lagging, offer: sumOf(lagging, (party) => dueTo(party) - party.rate) };
  }

  /** Whoever arrives during a trial takes part, once its rate covers a whole window. It would otherwise wait for the next. */
  #addNewcomers(trial: Trial): void {
    for (const party of this.#others) {
      const key = partyKey(party);
      if (key in trial.ratesBefore || party.busyPart < WHOLE_WINDOW_PART) continue;
      trial.laggards.push(key);
      trial.ratesBefore[key] = party.rate;
      trial.goal += (1 + GAIN.firstOfRate) * party.rate;
    }
  }

  #continueTrial(trial: Trial): void {
    const { estimate, now } = this;
    this.#addNewcomers(trial);
    const { lagging, offer } = this.#makeRoom(trial);
    const laggards = this.#among(trial.laggards).filter(isBusy);
    const stillLagging = new Set(lagging);
    trial.caughtUpAt = lagging.length === 0 ? (trial.caughtUpAt ?? now) : undefined;
    const unusedPart = Math.max(0, 1 - rateOf(this.parties) / estimate.capacity);
    trial.wastedMs += unusedPart * (now - trial.steppedAt);
    trial.steppedAt = now;

    const isAhead = (parties: readonly PartyTraffic[]): boolean =>
      rateOf(parties) > (1 + GAIN.later) * sumOf(parties, (party) => trial.ratesBefore[partyKey(party)] ?? 0);
    const isGaining = rateOf(laggards) > trial.goal;
    if (isGaining) Object.assign(trial, { goal: (1 + GAIN.later) * rateOf(laggards), gainedAt: now });
    // A gain that does not last was a slow client's gulp.
    if (!isAhead(laggards)) trial.gainedAt = undefined;
    const overLimits = rateOf(this.#leaders) / sumOf(this.limits().values(), (limit) => limit);
    const isBuffered = overLimits > 1.1 && sumOf(this.#leaders, ({ bufferRate }) => bufferRate) > offer / 3;
    if (isBuffered && now - trial.startedAt < PATIENCE_MS.most)
      trial.endsAt = Math.max(trial.endsAt, now + trial.patienceMs);
    const isOver = now >= Math.max(trial.endsAt, (trial.gainedAt ?? -Infinity) + PATIENCE_MS.afterGain);

    if (isOver && lagging.length > 0) this.#noteAppetite(laggards.filter((party) => !stillLagging.has(party)));
    if (laggards.length === 0) {
      this.#giveUp(trial, unusedPart);
    } else if (trial.caughtUpAt !== undefined) {
      if (now - trial.caughtUpAt < KEEPING_UP_MS) return;
      this.#noteAppetite(laggards);
      this.#hold(estimate, trial.gainedAt === undefined ? RAISE.soonMs : RAISE.everyMs);
    } else if (isOver && trial.gainedAt !== undefined && isAhead(lagging)) {
      // They have stopped at limits of their own, or the capacity was set too high. A second trial tells which.
      this.#beginTrial(lagging.map(partyKey), this.#rates, Math.min(estimate.capacity, this.#typicalTotal));
    } else if (isOver) {
      // Leaders that stayed far under their limits were slowed by something else, and the trial has shown nothing.
      if (overLimits > 0.8) {
        this.#noteAppetite(this.#leaders.filter((party) => !this.#findingOf(party)));
        for (const party of lagging) this.#noteOwnLimit(party, party.rate);
        this.#giveUp(trial, unusedPart);
      } else {
        this.#hold(trial.fallback, RAISE.soonMs);
      }
    }
  }

  #giveUp({ wastedMs, gainedAt, fallback }: Trial, unusedPart: number): void {
    const { estimate } = this;
    // The rates lag behind by half of their window.
    estimate.nextTrialAt = this.now + (wastedMs + (unusedPart * TRAFFIC_WINDOW_MS) / 2) / WASTED_PART;
    this.#hold(gainedAt === undefined ? fallback : estimate, RAISE.soonMs);
  }

  #continueRaise({ factor, endsAt, ratesBefore, totalBefore }: Raise): void {
    const { estimate } = this;
    const limits = this.limits();
    const addedTo = (party: PartyTraffic): number => (limits.get(partyKey(party)) ?? 0) * (1 - 1 / factor);
    const gainOf = (party: PartyTraffic): number => party.rate - (ratesBefore[partyKey(party)] ?? 0);
    const [leaders, others] = [this.#leaders, this.#others.filter(isBusy)];
    const added = sumOf(leaders, addedTo);
    const total = Math.min(...estimate.totals.slice(-TOTALS_KEPT / 2));
    const losers = others.filter((party) => gainOf(party) < -added / 4);
    if (this.now < endsAt && losers.length === 0) return;

    if (
      losers.length === 0 &&
      leaders.every((party) => party.rate < (limits.get(partyKey(party)) ?? 0) / factor - addedTo(party))
    ) {
      this.#release();
    } else if (losers.length > 0 || total < totalBefore + added / 2) {
      // The small first step may have seemed to cost them nothing only by chance.
      if (factor === RAISE.first ** 2) this.#noteAppetite(losers);
      if (factor > RAISE.first) estimate.recoveredAt = this.now + RAISE.recoveryMs;
      this.#hold(estimate, RAISE.everyMs);
    } else {
      // There was room, and the others had not taken it.
      for (const party of others) this.#noteOwnLimit(party, Math.max(party.rate, party.rate - gainOf(party)));
      estimate.capacity = total;
      this.#beginRaise(Math.min(RAISE.most, factor ** 2));
    }
  }

  #beginRaise(factor: number): void {
    const { estimate, now } = this;
    const totalBefore = Math.max(this.#typicalTotal, factor > RAISE.first ? estimate.capacity : 0);
    estimate.raise = { factor, endsAt: now + RAISE.forMs, ratesBefore: this.#rates, totalBefore };
  }
}
