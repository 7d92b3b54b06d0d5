import { z } from 'zod';
import { Id } from '../api/fields.js';
import { OUTAGE_GRACE_MS } from '../limits.js';
import { type Direction, TRAFFIC_CLASSES } from '../traffic.js';
import type { InternalCall } from './call.js';

export const RATE_LIFE_MS = 3000;
export const FLOOR_LIFE_MS = OUTAGE_GRACE_MS;
/** The part of a cap that all floors together may take. */
export const FLOOR_PART = 0.01;
/** All bursts together are this long at the cap. */
export const BURST_SECONDS = 0.05;
export const RENEWAL_MS = { urgent: 50, busy: 250, idle: 1000 };

const Rate = z.number().nonnegative();
const Class = z.enum(TRAFFIC_CLASSES);

export function inBothDirections<Value>(make: (direction: Direction) => Value): Record<Direction, Value> {
  return { download: make('download'), upload: make('upload') };
}

function byDirection<Value extends z.ZodType>(value: Value): z.ZodObject<Record<Direction, Value>> {
  return z.object(inBothDirections(() => value));
}

/** A gateway's part of one pool, in bytes a second. The rate includes the floor, and `cap` was the pool's size. */
const Lease = z.object({ rate: Rate, floor: Rate, cap: Rate });
export type Lease = z.output<typeof Lease>;

/** By pool: `download`, `upload`, `total`, or a principal's ceiling. */
const Leases = z.record(z.string(), Lease);
export type Leases = z.output<typeof Leases>;

export function ceilingPool(direction: Direction, principalId: number): string {
  return `${direction} ${principalId}`;
}

/** A principal, a class, and the rate that it could use; null when it is hungry for all it can get. */
const PartyDemand = z.tuple([z.int(), Class, Rate.nullable()]);
export type PartyDemand = z.output<typeof PartyDemand>;
export type Demand = Record<Direction, PartyDemand[]>;

export const BudgetRequest = z.object({
  gateway: Id,
  sequence: z.int(),
  /** All that the gateway may use, from now until it accepts this request's reply. */
  held: Leases,
  /** Null from a gateway that is stopping. */
  demand: byDirection(z.array(PartyDemand)).nullable(),
  /** The version of `limited` that it has. */
  limitedVersion: z.string(),
});
export type BudgetRequest = z.output<typeof BudgetRequest>;

/** What binds a gateway. A direction with no lease, no lease of the total and no gateway cap is not shaped. */
const Terms = z.object({
  leases: Leases,
  /** How much of the total's lease, above its floor, goes to downloads. */
  downloadPart: z.number().min(0).max(1),
  gatewayCap: Rate.nullable(),
});
export type Terms = z.output<typeof Terms>;

/** The proportions in which a gateway divides its rate among those who wait. They are not limits. */
const Budgets = z.object({
  parties: z.array(z.tuple([z.int(), Class, Rate])),
  newcomers: z.record(Class, Rate),
});
export type Budgets = z.output<typeof Budgets>;

/** The principals that have a ceiling, and so may move nothing without a lease of it. */
const Limited = byDirection(z.array(z.int())).extend({ version: z.string() });
export type Limited = z.output<typeof Limited>;

const Grant = z.object({
  terms: Terms,
  budgets: byDirection(Budgets),
  /** Left out when the gateway has this version. */
  limited: Limited.optional(),
  renewInMs: z.number(),
});
export type Grant = z.output<typeof Grant>;

export const renewBudget = {
  path: '/internal/budget',
  request: BudgetRequest,
  /** Null for a request that a later one has overtaken. */
  response: Grant.nullable(),
} as const satisfies InternalCall;

/** A token bucket's rate and depth. */
export interface Pace {
  rate: number;
  burst: number;
}

/** Half of the burst goes with the floor, so that an idle gateway serves a small request at once. */
export function paceOfLease({ rate, floor }: Omit<Lease, 'cap'>): Pace {
  return { rate, burst: (BURST_SECONDS * (rate + floor / FLOOR_PART)) / 2 };
}

/** The one hard rate of a direction: the lowest of all that bind it, or infinity. */
export function paceOf({ leases, downloadPart, gatewayCap }: Terms, direction: Direction): Pace {
  const { [direction]: own, total } = leases;
  const paces: Pace[] = [];
  if (own) paces.push(paceOfLease(own));
  if (total) {
    const part = direction === 'download' ? downloadPart : 1 - downloadPart;
    paces.push(paceOfLease({ rate: total.floor / 2 + part * (total.rate - total.floor), floor: total.floor / 2 }));
  }
  if (gatewayCap !== null) paces.push({ rate: gatewayCap, burst: BURST_SECONDS * gatewayCap });
  return { rate: Math.min(...paces.map(({ rate }) => rate)), burst: Math.min(...paces.map(({ burst }) => burst)) };
}

/** What is left of the terms when their rates have lapsed. */
export function atFloor(terms: Terms): Terms {
  const floors = Object.entries(terms.leases).map(([pool, lease]) => [pool, { ...lease, rate: lease.floor }] as const);
  return { ...terms, leases: Object.fromEntries(floors) };
}
