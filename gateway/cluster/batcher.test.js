import { setImmediate as nextTurn } from 'node:timers/promises';
import fc from 'fast-check';
import t from 'tap';
import { Batcher } from '#gateway/cluster/batcher.js';
import { SluiceError } from '#shared/errors.js';
import { MAX_BATCH_ITEMS } from '#shared/internal/call.js';
import { KiB } from '#shared/limits.js';
import { holds } from '#test/property.js';

async function gathered() {
  for (let turn = 0; turn < 10; turn++) await nextTurn();
}

function manualBatcher() {
  const calls = [];
  const batcher = new Batcher(
    (json) => new Promise((resolve, reject) => calls.push({ questions: JSON.parse(json), resolve, reject })),
  );
  return { batcher, calls };
}

t.test('a question never joins a call that began before it, and identical ones merge', async (t) => {
  const { batcher, calls } = manualBatcher();
  const early = batcher.ask('a');
  await gathered();
  const late = ['a', 'b', 'a'].map((question) => batcher.ask(question));
  await gathered();
  t.equal(calls.length, 1);

  calls[0].resolve([{ value: 'old a' }]);
  t.equal(await early, 'old a');
  await gathered();
  t.same(calls[1].questions, ['a', 'b']);
  calls[1].resolve([{ value: 'new a' }, { failure: { reason: 'artifact_not_found', message: 'no b' } }]);
  await t.rejects(late[1], { status: 404, message: 'no b' });
  t.same(await Promise.all([late[0], late[2]]), ['new a', 'new a']);
});

t.test('batches and the queue are bounded, and a failed call fails its backlog too', async (t) => {
  const { batcher, calls } = manualBatcher();
  const results = Promise.allSettled(Array.from({ length: 20_000 }, (_, n) => batcher.ask(n)));
  await gathered();
  t.equal(calls[0].questions.length, MAX_BATCH_ITEMS);
  calls[0].reject(new Error('down'));
  t.same(new Set((await results).map(({ reason }) => reason.code ?? reason.message)), new Set(['down', 'busy']));
  t.equal(calls.length, 1);
});

/** Its questions are `{owner, n, text}`. Each is answered with itself, unless `fails` gives an error for its batch. */
function echoingBatcher(rules = {}, fails = () => undefined) {
  const batches = [];
  const send = async (json) => {
    const batch = JSON.parse(json);
    batches.push(batch);
    await nextTurn();
    const error = fails(batch);
    if (error) throw error;
    return batch.map((value) => ({ value }));
  };
  const batcher = new Batcher(send, { ownerOf: ({ owner }) => owner, ...rules });
  const ask = (owner, count, characters = 0) =>
    Array.from({ length: count }, (_, n) => batcher.ask({ owner, n, text: 'x'.repeat(characters) }));
  const firstWith = (owner) => batches.findIndex((batch) => batch.some((question) => question.owner === owner));
  return { batcher, batches, ask, firstWith };
}

t.test('an owner that is alone fills its batches, and beside another it gets a share', async (t) => {
  const { batches, ask, firstWith } = echoingBatcher();
  await Promise.all(ask('busy', 1000));
  t.equal(batches.splice(0)[0].length, MAX_BATCH_ITEMS);
  await Promise.all([...ask('busy', 1000), ...ask('other', 1)]);
  t.equal(firstWith('other'), 0);
  t.equal(batches[0][1].owner, 'other', 'it is answered before the crowd');
  t.equal(Math.max(...batches.map(({ length }) => length)), 65);
});

t.test('identical questions count towards the share, since each needs its answer', async (t) => {
  const { batcher, ask } = echoingBatcher();
  let answered = 0;
  const crowd = Array.from({ length: 1000 }, () => batcher.ask({ owner: 'busy' }).then(() => answered++));
  await ask('other', 1)[0];
  t.ok(answered <= 64);
  await Promise.all(crowd);
});

t.test('a heavy question goes alone, and a light one waits for one of them at most', async (t) => {
  const { batches, ask, firstWith } = echoingBatcher({ maxWeight: 64 });
  await Promise.all([...ask('heavy', 20, 100 * KiB), ...ask('other', 1)]);
  t.equal(firstWith('other'), 1);
  t.same(new Set(batches.map(({ length }) => length)), new Set([1]));
});

t.test('only the owner that overflows the queue is refused', async (t) => {
  const { ask } = echoingBatcher();
  const results = Promise.allSettled(ask('busy', 17_000));
  await t.resolves(Promise.all(ask('other', 100)));
  t.same(
    (await results).flatMap(({ reason }) => reason?.reason ?? []),
    Array(17_000 - 16_384).fill('overloaded'),
  );
});

t.test('a question that makes its whole batch fail takes no other owner with it', async (t) => {
  const fails = (batch) => batch.some(({ owner }) => owner === 'bad') && SluiceError.from(new Error('a bug'));
  const { ask } = echoingBatcher({}, fails);
  const [bad, others] = [ask('bad', 1)[0], ask('other', 200)];
  await t.rejects(bad, { code: 'internal' });
  await t.resolves(Promise.all(others));
});

t.test("every question gets its own answer, in its owner's order, from a batch within the bound", (t) => {
  const question = fc.record({ owner: fc.constantFrom('a', 'b', 'c'), kib: fc.constantFrom(0, 0, 3, 20) });
  return holds(
    t,
    [fc.array(question, { size: 'medium' })],
    async (questions) => {
      const { batcher, batches } = echoingBatcher({ maxWeight: 8 });
      const asked = questions.map(({ owner, kib }, n) => batcher.ask({ owner, n, text: 'x'.repeat(kib * KiB) }));
      const answers = await Promise.all(asked);
      const orderOf = (list) => String(list.toSorted((a, b) => a.owner.localeCompare(b.owner)).map(({ n }) => n));
      return (
        answers.every(({ n }, index) => n === index) &&
        orderOf(batches.flat()) === orderOf(answers) &&
        batches.every((batch) => batch.length === 1 || JSON.stringify(batch).length <= 8 * KiB)
      );
    },
    100,
  );
});

t.test('a large batch goes in halves, and the second leaves before the first is answered to its askers', async (t) => {
  const calls = [];
  const events = [];
  function send(json) {
    events.push('sent');
    return new Promise((resolve) => calls.push({ questions: JSON.parse(json), resolve }));
  }
  const batcher = new Batcher(send, { halvedAbove: 4 });
  const asked = Array.from({ length: 20 }, (_, n) => batcher.ask(n).finally(() => n === 0 && events.push('answered')));
  for (const index of [0, 1]) {
    await gathered();
    t.equal(calls[index].questions.length, 10);
    calls[index].resolve(calls[index].questions.map((value) => ({ value })));
  }
  t.same(await Promise.all(asked), [...asked.keys()]);
  t.same(events, ['sent', 'sent', 'answered']);
});
