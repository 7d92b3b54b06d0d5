import { type Party, PRINCIPAL_CLASSES, type TrafficClass } from '../../../shared/traffic.js';

/** Each such wait adds a class's weight to its priority once more. */
export const AGEING_MS = 10_000;

/** Waiters of one party that want slots in the order of their arrival. */
export interface Backlog extends Party {
  wanted: number;
  waitedMs: number;
}

export interface Holding extends Party {
  slots: number;
  /** Since the party last got a slot, where that is known. */
  sinceTurnMs: number;
}

export interface SlotRules {
  slots: number;
  /** A principal may pass it while nobody else could take the slot. */
  perPrincipal: number;
  hardLimits: ReadonlyMap<number, number>;
  weights: Readonly<Record<TrafficClass, number>>;
}

interface Contender<L extends Backlog> extends Party {
  backlogs: L[];
  waitedMs: number;
}

class Tally<Key> extends Map<Key, number> {
  of(key: Key): number {
    return this.get(key) ?? 0;
  }

  add(key: Key, count: number): void {
    this.set(key, this.of(key) + count);
  }
}

/** A party's wait counts from its last turn, which is what makes principals take turns. */
function contendersOf<L extends Backlog>(backlogs: readonly L[], holdings: readonly Holding[]): Contender<L>[] {
  const keyOf = (party: Party): string => `${party.class}/${party.principalId}`;
  const contenders = new Map<string, Contender<L>>();
  for (const backlog of backlogs.filter(({ wanted }) => wanted > 0).sort((a, b) => b.waitedMs - a.waitedMs)) {
    const contender = contenders.get(keyOf(backlog)) ?? {
      principalId: backlog.principalId,
      class: backlog.class,
      waitedMs: backlog.waitedMs,
      backlogs: [],
    };
    contender.backlogs.push(backlog);
    contenders.set(keyOf(backlog), contender);
  }
  for (const holding of holdings) {
    const contender = contenders.get(keyOf(holding));
    if (contender) contender.waitedMs = Math.min(contender.waitedMs, holding.sinceTurnMs);
  }
  return [...contenders.values()];
}

/** Hands out the free slots of one direction, and says how many each backlog gets. */
export function takeTurns<L extends Backlog>(
  backlogs: readonly L[],
  holdings: readonly Holding[],
  rules: SlotRules,
): Map<L, number> {
  const [byClass, byPrincipal, granted] = [new Tally<TrafficClass>(), new Tally<number>(), new Tally<L>()];
  let used = 0;
  const count = (party: Party, slots: number): void => {
    used += slots;
    byClass.add(party.class, slots);
    byPrincipal.add(party.principalId, slots);
  };
  for (const holding of holdings) count(holding, holding.slots);

  const allWeight = PRINCIPAL_CLASSES.reduce((sum, name) => sum + rules.weights[name], 0);
  const lastQuarter = rules.slots - Math.floor(rules.slots / 4);
  const mayTake = ({ principalId, class: name, backlogs }: Contender<L>): boolean =>
    backlogs.length > 0 &&
    byPrincipal.of(principalId) < (rules.hardLimits.get(principalId) ?? Infinity) &&
    (used < lastQuarter || byClass.of(name) < (rules.slots * rules.weights[name]) / allWeight);
  const isWithinDefault = ({ principalId }: Party): boolean =>
    rules.hardLimits.has(principalId) || byPrincipal.of(principalId) < rules.perPrincipal;
  const priority = (contender: Contender<L>): number =>
    rules.weights[contender.class] * (1 + contender.waitedMs / AGEING_MS);
  const goesBefore = (a: Contender<L>, b: Contender<L>): boolean =>
    (Number(isWithinDefault(a)) - Number(isWithinDefault(b)) ||
      priority(a) - priority(b) ||
      byPrincipal.of(b.principalId) - byPrincipal.of(a.principalId)) > 0;

  const contenders = contendersOf(backlogs, holdings);
  while (used < rules.slots) {
    let next: Contender<L> | undefined;
    for (const contender of contenders)
      if (mayTake(contender) && (!next || goesBefore(contender, next))) next = contender;
    const backlog = next?.backlogs.shift();
    if (!next || !backlog) break;
    granted.add(backlog, 1);
    count(next, 1);
    next.waitedMs = 0;
    if (granted.of(backlog) < backlog.wanted) next.backlogs.push(backlog);
  }
  return granted;
}
