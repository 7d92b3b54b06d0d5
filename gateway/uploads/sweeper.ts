import { setTimeout as sleep } from 'node:timers/promises';
import { sweep } from '../../shared/internal/writes.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import type { ControlClient } from '../cluster/client.js';
import type { Lease } from '../cluster/lease.js';
import type { Store } from '../store/store.js';
import type { StoreWatch } from '../store/watch.js';

const SWEEP_EVERY_MS = 1000;
const SWEEP_DEADLINE_MS = 15_000;
const LONGEST_WAIT_MS = 2000;

/** The only code that removes bytes from the store, and only those of keys that control has marked `deleting`. */
export class Sweeper {
  readonly #loop: Loop;
  #removed: string[] = [];

  constructor(
    private readonly control: ControlClient,
    private readonly store: Store,
    private readonly storeWatch: StoreWatch,
    private readonly lease: Lease,
    private readonly gatewayId: string,
    log: Logger,
  ) {
    this.#loop = new Loop(
      'sweeping',
      () => SWEEP_EVERY_MS,
      () => this.#sweep(),
      log,
    );
  }

  /** Waits briefly for the keys that were just closed to be swept, so that a client's retry finds their space free. */
  async catchUp(): Promise<void> {
    const swept = this.lease.renewSoon().then(() => this.#loop.runSoon());
    await Promise.race([swept, sleep(LONGEST_WAIT_MS, undefined, { ref: false })]);
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async #sweep(): Promise<void> {
    do {
      this.storeWatch.require();
      const request = { gateway: this.gatewayId, removed: this.#removed };
      const { remove } = await this.control.call(sweep, request, SWEEP_DEADLINE_MS);
      this.#removed = [];
      await this.store.remove(remove);
      this.#removed = remove;
    } while (this.#removed.length > 0);
  }
}
