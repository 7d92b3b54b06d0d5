import t from 'tap';
import { Link } from './link.js';
import { randomFrom } from './storm.js';
import { policyWith, World } from './world.js';

const SEEDS = Number(process.env.SLUICE_TEST_SEEDS ?? 3);

/** Two gateways behind one link, whose speed, noise and delays depend on the seed. */
function network(seed, settings) {
  const random = randomFrom(seed);
  const world = new World(policyWith(settings), { stepMs: 10 });
  const link = new Link(random.pick([10e6, 20e6, 120e6]), {
    doublingMs: random.between(200, 1200),
    jitter: () => random.between(0.8, 1.2),
  });
  const direction = random.pick(['download', 'upload']);
  const gateways = [world.addGateway(), world.addGateway()];
  world.delays = () => (random.chance(0.02) ? [] : [random.between(0, 30)]);
  world.onStep = () => link.step(world.stepMs);
  world.run(1500);
  return {
    world,
    link,
    random,
    open: (count, principalId, { name = 'ci', speed } = {}) =>
      Array.from({ length: count }, () => link.carry(random.pick(gateways).open(direction, principalId, name, speed))),
    /** The part of the link that each list of streams gets, in percent. */
    percents(durationMs, ...lists) {
      const totals = () => lists.map((streams) => streams.reduce((sum, { delivered }) => sum + delivered, 0));
      const before = totals();
      world.run(durationMs);
      return totals().map((total, index) => (1e5 * (total - before[index])) / durationMs / link.capacity);
    },
    holdsBack: () => gateways.some(({ scheduler, now }) => scheduler.limiter(direction, now).heldToRate !== null),
  };
}

function forEachSeed(name, run, settings) {
  t.test(name, async (t) => {
    for (let seed = 1; seed <= SEEDS; seed++) {
      const atLeast = (percents, least, when = '') =>
        t.ok(
          percents.every((percent, index) => percent >= least[index]),
          `seed ${seed} ${when}: ${percents.map((percent) => percent.toFixed(1)).join(', ')}`,
        );
      run({ ...network(seed, settings), atLeast, t });
    }
  });
}

function contest({ world, open }) {
  const crowd = open(32, 1);
  world.run(3000);
  const one = open(1, 2);
  world.run(10_000);
  return [one, crowd];
}

forEachSeed('one connection gets as much as 32, and the link stays full', (net) => {
  const parties = contest(net);
  for (const when of ['soon', 'later']) net.atLeast(net.percents(10_000, ...parties), [45, 47], when);
  net.t.ok(net.holdsBack());
});

forEachSeed(
  'it does not when fair sharing is off',
  (net) => {
    net.atLeast(net.percents(2000, contest(net)[1]), [95]);
    net.t.notOk(net.holdsBack());
  },
  { fairSharing: false },
);

forEachSeed(
  'classes share by weight, and so do the principals of a class',
  ({ world, open, percents, atLeast }) => {
    const parties = [open(2, 1, { name: 'deploy' }), open(4, 2, { name: 'deploy' }), open(32, 3)];
    world.run(12_000);
    atLeast(percents(10_000, ...parties), [55, 16, 16]);
  },
  { principals: { 1: { weight: 3 } } },
);

forEachSeed('a principal that is alone is never held back', ({ world, link, open, holdsBack, t }) => {
  open(32, 1);
  let wasHeld = false;
  for (let second = 0; second < 12; second++) {
    if (second === 6) link.capacity /= 2;
    world.run(1000);
    wasHeld ||= holdsBack();
  }
  t.notOk(wasHeld);
});

for (const [name, end] of Object.entries({
  'the other leaves': (_, [stream]) => stream.close(),
  'control is out of reach': ({ world }) => (world.delays = () => []),
})) {
  forEachSeed(`nobody is held back 2 s after ${name}`, (net) => {
    end(net, contest(net)[0]);
    net.world.run(2000);
    net.t.notOk(net.holdsBack());
  });
}

forEachSeed('a principal with a slow link of its own costs the other little', (net) => {
  const { world, link, open, percents, atLeast } = net;
  const first = open(8, 1);
  world.run(3000);
  open(1, 2, { speed: link.capacity / 20 });
  atLeast(percents(20_000, first), [0.95 * 95]);
});

