import fc from 'fast-check';
import t from 'tap';
import { planAdmission } from '#control/traffic/admission/plan.js';
import { takeTurns } from '#control/traffic/admission/turns.js';
import { TRAFFIC_CLASSES } from '#shared/traffic.js';
import { holds } from '#test/property.js';

const weights = { deploy: 8, interactive: 4, ci: 2, background: 1, public: 1 };
const rules = (slots, more) => ({ slots, perPrincipal: 256, hardLimits: new Map(), weights, ...more });
const line = (principalId, name, wanted, waitedMs = 0) => ({ principalId, class: name, wanted, waitedMs });
const holding = (principalId, name, slots, sinceTurnMs = Infinity) => ({
  principalId,
  class: name,
  slots,
  sinceTurnMs,
});

function shares(lines, holdings, rules) {
  const granted = takeTurns(lines, holdings, rules);
  return lines.map((line) => granted.get(line) ?? 0);
}

t.test('the heavier class goes first, until a lighter one has waited long enough', async (t) => {
  t.same(shares([line(1, 'ci', 1, 5000), line(2, 'deploy', 1)], [], rules(1)), [0, 1]);
  t.same(shares([line(1, 'background', 1, 71_000), line(2, 'deploy', 1)], [], rules(1)), [1, 0]);
});

t.test('principals take turns, however many requests each has waiting', async (t) => {
  t.same(shares([line(1, 'deploy', 100, 900), line(2, 'deploy', 9, 1)], [], rules(8)), [3, 3]);
  t.same(shares([line(1, 'ci', 100, 900), line(2, 'ci', 1, 300)], [holding(1, 'ci', 0, 200)], rules(1)), [0, 1]);
});

t.test('the default limit of a principal yields when nobody else waits, and its own limit never does', async (t) => {
  const held = [holding(1, 'deploy', 2)];
  t.same(shares([line(1, 'deploy', 5)], held, rules(100, { perPrincipal: 2 })), [5]);
  t.same(shares([line(1, 'deploy', 5, 9000), line(2, 'ci', 1)], held, rules(3, { perPrincipal: 2 })), [0, 1]);
  t.same(shares([line(1, 'deploy', 5)], held, rules(100, { hardLimits: new Map([[1, 3]]) })), [1]);
});

t.test('the last quarter is kept for classes below their share', async (t) => {
  t.same(shares([line(1, 'ci', 2000)], [], rules(1024)), [768]);
  t.same(shares([line(1, 'ci', 2000), line(2, 'deploy', 2000)], [holding(1, 'ci', 768)], rules(1024)), [0, 256]);
});

t.test(
  'no limit is ever passed, and no slot below the last quarter stays free while someone could take it',
  async (t) => {
    const party = { principalId: fc.nat(3), class: fc.constantFrom(...TRAFFIC_CLASSES) };
    const lines = fc.array(fc.record({ ...party, wanted: fc.nat(6), waitedMs: fc.nat(50_000) }), { maxLength: 6 });
    const holdings = fc.array(fc.record({ ...party, slots: fc.nat(4), sinceTurnMs: fc.nat(50_000) }), { maxLength: 4 });
    await holds(
      t,
      [lines, holdings, fc.integer({ min: 1, max: 24 })],
      (lines, holdings, slots) => {
        const got = shares(lines, holdings, rules(slots, { perPrincipal: 3, hardLimits: new Map([[0, 2]]) }));
        const sum = (values) => values.reduce((a, b) => a + b, 0);
        const held = (isMeant) => sum(holdings.filter(isMeant).map((each) => each.slots));
        const total = (isMeant) => held(isMeant) + sum(got.filter((_, n) => isMeant(lines[n])));
        const [anyone, limited] = [() => true, (each) => each.principalId === 0];
        const couldTakeMore = lines.some((each, n) => got[n] < each.wanted && (!limited(each) || total(limited) < 2));
        return (
          got.every((count, n) => count <= lines[n].wanted) &&
          total(anyone) <= Math.max(slots, held(anyone)) &&
          total(limited) <= Math.max(2, held(limited)) &&
          (!couldTakeMore || total(anyone) >= slots * 0.75)
        );
      },
      2000,
    );
  },
);

t.test('a transfer has one slot for 8 connections over all gateways, and keeps it between them', async (t) => {
  const party = { principalId: 1, class: 'ci' };
  const group = (running, waiting, ticketId) => ({
    ...party,
    ticketId,
    running,
    waiting,
    waitedMs: 0,
    sinceTurnMs: null,
  });
  const admitted = (groups, live, slots) => {
    const { connections } = planAdmission({
      groups,
      tickets: [{ ...party, id: 'h', live, sinceTurnMs: 0 }],
      queued: [],
      rules: rules(slots),
    });
    return groups.map((each) => connections.get(each));
  };
  t.same(admitted([group(5, 0, 'h'), group(0, 5, 'h')], true, 1), [0, 3]);
  t.same(admitted([group(5, 0, 'h'), group(0, 5, 'h')], true, 2), [0, 5]);
  t.same(admitted([group(0, 1)], true, 1), [0]);
  t.same(admitted([group(0, 1)], false, 1), [1]);
});
