import { SluiceHttpError, SluiceNetworkError } from './errors.js';
import type { Retry, RetryPolicy, Wait } from './options.js';

const TEMPORARY_STATUSES = [408, 429, 502, 503, 504];
const WAIT_CODES = ['busy', 'rate_limited'];
const OUTAGE_REASONS = ['control_unavailable', 'database_unavailable', 'standby_missing'];

/** What an operation has used up so far. */
export interface Spent {
  /** Of the request that just failed, that attempt included. */
  attempts: number;
  retries: number;
  waitedMs: number;
}

export type Step = ({ kind: 'retry' } & Retry) | ({ kind: 'wait' } & Wait) | { kind: 'stop' };

/** Whether the same request may succeed later. */
export function isTemporary(error: unknown): error is SluiceHttpError | SluiceNetworkError {
  if (error instanceof SluiceNetworkError) return error.code !== 'untrusted_certificate';
  return error instanceof SluiceHttpError && TEMPORARY_STATUSES.includes(error.status);
}

/** Whether a gateway has answered, and says that something behind it is out of reach. */
export function isOutage(error: unknown): error is SluiceHttpError {
  return error instanceof SluiceHttpError && OUTAGE_REASONS.includes(error.reason ?? '');
}

/** Decides what follows a failed attempt. `random` is from 0 up to 1. */
export function nextStep(error: unknown, spent: Spent, policy: RetryPolicy, random: number): Step {
  if (!isTemporary(error)) return { kind: 'stop' };

  if (error instanceof SluiceHttpError && error.retryAfterMs !== undefined && WAIT_CODES.includes(error.code)) {
    // Waits are outside the budget, so "come back at once" must still pause or it would spin.
    const askedMs = error.retryAfterMs === 0 ? policy.baseDelayMs : error.retryAfterMs;
    const leftMs = policy.waitLimitMs - spent.waitedMs;
    if (askedMs > leftMs) return { kind: 'stop' };
    return { kind: 'wait', error, delayMs: Math.min(Math.round(askedMs * (1 + random / 2)), leftMs) };
  }

  const askedMs = error instanceof SluiceHttpError ? (error.retryAfterMs ?? 0) : 0;
  if (spent.attempts >= policy.maxAttempts || spent.retries >= policy.maxRetries || askedMs > policy.maxDelayMs) {
    return { kind: 'stop' };
  }
  const ceilingMs = Math.min(policy.baseDelayMs * 2 ** (spent.attempts - 1), policy.maxDelayMs);
  const backoffMs = Math.ceil((ceilingMs * (1 + random)) / 2);
  return { kind: 'retry', error, attempt: spent.attempts, delayMs: Math.max(backoffMs, askedMs) };
}
