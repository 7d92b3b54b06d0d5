import t from 'tap';
import { breaksCap, highestUse, recoveryMs, staleReads, violations } from '#ops/drills/history.js';

const write = { kind: 'write', path: 'p', sha256: 'a', outcome: 'done', answer: { sha256: 'a', artifactId: '1' } };
const whole = { artifactIds: ['1'], sha256: 'a' };
const judge = (operation, stored) => violations([operation], new Map(stored && [['p', stored]])).join();

t.test('each broken promise is found', async (t) => {
  const unanswered = { ...write, answer: undefined };
  t.equal(judge(write, whole), '');
  t.equal(judge({ ...unanswered, outcome: 'unknown' }, whole) + judge({ ...unanswered, outcome: 'unknown' }), '');
  t.match(judge(write), 'lost');
  t.match(judge(write, { ...whole, sha256: undefined }), 'lost');
  t.match(judge(write, { ...whole, artifactIds: ['2'] }), 'lost');
  t.match(judge(write, { ...whole, artifactIds: ['1', '2'] }), 'twice');
  t.match(judge(write, { ...whole, sha256: 'b' }), 'wrong bytes');
  t.match(judge({ ...unanswered, outcome: 'failed' }, whole), 'refused write');
  t.match(judge({ ...write, kind: 'read', answer: { sha256: 'b' } }), 'wrong bytes');
  t.match(judge({ ...unanswered, kind: 'read', outcome: 'failed', cause: 'artifact_not_found' }), 'not readable');
});

t.test('a burst above the cap is found, also in a run that keeps it on average', async (t) => {
  const moves = (rateAt) => Array.from({ length: 600 }, (_, n) => ({ at: n * 100, bytes: rateAt(n) / 10 }));
  t.equal(
    highestUse(
      moves(() => 1000),
      1000,
    ),
    1,
  );
  t.ok(
    breaksCap(
      highestUse(
        moves((n) => (n > 300 && n < 340 ? 1500 : 500)),
        1000,
      ),
    ),
  );
});

t.test('recovery ends with the first probe after the last failure', async (t) => {
  const probes = (...outcomes) =>
    outcomes.map((outcome, n) => ({ client: 'probe', kind: 'read', outcome, startedAt: n * 10, endedAt: n * 10 + 5 }));
  t.equal(recoveryMs(probes('done', 'done'), 'read', 0, 99), 0);
  t.equal(recoveryMs(probes('failed', 'done', 'failed', 'done'), 'read', 2, 99), 33);
  t.equal(recoveryMs(probes('done', 'failed'), 'read', 0, 99), Infinity);
});

t.test('a read is stale only if it began after a later state was acknowledged', async (t) => {
  const changes = [0, 1, 3].map((state) => ({ subject: 'name', state, acknowledgedAt: 10 * state }));
  const isStale = (state, startedAt, subject = 'name') =>
    staleReads(changes, [{ subject, state, startedAt }]).length > 0;
  t.same(
    [isStale(0, 9), isStale(0, 11), isStale(1, 29), isStale(1, 31), isStale(3, 99)],
    [false, true, false, true, false],
  );
  t.notOk(isStale(2, 99), 'a write with no answer may have come last');
  t.notOk(isStale(0, 99, 'other'));
});
