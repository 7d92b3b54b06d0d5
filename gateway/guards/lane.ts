import { setTimeout as sleep } from 'node:timers/promises';
import { checkCredentials } from '../../shared/internal/credentials.js';
import { Batcher } from '../cluster/batcher.js';
import type { ControlClient } from '../cluster/client.js';

const DEADLINE_MS = 2000;
/** The lane rests this many times as long as a call took, so it gets a fifth of control's time at most. */
const REST_FACTOR = 4;
const MIN_REST_MS = 20;
const MAX_REST_MS = 1000;

/** Checks credentials with one call at a time, apart from the calls that real clients wait for. */
export function narrowLane(control: ControlClient): Batcher<string, true> {
  let restUntil = 0;
  return new Batcher(async (batch) => {
    await sleep(Math.max(0, restUntil - performance.now()));
    const startedAt = performance.now();
    try {
      return await control.post(checkCredentials, batch, DEADLINE_MS);
    } finally {
      const now = performance.now();
      restUntil = now + Math.min(Math.max((now - startedAt) * REST_FACTOR, MIN_REST_MS), MAX_REST_MS);
    }
  });
}
