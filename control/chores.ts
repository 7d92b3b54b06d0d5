import { Loop } from '../shared/node/loop.js';
import { forgetSilentGateways } from './gateways/presence.js';
import type { Services } from './http/context.js';
import { expireSavedResults } from './http/saved-results.js';

const MINUTE_MS = 60_000;

/** Background work that needs only rows. Every replica runs it; each step is harmless to repeat. */
export function startChores({ database, log }: Services): { stop: () => Promise<void> } {
  const every = (pauseMs: number, name: string, step: () => Promise<void>): Loop =>
    new Loop(name, () => pauseMs, step, log);
  const loops = [
    every(MINUTE_MS, 'expiring saved results', () => expireSavedResults(database.writes)),
    every(MINUTE_MS, 'forgetting gateways', () => forgetSilentGateways(database.leases)),
  ];
  return {
    async stop() {
      await Promise.all(loops.map((loop) => loop.stop()));
    },
  };
}
