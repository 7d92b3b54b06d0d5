import t from 'tap';
import { Flow } from '#gateway/shaping/flow.js';
import { Scheduler } from '#gateway/shaping/scheduler.js';
import { GiB } from '#shared/limits.js';

t.test('a newcomer that is denied a large block hurries the renewal, although it never waits', async (t) => {
  const scheduler = new Scheduler('a gateway');
  const budgets = { parties: [], newcomers: { ci: 1 } };
  const terms = { leases: { download: { rate: GiB, floor: GiB, cap: 100 * GiB } }, gatewayCap: null };
  const grant = { terms, budgets: { download: budgets, upload: budgets } };
  scheduler.accept(scheduler.request(performance.now()).sequence, grant, performance.now());
  let hurried = 0;
  const flow = new Flow({ scheduler, hurry: () => hurried++ }, 'download', { principalId: 1, class: 'ci' });

  t.same([flow.allows(Infinity), hurried], [false, 0], 'asking whether it is shaped is no demand');
  t.same([flow.allows(10 * GiB), hurried], [false, 1]);
  scheduler.request(performance.now());
  t.same([flow.allows(10 * GiB), hurried], [false, 1], 'control has been told');
});
