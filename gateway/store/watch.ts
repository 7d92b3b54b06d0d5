import { SluiceError } from '../../shared/errors.js';
import { UNKNOWN_FREE_BYTES } from '../../shared/limits.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { storeProblem, storeUnavailable } from './stamp.js';
import type { Store } from './store.js';

const CHECK_EVERY_MS = 1000;
/** Health checks within this time share one look. */
const FRESH_MS = 50;

/** Keeps looking at the store's stamp. It has a loop of its own, so that a store that hangs holds up no renewal. */
export class StoreWatch {
  /** As last seen. A renewal may go out before the first look, and must not call the store full. */
  freeBytes = UNKNOWN_FREE_BYTES;
  readonly #loop: Loop;
  #checkedAt = -Infinity;
  isMissing = false;
  /** Missing only in that it does not answer. */
  isSilent = false;

  constructor(
    private readonly store: Store,
    log: Logger,
  ) {
    this.#loop = new Loop(
      'checking the store',
      () => CHECK_EVERY_MS,
      () => this.#check(),
      log,
    );
  }

  /** Nothing is written to, or removed from, a store that was last seen to be missing or another installation's. */
  require(): void {
    if (this.isMissing) throw storeUnavailable(undefined);
  }

  /** Throws unless the store has just answered. */
  async confirm(): Promise<void> {
    if (performance.now() - this.#checkedAt > FRESH_MS) await this.#loop.runSoon();
    this.require();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async #check(): Promise<void> {
    let problem: string | undefined;
    try {
      problem = await storeProblem(this.store);
      if (problem !== undefined) throw new Error(problem);
      this.freeBytes = await this.store.freeBytes();
      [this.isMissing, this.isSilent] = [false, false];
    } catch (error) {
      [this.isMissing, this.isSilent] = [true, problem === undefined];
      throw error instanceof SluiceError ? (error.cause ?? error) : error;
    } finally {
      this.#checkedAt = performance.now();
    }
  }
}
