import t from 'tap';
import { grantUnshaped } from '#control/traffic/bandwidth/ledger.js';
import { Shaper } from '#gateway/shaping/shaper.js';
import { createLogger } from '#shared/node/log.js';

const NO_CAPS = {
  caps: { download: Infinity, upload: Infinity, total: Infinity, gateway: Infinity },
  classWeights: { deploy: 8, interactive: 4, ci: 2, background: 1, public: 1 },
  principals: new Map(),
  limited: { download: [], upload: [], version: '' },
};

t.test('with no lease, bytes are refused while control is away, and move as soon as it is back', async (t) => {
  let isAway = true;
  const call = async (_call, request) =>
    isAway ? Promise.reject(new Error('away')) : grantUnshaped(NO_CAPS, [request])?.[0];
  const shaper = new Shaper('gateway', { call }, createLogger('gateway', 'silent'));
  t.teardown(() => shaper.stop());
  const take = async () => shaper.flow('download', { principalId: 1, class: 'ci' }).take(100);

  await t.rejects(take(), { reason: 'control_unavailable' });
  isAway = false;
  t.equal(await take(), 100);
});
