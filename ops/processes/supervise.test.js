import { once } from 'node:events';
import t from 'tap';
import { restartDelay, supervise } from '#ops/processes/supervise.js';
import { createLogger } from '#shared/node/log.js';
import { eventually } from '#test/processes.js';

const log = createLogger('test', 'silent');

t.test(
  'the delay doubles up to five seconds while a process keeps failing, and resets after a steady run',
  async (t) => {
    const delays = [];
    for (let delay = 0; delays.length < 8; delays.push(delay)) delay = restartDelay(delay, 50);
    t.same(delays, [100, 200, 400, 800, 1600, 3200, 5000, 5000]);
    t.equal(restartDelay(5000, 10_000), 100);
  },
);

t.test('a process that cannot start once is not tried again', async (t) => {
  let lives = 0;
  const part = supervise('part', () => Promise.reject(new Error(`failure ${++lives}`)), log);
  await t.rejects(part.ready, { message: 'failure 1' });
  await part.stop();
  t.equal(lives, 1);
});

t.test('one that has served is tried until it is back, and stopping waits for its end', async (t) => {
  let lives = 0;
  let ended = false;
  async function run(stop, onReady) {
    if (++lives !== 2) onReady();
    if (lives === 3) await once(stop, 'abort').then(() => new Promise(setImmediate));
    ended = lives === 3;
    throw new Error('ended');
  }
  const part = supervise('part', run, log);
  await eventually('the third life', () => lives === 3);
  await part.stop();
  t.same({ lives, ended }, { lives: 3, ended: true });
});
