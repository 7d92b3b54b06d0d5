import { readFile } from 'node:fs/promises';

/** The part of the processors' time that a hypervisor may give to others in a round that counts as calm. */
const CALM = 0.02;
const MOST_TRIES = 3;
const STEAL_COLUMN = 7;

async function processorTimes(): Promise<{ all: number; stolen: number }> {
  const [first = ''] = (await readFile('/proc/stat', 'utf8')).split('\n');
  const times = first
    .split(/ +/)
    .slice(1, STEAL_COLUMN + 2)
    .map(Number);
  return { all: times.reduce((sum, time) => sum + time), stolen: times[STEAL_COLUMN] ?? 0 };
}

/**
 * The results of `count` rounds. A virtual machine's neighbours can halve a rate for seconds, so disturbed rounds are
 * run again, and the least disturbed count. What a round measured plays no part in the choice.
 */
export async function calmest<Result>(count: number, run: (round: number) => Promise<Result>): Promise<Result[]> {
  const rounds: { result: Result; stolen: number }[] = [];
  while (rounds.length < MOST_TRIES * count && rounds.filter(({ stolen }) => stolen <= CALM).length < count) {
    const before = await processorTimes();
    const result = await run(rounds.length + 1);
    const after = await processorTimes();
    rounds.push({ result, stolen: (after.stolen - before.stolen) / (after.all - before.all) });
  }
  const kept = rounds.toSorted((a, b) => a.stolen - b.stolen).slice(0, count);
  const worst = kept.at(-1)?.stolen ?? 0;
  if (worst > CALM)
    console.error(`The machine was not calm: a round that counts lost ${Math.round(100 * worst)}% of its time.`);
  return kept.map(({ result }) => result);
}
