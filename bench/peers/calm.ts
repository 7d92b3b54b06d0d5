import { readFile } from 'node:fs/promises';

/** The part of the processors' time that a hypervisor may give to others in a round that counts as calm. */
const CALM = 0.02;
const MOST_TRIES = 4;
const STEAL_COLUMN = 7;

async function processorTimes(): Promise<{ all: number; stolen: number }> {
  const [first = ''] = (await readFile('/proc/stat', 'utf8')).split('\n');
  const times = first
    .split(/ +/)
    .slice(1, STEAL_COLUMN + 2)
    .map(Number);
  return { all: times.reduce((sum, time) => sum + time), stolen: times[STEAL_COLUMN] ?? 0 };
}

export interface Rounds<Result> {
  results: Result[];
  /** The most that was taken from a round that counts. */
  stolen: number;
}

/**
 * Runs rounds 1 to `count`. A virtual machine's neighbours can halve a rate for seconds, so a disturbed round is run
 * again, and its calmest try counts. What a try measured plays no part in the choice.
 */
export async function calmRounds<Result>(
  count: number,
  run: (round: number) => Promise<Result>,
): Promise<Rounds<Result>> {
  async function attempt(round: number): Promise<{ result: Result; stolen: number }> {
    const before = await processorTimes();
    const result = await run(round);
    const after = await processorTimes();
    return { result, stolen: (after.stolen - before.stolen) / (after.all - before.all) };
  }
  const rounds: Rounds<Result> = { results: [], stolen: 0 };
  for (let round = 1; round <= count; round++) {
    let best = await attempt(round);
    for (let tries = 1; tries < MOST_TRIES && best.stolen > CALM; tries++) {
      const next = await attempt(round);
      if (next.stolen < best.stolen) best = next;
    }
    rounds.results.push(best.result);
    rounds.stolen = Math.max(rounds.stolen, best.stolen);
  }
  return rounds;
}

export function describeStolen(all: readonly { stolen: number }[]): string {
  return `the hypervisor took at most ${Math.ceil(100 * Math.max(...all.map(({ stolen }) => stolen)))}% of a round`;
}
