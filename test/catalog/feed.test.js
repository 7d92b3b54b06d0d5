import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { BlockList } from 'node:net';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import t from 'tap';
import { pruneEvents } from '#control/journal/feed.js';
import { Database } from '#control/platform/database.js';
import { EVENT_FILTERS } from '#shared/api/history.js';
import { outboundAgent } from '#shared/node/outbound.js';
import { mayConnectTo } from '#shared/node/targets.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin, sql } = cluster;
const { R, name: repository } = await admin.repository();

const feed = (query) => admin.get(`/api/v1/events?${query}`);
const cursorNow = async () => (await feed('from=end')).body.next;
const put = (path, body = path) => admin.put(`${R}/raw/${path}`, body);

async function prune() {
  const database = new Database({ url: cluster.env.SLUICE_DATABASE_URL });
  await sql`update events set time = time - interval '91 days'`;
  await pruneEvents(database).finally(() => database.close());
}

/** A receiver on loopback. It answers `status`, or nothing at all while that is null. */
async function subscribe(t, settings) {
  const receiver = { status: 200, taken: [], attempts: [] };
  const server = createServer(async (req, res) => {
    const delivery = { headers: req.headers, body: await text(req) };
    receiver.attempts.push(delivery);
    await receiver.gate;
    if (receiver.status === 200) receiver.taken.push(delivery);
    if (receiver.status !== null) res.writeHead(receiver.status, { location: '/elsewhere', ...receiver.headers }).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const url = `http://127.0.0.1:${server.address().port}/hook?key=private`;
  const { id, secret } = expectSuccess(await admin.post('/api/v1/webhooks', { url, ...settings }));
  const W = `/api/v1/webhooks/${id}`;
  t.teardown(async () => {
    await admin.delete(W);
    server.close().closeAllConnections();
  });
  return Object.assign(receiver, {
    W,
    url,
    secret,
    paths: () => receiver.taken.map(({ body }) => JSON.parse(body).data.path),
    has: (count) => eventually(`${count} events have arrived`, () => receiver.taken.length >= count),
    failure: () => eventually('it is failing', async () => (await admin.get(W)).body.failure),
  });
}

t.test('folding the feed while 16 writers change the catalog gives exactly the live catalog', async (t) => {
  const clients = [admin, admin.via((await cluster.addGateway()).url)];
  let done = false;
  const writers = Array.from({ length: 16 }, async (_, writer) => {
    const client = clients[writer % 2];
    for (let n = 0; n < 8; n++) {
      const { id, path } = expectSuccess(await client.put(`${R}/raw/${(writer + n) % 7}`, `${writer}-${n}`));
      if (n % 2 === 1) await client.delete(`${R}/artifacts/${id}`);
      if (n === 3) await client.post(`${R}/artifacts/${id}/undelete`);
      if (n === 4) await client.patch(`${R}/artifacts/${id}/properties`, { labels: [`by ${writer}`] });
      if (n === 6 && writer < 4) await client.post(`${R}/assets/move`, { from: path, to: `moved/${writer}` });
    }
  });
  const writing = Promise.all(writers).finally(() => (done = true));

  const folded = new Map();
  for (let after = '', last = false; !last;) {
    const wasDone = done;
    const { items, next, more } = (await feed(`limit=50&after=${after}`)).body;
    for (const { type, artifactId, data } of items.filter((event) => event.artifactId)) {
      if (type === 'artifact.deleted') folded.delete(artifactId);
      else folded.set(artifactId, data);
    }
    [after, last] = [next, wasDone && !more];
  }
  await writing;
  const lines = (artifacts) =>
    artifacts.map(({ id, path, revision, sha256, labels }) => [id, path, revision, sha256, labels].join()).sort();
  const paths = await admin.all(`${R}/assets`);
  const live = await Promise.all(paths.map(({ path }) => admin.all(`${R}/asset/history?path=${path}`)));
  t.ok(folded.size >= 64);
  t.same(lines([...folded.values()]), lines(live.flat()));
});

t.test('a long poll waits for the next event that its caller may see', async (t) => {
  const reader = await admin.principal([{ repository, actions: ['list'], pathPrefix: 'seen' }]);
  const waiting = reader.get(`/api/v1/events?waitSeconds=30&after=${await cursorNow()}`);
  await put('unseen');
  await put('seen/file');
  t.same(
    (await waiting).body.items.map(({ data }) => data.path),
    ['seen/file'],
  );
});

t.test('a cursor detects a database that was set back', async (t) => {
  await put('before-the-backup');
  const kept = await cursorNow();
  await put('lost');
  const stale = await cursorNow();
  const [{ id }] = await sql`delete from events where id = (select max(id) from events) returning id`;
  t.equal(outcome(await feed(`after=${stale}`)), '410 cursor_expired');
  await sql`select setval(pg_get_serial_sequence('events', 'id'), ${id}::bigint - 1)`;
  await put('takes-the-same-id');
  t.equal(outcome(await feed(`after=${stale}`)), '410 cursor_expired');
  t.equal((await feed(`after=${kept}`)).body.items[0].data.path, 'takes-the-same-id');
});

t.test('a receiver that was down gets every event afterwards, in order and signed, and holds up nobody', async (t) => {
  const [down, hanging, healthy] = [
    await subscribe(t),
    await subscribe(t),
    await subscribe(t, { types: ['artifact.*'], repositories: [repository] }),
  ];
  [down.status, hanging.status] = [500, null];
  const start = await cursorNow();
  const paths = Array.from({ length: 20 }, (_, n) => `ordered/${n}`);
  for (const path of paths) await put(path);
  await healthy.has(20);
  t.has(await down.failure(), { message: 'The receiver answered 500.' });
  await admin.put('/api/v1/repositories/releases/raw/other', 'x');

  const { body: rotated } = await admin.post(`${down.W}/rotate`);
  await prune();
  t.equal((await feed(`limit=1&after=${start}`)).status, 200, 'its events outlast their retention');
  down.status = 200;
  await admin.post(`${down.W}/retry`);
  await down.has(21);
  t.same([down.paths(), healthy.paths()], [[...paths, 'other'], paths]);
  for (const secret of [down.secret, rotated.secret]) {
    t.same(
      down.taken.map(({ body, headers }) => new Webhook(secret).verify(body, headers).type),
      Array(21).fill('artifact.published'),
    );
  }
  t.throws(() => new Webhook(healthy.secret).verify(down.taken[0].body, down.taken[0].headers));
  t.equal(down.attempts[0].headers['webhook-id'], down.taken[0].headers['webhook-id']);
  t.notMatch(JSON.stringify([await admin.all('/api/v1/audit'), cluster.logs]), /whsec_|key=private/);
});

t.test("an admin's change during a delivery neither repeats the event nor overtakes it", async (t) => {
  const [receiver, witness] = [await subscribe(t), await subscribe(t)];
  let open;
  receiver.gate = new Promise((resolve) => (open = resolve));
  await put('first');
  await eventually('it is on its way', () => receiver.attempts.length > 0);
  await admin.post(`${receiver.W}/rotate`);
  await admin.patch(receiver.W, { types: ['artifact.*'] });
  await put('second');
  await witness.has(2);
  open();
  await receiver.has(2);
  t.same(receiver.paths(), ['first', 'second']);
});

t.test('a webhook catches up in order through more large events than one read takes', async (t) => {
  const receiver = await subscribe(t, { types: ['artifact.annotated'] });
  await sql`
    insert into events (type, repository_id, repository, data)
    select case when n % 10 = 0 then 'artifact.annotated' else 'artifact.published' end, 0, 'large',
      json_build_object('path', n, 'metadata', repeat('x', 65536))
    from generate_series(1, 50) n`;
  await receiver.has(5);
  t.same(receiver.paths(), [10, 20, 30, 40, 50]);
});

t.test('a redirect is a failure, which an admin can skip, and replay from a cursor', async (t) => {
  const receiver = await subscribe(t);
  const start = await cursorNow();
  receiver.status = 307;
  await put('poison');
  t.match((await receiver.failure()).message, 'Redirects are not followed');
  const { eventId } = await receiver.failure();
  t.equal((await admin.post(`${receiver.W}/skip?eventId=${eventId - 1}`)).status, 412);
  t.equal((await admin.post(`${receiver.W}/skip?eventId=${eventId}`)).status, 200);
  receiver.status = 200;
  await put('after');
  await receiver.has(1);
  await admin.post(`${receiver.W}/replay`, { after: start });
  await receiver.has(3);
  t.same(receiver.paths(), ['after', 'poison', 'after']);
});

t.test('Retry-After puts the next attempt off, and 410 disables a webhook without losing its place', async (t) => {
  const receiver = await subscribe(t);
  const minutesOff = async () =>
    Math.round((Date.parse((await receiver.failure()).nextAttemptAt) - Date.now()) / 60_000);
  const answerWith = async (status, headers) => {
    Object.assign(receiver, { status, headers });
    await admin.post(`${receiver.W}/retry`);
    await eventually('it has tried', async () => (await receiver.failure()).message.includes(status));
  };
  Object.assign(receiver, { status: 429, headers: { 'retry-after': '1200' } });
  await put('held');
  t.equal(await minutesOff(), 20);
  await answerWith(503, { 'retry-after': '9'.repeat(400) });
  t.equal(await minutesOff(), 60);
  await answerWith(410, {});
  await eventually('it is disabled', async () => !(await admin.get(receiver.W)).body.enabled);
  t.has((await admin.get('/api/v1/audit?limit=1')).body.items, [{ actor: '(system)', data: { enabled: false } }]);
  receiver.status = 200;
  await admin.patch(receiver.W, { enabled: true });
  await receiver.has(1);
  t.same(receiver.paths(), ['held']);
});

t.test('loopback, private and link-local addresses are refused unless allowed', async (t) => {
  const none = new BlockList();
  const refused = `0.0.0.0 127.0.0.1 10.1.2.3 172.31.0.1 192.168.1.1 169.254.1.1 100.64.0.1 224.0.0.1 255.255.255.255
    :: ::1 ::ffff:10.0.0.1 ::ffff:7f00:1 64:ff9b::a00:1 2002:a00:1:: fe80::1 fd00::1 ff02::1 nonsense`.split(/\s+/);
  t.same(
    refused.filter((address) => mayConnectTo(address, none)),
    [],
  );
  t.ok(['172.32.0.1', '93.184.215.14', '2606:4700::1'].every((address) => mayConnectTo(address, none)));
  const office = new BlockList();
  office.addSubnet('10.1.0.0', 16);
  t.same(
    ['10.1.2.3', '10.2.0.1'].map((address) => mayConnectTo(address, office)),
    [true, false],
  );

  const receiver = await subscribe(t, { enabled: false });
  const agent = outboundAgent(none, undefined);
  const { port } = new URL(receiver.url);
  for (const host of ['127.0.0.1', 'localhost']) {
    await t.rejects(
      agent.request({ method: 'POST', origin: `http://${host}:${port}`, path: '/' }),
      /SLUICE_ALLOWED_TARGETS/,
    );
  }
  await agent.destroy();
  t.equal(receiver.attempts.length, 0);
  t.equal(outcome(await admin.patch(receiver.W, { url: `http://[::1]:${port}/` })), '400 target_refused');
});

t.test('a cursor detects events that outlasted their retention', async (t) => {
  const old = await cursorNow();
  await put('pruned');
  const atTheEnd = await cursorNow();
  await prune();
  await put('kept');
  t.equal(outcome(await feed(`after=${old}`)), '410 cursor_expired');
  for (const query of ['', `after=${atTheEnd}`])
    t.same(
      (await feed(query)).body.items.map(({ data }) => data.path),
      ['kept'],
    );
});

t.test('the audit log is queried by actor, object and time', async (t) => {
  const agent = await admin.principal([{ repository, actions: ['upload', 'delete'] }]);
  const { body } = await agent.put(`${R}/raw/audited`, 'x');
  await agent.delete(`${R}/artifacts/${body.id}`);
  const actions = async (query) => (await admin.all(`/api/v1/audit?${query}`, 1)).map(({ action }) => action);
  const both = ['artifact.deleted', 'artifact.published'];
  for (const query of [
    `actor=${agent.name}`,
    `object=audited&repository=${repository}`,
    `artifactId=${body.id}&since=2020-01-01`,
  ]) {
    t.same(await actions(query), both, query);
  }
  t.same(await actions(`actor=${agent.name}&until=2020-01-01T00:00:00%2B02:00`), []);
});

t.test('a move shows each follower the side that it may list', async (t) => {
  await put('here/f');
  const after = await cursorNow();
  await admin.post(`${R}/assets/move`, { from: 'here/f', to: 'there/f' });
  const seenUnder = async (pathPrefix) => {
    const follower = await admin.principal([{ repository, actions: ['list'], pathPrefix }]);
    const { items } = (await follower.get(`/api/v1/events?after=${after}`)).body;
    return items.map(({ type, data }) => [type, data.path, data.from]);
  };
  t.same(await seenUnder('here'), [['artifact.deleted', 'here/f', undefined]]);
  t.same(await seenUnder('there'), [['artifact.moved', 'there/f', undefined]]);
  t.same(await seenUnder(undefined), [['artifact.moved', 'there/f', 'here/f']]);
});

t.test('a mistyped filter is refused, and a webhook can be tested and shows its last delivery', async (t) => {
  const receiver = await subscribe(t, { repositories: [repository] });
  for (const [field, value] of [
    ['types', 'artifact.publish'],
    ['types', 'artefact.*'],
    ['repositories', 'relaeses'],
  ]) {
    const refusal = await admin.patch(receiver.W, { [field]: [value] });
    t.match([outcome(refusal), refusal.text], ['400 invalid_request', value]);
    t.equal((await admin.post('/api/v1/webhooks', { url: receiver.url, [field]: [value] })).status, 400);
  }
  await sql`update webhooks set repositories = repositories || '{deleted}'`;
  t.equal((await admin.patch(receiver.W, { types: ['artifact.published'] })).status, 200, 'what it had may stay');

  t.has((await admin.post(`${receiver.W}/test`)).body, { delivered: true });
  const [{ body, headers }] = receiver.taken;
  t.has(new Webhook(receiver.secret).verify(body, headers), { type: 'webhook.test' });
  t.equal((await admin.get(receiver.W)).body.lastDelivery, undefined);
  await put('delivered');
  const { eventId } = await eventually('it is noted', async () => (await admin.get(receiver.W)).body.lastDelivery);
  t.equal(eventId, JSON.parse(receiver.taken[1].body).id);
  receiver.status = 500;
  t.same((await admin.post(`${receiver.W}/test`)).body, { delivered: false, message: 'The receiver answered 500.' });
});

t.test('a webhook can ask for exactly the types that the manual lists', async (t) => {
  const table = /### Types.*?\n\n(\|.*?)\n\n/s.exec(readFileSync('docs/reference/events.md', 'utf8'))[1];
  const listed = table.split('\n').flatMap((row) => {
    const names = row.split('|')[1].match(/(?<=`)[a-z.-]+(?=`)/g) ?? [];
    return names.map((name) => (name.startsWith('.') ? names[0].split('.')[0] + name : name));
  });
  t.same(EVENT_FILTERS.filter((filter) => !filter.endsWith('*')).sort(), listed.sort());
});

t.test('the audit log matches parts of a text when asked, and names keys that are gone', async (t) => {
  const { name } = await admin.principal([{ repository, actions: ['upload'] }]);
  const key = expectSuccess(await admin.post(`/api/v1/principals/${name}/keys`, { name: 'laptop' }));
  expectSuccess(await admin.as(key.secret).put(`${R}/raw/audited/100%25%20Report.pdf`, 'x'));
  expectSuccess(await admin.delete(`/api/v1/keys/${key.id}`));
  const found = (query) => admin.all(`/api/v1/audit?${query}`);
  t.same([await found('object=report.pdf'), await found('partial=true&object=1%25t')], [[], []]);
  t.match(await found('partial=true&object=report.pdf&action=publish'), [{ actor: name, keyName: 'laptop' }]);
  t.match(await found(`action=key.revoked&partial=true&object=${name}`), [{ objectName: `${name}'s key laptop` }]);
});
