export interface WeightedDemand {
  readonly weight: number;
  /** May be infinite. */
  readonly demand: number;
}

export function sumOf<Item>(items: Iterable<Item>, value: (item: Item) => number): number {
  let sum = 0;
  for (const item of items) sum += value(item);
  return sum;
}

/** What one unit of weight gets when `capacity` is shared by weighted max-min; infinity when every demand fits. */
export function levelOf(capacity: number, claims: readonly WeightedDemand[]): number {
  if (sumOf(claims, ({ demand }) => demand) <= capacity) return Infinity;
  const modestFirst = claims
    .filter(({ demand }) => demand < Infinity)
    .sort((a, b) => a.demand / a.weight - b.demand / b.weight);
  let left = capacity;
  let weights = sumOf(claims, ({ weight }) => weight);
  let level = left / weights;
  // Rounding could make the last claim seem to fit too, and leave no weight to divide by.
  for (const { weight, demand } of modestFirst.slice(0, claims.length - 1)) {
    if (demand > weight * level) break;
    left -= demand;
    weights -= weight;
    level = Math.max(level, left / weights);
  }
  return level;
}

export function shareAt(level: number, { weight, demand }: WeightedDemand): number {
  return Math.min(demand, weight * level);
}
