import t from 'tap';
import { SluiceHttpError } from '#sdk/errors.js';
import { RetryBudget } from '#sdk/http/retry-budget.js';

/** How often a request is made that always ends in an outage, after taking so long by a clock of the test's. */
async function triesOf(t, attemptMs, options) {
  let [tries, now] = [0, 0];
  performance.now = () => now;
  t.teardown(() => delete performance.now);
  const request = () => {
    [tries, now] = [tries + 1, now + attemptMs];
    return Promise.reject(
      new SluiceHttpError('Away.', { status: 503, code: 'unavailable', reason: 'database_unavailable' }),
    );
  };
  await t.rejects(new RetryBudget({ maxAttempts: 2, baseDelayMs: 1, ...options }, {}).run(request));
  return tries;
}

t.test('an outage is waited out for as long as was asked, however slow the attempts', async (t) => {
  t.equal(await triesOf(t, 50_000, {}), 2);
  t.equal(await triesOf(t, 50_000, { outageWaitMs: 90_000 }), 4);
  t.equal(await triesOf(t, 61_000, { outageWaitMs: 90_000 }), 3);
});
