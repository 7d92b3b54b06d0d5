import type { PrincipalClass } from '../../shared/api/access.js';
import type { Direction } from '../../shared/traffic.js';
import { withCappedCluster } from './cluster.js';
import { type Competitor, Trials } from './trials.js';

const DEFAULT_CAP = 60_000_000;

const CONNECTION_MIXES: Competitor['connections'][] = [
  [32, 0],
  [16, 16],
  [0, 32],
];

const GOALS = {
  highestUse: { name: 'Most used in any 5 s', unit: 'of the cap', digits: 3, most: 1.02 },
  lowestUse: { name: 'Least used in any 5 s of steady demand', unit: 'of the cap', digits: 3, least: 0.95 },
  connectionsPoints: { name: '1 connection against 32: furthest from 50%', unit: 'points', digits: 1, most: 3 },
  classesPoints: { name: 'Four classes: furthest from its weight', unit: 'points', digits: 1, most: 3 },
  freedMs: { name: 'Until a freed share is in use', unit: 'ms', digits: 0, most: 2000 },
  slowedMs: { name: "Until a slow client's share is in use", unit: 'ms', digits: 0, most: 2000 },
  firstByteMs: { name: "A newcomer's first byte, slowest of 20", unit: 'ms', digits: 0, most: 100 },
  catalogP99Ms: { name: 'Catalog calls, p99', unit: 'ms', digits: 0, most: 50 },
};

export type Figures = Record<keyof typeof GOALS, number>;

export interface Fairness extends Record<Direction, Figures> {
  /** In each direction, in bytes a second. */
  cap: number;
}

export interface Verdict {
  name: string;
  measured: string;
  target: string;
  met: boolean;
}

function pointsOff(shares: readonly number[], weights: readonly number[]): number {
  const total = weights.reduce((sum, weight) => sum + weight);
  return 100 * Math.max(...weights.map((weight, index) => Math.abs((shares[index] ?? 0) - weight / total)));
}

async function figuresOf(
  trials: Trials,
  classes: readonly { name: PrincipalClass; weight: number }[],
): Promise<Figures> {
  let connectionsPoints = 0;
  for (const connections of CONNECTION_MIXES) {
    const shares = await trials.contest([
      { class: 'ci', connections: [1, 0] },
      { class: 'ci', connections },
    ]);
    connectionsPoints = Math.max(connectionsPoints, pointsOff(shares, [1, 1]));
  }
  // The heaviest class has the fewest connections.
  const ofClasses = await trials.contest(
    classes.map(({ name }, index) => ({ class: name, connections: [index % 2 === 0 ? index + 1 : 0, index] })),
  );
  const freedMs = await trials.handover('stops');
  const slowedMs = await trials.handover('slows');
  const { newcomers, catalog } = await trials.latencies();
  return {
    highestUse: await trials.highestUse(),
    lowestUse: trials.lowestUse,
    connectionsPoints,
    classesPoints: pointsOff(
      ofClasses,
      classes.map(({ weight }) => weight),
    ),
    freedMs,
    slowedMs,
    firstByteMs: Math.max(...newcomers),
    catalogP99Ms: catalog.sort((a, b) => a - b)[Math.ceil(0.99 * catalog.length) - 1] ?? NaN,
  };
}

/**
 * Measures how a throwaway installation in `data`, with two gateways, shares a cap. It takes about three
 * minutes. The servers write their logs to the file descriptor `log`.
 */
export function measureFairness(options: {
  data: string;
  log: number;
  cap?: number;
  signal?: AbortSignal;
}): Promise<Fairness> {
  const { cap = DEFAULT_CAP, signal = new AbortController().signal } = options;
  return withCappedCluster({ ...options, cap, signal }, async (cluster, admin) => {
    const { items } = await admin.api.listClasses({}, { signal });
    const classes = items.flatMap(({ name, weight }) => (name === 'public' ? [] : { name, weight }));
    const measure = (direction: Direction): Promise<Figures> =>
      Trials.run(cluster, direction, signal, (trials) => figuresOf(trials, classes));
    return { cap, download: await measure('download'), upload: await measure('upload') };
  });
}

export function judge(figures: Readonly<Record<string, number>>): Verdict[] {
  return Object.entries(GOALS).map(([key, goal]) => {
    const value = figures[key] ?? NaN;
    return {
      name: goal.name,
      measured: value < Infinity ? `${value.toFixed(goal.digits)} ${goal.unit}` : 'never',
      target: 'most' in goal ? `at most ${goal.most}` : `at least ${goal.least}`,
      met: 'most' in goal ? value <= goal.most : value >= goal.least,
    };
  });
}
