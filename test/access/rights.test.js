import t from 'tap';
import { Action } from '#shared/api/access.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess, outcome } from '#test/http.js';
import { PUBLIC } from '#test/rights.js';
import { sampleRequests } from '#test/samples.js';
import { overtaken } from '#test/write-lock.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const ACTIONS = Action.options;

const foreigner = await admin.principal([{ repository: 'releases', actions: ACTIONS }]);
const keys = new Map();

/** A key with just these actions in every repository. */
async function holding(actions) {
  if (!keys.has(String(actions))) keys.set(String(actions), await admin.principal([{ repository: '*', actions }]));
  return keys.get(String(actions));
}

/** A principal that holds these actions only through a group, and one that has left that group after using it. */
async function inGroup(actions) {
  const key = `group ${actions}`;
  if (!keys.has(key)) {
    const [member, former] = [await admin.principal([]), await admin.principal([])];
    const group = await admin.group([{ repository: '*', actions }], member, former);
    expectSuccess(await former.get('/api/v1/repositories/releases'));
    expectSuccess(await admin.delete(`/api/v1/groups/${group}/members/${former.name}`));
    keys.set(key, { member, former });
  }
  return keys.get(key);
}

/** An admin's tokens for other objects in the same repository. */
async function tokensFor(repository) {
  expectSuccess(await admin.put(`/api/v1/repositories/${repository}/raw/for-tokens`, 'x'));
  const bodies = [
    { action: 'download', path: 'for-tokens' },
    { action: 'upload', target: { kind: 'asset', path: 'by-token' }, maxSize: 9 },
  ];
  return Promise.all(
    bodies.map(async (body) =>
      admin.as(expectSuccess(await admin.post('/api/v1/transfers', { repository, ...body })).token),
    ),
  );
}

const enoughFor = (id, needs) => (id.startsWith('moveAssets') ? ['delete', 'upload'] : needs.slice(-1));

const deputy = await admin.principal([], { admin: true });
/** These open a transaction only when they find work, and a report never does. */
const MAY_NOT_WRITE = ['collect', 'previewRetention', 'applyRetention', 'reportHost'];

/** The outcome for an admin whose request waits for the write lock behind this change to its principal. */
async function behind(change, send) {
  const set = (db, fields) => db`update principals set ${db(fields)} where name = ${deputy.name}`;
  const answer = await overtaken(
    sql,
    () => send(deputy),
    (lock) => set(lock, change),
  );
  await set(sql, { admin: true, disabled: false });
  return outcome(answer);
}

t.test('every operation holds to its rule, and a write does so at the moment of its transaction', async (t) => {
  let tokens;
  for await (const { id, described, method, path, body, headers, repository, needs } of sampleRequests(cluster)) {
    t.ok(needs, `${id} has a rule in test/support/rights.js`);
    t.equal(described.security.length === 0, needs === 'nothing');
    tokens ??= await tokensFor(repository);
    const others = { ...headers };
    delete others.authorization;
    const send = (client) => client.send(method, path, body, others);
    const refuses = async (who, client, pattern) => {
      const answer = await send(client);
      t.match(outcome(answer), pattern, `${id} refuses ${who}`);
      t.notMatch(JSON.stringify(answer.headers) + answer.text, /sha256/, 'and shows nothing');
    };

    if (needs === 'nothing') {
      t.equal((await send(admin.as(undefined))).status, 200);
      continue;
    }
    await refuses('no key', admin.as(undefined), /^(401|429) /);
    for (const token of tokens) await refuses('a transfer token', token, /^40[34] /);

    const isWrite = !['GET', 'HEAD'].includes(method);
    if (isWrite && !MAY_NOT_WRITE.includes(id)) {
      t.equal(await behind({ disabled: true }, send), '401 credential_invalid', `${id} refuses who was just disabled`);
      if (needs !== 'anyone')
        t.match(await behind({ admin: false }, send), /^40[34] /, `${id} refuses who just lost the right`);
    }

    // A part replaces nothing: its session's conditions are judged when that opens and completes.
    if (isWrite && id !== 'uploadPart') {
      const stale = await admin.send(method, path, body, { ...headers, 'if-match': '"987654"' });
      t.equal(outcome(stale), '412 precondition_failed', `${id} does not ignore If-Match`);
    }

    const { member, former } = await inGroup(ACTIONS);
    if (needs === 'lister') await refuses('a key without list', await holding(['read']), /^403 /);
    if (needs === 'anyone' || needs === 'lister') {
      t.notMatch((await send(foreigner)).text, repository, `${id} shows nothing of another repository`);
      t.notMatch((await send(former)).text, repository, `${id} shows nothing to a former member`);
      if (needs === 'lister') t.match((await send(member)).text, repository, `${id} shows it to a member`);
      continue;
    }
    await refuses(
      "another repository's key",
      foreigner,
      needs === 'admin' ? /^403 / : needs === 'owner' ? /^40[34] / : /^404 /,
    );
    await refuses('a former member', former, /^40[34] /);
    if (needs === 'admin' || needs === 'owner') {
      await refuses('a key with every action', await holding(ACTIONS), /^40[34] /);
      await refuses('a member with every action', member, /^40[34] /);
    } else if (needs === 'member') {
      t.equal((await send(await holding(['reference']))).status, 200);
      t.equal((await send((await inGroup(['reference'])).member)).status, 200);
    } else {
      await refuses(
        `a key without ${needs}`,
        await holding(ACTIONS.filter((action) => !needs.includes(action))),
        /^40[34] /,
      );
      t.match(
        outcome(await send(await holding(enoughFor(id, needs)))),
        /^20\d$/,
        `${id} takes ${enoughFor(id, needs)}`,
      );
    }
  }
});

