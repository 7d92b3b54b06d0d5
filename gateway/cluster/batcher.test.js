import { setImmediate as nextTurn } from 'node:timers/promises';
import t from 'tap';
import { Batcher } from '#gateway/cluster/batcher.js';
import { MAX_BATCH_ITEMS } from '#shared/internal/call.js';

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
