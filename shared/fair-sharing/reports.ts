import { inBothDirections, type PartyDemand } from '../internal/budget.js';
import {
  FAIR_LIMIT_LIFE_MS,
  type FairLimit,
  type FairLimits,
  type PartyTraffic,
  TRAFFIC_REPORT_MS,
  type TrafficReport,
} from '../internal/fair-sharing.js';
import { type Direction, DIRECTIONS, partyKey } from '../traffic.js';
import type { Policy } from './policy.js';
import { Shares } from './shares.js';
import { Controller, type Divide } from './controller.js';
import { type Estimate, noEstimate } from './estimate.js';

/** A little under the time between a gateway's reports, so that each of them makes a step. */
const STEP_MS = 0.8 * TRAFFIC_REPORT_MS.competing;
/** Each of a leader's gateways has at least about this part of its limit, and can grow from there. */
const SEED_PART = 0.05;
/** What control keeps between the gateways' reports. It is plain JSON. */
export interface FairSharing {
  reports: (TrafficReport & { at: number })[];
  steppedAt: number;
  estimates: Record<Direction, Estimate>;
}

export function newFairSharing(): FairSharing {
  return { reports: [], steppedAt: 0, estimates: inBothDirections(noEstimate) };
}

/** A cap that an admin has set takes the place of the estimate. */
export function sharesFairly({ fairSharing, caps }: Policy, direction: Direction): boolean {
  return fairSharing && Math.min(caps[direction], caps.total, caps.gateway) === Infinity;
}

/** One party's traffic on all gateways. */
interface ClusterTraffic extends PartyTraffic {
  gateways: number;
}

function addUp(reports: readonly TrafficReport[], direction: Direction): Map<number, ClusterTraffic> {
  const sums = new Map<number, ClusterTraffic>();
  for (const party of reports.flatMap(({ traffic }) => traffic[direction])) {
    const sum = sums.get(partyKey(party)) ?? { ...party, rate: 0, bufferRate: 0, busyPart: 0, streams: 0, gateways: 0 };
    sum.rate += party.rate;
    sum.bufferRate += party.bufferRate;
    sum.busyPart += party.busyPart;
    sum.streams += party.streams;
    sum.gateways++;
    sums.set(partyKey(party), sum);
  }
  return sums;
}

/** By the same rules as a cap: classes, then principals, within their ceilings. */
function dividerOf(policy: Policy, direction: Direction, parties: readonly PartyTraffic[]): Divide {
  return (capacity, demandOf) => {
    const asked = parties.map((party): PartyDemand => [party.principalId, party.class, demandOf(party)]);
    const shares = new Shares(policy, direction, new Map([['', { download: [], upload: [], [direction]: asked }]]));
    shares.divide(capacity);
    const budgets = shares.budgetsOf('').parties;
    return new Map(budgets.map(([principalId, name, rate]) => [partyKey({ principalId, class: name }), rate]));
  };
}

/** A limit is split among gateways as the party's rate is. So one that uses all of its part gains from one that does not. */
function partOf(limit: number, local: PartyTraffic, all: ClusterTraffic): FairLimit {
  const seed = Math.max(1, SEED_PART * limit) / all.gateways;
  const rate = (limit * (local.rate + seed)) / (all.rate + seed * all.gateways);
  return { principalId: local.principalId, class: local.class, rate: Math.max(1, Math.ceil(rate)) };
}

/** Enters the reports in the state, advances the estimates, and gives the answer for each report. */
export function answerReports(
  state: FairSharing,
  policy: Policy,
  reports: readonly TrafficReport[],
  now: number,
): FairLimits[] {
  const fresh = state.reports.filter(({ at }) => Math.abs(now - at) < FAIR_LIMIT_LIFE_MS);
  const latest = [...fresh, ...reports.map((report) => ({ ...report, at: now }))];
  state.reports = [...new Map(latest.map((report) => [report.gateway, report])).values()];
  if (fresh.length === 0) state.estimates = inBothDirections(noEstimate);
  const isStep = Math.abs(now - state.steppedAt) >= STEP_MS;
  if (isStep) state.steppedAt = now;

  const sums = inBothDirections((direction) => addUp(sharesFairly(policy, direction) ? state.reports : [], direction));
  const limits = inBothDirections((direction) => {
    const parties = [...sums[direction].values()];
    const controller = new Controller(state.estimates[direction], parties, dividerOf(policy, direction, parties), now);
    if (isStep) controller.step();
    return controller.limits();
  });
  const reportInMs =
    TRAFFIC_REPORT_MS[DIRECTIONS.some((direction) => sums[direction].size > 1) ? 'competing' : 'alone'];

  return reports.map(({ traffic }) => ({
    limits: inBothDirections((direction) =>
      traffic[direction].flatMap((local) => {
        const [limit = Infinity, all] = [limits[direction].get(partyKey(local)), sums[direction].get(partyKey(local))];
        return all && limit < Infinity ? partOf(limit, local, all) : [];
      }),
    ),
    reportInMs,
  }));
}
