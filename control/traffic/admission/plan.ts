import type { SlotGroup } from '../../../shared/internal/slots.js';
import { CONNECTIONS_PER_SLOT } from '../../../shared/limits.js';
import type { Party } from '../../../shared/traffic.js';
import { type Backlog, type Holding, type SlotRules, takeTurns } from './turns.js';

/** A transfer or a session that has had a slot lately. While `live` it keeps one, even with no connection. */
export interface Ticket extends Party {
  id: string;
  live: boolean;
  sinceTurnMs: number;
}

/** Everything that uses or wants the slots of one direction. */
export interface SlotPool {
  groups: readonly SlotGroup[];
  tickets: readonly Ticket[];
  /** Queued transfers and sessions, by party. */
  queued: readonly Backlog[];
  rules: SlotRules;
}

export interface Plan {
  /** Connections that may start. */
  connections: Map<SlotGroup, number>;
  /** Queued transfers and sessions that get a slot. */
  claimants: Map<Backlog, number>;
}

interface Shared extends Holding {
  connections: number;
}

/** The slots of each transfer and session: one for every 8 connections, and at least one while its ticket lives. */
function sharedSlots({ groups, tickets }: SlotPool): Map<string, Shared> {
  const shared = new Map<string, Shared>(
    tickets.map((ticket) => [ticket.id, { ...ticket, slots: Number(ticket.live), connections: 0 }]),
  );
  for (const { ticketId, running, principalId, class: name } of groups) {
    if (ticketId === undefined) continue;
    const entry = shared.get(ticketId) ?? { principalId, class: name, slots: 0, connections: 0, sinceTurnMs: Infinity };
    entry.connections += running;
    entry.slots = Math.max(entry.slots, Math.ceil(entry.connections / CONNECTIONS_PER_SLOT));
    shared.set(ticketId, entry);
  }
  return shared;
}

/**
 * Decides who goes next. Nothing of the plan is kept: whoever asks takes its own part, and the parts of the others
 * stay free until they ask and are given the same answer.
 */
export function planAdmission(pool: SlotPool): Plan {
  const shared = sharedSlots(pool);
  const holdings: Holding[] = [...shared.values()];
  const connections = new Map<SlotGroup, number>();
  const backlogs = new Map<Backlog, SlotGroup>();

  for (const group of pool.groups) {
    const { principalId, class: name, waiting, waitedMs } = group;
    const entry = group.ticketId === undefined ? undefined : shared.get(group.ticketId);
    const spare = entry ? Math.min(waiting, entry.slots * CONNECTIONS_PER_SLOT - entry.connections) : 0;
    if (entry) entry.connections += spare;
    else holdings.push({ principalId, class: name, slots: group.running, sinceTurnMs: group.sinceTurnMs ?? Infinity });
    connections.set(group, spare);
    const wanted = Math.ceil((waiting - spare) / (entry ? CONNECTIONS_PER_SLOT : 1));
    backlogs.set({ principalId, class: name, wanted, waitedMs }, group);
  }

  const claimants = new Map<Backlog, number>();
  for (const [backlog, slots] of takeTurns([...backlogs.keys(), ...pool.queued], holdings, pool.rules)) {
    const group = backlogs.get(backlog);
    if (group) {
      const more = slots * (group.ticketId === undefined ? 1 : CONNECTIONS_PER_SLOT);
      connections.set(group, Math.min(group.waiting, (connections.get(group) ?? 0) + more));
    } else {
      claimants.set(backlog, slots);
    }
  }
  return { connections, claimants };
}

function leftWaiting({ groups, queued }: SlotPool, plan: Plan): { requests: number; claimants: number } {
  return {
    requests: groups.reduce((sum, group) => sum + group.waiting - (plan.connections.get(group) ?? 0), 0),
    claimants: queued.reduce((sum, backlog) => sum + backlog.wanted - (plan.claimants.get(backlog) ?? 0), 0),
  };
}

/**
 * The blocks of slots that these groups may use without asking. There are any only while nobody waits and half of the
 * slots are free, so an unused slot of a block is seldom missed, and then only until its gateway's next report.
 */
export function planBlocks(pool: SlotPool, plan: Plan, groups: readonly SlotGroup[]): Map<SlotGroup, number> {
  const blocks = new Map<SlotGroup, number>();
  const { requests, claimants } = leftWaiting(pool, plan);
  const { slots, hardLimits } = pool.rules;
  const queued = pool.queued.reduce((sum, { wanted }) => sum + wanted, 0);
  const held = pool.groups.reduce(
    (sum, { running, waiting }) => sum + running + waiting,
    pool.tickets.filter(({ live }) => live).length + queued,
  );
  let spare = Math.floor(slots / 2) - held;
  if (requests + claimants > 0 || spare < 0) return blocks;
  for (const group of groups) {
    if (group.ticketId !== undefined || hardLimits.has(group.principalId)) continue;
    const own = group.running + group.waiting;
    const block = Math.min(group.wantedBlock, own + spare);
    spare -= Math.max(0, block - own);
    blocks.set(group, block);
  }
  return blocks;
}

/** How many waiting requests must go. Transfers and sessions cannot be shed, so they fill at most half of the queue. */
export function excessRequests(pool: SlotPool, plan: Plan, maxQueued: number): number {
  const { requests, claimants } = leftWaiting(pool, plan);
  return requests + Math.min(claimants, Math.floor(maxQueued / 2)) - maxQueued;
}

/** A full queue refuses a transfer or a session only to a party that has its equal share of it already. */
export function isOverShare(pool: SlotPool, plan: Plan, party: Party, maxQueued: number): boolean {
  const { requests, claimants } = leftWaiting(pool, plan);
  const own = pool.queued.filter(
    (backlog) => backlog.principalId === party.principalId && backlog.class === party.class,
  );
  const parties = new Set(pool.queued.map((backlog) => `${backlog.principalId} ${backlog.class}`));
  const queued = own.reduce((sum, backlog) => sum + backlog.wanted, 0);
  return requests + claimants > maxQueued && queued > Math.ceil(maxQueued / parties.size);
}
