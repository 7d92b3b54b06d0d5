import { renewBudget, RENEWAL_MS } from '../../shared/internal/budget.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import type { Direction } from '../../shared/traffic.js';
import type { ControlClient } from '../cluster/client.js';
import type { Waiter } from './lane.js';
import { Scheduler } from './scheduler.js';

/** A lease survives one renewal that gets no answer. */
const RENEWAL_DEADLINE_MS = 2000;
const FAREWELL_DEADLINE_MS = 500;
export const TICK_MS = 4;

/** Leases this gateway's bandwidth from control, and hands it out to flows. */
export class Shaper {
  readonly scheduler: Scheduler;
  readonly #loop: Loop;
  readonly #stopping = new AbortController();
  #pauseMs = RENEWAL_MS.busy;
  #ticker: NodeJS.Timeout | undefined;
  #hurrying = false;

  constructor(
    gatewayId: string,
    private readonly control: ControlClient,
    log: Logger,
  ) {
    this.scheduler = new Scheduler(gatewayId);
    this.#loop = new Loop(
      'leasing bandwidth',
      () => this.#pauseMs,
      () => this.#renew(),
      log,
    );
  }

  renewSoon(): Promise<void> {
    return this.#loop.runSoon();
  }

  wait(direction: Direction, waiter: Waiter): void {
    const now = performance.now();
    this.scheduler.lane(direction, now).wait(waiter, now);
    this.#ticker ??= setInterval(() => this.#tick(), TICK_MS).unref();
  }

  /** Returns the lease. If control does not hear that, it lapses. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#loop.stop();
    const farewell = this.scheduler.leave(performance.now());
    await this.control.call(renewBudget, farewell, FAREWELL_DEADLINE_MS).catch(() => undefined);
  }

  #tick(): void {
    if (this.scheduler.waiters === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
    } else if (this.scheduler.tick(performance.now()) && !this.#hurrying) {
      this.#hurrying = true;
      void this.renewSoon();
    }
  }

  async #renew(): Promise<void> {
    const { signal } = this.#stopping;
    this.#hurrying = false;
    this.#pauseMs = RENEWAL_MS.busy;
    const request = this.scheduler.request(performance.now());
    const grant = await this.control.call(renewBudget, request, RENEWAL_DEADLINE_MS, signal).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    const accepted = grant && this.scheduler.accept(request.sequence, grant, performance.now());
    this.#pauseMs = accepted ? grant.renewInMs : RENEWAL_MS.urgent;
  }
}
