import { renewBudget, RENEWAL_MS } from '../../shared/internal/budget.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import type { Direction, Party } from '../../shared/traffic.js';
import { type ControlClient, controlUnavailable } from '../cluster/client.js';
import { Flow, type FlowSource } from './flow.js';
import { Scheduler } from './scheduler.js';

/** A lease survives one renewal that gets no answer. */
const RENEWAL_DEADLINE_MS = 2000;
const FAREWELL_DEADLINE_MS = 500;
const TICK_MS = 4;

/** Leases this gateway's bandwidth from control, and hands it out to flows. */
export class Shaper implements FlowSource {
  readonly scheduler: Scheduler;
  readonly #loop: Loop;
  readonly #stopping = new AbortController();
  readonly #waiting = new Set<Flow>();
  #pauseMs = RENEWAL_MS.busy;
  #ticker: NodeJS.Timeout | undefined;
  #hurrying = false;
  #regaining = false;

  constructor(
    gatewayId: string,
    private readonly control: Pick<ControlClient, 'call'>,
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

  flow(direction: Direction, party: Party): Flow {
    return new Flow(this, direction, party);
  }

  /** In bytes a second, for all the parties that this gateway holds back; null when there are none. */
  heldToRate(direction: Direction): number | null {
    return this.scheduler.limiter(direction, performance.now()).heldToRate;
  }

  waitBegan(flow: Flow): void {
    this.#waiting.add(flow);
    this.#ticker ??= setInterval(() => this.#tick(), TICK_MS).unref();
  }

  waitEnded(flow: Flow): void {
    this.#waiting.delete(flow);
  }

  hurry(now: number): void {
    if (this.#hurrying || !this.scheduler.mayHurry(now)) return;
    this.#hurrying = true;
    void this.renewSoon();
  }

  /** Returns the lease. If control does not hear that, it lapses. */
  async stop(): Promise<void> {
    this.#stopping.abort();
    await this.#loop.stop();
    const farewell = this.scheduler.leave(performance.now());
    await this.control.call(renewBudget, farewell, FAREWELL_DEADLINE_MS).catch(() => undefined);
  }

  #tick(): void {
    const now = performance.now();
    if (this.#waiting.size === 0) {
      clearInterval(this.#ticker);
      this.#ticker = undefined;
    } else if (!this.scheduler.hasLease(now)) {
      if (!this.#regaining) void this.#regainLease();
    } else if (this.scheduler.tick(now)) {
      this.hurry(now);
    }
  }

  /** Control may be back since the last attempt, so a flow is refused only after one that began while it waited. */
  async #regainLease(): Promise<void> {
    const flows = [...this.#waiting];
    this.#regaining = true;
    await this.renewSoon();
    this.#regaining = false;
    if (!this.scheduler.hasLease(performance.now())) for (const flow of flows) flow.close(controlUnavailable());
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
