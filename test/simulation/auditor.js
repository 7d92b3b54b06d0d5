import { paceOf } from '#shared/internal/budget.js';
import { DIRECTIONS } from '#shared/traffic.js';

// The promises are restated here, so that a change to the product's constants cannot move them.
const FLOOR_PART = 0.01;
const BURST_SECONDS = 0.05;
const ROUNDING = 1 + 1e-9;
const SLACK_BYTES = 4;

export class CapBroken extends Error {}

/** Every limit that a stream counts against, by name. */
function limitsOf(gateway, { direction, party }) {
  return [direction, 'total', `${direction} ${party.principalId}`, `${direction} at ${gateway.id}`];
}

function capOf({ caps, principals }, limit) {
  const [direction, detail] = limit.split(' ');
  if (detail === undefined) return caps[limit];
  return detail === 'at' ? caps.gateway : (principals.get(Number(detail))?.[direction] ?? Infinity);
}

/**
 * Checks at every step what the gateways hold and what they have moved. A lowered cap binds the grants made since,
 * so each set of grants is held against the highest cap since its oldest.
 */
export class Auditor {
  #policies = [];
  /** For each limit, the bytes that may still move. */
  #allowances = new Map();
  #moved = new Map();

  /** `fastest` is the speed of the fastest clock, which also fills buckets that much faster. */
  constructor(world, fastest = 1) {
    Object.assign(this, { world, fastest });
    world.onMoved = (gateway, stream, bytes) => {
      for (const limit of limitsOf(gateway, stream)) this.#moved.set(limit, (this.#moved.get(limit) ?? 0) + bytes);
    };
    this.notePolicy();
  }

  /** To be called at the end of a step in which the policy changed. */
  notePolicy() {
    if (this.#policies.length > 0) this.#policies.at(-1).until = this.world.now;
    this.#policies.push({ policy: this.world.policy, until: Infinity });
  }

  check() {
    const holders = [...this.world.gateways]
      .filter(({ scheduler, now }) => scheduler.hasLease(now))
      .map((gateway) => ({ grantedAt: gateway.grantedAt, terms: gateway.scheduler.terms(gateway.now) }))
      .sort((a, b) => b.grantedAt - a.grantedAt);
    this.#checkLeases(holders);
    this.#checkBytes(holders.at(-1)?.grantedAt ?? this.world.now);
  }

  #highestCap(limit, since) {
    let highest = 0;
    for (const { policy, until } of this.#policies)
      if (until >= since) highest = Math.max(highest, capOf(policy, limit));
    return highest;
  }

  #require(amount, bound, what) {
    if (!(amount <= bound * ROUNDING)) throw new CapBroken(`At ${this.world.now} ms, ${what}: ${amount} > ${bound}`);
  }

  #checkLeases(newestFirst) {
    const sums = new Map();
    for (const { grantedAt, terms } of newestFirst) {
      const [download, upload] = DIRECTIONS.map((direction) => paceOf(terms, direction).rate);
      const rates = { download, upload, total: download + upload };
      for (const limit of new Set([...Object.keys(rates), ...Object.keys(terms.leases)])) {
        const sum = sums.get(limit) ?? { rate: 0, floor: 0 };
        sums.set(limit, sum);
        sum.rate += rates[limit] ?? terms.leases[limit].rate;
        sum.floor += terms.leases[limit]?.floor ?? 0;
        const cap = this.#highestCap(limit, grantedAt);
        this.#require(sum.rate, cap, `the rates of ${limit}`);
        this.#require(sum.floor, FLOOR_PART * cap, `the floors of ${limit}`);
      }
    }
  }

  #checkBytes(oldestGrant) {
    for (const limit of new Set([...this.#allowances.keys(), ...this.#moved.keys()])) {
      const cap = this.#highestCap(limit, oldestGrant);
      const last = this.#allowances.get(limit) ?? { cap, bytes: Infinity };
      const rate = Math.max(cap, last.cap);
      const burst = BURST_SECONDS * rate + SLACK_BYTES * this.world.gateways.size;
      const allowed = Math.min(burst, last.bytes + (this.fastest * rate * this.world.stepMs) / 1000);
      const moved = this.#moved.get(limit) ?? 0;
      this.#require(moved, allowed, `the bytes of ${limit}`);
      this.#allowances.set(limit, { cap, bytes: allowed - moved });
    }
    this.#moved.clear();
  }
}
