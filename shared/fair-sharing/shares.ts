import type { Budgets, Demand } from '../internal/budget.js';
import { GiB } from '../limits.js';
import { byClass, type Direction, TRAFFIC_CLASSES, type TrafficClass } from '../traffic.js';
import { levelOf, shareAt, sumOf } from './max-min.js';
import { type Policy, policyOf } from './policy.js';

/** Each round moves what full gateways cannot carry to the others. What is left after the last stays spare. */
const GATEWAY_CAP_ROUNDS = 4;
/** Budgets are only proportions, so with no cap any scale will do. */
const NOMINAL_CAPACITY = GiB;

/** One party's traffic on one gateway. */
interface Branch {
  readonly gateway: string;
  readonly party: PartyNode;
  readonly weight: 1;
  readonly asked: number;
  /** What it asked for, or less on a full gateway. */
  demand: number;
  share: number;
}

interface PartyNode {
  readonly principalId: number;
  readonly class: TrafficClass;
  readonly weight: number;
  readonly branches: Branch[];
  demand: number;
}

function append<Key, Item>(lists: Map<Key, Item[]>, key: Key, item: Item): void {
  const list = lists.get(key);
  if (list) list.push(item);
  else lists.set(key, [item]);
}

/** One direction's traffic, as a tree of classes, their principals, and each principal's gateways. */
export class Shares {
  readonly #classes = byClass(() => new Map<number, PartyNode>());
  readonly #gateways = new Map<string, Branch[]>();
  /** The parties of each principal that has a ceiling. */
  readonly #limited = new Map<number, PartyNode[]>();
  /** What a hungry principal of weight 1 can claim in each class. */
  readonly #entitled = byClass(() => 0);

  constructor(
    private readonly policy: Policy,
    private readonly direction: Direction,
    demands: ReadonlyMap<string, Demand>,
  ) {
    for (const [gateway, demand] of demands) {
      for (const [principalId, trafficClass, rate] of demand[direction]) {
        const party = this.#classes[trafficClass].get(principalId) ?? this.#addParty(principalId, trafficClass);
        const asked = rate ?? Infinity;
        const branch: Branch = { gateway, party, weight: 1, asked, demand: asked, share: 0 };
        party.branches.push(branch);
        append(this.#gateways, gateway, branch);
      }
    }
    this.#gatherDemand();
  }

  /** The most that this direction could use. */
  get demand(): number {
    const { caps } = this.policy;
    const ofParties = sumOf(TRAFFIC_CLASSES, (name) => sumOf(this.#classes[name].values(), ({ demand }) => demand));
    const carried = (branches: Branch[]): number =>
      Math.min(
        caps.gateway,
        sumOf(branches, ({ asked }) => asked),
      );
    return Math.min(caps[this.direction], ofParties, sumOf(this.#gateways.values(), carried));
  }

  divide(cap: number): void {
    const capacity = Math.min(cap, this.policy.caps.gateway * Math.max(1, this.#gateways.size));
    this.#fill(capacity);
    for (let round = 1; this.#relieveFullGateways() && round < GATEWAY_CAP_ROUNDS; round++) {
      this.#gatherDemand();
      this.#fill(capacity);
    }
  }

  /** The shares of the gateways that have any traffic. */
  byGateway(): Map<string, number> {
    return new Map([...this.#gateways].map(([gateway, branches]) => [gateway, sumOf(branches, ({ share }) => share)]));
  }

  /** The same for each principal that has a ceiling. */
  *byLimitedPrincipal(): Generator<[number, Map<string, number>]> {
    for (const [principalId, parties] of this.#limited) {
      const shares = new Map<string, number>();
      for (const { branches } of parties) {
        for (const { gateway, share } of branches) shares.set(gateway, (shares.get(gateway) ?? 0) + share);
      }
      yield [principalId, shares];
    }
  }

  budgetsOf(gateway: string): Budgets {
    const finite = (this.#gateways.get(gateway) ?? []).filter(({ share }) => share < Infinity);
    return {
      parties: finite.map((branch) => [branch.party.principalId, branch.party.class, this.#budgetOf(branch)]),
      newcomers: this.#entitled,
    };
  }

  /** One who asks for little is not thereby served slowly: it keeps the budget that it could claim. */
  #budgetOf({ party, asked, share }: Branch): number {
    return Math.ceil(share < asked ? share : Math.max(share, party.weight * this.#entitled[party.class]));
  }

  #addParty(principalId: number, trafficClass: TrafficClass): PartyNode {
    const { weight, [this.direction]: ceiling } = policyOf(this.policy, principalId);
    const party: PartyNode = { principalId, class: trafficClass, weight, branches: [], demand: 0 };
    this.#classes[trafficClass].set(principalId, party);
    if (ceiling < Infinity) append(this.#limited, principalId, party);
    return party;
  }

  /** A principal with traffic in several classes divides its ceiling by their weights. */
  #gatherDemand(): void {
    for (const name of TRAFFIC_CLASSES) {
      for (const party of this.#classes[name].values()) party.demand = sumOf(party.branches, ({ demand }) => demand);
    }
    const { classWeights } = this.policy;
    for (const [principalId, parties] of this.#limited) {
      const claims = parties.map((party) => ({ party, weight: classWeights[party.class], demand: party.demand }));
      const level = levelOf(policyOf(this.policy, principalId)[this.direction], claims);
      for (const claim of claims) claim.party.demand = shareAt(level, claim);
    }
  }

  #fill(capacity: number): void {
    const classes = TRAFFIC_CLASSES.map((name) => {
      const parties = [...this.#classes[name].values()];
      return { name, parties, weight: this.policy.classWeights[name], demand: sumOf(parties, ({ demand }) => demand) };
    });
    const classLevel = levelOf(capacity, classes);
    const plentyLevel = (capacity < Infinity ? capacity : NOMINAL_CAPACITY) / sumOf(classes, ({ weight }) => weight);
    for (const claim of classes) {
      const level = levelOf(shareAt(classLevel, claim), claim.parties);
      const ofClass = claim.weight * (classLevel < Infinity ? classLevel : plentyLevel);
      this.#entitled[claim.name] = level < Infinity ? level : ofClass;
      for (const party of claim.parties) {
        const branchLevel = levelOf(shareAt(level, party), party.branches);
        for (const branch of party.branches) branch.share = shareAt(branchLevel, branch);
      }
    }
  }

  /** Cuts each gateway that is over its cap as its own scheduler would, and says whether there was one. */
  #relieveFullGateways(): boolean {
    const cap = this.policy.caps.gateway;
    const full = [...this.#gateways.values()].filter((branches) => sumOf(branches, ({ share }) => share) > cap + 1e-3);
    for (const branches of full) {
      const claims = branches.map((branch) => ({ branch, weight: this.#budgetOf(branch) || 1, demand: branch.share }));
      const level = levelOf(cap, claims);
      for (const claim of claims) claim.branch.demand = claim.branch.share = shareAt(level, claim);
    }
    return full.length > 0;
  }
}
