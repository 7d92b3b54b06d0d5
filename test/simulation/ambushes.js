import { Auditor } from './auditor.js';
import { policyWith, World } from './world.js';

/** Two gateways, of which the first has just been granted nearly all of the cap. */
function begin(code, stepMs, clockSpeed) {
  const world = new World(policyWith({ caps: { download: 1e6 } }), { stepMs, code });
  const auditor = new Auditor(world);
  world.onStep = () => auditor.check();
  const [first, second] = [world.addGateway(clockSpeed), world.addGateway()];
  first.open('download', 1);
  world.run(3000);
  for (const { grantedAt } = first; first.grantedAt === grantedAt;) world.run(stepMs);
  second.open('download', 2);
  return { world, first };
}

/** Coincidences that are too rare for a storm. */
export const AMBUSHES = {
  'a gateway with a slow clock is cut off'(code) {
    const { world, first } = begin(code, 250, 0.985);
    world.delays = (gateway) => (gateway === first ? [] : [0]);
    world.run(125_000);
  },

  'the ledger is lost while a gateway is cut off'(code) {
    const { world, first } = begin(code, 50, 1);
    world.delays = (gateway) => (gateway === first ? [] : [0]);
    world.loseLedger();
    world.run(5000);
  },

  'a request from just before its lease lapsed reaches a new ledger'(code) {
    const { world, first } = begin(code, 10, 1);
    const lapsesAt = world.now + 3000;
    world.patienceMs = 1300;
    world.delays = (gateway) => (gateway !== first ? [0] : world.now < lapsesAt - 500 ? [] : [1000]);
    world.run(3500);
    world.loseLedger();
    world.delays = (gateway) => (gateway === first ? [0] : []);
    world.run(3000);
  },
};
