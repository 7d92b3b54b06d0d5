import fc from 'fast-check';
import t from 'tap';
import { Allowance, networkOf } from '#gateway/guards/allowance.js';
import { Strangers } from '#gateway/guards/strangers.js';
import { holds } from '#test/property.js';

t.test('an address gets its burst and then its rate, whatever another does', async (t) => {
  const arrivals = fc.array(fc.tuple(fc.constantFrom('10.0.0.1', '10.0.0.2'), fc.nat(300)), { size: 'large' });
  await holds(t, [arrivals], (steps) => {
    const allowance = new Allowance({ burst: 5, perSecond: 2 });
    const thousandths = { '10.0.0.1': 5000, '10.0.0.2': 5000 };
    let now = 1;
    return steps.every(([address, ms]) => {
      now += ms;
      for (const each in thousandths) thousandths[each] = Math.min(5000, thousandths[each] + 2 * ms);
      if (thousandths[address] < 1000) return allowance.isSpent(address, now);
      const isSpent = allowance.isSpent(address, now);
      allowance.take(address, now);
      thousandths[address] -= 1000;
      return !isSpent;
    });
  });
});

t.test('a flood leaves a debt of five seconds at most', async (t) => {
  const allowance = new Allowance({ burst: 5, perSecond: 2 });
  for (let count = 0; count < 1000; count++) allowance.take('10.0.0.1', 1);
  t.same([allowance.isSpent('10.0.0.1', 5000), allowance.isSpent('10.0.0.1', 5001)], [true, false]);
});

t.test('an IPv6 /64 is one address, however it is written', async (t) => {
  const same = ['2001:db8::1', '2001:0DB8:0:0:ffff::', '2001:db8:0:0:1:2:3:4', '2001:db8::9%eth0'];
  t.equal(new Set(same.map(networkOf)).size, 1);
  const distinct = ['2001:db8::', '2001:db8::1:0:0:0:1', '::1', '::ffff:10.0.0.1', '10.0.0.2', ''];
  t.equal(new Set(distinct.map(networkOf)).size, distinct.length);
  t.equal(networkOf('::ffff:10.0.0.1'), '10.0.0.1');
});

function visit(exchange) {
  const socket = { destroyed: false, destroy: () => (socket.destroyed = true) };
  return { socket, exchange };
}
const closed = (visits) => visits.map(({ socket }) => Number(socket.destroyed)).join('');

t.test('a burst of strangers gets its grace, and then the oldest go', async (t) => {
  const strangers = new Strangers({ kept: 2, most: 4, graceMs: 100 });
  const visits = Array.from({ length: 6 }, () => visit());
  for (const each of visits.slice(0, 4)) strangers.enter(each, 0);
  t.equal(closed(visits), '000000');
  strangers.enter(visits[4], 1);
  t.equal(closed(visits), '100000');
  strangers.enter(visits[5], 100);
  t.equal(closed(visits), '111100');
});

t.test('a stranger is closed for being slow, never for waiting on us', async (t) => {
  const strangers = new Strangers({ kept: 1, most: 1, graceMs: 0 });
  const visits = [
    visit({ req: { complete: true }, res: { headersSent: false } }),
    visit({ req: { complete: false }, res: { headersSent: false }, principal: 'ci' }),
    visit({ req: { complete: false }, res: { headersSent: false } }),
    visit({ req: { complete: true }, res: { headersSent: true } }),
    visit(),
  ];
  for (const each of visits) strangers.enter(each, 0);
  t.equal(closed(visits), '00110');
});
