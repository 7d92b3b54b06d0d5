import { once } from 'node:events';
import { createServer, get } from 'node:http';
import t from 'tap';
import { Channels } from '#control/api/channels.js';
import { RollbackGuard } from '#control/platform/marks.js';
import { ControlClient } from '#gateway/cluster/client.js';
import { SluiceError } from '#shared/errors.js';
import { lookup } from '#shared/internal/lookup.js';

const clusterSecret = 'a secret that both sides know';

function echo(batch) {
  return batch.map((message) => ({ failure: { reason: 'artifact_not_found', message } }));
}

/** Control's side of the channel, around whatever `control.handle` does. */
async function startControl(t) {
  const control = { handle: echo, sockets: [] };
  const route = { path: lookup.path, handle: async (batch) => control.handle(batch) };
  const channels = new Channels([route], {
    clusterSecret,
    installationId: 'ours',
    database: { guard: new RollbackGuard() },
    log: { error: () => undefined },
  });
  const server = createServer().on('upgrade', (req, socket) => {
    control.sockets.push(socket);
    channels.accept(req, socket);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => {
    channels.close();
    server.close();
  });
  return Object.assign(control, { url: `http://127.0.0.1:${server.address().port}`, channels });
}

function clientOf(t, controls, settings = {}) {
  const client = new ControlClient({ controlUrls: controls.map(({ url }) => url), clusterSecret, ...settings });
  t.teardown(() => client.close());
  return Object.assign(client, {
    say: async (text) => (await client.postOnChannel(lookup, JSON.stringify([text])))[0].failure.message,
  });
}

t.test('one connection carries any text, and refusals too', async (t) => {
  const control = await startControl(t);
  const client = clientOf(t, [control]);
  for (const text of ['a', 'two\nlines\u2028', '€'.repeat(500_000)]) t.ok((await client.say(text)) === text);
  control.handle = () => Promise.reject(new SluiceError('overloaded', 'Later.'));
  await t.rejects(client.say('b'), { reason: 'overloaded' });
  t.equal(control.sockets.length, 1);
});

t.test("a stranger, or another installation's gateway, is told why and gets no answer", async (t) => {
  const control = await startControl(t);
  control.handle = () => t.fail('it was asked');
  const refusal = await clientOf(t, [control], { clusterSecret: 'wrong' })
    .say('a')
    .catch((error) => error);
  t.same([refusal.reason, refusal.cause.name], ['control_unavailable', 'GatewayRefused']);
  const foreign = clientOf(t, [control]);
  foreign.bindTo('theirs');
  for (const text of ['a', 'b']) await t.rejects(foreign.say(text), { reason: 'store_unavailable' });
});

t.test('any other upgrade gets a plain refusal', async (t) => {
  const { url } = await startControl(t);
  const [answer] = await once(get(url, { headers: { connection: 'upgrade', upgrade: 'h2c' } }), 'response');
  t.equal(answer.resume().statusCode, 400);
});

t.test('a call that a stopping control cuts is answered by the next, even while the first still listens', async (t) => {
  const controls = [await startControl(t), await startControl(t)];
  const client = clientOf(t, controls);
  await client.say('a');
  controls[0].handle = () => new Promise(() => controls[0].channels.close());
  t.equal(await client.say('b'), 'b');
});

t.test('an answer that comes too late is never taken for the next', async (t) => {
  const control = await startControl(t);
  const client = clientOf(t, [control]);
  let answerLate;
  control.handle = (batch) => new Promise((resolve) => (answerLate = () => resolve(echo(batch))));
  await t.rejects(client.say('first'), { reason: 'control_unavailable' });
  control.handle = (batch) => {
    answerLate();
    return new Promise((resolve) => setImmediate(resolve, echo(batch)));
  };
  t.equal(await client.say('second'), 'second');
});
