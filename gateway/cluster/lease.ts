import { randomUUID } from 'node:crypto';
import { SluiceError } from '../../shared/errors.js';
import { IDLE_RENEWAL_MS, renew } from '../../shared/internal/renewal.js';
import type { Claim } from '../../shared/internal/writes.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { storeUnavailable } from '../store/errors.js';
import type { LocalStore } from '../store/local.js';
import type { ControlClient } from './client.js';

const RENEWAL_DEADLINE_MS = 2000;
/** Health checks within this time share one renewal. */
const FRESH_MS = 50;

/** A storage key that this gateway is writing. Control gives it up as soon as a renewal no longer lists it. */
export interface OpenKey {
  readonly claim: Claim;
  progress: () => number;
  close: () => void;
}

/** Tells control, again and again, that this process lives and what it is doing. */
export class Lease {
  readonly gatewayId = randomUUID();
  readonly #writing = new Map<string, OpenKey>();
  readonly #loop: Loop;
  #sequence = 0;
  #checkedAt = -Infinity;
  #failure: SluiceError | undefined;

  constructor(
    private readonly control: ControlClient,
    private readonly store: LocalStore,
    log: Logger,
  ) {
    this.#loop = new Loop(
      'renewing the lease',
      () => IDLE_RENEWAL_MS,
      () => this.#check(),
      log,
    );
  }

  async openKey(): Promise<OpenKey> {
    const freeBytes = await this.store.freeBytes();
    const key = randomUUID();
    const open: OpenKey = {
      claim: { key, gateway: this.gatewayId, sequence: this.#sequence, freeBytes },
      progress: () => 0,
      close: () => this.#writing.delete(key),
    };
    this.#writing.set(key, open);
    return open;
  }

  renewSoon(): Promise<void> {
    return this.#loop.runSoon();
  }

  /** Throws unless control and the store have just answered. */
  async confirm(): Promise<void> {
    if (performance.now() - this.#checkedAt > FRESH_MS) await this.renewSoon();
    if (this.#failure) throw new SluiceError(this.#failure.reason, this.#failure.message);
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async #check(): Promise<void> {
    try {
      await this.#renew();
      this.#failure = undefined;
    } catch (error) {
      this.#failure = error instanceof SluiceError ? error : storeUnavailable(error);
      throw error;
    } finally {
      this.#checkedAt = performance.now();
    }
  }

  async #renew(): Promise<void> {
    const problem = await this.store.problem();
    if (problem !== undefined) throw storeUnavailable(new Error(problem));
    const freeBytes = await this.store.freeBytes();
    const writing = Object.fromEntries([...this.#writing].map(([key, open]) => [key, open.progress()]));
    await this.control.call(
      renew,
      { gateway: this.gatewayId, sequence: ++this.#sequence, freeBytes, writing },
      RENEWAL_DEADLINE_MS,
    );
  }
}
