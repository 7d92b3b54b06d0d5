import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { outcome, uniqueName } from '#test/http.js';
import { readiness } from '#test/rollback.js';

t.test('once the server is ready again after an outage, no request meets an old failure', async (t) => {
  const { admin, takeDatabaseDown } = await startCluster(t);
  const { R } = await admin.repository();
  await admin.put(`${R}/raw/kept`, 'x');
  async function askAll() {
    const creation = admin.post('/api/v1/repositories', { name: uniqueName('repo') });
    return (await Promise.all([admin.get(`${R}/raw/kept`), admin.get(R), creation])).map(outcome);
  }

  const bringBack = await takeDatabaseDown();
  t.same(new Set(await askAll()), new Set(['503 database_unavailable']));
  let isDown = true;
  const asking = (async () => {
    while (isDown) await askAll().then(() => sleep(10));
  })();
  await sleep(1500);
  await bringBack();
  await readiness(admin, '200');
  isDown = false;
  await asking;
  t.same(await askAll(), ['200', '200', '201']);
});
