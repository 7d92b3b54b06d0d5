import fc from 'fast-check';
import t from 'tap';
import { planAdmission, planBlocks } from '#control/traffic/admission/plan.js';
import { holds } from '#test/property.js';

const group = fc.record({
  principalId: fc.integer({ min: 1, max: 4 }),
  class: fc.constantFrom('deploy', 'ci'),
  running: fc.nat(12),
  waiting: fc.nat(3),
  wantedBlock: fc.nat(40),
  waitedMs: fc.nat(1000),
  sinceTurnMs: fc.constant(null),
});

function poolOf(groups, slots) {
  const weights = { deploy: 8, interactive: 4, ci: 2, background: 1, public: 1 };
  return { groups, tickets: [], queued: [], rules: { slots, perPrincipal: 8, hardLimits: new Map([[4, 5]]), weights } };
}

t.test('blocks never take the second half of the slots, nor any while someone waits or has a hard limit', (t) =>
  holds(t, [fc.array(group, { maxLength: 6 }), fc.integer({ min: 1, max: 200 })], (groups, slots) => {
    const pool = poolOf(groups, slots);
    const plan = planAdmission(pool);
    const blocks = planBlocks(pool, plan, groups);
    const blockOf = (each) => blocks.get(each) ?? 0;
    if (!groups.some(blockOf)) return true;
    const held = groups.reduce((sum, each) => sum + Math.max(blockOf(each), each.running + each.waiting), 0);
    return (
      held <= slots / 2 &&
      groups.every((each) => plan.connections.get(each) === each.waiting && blockOf(each) <= each.wantedBlock) &&
      !groups.some((each) => each.principalId === 4 && blockOf(each) > 0)
    );
  }),
);

t.test('with room, a group gets the block that it asks for', async (t) => {
  const busy = { principalId: 1, class: 'ci', running: 3, waiting: 1, wantedBlock: 20, waitedMs: 0, sinceTurnMs: 0 };
  const pool = poolOf([busy], 1024);
  t.equal(planBlocks(pool, planAdmission(pool), [busy]).get(busy), 20);
});
