/** By `partyKey`. */
export type ByParty<Value> = Partial<Record<number, Value>>;

export interface Holding {
  /** What the bottleneck is thought to carry, in bytes a second. */
  capacity: number;
  /** The parties that are held back. */
  leaders: number[];
}

/** The leaders are held back, to see whether the laggards speed up. */
export interface Trial {
  laggards: number[];
  /** What holds again if they do not. */
  fallback: Holding;
  ratesBefore: ByParty<number>;
  startedAt: number;
  steppedAt: number;
  /** How long it waits for a first gain, once the leaders' limits have reached the network. */
  patienceMs: number;
  endsAt: number;
  /** The rate of the laggards together that counts as their next gain. */
  goal: number;
  gainedAt?: number | undefined;
  caughtUpAt?: number | undefined;
  /** What has gone unused, as time at the full capacity. */
  wastedMs: number;
}

/** The leaders get more, to see whether that costs the others anything. */
export interface Raise {
  factor: number;
  endsAt: number;
  ratesBefore: ByParty<number>;
  totalBefore: number;
}

/** What experiments have shown of a party. */
export interface Finding {
  /** It took no more than this when there was room. With none, it has taken all that it was offered. */
  ownLimit?: { rate: number; until: number } | undefined;
  /** How many trials in a row have found such a limit. */
  failures: number;
}

/** All that is known of one direction. It is plain JSON. */
export interface Estimate extends Holding {
  /** The rates of all parties together, at the last few steps. */
  totals: number[];
  lags: ByParty<{ since: number; peak: number }>;
  findings: ByParty<Finding>;
  trial?: Trial | undefined;
  raise?: Raise | undefined;
  /** Until then the others may still be slow from a raise that went too far. */
  recoveredAt: number;
  nextTrialAt: number;
  nextRaiseAt: number;
}

export function noEstimate(): Estimate {
  return {
    capacity: 0,
    leaders: [],
    totals: [],
    lags: {},
    findings: {},
    recoveredAt: 0,
    nextTrialAt: 0,
    nextRaiseAt: 0,
  };
}
