import { MiB } from '../../shared/limits.js';
import { median } from '../statistics.js';
import { calmRounds } from './calm.js';

export interface Side {
  name: string;
  /** One run's rate. It throws when the bytes were not right. */
  run: () => Promise<number>;
}

export interface Comparison {
  work: string;
  unit: string;
  ours: Side['run'];
  peer: Side;
  /** The ratio to reach. */
  target?: number | undefined;
}

export interface Result extends Omit<Comparison, 'ours' | 'peer'> {
  peerName: string;
  ours: number;
  peer: number;
  ratio: number;
  stolen: number;
}

/** Prepares something when it is first needed, so that a run of a few rows skips what the others need. */
export function once<Value>(prepare: () => Promise<Value>): () => Promise<Value> {
  let prepared: Promise<Value> | undefined;
  return () => (prepared ??= prepare());
}

export async function mibPerSecond(bytes: number, work: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await work();
  return bytes / MiB / ((performance.now() - startedAt) / 1000);
}

/** Runs both sides in pairs, taking turns to go first, after one pair that only warms them up. */
export async function compare({ ours, peer, ...comparison }: Comparison, rounds: number): Promise<Result> {
  const runPair = async (round: number): Promise<{ ours: number; peer: number }> =>
    round % 2 === 0 ? { ours: await ours(), peer: await peer.run() } : { peer: await peer.run(), ours: await ours() };
  await runPair(0);
  const { results: pairs, stolen } = await calmRounds(rounds, runPair);
  return {
    ...comparison,
    stolen,
    peerName: peer.name,
    ours: median(pairs.map((pair) => pair.ours)),
    peer: median(pairs.map((pair) => pair.peer)),
    ratio: median(pairs.map((pair) => pair.ours / pair.peer)),
  };
}
