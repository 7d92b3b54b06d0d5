import { type Prefetch, siteOperations } from '../../shared/api/sites.js';
import { callOnce } from '../http/api.js';
import type { Connection } from '../http/connection.js';
import type { RetryOptions } from '../options.js';
import { sleep } from '../timers.js';

const POLL_MS = 500;

export interface PrefetchOptions extends RetryOptions {
  /** Default: every site that reads the repository. */
  site?: string | undefined;
  /** After this it gives the state as it is. Default: no limit. */
  timeoutMs?: number | undefined;
  /** Called after each look, until it has ended. */
  onProgress?: ((prefetch: Prefetch) => void) | undefined;
}

export async function prefetch(
  connection: Connection,
  artifact: { repository: string; id: string },
  options: PrefetchOptions,
): Promise<Prefetch> {
  const { site, signal, onProgress, timeoutMs = Infinity } = options;
  const deadline = performance.now() + timeoutMs;
  const { requestPrefetch, getPrefetch } = siteOperations;
  for (let operation: typeof requestPrefetch | typeof getPrefetch = requestPrefetch; ;) {
    const asked = operation;
    const status: Prefetch = await connection
      .budget(options)
      .run(() => callOnce(connection, asked, { ...artifact, site }, { signal }));
    const states = status.sites.map(({ state }) => state);
    if (status.ready || states.includes('failed') || performance.now() >= deadline) return status;
    onProgress?.(status);
    await sleep(POLL_MS, signal);
    // A site may have been added meanwhile.
    operation = states.includes('unrequested') ? requestPrefetch : getPrefetch;
  }
}
