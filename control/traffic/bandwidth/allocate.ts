import {
  type Budgets,
  ceilingPool,
  type Demand,
  FLOOR_PART,
  inBothDirections,
  type Lease,
  type Terms,
} from '../../../shared/internal/budget.js';
import { type Direction, DIRECTIONS } from '../../../shared/traffic.js';
import { levelOf, shareAt, sumOf } from '../../../shared/fair-sharing/max-min.js';
import { type Policy, policyOf } from '../../../shared/fair-sharing/policy.js';
import { Shares } from '../../../shared/fair-sharing/shares.js';

/** Of what nobody asks for, this part lets running traffic speed up. The rest stays free, for a newcomer to get at once. */
const HEADROOM_PART = 0.5;

/** What a gateway should have. The ledger decides how much of it can be granted yet. */
export interface Target {
  terms: Terms;
  budgets: Record<Direction, Budgets>;
}

/** One cap, spread over the gateways that have a share of it and over the `holders` of its floors. */
class Pool {
  readonly headroom: number;

  constructor(
    private readonly cap: number,
    private readonly shares: ReadonlyMap<string, number>,
    private readonly holders: number,
  ) {
    const spare = Math.max(0, cap - sumOf(shares.values(), (share) => share));
    this.headroom = (HEADROOM_PART * spare) / Math.max(1, shares.size);
  }

  leaseOf(gateway: string): Lease {
    const share = this.shares.get(gateway);
    const floor = (FLOOR_PART * this.cap) / this.holders;
    return {
      rate: floor + (share === undefined ? 0 : (1 - FLOOR_PART) * (share + this.headroom)),
      floor,
      cap: this.cap,
    };
  }
}

/** Weighted max-min shares: of directions, then classes, then principals, then each principal's gateways. */
export function allocate(policy: Policy, demands: ReadonlyMap<string, Demand>): (gateway: string) => Target {
  const { caps } = policy;
  const shares = inBothDirections((direction) => new Shares(policy, direction, demands));
  const claims = inBothDirections((direction) => ({ weight: 1, demand: shares[direction].demand }));
  const level = levelOf(caps.total, Object.values(claims));
  for (const direction of DIRECTIONS) {
    const other = claims[direction === 'download' ? 'upload' : 'download'];
    const leftByOther = caps.total < Infinity ? caps.total - shareAt(level, other) : Infinity;
    shares[direction].divide(Math.min(caps[direction], leftByOther));
  }

  const used = inBothDirections((direction) => shares[direction].byGateway());
  const usedInAll = new Map(used.download);
  for (const [gateway, share] of used.upload) usedInAll.set(gateway, share + (usedInAll.get(gateway) ?? 0));
  const total = caps.total < Infinity ? new Pool(caps.total, usedInAll, demands.size) : undefined;

  const pools = new Map([...demands.keys()].map((gateway) => [gateway, new Map(total && [['total', total]])]));
  for (const direction of DIRECTIONS) {
    if (caps[direction] < Infinity) {
      const pool = new Pool(caps[direction], used[direction], demands.size);
      for (const ofGateway of pools.values()) ofGateway.set(direction, pool);
    }
    for (const [principalId, byGateway] of shares[direction].byLimitedPrincipal()) {
      const pool = new Pool(policyOf(policy, principalId)[direction], byGateway, byGateway.size);
      for (const gateway of byGateway.keys()) pools.get(gateway)?.set(ceilingPool(direction, principalId), pool);
    }
  }

  function downloadPartOf(gateway: string): number {
    const [download, upload] = [used.download.get(gateway), used.upload.get(gateway)];
    if (!total || download === upload) return 0.5;
    if (download === undefined || upload === undefined) return download === undefined ? 0 : 1;
    return (download + total.headroom / 2) / (download + upload + total.headroom);
  }

  return (gateway) => ({
    terms: {
      leases: Object.fromEntries([...(pools.get(gateway) ?? [])].map(([name, pool]) => [name, pool.leaseOf(gateway)])),
      downloadPart: downloadPartOf(gateway),
      gatewayCap: caps.gateway < Infinity ? caps.gateway : null,
    },
    budgets: inBothDirections((direction) => shares[direction].budgetsOf(gateway)),
  });
}
