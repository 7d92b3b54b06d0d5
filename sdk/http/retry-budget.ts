import { type ClientOptions, policyOf, type RetryOptions, type RetryPolicy } from '../options.js';
import { isOutage, nextStep } from '../retry-rules.js';
import { sleep } from '../timers.js';

const OUTAGE_PAUSE_MS = 1000;
/** An operation that has seen no outage for this long has got through the last one. */
const OUTAGE_GAP_MS = 60_000;

/** The retries and waits of one operation, shared by all its requests. A retry library counts for one request only. */
export class RetryBudget {
  readonly #policy: RetryPolicy;
  readonly #options: RetryOptions;
  #retries = 0;
  #waitedMs = 0;
  #waitingUntil = 0;
  #outage: { since: number; seenAt: number } | undefined;
  readonly #onOutage: ClientOptions['onOutage'];

  constructor(client: ClientOptions, call: RetryOptions) {
    this.#policy = policyOf({ ...client, waitLimitMs: call.waitLimitMs ?? client.waitLimitMs });
    this.#options = { ...call, onWait: call.onWait ?? client.onWait };
    this.#onOutage = client.onOutage ?? call.onRetry;
  }

  /** Runs `request` until it succeeds or the rules say to stop. It must be safe to repeat. */
  async run<Value>(request: () => Promise<Value>): Promise<Value> {
    for (let attempt = 1; ;) {
      try {
        return await request();
      } catch (error) {
        attempt = await this.recover(error, attempt);
      }
    }
  }

  /** Like `run`, but only an outage makes it try again. */
  async runThroughOutage<Value>(request: () => Promise<Value>): Promise<Value> {
    for (;;) {
      try {
        return await request();
      } catch (error) {
        if (!(await this.#waitOutOutage(error, 1))) throw error;
      }
    }
  }

  /** Pauses after a failed attempt and gives the number of the next, or throws `error` when there is to be none. */
  async recover(error: unknown, attempt: number): Promise<number> {
    const { signal, onRetry, onWait } = this.#options;
    signal?.throwIfAborted();
    if (await this.#waitOutOutage(error, attempt)) return attempt;
    // Requests that wait side by side spend the same time only once.
    const now = Math.round(performance.now());
    const aheadMs = Math.max(0, this.#waitingUntil - now);
    const spent = { attempts: attempt, retries: this.#retries, waitedMs: this.#waitedMs - aheadMs };
    const step = nextStep(error, spent, this.#policy, Math.random());
    if (step.kind === 'stop') throw error;
    if (step.kind === 'wait') {
      this.#waitedMs += Math.max(0, step.delayMs - aheadMs);
      this.#waitingUntil = now + Math.max(step.delayMs, aheadMs);
      onWait?.(step);
    } else {
      this.#retries += 1;
      onRetry?.(step);
    }
    await sleep(step.delayMs, signal);
    return step.kind === 'wait' ? attempt : attempt + 1;
  }

  /** Pauses if the error is an outage that has not lasted too long, and says whether it was. */
  async #waitOutOutage(error: unknown, attempt: number): Promise<boolean> {
    if (!isOutage(error)) return false;
    const now = performance.now();
    const { since, seenAt } = this.#outage ?? { since: now, seenAt: now };
    const isAnother = now - seenAt > OUTAGE_GAP_MS;
    this.#outage = { since: isAnother ? now : since, seenAt: now };
    // A further outage begins with an ordinary retry, or slow attempts that always end in one would go on for ever.
    if (isAnother || now - since >= this.#policy.outageWaitMs) return false;
    const delayMs = Math.round(OUTAGE_PAUSE_MS * (1 + Math.random()));
    this.#onOutage?.({ error, attempt, delayMs });
    await sleep(delayMs, this.#options.signal);
    return true;
  }
}