for (const ms of [3000, 5000]) {
  forEachSeed(`so does a stream of such principals, each for ${ms} ms`, ({ world, link, open, percents, atLeast }) => {
    const first = open(8, 1);
    world.run(3000);
    const each = Array.from({ length: 12 }, (_, index) => {
      const [slow] = open(1, 2 + index, { speed: link.capacity / 20 });
      const [percent] = percents(ms, first);
      slow.close();
      return percent;
    });
    atLeast([each.reduce((sum, percent) => sum + percent) / each.length], [0.95 * 95]);
  });
}

forEachSeed('light traffic beside slow clients that come and go is not taken for the limit of the link', (net) => {
  const { world, link, open } = net;
  const slow = [];
  function afterNewcomer(lists) {
    slow.push(...open(1, 10 + slow.length, { speed: link.capacity / 400 }));
    slow.at(-3)?.close();
    return net.percents(2000, ...lists)[0];
  }
  open(1, 1, { speed: link.capacity / 25 });
  for (const end = world.now + 2000 * net.random.pick([2, 3, 4, 10]); world.now < end;) afterNewcomer([]);
  const large = open(8, 1);
  const series = Array.from({ length: 12 }, () => afterNewcomer([large])).slice(2);
  net.atLeast([series.reduce((sum, percent) => sum + percent) / series.length], [88]);
});

forEachSeed('a reader that pauses keeps no share', (net) => {
  const [one, crowd] = contest(net);
  one[0].speed = 0;
  net.world.run(7000);
  net.atLeast(net.percents(5000, crowd), [97]);
});

forEachSeed('a principal is not held back for its own traffic in another class', (net) => {
  const background = net.open(8, 1, { name: 'background' });
  net.open(1, 1, { speed: net.link.capacity / 100 });
  net.atLeast(net.percents(10_000, background), [97]);
});

forEachSeed('a principal gets all that its own link carries, and the crowd gets the rest', (net) => {
  const crowd = net.open(32, 1);
  const one = net.open(1, 2, { speed: 0.3 * net.link.capacity });
  net.world.run(15_000);
  net.atLeast(net.percents(20_000, one, crowd), [26, 65]);
});

forEachSeed('a slow principal does not keep two others from sharing the rest', (net) => {
  net.open(1, 3, { speed: net.link.capacity / 50 });
  const parties = contest(net);
  net.world.run(15_000);
  net.atLeast(net.percents(60_000, ...parties), [43, 44]);
});

forEachSeed('the shares follow a link that halves and doubles', (net) => {
  const parties = contest(net);
  for (const factor of [0.5, 2]) {
    net.link.capacity *= factor;
    net.world.run(15_000);
    net.atLeast(net.percents(10_000, ...parties), [45, 45], `times ${factor}`);
  }
});

forEachSeed('the crowd gets the room that the other cannot use', (net) => {
  const [one, crowd] = contest(net);
  one[0].speed = net.link.capacity / 2;
  net.link.capacity *= 2;
  net.world.run(20_000);
  net.atLeast(net.percents(60_000, one, crowd), [21, 64]);
});

forEachSeed('control finds the shares again after it has lost its state', (net) => {
  const parties = contest(net);
  net.world.loseLedger();
  net.world.run(12_000);
  net.atLeast(net.percents(10_000, ...parties), [45, 47]);
});

forEachSeed('a failed trial does not delay help for the principal that it held back', (net) => {
  const one = net.open(1, 2);
  const crowd = net.open(32, 1, { speed: net.link.capacity / 100 });
  net.world.run(4000);
  for (const stream of crowd) stream.speed = net.link.capacity;
  net.world.run(10_000);
  net.atLeast(net.percents(5000, one, crowd), [44, 44]);
});

forEachSeed('a slow client that reads in large gulps is not taken for a hungry one', (net) => {
  const first = net.open(8, 1);
  net.world.run(3000);
  const [slow] = net.open(1, 2, { speed: net.link.capacity / 50 });
  const seconds = Array.from({ length: 20 }, (_, second) => {
    slow.speed = net.link.capacity / (second === 3 ? 1 : 50);
    slow.pace = net.link.capacity;
    const [own, others] = net.percents(1000, first, [slow]);
    return own + others;
  });
  net.atLeast([seconds.reduce((sum, percent) => sum + percent) / seconds.length], [92]);
});
