import { setTimeout as sleep } from 'node:timers/promises';

/** Waits until so many more bytes are within a rate. */
export type Pace = (bytes: number) => Promise<void>;

export function pacer(bytesPerSecond: number, signal: AbortSignal): Pace {
  let freeAt = performance.now();
  return async (bytes) => {
    const now = performance.now();
    const waitMs = freeAt - now;
    freeAt = Math.max(freeAt, now) + (bytes / bytesPerSecond) * 1000;
    if (waitMs > 0) await sleep(waitMs, undefined, { signal });
  };
}
