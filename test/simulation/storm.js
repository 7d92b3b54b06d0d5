import { DIRECTIONS, TRAFFIC_CLASSES } from '#shared/traffic.js';
import { Auditor } from './auditor.js';
import { policyWith, World } from './world.js';

const CLOCK_ERROR = 0.015;
const PRINCIPALS = [1, 2, 3];

/** A linear congruential generator, with the choices that a storm makes. */
export function randomFrom(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  const next = () => ((state = Math.imul(state, 1664525) + 1013904223) >>> 0) / 2 ** 32;
  return {
    between: (low, high) => low + next() * (high - low),
    chance: (odds) => next() < odds,
    pick: (items) => items[Math.floor(next() * items.length)],
  };
}

function randomPolicy(random) {
  const cap = (odds, most) => (random.chance(odds) ? Math.round(random.between(most / 10, most)) : Infinity);
  const principal = () => ({ weight: random.pick([1, 1, 5]), download: cap(0.2, 1e6), upload: cap(0.2, 1e6) });
  if (random.chance(0.05)) return policyWith();
  return policyWith({
    caps: { download: cap(0.8, 2e6), upload: cap(0.5, 2e6), total: cap(0.3, 3e6), gateway: cap(0.2, 2e6) },
    principals: Object.fromEntries(PRINCIPALS.map((id) => [id, principal()])),
  });
}

/**
 * One seeded run, which throws `CapBroken` at the first step that breaks a promise, and otherwise counts its faults.
 * Every fourth is long enough for floors to lapse. Each has its own mix of faults, since one kind can hide another.
 */
export function storm(seed, code) {
  const random = randomFrom(seed);
  const long = seed % 4 === 0;
  const world = new World(randomPolicy(random), { stepMs: long ? 250 : 50, code });
  const auditor = new Auditor(world, 1 + CLOCK_ERROR);
  const counts = { lost: 0, late: 0, cuts: 0, restarts: 0, changes: 0, ledgers: 0, bytes: 0 };
  const [lossOdds, lateOdds] = [random.pick([0, 0.1, 0.3]), random.pick([0, 0.1, 0.4])];
  const cutUntil = new Map();

  world.patienceMs = random.pick([300, 2000]);
  world.delays = (gateway) => {
    const copies = world.now < cutUntil.get(gateway) || random.chance(lossOdds) ? 0 : random.pick([1, 1, 1, 2]);
    counts.lost += Number(copies === 0);
    return Array.from({ length: copies }, () => {
      if (!random.chance(lateOdds)) return 0;
      counts.late++;
      return random.between(0, random.pick([500, 3000, 6000]));
    });
  };

  const anyGateway = () => random.pick([...world.gateways]);
  const addGateway = () => world.addGateway(1 + random.pick([-CLOCK_ERROR, 0, CLOCK_ERROR]));
  const openStream = (gateway) =>
    gateway.open(
      random.pick(DIRECTIONS),
      random.pick(PRINCIPALS),
      random.pick(TRAFFIC_CLASSES),
      random.pick([1e5, 1e7]),
    );
  const faults = {
    cuts: () => cutUntil.set(anyGateway(), world.now + random.between(0, long ? 200_000 : 6000)),
    ledgers: () => world.loseLedger(),
    changes() {
      world.policy = randomPolicy(random);
      auditor.notePolicy();
    },
    restarts() {
      const gateway = anyGateway();
      if (world.gateways.size < 5 && random.chance(0.3)) gateway.leave();
      else world.gateways.delete(gateway);
      openStream(addGateway());
    },
  };
  const durationMs = long ? 300_000 : 30_000;
  const odds = Object.keys(faults).map((name) => [name, (random.pick([0, 2, 6]) * world.stepMs) / durationMs]);

  world.onStep = () => {
    auditor.check();
    for (const [name, perStep] of odds) {
      if (!random.chance(perStep)) continue;
      faults[name]();
      counts[name]++;
    }
    if (!random.chance(0.1)) return;
    const gateway = anyGateway();
    if (random.chance(gateway.streams.size / 4)) {
      const stream = random.pick([...gateway.streams]);
      counts.bytes += stream.moved;
      stream.close();
    } else openStream(gateway);
  };
  for (let count = random.pick([2, 3, 4]); count > 0; count--) openStream(addGateway());
  world.run(durationMs);
  return counts;
}
