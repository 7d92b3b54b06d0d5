import { Webhook as Signer } from 'standardwebhooks';
import type { Dispatcher } from 'undici';
import { messageOf } from '../../../shared/errors.js';
import { parseRetryAfter } from '../../../shared/http-date.js';

export interface Receiver {
  url: string;
  secret: string;
  oldSecret: string | null;
  oldSecretUntil: Date | null;
}

/** Why a receiver did not take an event. */
export interface Failure {
  message: string;
  retryAfterMs?: number | undefined;
  /** It wants no more events. */
  isGone?: boolean;
}

function failureIn({ statusCode, headers }: Dispatcher.ResponseData): Failure | undefined {
  if (statusCode >= 200 && statusCode < 300) return undefined;
  if (statusCode === 410) return { message: 'The receiver answered 410, which disables a webhook.', isGone: true };
  return {
    message: `The receiver answered ${statusCode}.${statusCode >= 300 && statusCode < 400 ? ' Redirects are not followed.' : ''}`,
    retryAfterMs: parseRetryAfter(headers['retry-after']?.toString(), Date.now()),
  };
}

/** Makes one signed POST. `messageId` is the same in every repeat of an event. */
export async function deliver(
  agent: Dispatcher,
  { url, secret, oldSecret, oldSecretUntil }: Receiver,
  { messageId, event }: { messageId: string; event: { type: string; time: string; data: object } },
  { timeoutMs, signal }: { timeoutMs: number; signal: AbortSignal },
): Promise<Failure | undefined> {
  const now = new Date();
  const body = JSON.stringify({ ...event, timestamp: event.time });
  const secrets = oldSecret !== null && oldSecretUntil && oldSecretUntil > now ? [secret, oldSecret] : [secret];
  const headers = {
    'content-type': 'application/json',
    'user-agent': 'Sluice',
    'webhook-id': messageId,
    'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
    'webhook-signature': secrets.map((each) => new Signer(each).sign(messageId, now, body)).join(' '),
  };

  const attempt = new AbortController();
  const stop = (): void => attempt.abort(new Error(`It waited for ${timeoutMs / 1000} s.`));
  const timer = setTimeout(stop, timeoutMs);
  signal.addEventListener('abort', stop);
  try {
    signal.throwIfAborted();
    const { origin, pathname, search } = new URL(url);
    const answer = await agent.request({
      method: 'POST',
      origin,
      path: pathname + search,
      headers,
      body,
      signal: attempt.signal,
    });
    await answer.body.dump();
    return failureIn(answer);
  } catch (error) {
    const cause = messageOf(error instanceof AggregateError ? error.errors[0] : error).slice(0, 500);
    return { message: `The server got no answer from the receiver. ${cause}` };
  } finally {
    clearTimeout(timer);
    signal.removeEventListener('abort', stop);
  }
}
