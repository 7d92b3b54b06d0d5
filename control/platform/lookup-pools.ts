import type { Sql } from 'postgres';
import { FairQueue } from '../../shared/node/fair-queue.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import { connect, type PoolOptions, WAIT_SECONDS } from './connect.js';
import type { Queries } from './queries.js';

/** The connections to one host on which downloads are looked up. */
export class LookupPools {
  /** One connection, so that a batch's queries travel together and wake one server process. */
  readonly batches: Sql;
  readonly #slow: Sql;
  readonly #turns = new FairQueue<number>({ concurrency: 2, perKey: 1, maxWaitMs: WAIT_SECONDS * 1000 });

  constructor(address: DatabaseAddress, options: Pick<PoolOptions, 'host' | 'onClose'>) {
    // Planning a lookup afresh for each call would cost more than running it.
    const settings = { plan_cache_mode: 'force_generic_plan' };
    this.batches = connect(address, { ...options, purpose: 'lookups', max: 1, settings });
    this.#slow = connect(address, { ...options, purpose: 'slowLookups', max: 2 });
  }

  /** With a principal, it is work that would hold up a batch, and runs in that principal's turn. */
  run<Result>(work: (sql: Queries) => Promise<Result>, principalId: number | undefined): Promise<Result> {
    return principalId === undefined ? work(this.batches) : this.#turns.run(principalId, () => work(this.#slow));
  }

  /** Closes the connections. New ones are opened as they are needed. */
  async close(): Promise<void> {
    await Promise.all([this.batches.close(), this.#slow.close()]);
  }

  async end({ timeout }: { timeout: number }): Promise<void> {
    await Promise.all([this.batches.end({ timeout }), this.#slow.end({ timeout })]);
  }
}
