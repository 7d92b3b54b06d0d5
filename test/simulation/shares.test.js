import t from 'tap';
import { KiB } from '#shared/limits.js';
import { Auditor } from './auditor.js';
import { policyWith, World } from './world.js';

const CAP = 60e6;
const WARM_UP_MS = 2000;

function cluster(settings) {
  const world = new World(policyWith(settings));
  const auditor = new Auditor(world);
  world.onStep = () => auditor.check();
  const [a, b] = [world.addGateway(), world.addGateway()];
  world.run(2500);
  const change = (next) => {
    world.policy = policyWith(next);
    auditor.notePolicy();
  };
  return { world, a, b, change };
}

const many = (count, open) => Array.from({ length: count }, (_, index) => open(index));

/** Each `[streams, percent]` moves that part of `CAP`, within a point and a half, two seconds from now. */
function expectShares(t, world, expected, message) {
  world.run(WARM_UP_MS);
  const percents = world.rates(2000, ...expected.map(([streams]) => streams)).map((rate) => (100 * rate) / CAP);
  const isRight = percents.every((percent, index) => Math.abs(percent - expected[index][1]) <= 1.5);
  t.ok(isRight, `${message}: ${percents.map((percent) => percent.toFixed(1)).join(', ')}`);
}

t.test('one connection gets as much as 32, however they are spread', async (t) => {
  for (const onOther of [0, 1, 16, 32]) {
    const { world, a, b } = cluster({ caps: { download: CAP } });
    const one = a.open('download', 1, 'ci', 2 * CAP);
    const crowd = many(32, (index) => (index < onOther ? b : a).open('download', 2, 'ci', 2 * CAP));
    expectShares(
      t,
      world,
      [
        [one, 50],
        [crowd, 50],
      ],
      `${onOther} on the other gateway`,
    );
  }
});

t.test("a principal's streams on a gateway take turns", async (t) => {
  const { world, a } = cluster({ caps: { upload: CAP } });
  expectShares(
    t,
    world,
    many(4, () => [a.open('upload', 1), 25]),
    'four',
  );
});

t.test('classes share by weight, and so do the principals of a class', async (t) => {
  const { world, a, b, change } = cluster({ caps: { download: CAP }, principals: { 3: { weight: 3 } } });
  const deploy = a.open('download', 1, 'deploy');
  const light = many(8, (index) => [a, b][index % 2].open('download', 2, 'ci'));
  const heavy = b.open('download', 3, 'ci');
  expectShares(
    t,
    world,
    [
      [deploy, 80],
      [light, 5],
      [heavy, 15],
    ],
    'as set',
  );
  change({ caps: { download: CAP / 2 }, classWeights: { ci: 8 } });
  expectShares(
    t,
    world,
    [
      [deploy, 25],
      [light, 12.5],
      [heavy, 12.5],
    ],
    'after a change',
  );
});

t.test('background traffic keeps its share against any crowd', async (t) => {
  const { world, a } = cluster({ caps: { download: CAP } });
  many(200, (index) => a.open('download', index + 1, 'deploy'));
  expectShares(t, world, [[a.open('download', 0, 'background'), 100 / 9]], 'one ninth');
});

t.test('what a principal leaves goes to the others', async (t) => {
  const { world, a, b } = cluster({ caps: { download: CAP } });
  const [stays, slows, goes] = [a.open('download', 1), b.open('download', 2), b.open('download', 3)];
  world.run(WARM_UP_MS);
  goes.close();
  expectShares(
    t,
    world,
    [
      [stays, 50],
      [slows, 50],
    ],
    'when it ends',
  );
  slows.speed = CAP / 20;
  expectShares(
    t,
    world,
    [
      [stays, 94],
      [slows, 5],
    ],
    'when it slows down',
  );
  slows.speed = 2 * CAP;
  expectShares(
    t,
    world,
    [
      [stays, 50],
      [slows, 50],
    ],
    'and comes back when it speeds up',
  );
});

t.test('the directions share a combined cap equally, within their own caps', async (t) => {
  const { world, a, b, change } = cluster({ caps: { total: CAP } });
  const down = a.open('download', 1, 'deploy');
  expectShares(t, world, [[down, 99]], 'alone');
  const up = [a.open('upload', 2, 'ci'), b.open('upload', 3, 'ci')];
  expectShares(
    t,
    world,
    [
      [down, 50],
      [up, 50],
    ],
    'together',
  );
  change({ caps: { total: CAP, upload: CAP / 5 } });
  expectShares(
    t,
    world,
    [
      [down, 79],
      [up, 20],
    ],
    'with a cap on uploads',
  );
});

