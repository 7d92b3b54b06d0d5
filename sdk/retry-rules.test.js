import fc from 'fast-check';
import t from 'tap';
import { SluiceHttpError, SluiceIntegrityError, SluiceNetworkError } from '#sdk/errors.js';
import { RetryBudget } from '#sdk/http/retry-budget.js';
import { policyOf } from '#sdk/options.js';
import { nextStep } from '#sdk/retry-rules.js';
import { parseRetryAfter } from '#shared/http-date.js';

const policy = policyOf({});
const fresh = { attempts: 1, retries: 0, waitedMs: 0 };
const cut = new SluiceNetworkError('connection_failed', 'cut');
const http = (status, code = 'unavailable', retryAfterMs) => new SluiceHttpError('', { status, code, retryAfterMs });
const random = fc.double({ min: 0, max: 1, maxExcluded: true, noNaN: true });

t.test('only transport failures and five statuses are retried', async (t) => {
  const statuses = Array.from({ length: 300 }, (_, index) => 300 + index);
  const retried = statuses.filter((status) => nextStep(http(status), fresh, policy, 0).kind === 'retry');
  t.same(retried, [408, 429, 502, 503, 504]);
  t.equal(nextStep(cut, fresh, policy, 0).kind, 'retry');
  const untrusted = new SluiceNetworkError('untrusted_certificate', '');
  for (const error of [untrusted, new SluiceIntegrityError('etag_mismatch', ''), new Error('a bug')]) {
    t.equal(nextStep(error, fresh, policy, 0).kind, 'stop');
  }
});

t.test('retries end with the attempts, the budget, or a Retry-After beyond maxDelayMs', async (t) => {
  t.equal(nextStep(cut, { ...fresh, attempts: 4, retries: 19 }, policy, 0).kind, 'retry');
  t.equal(nextStep(cut, { ...fresh, attempts: 5 }, policy, 0).kind, 'stop');
  t.equal(nextStep(cut, { ...fresh, retries: 20 }, policy, 0).kind, 'stop');
  t.match(nextStep(http(503, 'unavailable', 60_000), fresh, policy, 0), { kind: 'retry', delayMs: 60_000 });
  t.equal(nextStep(http(503, 'unavailable', 60_001), fresh, policy, 0).kind, 'stop');
});

t.test('"come back later" is a wait, bounded only by waitLimitMs', async (t) => {
  const spent = { attempts: 5, retries: 20, waitedMs: 0 };
  t.match(nextStep(http(429, 'rate_limited', 100_000), spent, policy, 0.5), { kind: 'wait', delayMs: 125_000 });
  t.match(nextStep(http(503, 'busy', 0), spent, policy, 0), { kind: 'wait', delayMs: 500 }, 'never a spin');
  t.equal(nextStep(http(503, 'busy'), spent, policy, 0).kind, 'stop', 'without Retry-After it is a failure');
  const limited = policyOf({ waitLimitMs: 3000 });
  t.match(nextStep(http(503, 'busy', 1000), { ...fresh, waitedMs: 1900 }, limited, 0.9), { delayMs: 1100 });
  t.equal(nextStep(http(503, 'busy', 1000), { ...fresh, waitedMs: 2001 }, limited, 0).kind, 'stop');
});

t.test('the backoff doubles up to maxDelayMs, and jitter takes off at most half', async (t) => {
  const delay = fc.integer({ min: 1, max: 60_000 });
  const property = fc.property(
    delay,
    delay,
    fc.integer({ min: 1, max: 9 }),
    random,
    (baseDelayMs, maxDelayMs, attempts, jitter) => {
      const custom = policyOf({ baseDelayMs, maxDelayMs, maxAttempts: 10 });
      const { delayMs } = nextStep(cut, { ...fresh, attempts }, custom, jitter);
      const ceiling = Math.min(baseDelayMs * 2 ** (attempts - 1), maxDelayMs);
      return delayMs >= ceiling / 2 && delayMs <= ceiling;
    },
  );
  t.doesNotThrow(() => fc.assert(property, { seed: 1 }));
});

t.test('Retry-After is seconds or any of the three HTTP dates, in any local time zone', async (t) => {
  process.env.TZ = 'Asia/Tokyo';
  const now = Date.UTC(1994, 10, 6, 8, 49, 30);
  for (const text of [
    '7',
    'Sun, 06 Nov 1994 08:49:37 GMT',
    'Sunday, 06-Nov-94 08:49:37 GMT',
    'Sun Nov  6 08:49:37 1994',
  ]) {
    t.equal(parseRetryAfter(text, now), 7000, text);
  }
  t.equal(parseRetryAfter('Sat, 05 Nov 1994 08:49:37 GMT', now), 0);
  for (const text of [undefined, '', '-1', '1.5', 'soon', 'Sun']) t.equal(parseRetryAfter(text, now), undefined);
});

t.test('an option outside its range is refused by name', async (t) => {
  const wrong = {
    maxAttempts: 11,
    maxRetries: -1,
    attemptTimeoutMs: 0,
    baseDelayMs: 1.5,
    maxDelayMs: 60_001,
    waitLimitMs: NaN,
  };
  for (const [name, value] of Object.entries(wrong)) {
    t.throws(() => policyOf({ [name]: value }), { code: 'invalid_argument', message: new RegExp(name) });
  }
});

t.test('requests that wait side by side spend the wait limit once', async (t) => {
  const busy = new SluiceHttpError('Busy.', { status: 503, code: 'busy', retryAfterMs: 100 });
  const budget = new RetryBudget({ waitLimitMs: 190 }, {});
  t.same(await Promise.all([1, 2, 3, 4].map(() => budget.recover(busy, 1))), [1, 1, 1, 1]);
  await t.rejects(budget.recover(busy, 1), busy);
});
