import { setMaxListeners } from 'node:events';
import type { Line } from './line.js';
import type { Operation } from './operations.js';

/** What may still be moved, and be left on the store. Operations take from it as they start. */
export interface Allowance {
  movedBytes: number;
  storedBytes: number;
}

export interface Member {
  open: (signal: AbortSignal) => Line;
  /** Taken in turn. */
  operations: readonly Operation[];
}

function take(allowance: Allowance, { movedBytes, storedBytes }: Operation): boolean {
  if (movedBytes > allowance.movedBytes || storedBytes > allowance.storedBytes) return false;
  allowance.movedBytes -= movedBytes;
  allowance.storedBytes -= storedBytes;
  return true;
}

/**
 * Each member works at least once, and starts again until `seconds` have passed or the allowance is spent. What has
 * started is finished. The first failure stops them all.
 */
export async function runCrowd(
  members: readonly Member[],
  seconds: number,
  allowance: Allowance,
  outer: AbortSignal,
): Promise<void> {
  outer.throwIfAborted();
  const ending = new AbortController();
  const end = (): void => ending.abort(outer.reason);
  outer.addEventListener('abort', end);
  setMaxListeners(0, ending.signal);
  const until = performance.now() + seconds * 1000;

  async function work({ open, operations }: Member, first: number): Promise<void> {
    const line = open(ending.signal);
    for (let turn = first; turn === first || performance.now() < until; turn++) {
      const operation = operations[turn % operations.length];
      if (!operation || !take(allowance, operation)) return;
      const startedAt = performance.now();
      await operation.run(line);
      line.tally.durations.add(performance.now() - startedAt);
    }
  }

  try {
    await Promise.all(members.map(work));
  } finally {
    outer.removeEventListener('abort', end);
    end();
  }
}