t.test("a group's grants work like a principal's own, and the public gets only what reads", async (t) => {
  const everything = [{ repository: '*', actions: ['list', 'read'] }];
  const setPublic = async (grants) => expectSuccess(await admin.patch('/api/v1/principals/anonymous', { grants }));
  // These requests have an address of their own, whose budget for failures the last test has not spent.
  const stranger = new Client(admin.url, undefined, { localAddress: '127.0.0.2' });
  for await (const { id, described, method, path, body, headers, needs } of sampleRequests(cluster)) {
    if (needs === 'nothing') continue;
    const send = (client) => client.send(method, path, body, { ...headers, authorization: `Bearer ${client.token}` });
    const isPublic = PUBLIC.includes(id.replace(/Headers$/, ''));
    const others = { ...headers };
    delete others.authorization;
    t.equal(described.security.length === 2, isPublic, `${id} says whether it needs a credential`);
    await setPublic(everything);
    t.equal(
      outcome(await stranger.send(method, path, body, others)),
      isPublic ? '200' : '401 credential_missing',
      `${id} in public`,
    );
    if (isPublic) t.equal(outcome(await send(stranger.as('sluice_wrong'))), '401 credential_invalid');
    await setPublic([]);
    if (!Array.isArray(needs)) continue;
    const lacking = await inGroup(ACTIONS.filter((action) => !needs.includes(action)));
    t.match(outcome(await send(lacking.member)), /^40[34] /, `${id} refuses a member without ${needs}`);
    t.match(outcome(await send((await inGroup(enoughFor(id, needs))).member)), /^20\d$/, `${id} takes a member`);
  }
});

t.test('a cached blob and a merged lookup give nothing to a key without the right', async (t) => {
  const { R } = await admin.repository();
  await admin.put(`${R}/raw/small`, 'private');
  const answers = await Promise.all(
    Array.from({ length: 40 }, (_, n) => (n % 2 ? admin : foreigner).get(`${R}/raw/small`, { range: 'bytes=99-' })),
  );
  t.same(
    answers.map(({ status }) => status),
    Array.from({ length: 40 }, (_, n) => (n % 2 ? 416 : 404)),
  );
  t.equal((await admin.get(`${R}/raw/small`)).text, 'private');
  t.equal((await foreigner.get(`${R}/raw/small`)).status, 404);
});

t.test("an edit beneath an object takes that object's ETag, and changes nothing with another", async (t) => {
  const { R } = await admin.repository();
  const { id } = expectSuccess(await admin.put(`${R}/raw/file`, 'x'));
  const webhook = expectSuccess(
    await admin.post('/api/v1/webhooks', { url: 'https://receiver.invalid/hook', enabled: false }),
  );
  await admin.post('/api/v1/collections', { name: 'guarded' });
  const { name } = await admin.principal([]);
  const [W, C, P] = [`/api/v1/webhooks/${webhook.id}`, '/api/v1/collections/guarded', `/api/v1/principals/${name}`];
  for (const [object, method, path, body] of [
    [W, 'DELETE', W],
    [C, 'PUT', `${C}/artifacts/${id}`],
    [P, 'PUT', `${R}/grants/${name}`, { grants: [{ actions: ['read'] }] }],
    [`${R}/raw/file`, 'POST', `${R}/assets/move`, { from: 'file', to: 'moved' }],
    [`${R}/raw/moved`, 'DELETE', `${R}/artifacts/${id}`],
  ]) {
    const edit = (client, tag) => client.send(method, path, body, { 'if-match': tag });
    const { etag } = (await admin.get(object)).headers;
    t.match(outcome(await edit(foreigner, '"987654"')), /^40[34] /, 'rights come first');
    t.equal((await edit(admin, '"987654"')).status, 412);
    t.equal((await admin.get(object)).headers.etag, etag);
    t.match(outcome(await edit(admin, etag)), /^20\d$/, `${method} ${path}`);
  }
  t.equal((await admin.delete(`${R}/artifacts/%00`, { 'if-match': '"1"' })).status, 404);
});

t.test('a manager grants no more than it holds', async (t) => {
  const { R, name: repository } = await admin.repository();
  const manager = await admin.principal([
    { repository, actions: ['manage', 'read'] },
    { repository, actions: ['upload'], pathPrefix: 'team' },
  ]);
  const agent = await admin.principal([
    { repository: 'releases', actions: ['list'] },
    { repository, actions: ['delete'] },
  ]);
  const grant = async (...grants) => outcome(await manager.put(`${R}/grants/${agent.name}`, { grants }));
  t.equal(await grant({ actions: ['upload'] }), '403 permission_missing');
  t.equal(await grant({ actions: ['upload'], pathPrefix: 'teams' }), '403 permission_missing');
  t.equal(await grant({ actions: ['read', 'delete'] }, { actions: ['upload'], pathPrefix: 'team/a/' }), '200');
  t.equal((await agent.put(`${R}/raw/team/a/file`, 'x')).status, 201);
  t.equal((await manager.all(`${R}/grants`, 1)).length, 2);
  t.equal(await grant(), '200');
  t.same((await agent.get('/api/v1/auth/me')).body.grants, [{ repository: 'releases', actions: ['list'] }]);
});