t.test('what a full gateway cannot carry goes to another', async (t) => {
  const { world, a, b } = cluster({ caps: { download: CAP, gateway: 0.6 * CAP } });
  const onA = many(9, (index) => a.open('download', index + 1));
  expectShares(
    t,
    world,
    [
      [onA, 60],
      [b.open('download', 10), 40],
    ],
    'sixty and forty',
  );
});

t.test('a ceiling holds over classes and gateways, with or without a cap', async (t) => {
  const principals = { 1: { download: CAP / 5 } };
  const { world, a, b, change } = cluster({ principals });
  const limited = [a.open('download', 1, 'deploy'), a.open('download', 1, 'ci'), b.open('download', 1, 'ci')];
  const [other, upload] = [a.open('download', 2, 'ci', 2 * CAP), a.open('upload', 1, 'ci', CAP)];
  expectShares(
    t,
    world,
    [
      [limited, 20],
      [other, 200],
      [upload, 100],
    ],
    'with none',
  );
  limited.pop().close();
  change({ principals, caps: { download: CAP } });
  expectShares(
    t,
    world,
    [
      [limited, 20],
      [other, 79],
    ],
    'with one',
  );
});

t.test("under full load a newcomer's first bytes come at once, on a busy gateway and on an idle one", async (t) => {
  const { world, a, b } = cluster({ caps: { download: CAP } });
  many(500, (index) => a.open('download', 1 + (index % 50), 'deploy'));
  world.run(WARM_UP_MS);
  const newcomers = [a.open('download', 100, 'background'), b.open('download', 101, 'background')];
  world.run(20);
  t.ok(newcomers.every(({ moved }) => moved > 0));
});

t.test('in an outage every stream trickles for 120 s, and all recover afterwards', async (t) => {
  const { world, a, b } = cluster({ caps: { download: CAP }, principals: { 1: { download: CAP / 10 } } });
  const streams = many(300, (index) => [a, b][index % 2].open('download', 1 + (index % 25), 'ci', CAP));
  world.run(WARM_UP_MS);
  world.delays = () => [];
  world.stepMs = 100;
  world.run(110_000);
  const rates = world.rates(8000, ...streams);
  t.ok(Math.min(...rates) > KiB / 8, `the slowest moves ${Math.min(...rates)} bytes a second`);
  world.run(2000);
  t.same(world.rates(5000, streams), [0]);

  world.delays = () => [0];
  world.stepMs = 4;
  world.loseLedger();
  world.run(5000);
  expectShares(t, world, [[streams, 99]], 'with a new ledger');
});

t.test('with no cap, an outage slows nothing', async (t) => {
  const { world, a } = cluster();
  const stream = a.open('download', 1, 'ci', CAP);
  world.delays = () => [];
  world.stepMs = 100;
  world.run(110_000);
  expectShares(t, world, [[stream, 100]], 'at full speed');
  t.equal(world.ledger.entries.size, 0, 'and nothing was written');
});

t.test('a dead gateway does not block a cap that is set or lowered after it', async (t) => {
  for (const before of [{}, { caps: { download: 1000 * CAP } }]) {
    const { world, a, b, change } = cluster(before);
    world.gateways.delete(b);
    change({ caps: { download: CAP } });
    world.run(2000);
    expectShares(t, world, [[a.open('download', 1), 99]], 'all but its floor');
  }
});

t.test('the living share the floors that a dead gateway leaves', async (t) => {
  const { world, a, b } = cluster({ caps: { download: CAP } });
  world.gateways.delete(b);
  const successor = world.addGateway();
  world.run(6000);
  const floorOf = ({ scheduler, now }) => Math.round(scheduler.terms(now).leases.download.floor);
  t.same([floorOf(a), floorOf(successor)], [CAP / 400, CAP / 400]);
});

t.test('a gateway that stops after the cap was lifted leaves no floor reserved', async (t) => {
  const { world, b, change } = cluster({ caps: { download: CAP } });
  change({});
  b.leave();
  world.run(100);
  t.same(world.ledger.entries.get(b.id).held, {});
});

t.test('a stopping gateway returns its lease', async (t) => {
  const { world, a, b } = cluster({ caps: { download: CAP } });
  const stays = a.open('download', 1, 'ci');
  b.open('download', 2, 'deploy');
  world.run(WARM_UP_MS);
  b.leave();
  world.run(300);
  t.ok(world.rates(500, stays)[0] > 0.97 * CAP);
});

t.test('even a cap of a few bytes a second moves them', async (t) => {
  const { world, a } = cluster({ caps: { download: 10 } });
  const [rate] = world.rates(10_000, a.open('download', 1));
  t.ok(rate > 9 && rate <= 10, `${rate}`);
});
