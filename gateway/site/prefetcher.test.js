import { randomUUID } from 'node:crypto';
import t from 'tap';
import { Prefetcher } from '#gateway/site/prefetcher.js';
import { siteHeartbeat } from '#shared/internal/sites.js';

t.test('a list with more requests than a site may have still gives a heartbeat that is accepted', async (t) => {
  const artifacts = Array.from({ length: 1039 }, () => ({ isRequested: true, artifact: { id: randomUUID() } }));
  const { deliveries } = new Prefetcher({ peek: () => undefined }, {}, { artifacts });
  t.equal(siteHeartbeat.request.shape.deliveries.parse(deliveries).length, 1000);
});
