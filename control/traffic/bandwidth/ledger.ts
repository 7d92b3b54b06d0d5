import {
  type BudgetRequest,
  type Demand,
  FLOOR_LIFE_MS,
  FLOOR_PART,
  type Grant,
  type Lease,
  type Leases,
  RATE_LIFE_MS,
  RENEWAL_MS,
  type Terms,
} from '../../../shared/internal/budget.js';
import { DIRECTIONS } from '../../../shared/traffic.js';
import { allocate, type Target } from './allocate.js';
import { type Policy, shapesNothing } from '../../../shared/fair-sharing/policy.js';

/** A gateway's clock may run a little slower than the ledger's. */
const CLOCK_MARGIN = 1.02;
export const RATE_RESERVED_MS = RATE_LIFE_MS * CLOCK_MARGIN;
export const FLOOR_RESERVED_MS = FLOOR_LIFE_MS * CLOCK_MARGIN;
/** While this part of a cap is on its way from one gateway to another, both renew sooner. */
const URGENT_PART = 0.03;
const CLUSTER_POOLS = [...DIRECTIONS, 'total'];

/** A gateway's last renewal. It has either what it held then, or what it was granted. */
export interface LedgerEntry {
  sequence: number;
  renewedAt: number;
  demand: Demand | null;
  held: Leases;
  granted: Terms;
}

export interface Ledger {
  /** It knows nothing of what was granted before this time. */
  since: number;
  entries: Map<string, LedgerEntry>;
}

type Amount = Omit<Lease, 'cap'>;

interface Reserved extends Amount {
  /** The floors of gateways that no longer renew, and so cannot be asked to share them. */
  stranded: number;
}

const NOTHING: Amount = { rate: 0, floor: 0 };
const NO_TERMS: Terms = { leases: {}, downloadPart: 0.5, gatewayCap: null };

/**
 * A lease from before its cap was lowered counts as the same part of the new cap. Counted in full, the floor of one
 * dead gateway could stop all others for two minutes.
 */
function counted(lease: Lease | undefined, cap: number): Amount {
  if (!lease) return NOTHING;
  const scale = Math.min(1, cap / lease.cap);
  return { rate: scale * lease.rate, floor: scale * lease.floor };
}

/** What the gateways may be using of each pool. */
class Reservations {
  readonly #holders = new Map<string, Set<LedgerEntry>>();

  constructor(
    entries: Iterable<LedgerEntry>,
    private readonly now: number,
  ) {
    for (const entry of entries) this.add(entry);
  }

  add(entry: LedgerEntry): void {
    for (const pool of [...Object.keys(entry.held), ...Object.keys(entry.granted.leases)]) {
      this.#holders.set(pool, (this.#holders.get(pool) ?? new Set()).add(entry));
    }
  }

  ofOthers(own: LedgerEntry, pool: string, cap: number): Reserved {
    const sum = { ...NOTHING, stranded: 0 };
    for (const entry of this.#holders.get(pool) ?? []) {
      const age = this.now - entry.renewedAt;
      if (entry === own || age >= FLOOR_RESERVED_MS) continue;
      const [held, granted] = [counted(entry.held[pool], cap), counted(entry.granted.leases[pool], cap)];
      const floor = Math.max(held.floor, granted.floor);
      sum.rate += age < RATE_RESERVED_MS ? Math.max(held.rate, granted.rate) : floor;
      sum.floor += floor;
      if (age >= RATE_RESERVED_MS) sum.stranded += floor;
    }
    return sum;
  }
}

/** A young ledger has replaced a lost one, whose rates and floors may still be in use where it cannot see them. */
function grantable(wanted: Lease, held: Amount, others: Reserved, ledgerAge: number): Lease {
  const { cap } = wanted;
  const rates = [wanted.rate, cap - others.rate];
  const floors = [wanted.floor * (1 - others.stranded / (FLOOR_PART * cap)), FLOOR_PART * cap - others.floor];
  if (ledgerAge < RATE_RESERVED_MS) rates.push(held.rate);
  if (ledgerAge < FLOOR_RESERVED_MS) {
    rates.push((1 - FLOOR_PART) * cap - others.rate);
    floors.push(held.floor);
  }
  const rate = Math.max(0, Math.min(...rates));
  return { rate, floor: Math.max(0, Math.min(rate, ...floors)), cap };
}

function renewalPause({ demand, held, granted }: LedgerEntry, target: Terms): number {
  const isMoving = CLUSTER_POOLS.some((pool) => {
    const lease = granted.leases[pool];
    if (!lease) return false;
    const before = held[pool] ?? NOTHING;
    const rateMoving = Math.max(before.rate, target.leases[pool]?.rate ?? 0) - lease.rate;
    // A floor that is only wanted may stay out of reach for two minutes.
    const floorMoving = (before.floor - lease.floor) / FLOOR_PART;
    return Math.max(rateMoving, floorMoving) > URGENT_PART * lease.cap;
  });
  if (isMoving) return RENEWAL_MS.urgent;
  return DIRECTIONS.some((direction) => demand?.[direction].length) ? RENEWAL_MS.busy : RENEWAL_MS.idle;
}

function grantOf(policy: Policy, request: BudgetRequest, { terms, budgets }: Target, renewInMs: number): Grant {
  const limited = request.limitedVersion === policy.limited.version ? undefined : policy.limited;
  return { terms, budgets, limited, renewInMs };
}

/** With no cap and no ceiling there is nothing to reserve, and only a gateway that leaves needs the ledger. */
export function grantUnshaped(policy: Policy, requests: readonly BudgetRequest[]): Grant[] | undefined {
  if (!shapesNothing(policy) || requests.some(({ demand }) => !demand)) return undefined;
  const targetOf = allocate(policy, new Map());
  return requests.map((request) => grantOf(policy, request, targetOf(request.gateway), RENEWAL_MS.idle));
}

/** Enters the requests in the ledger, and grants each gateway as much of its fair share as no other may be using. */
export function settle(
  ledger: Ledger,
  policy: Policy,
  requests: readonly BudgetRequest[],
  now: number,
): (Grant | null)[] {
  const { entries } = ledger;
  const entered = requests.map(({ gateway, sequence, demand, held }) => {
    if (sequence <= (entries.get(gateway)?.sequence ?? -Infinity)) return undefined;
    const entry: LedgerEntry = { sequence, renewedAt: now, demand, held, granted: NO_TERMS };
    entries.set(gateway, entry);
    return entry;
  });

  const demands = new Map<string, Demand>();
  for (const [gateway, { demand, renewedAt }] of entries) {
    if (demand && now - renewedAt < RATE_RESERVED_MS) demands.set(gateway, demand);
  }
  const targetOf = allocate(policy, demands);
  const reservations = new Reservations(entries.values(), now);

  return requests.map((request, index) => {
    const entry = entered[index];
    if (!entry?.demand || entry !== entries.get(request.gateway)) return null;
    const { terms, budgets } = targetOf(request.gateway);
    const leases = Object.entries(terms.leases).map(([pool, wanted]) => {
      const others = reservations.ofOthers(entry, pool, wanted.cap);
      return [pool, grantable(wanted, counted(entry.held[pool], wanted.cap), others, now - ledger.since)] as const;
    });
    entry.granted = { ...terms, leases: Object.fromEntries(leases) };
    reservations.add(entry);
    return grantOf(policy, request, { terms: entry.granted, budgets }, renewalPause(entry, terms));
  });
}
