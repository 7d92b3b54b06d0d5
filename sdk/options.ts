import { SluiceClientError, type SluiceHttpError, type SluiceNetworkError } from './errors.js';

/** Called before every request, so it may hand out a renewed token. */
export type TokenSource = () => string | undefined | Promise<string | undefined>;

export interface Retry {
  error: SluiceHttpError | SluiceNetworkError;
  /** The attempt that failed, from 1. */
  attempt: number;
  delayMs: number;
}

export interface Wait {
  error: SluiceHttpError;
  delayMs: number;
}

export interface Progress {
  /**
   * `hashing` reads local bytes: a file before it is sent, or the saved start of a download. `verifying` is the server's
   * check of an upload in parts. `unpacking` writes an install's files.
   */
  phase: 'hashing' | 'sending' | 'verifying' | 'receiving' | 'unpacking';
  /** While `sending`: the bytes that the server has confirmed, each counted once. */
  doneBytes: number;
  /** While `sending`: the bytes that have gone out and are not confirmed yet. Falls back at a retry. */
  pendingBytes?: number;
  /** Undefined for a stream of unknown length. */
  totalBytes: number | undefined;
}

export interface WaitOptions {
  /** The most that one operation waits in total when told to come back later. Default: no limit. */
  waitLimitMs?: number | undefined;
  /** Called before each such wait. */
  onWait?: ((wait: Wait) => void) | undefined;
}

export interface ClientOptions extends WaitOptions {
  /** Attempts at one request, the first included. 1 to 10; default 5. */
  maxAttempts?: number | undefined;
  /** Retries in a whole operation, over all its requests. 0 to 100; default 20. */
  maxRetries?: number | undefined;
  /** How long an attempt may go with no byte moving. 1 to 1,800,000; default 120,000. */
  attemptTimeoutMs?: number | undefined;
  /** The longest delay before a first retry; it doubles with each attempt. 1 to 60,000; default 500. */
  baseDelayMs?: number | undefined;
  /** The longest delay before any retry. 1 to 60,000; default 60,000. */
  maxDelayMs?: number | undefined;
  /**
   * For how long to go on trying while the server says that its database or control is out of reach, as in a failover.
   * These tries count against no other limit, and every call that is safe to repeat makes them. Default 0.
   */
  outageWaitMs?: number | undefined;
  /** Called before each of those tries, in place of the call's `onRetry`. */
  onOutage?: ((retry: Retry) => void) | undefined;
  /** Moves bytes in the class `background`, in place of the principal's own. */
  background?: boolean | undefined;
  /** `false` takes all bytes from the base URL, although that names a site for this network. */
  sites?: boolean | undefined;
  /** Called for each answer of a site that is cut off, with the seconds since it last heard from the main site. */
  onStale?: ((seconds: number) => void) | undefined;
}

export interface RetryOptions extends WaitOptions {
  /** Ends a request or a wait. The call then rejects with the signal's reason. */
  signal?: AbortSignal | undefined;
  /** Called before the delay of each retry. */
  onRetry?: ((retry: Retry) => void) | undefined;
}

export interface TransferOptions extends RetryOptions {
  onProgress?: ((progress: Progress) => void) | undefined;
  /** To hold a rate of your own: awaited with the size of each chunk that is received, and of each part or whole file before it is sent. */
  pace?: ((bytes: number) => Promise<void>) | undefined;
}

export interface RetryPolicy {
  maxAttempts: number;
  maxRetries: number;
  attemptTimeoutMs: number;
  baseDelayMs: number;
  maxDelayMs: number;
  waitLimitMs: number;
  outageWaitMs: number;
}

export function within(name: string, value: number, least: number, most: number): number {
  if (Number.isInteger(value) && value >= least && value <= most) return value;
  throw new SluiceClientError('invalid_argument', `${name} must be a whole number from ${least} to ${most}.`);
}

export function policyOf(options: ClientOptions): RetryPolicy {
  const { waitLimitMs = Infinity } = options;
  if (!(waitLimitMs >= 0)) throw new SluiceClientError('invalid_argument', 'waitLimitMs must be 0 or more.');
  return {
    maxAttempts: within('maxAttempts', options.maxAttempts ?? 5, 1, 10),
    maxRetries: within('maxRetries', options.maxRetries ?? 20, 0, 100),
    attemptTimeoutMs: within('attemptTimeoutMs', options.attemptTimeoutMs ?? 120_000, 1, 1_800_000),
    baseDelayMs: within('baseDelayMs', options.baseDelayMs ?? 500, 1, 60_000),
    maxDelayMs: within('maxDelayMs', options.maxDelayMs ?? 60_000, 1, 60_000),
    waitLimitMs,
    outageWaitMs: within('outageWaitMs', options.outageWaitMs ?? 0, 0, 3_600_000),
  };
}
