import { finished } from 'node:stream/promises';
import t from 'tap';
import { MAX_GROUPS_PER_PRINCIPAL, MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();
await admin.publishRandom(`${R}/raw/team/large`, 24 * MiB);
await admin.put(`${R}/raw/other`, 'x');

const reading = [{ repository, actions: ['list', 'read'], pathPrefix: 'team/' }];
const G = (name) => `/api/v1/groups/${name}`;

for (const [way, takeAway] of Object.entries({
  'leaving the group': (group, member) => admin.delete(`${G(group)}/members/${member.name}`),
  "removing the group's grant": (group) => admin.put(`${R}/group-grants/${group}`, { grants: [] }),
  'deleting the group': (group) => admin.delete(G(group)),
})) {
  t.test(`${way} ends running downloads and tokens`, async (t) => {
    const member = await admin.principal([]);
    const group = await admin.group(reading, member);
    t.equal((await member.get(`${R}/raw/other`)).status, 404);
    const transfer = expectSuccess(
      await member.post('/api/v1/transfers', { action: 'download', repository, path: 'team/large' }),
    );
    const running = await member.startDownload(`${R}/raw/team/large`);
    t.equal(running.statusCode, 200);
    expectSuccess(await takeAway(group, member));
    t.equal((await member.head(`${R}/raw/team/large`)).status, 404);
    await eventually('the download is cut', () => cluster.gateway.inUse().streams === 0);
    await t.rejects(finished(running.resume()));
    t.equal((await admin.get(`/api/v1/transfers/${transfer.id}`)).body.state, 'cancelled');
  });
}

t.test("a waiting poll gains its group's rights", async (t) => {
  const member = await admin.principal([{ repository: 'releases', actions: ['list'] }]);
  const group = await admin.group([], member);
  const { next } = (await member.get('/api/v1/events?from=end')).body;
  const poll = member.get(`/api/v1/events?after=${next}&waitSeconds=20`);
  await admin.patch(G(group), { grants: reading });
  const { id } = expectSuccess(await admin.put(`${R}/raw/team/news`, 'x'));
  t.has((await poll).body.items, [{ artifactId: id }]);
});

t.test('members are listed and audited, and a repeat changes nothing', async (t) => {
  const members = [await admin.principal([]), await admin.principal([])];
  const group = await admin.group(reading, ...members, members[0]);
  t.same(
    await admin.all(`${G(group)}/members`, 1),
    members.map(({ name }) => ({ principal: name, bySso: false })).sort((a, b) => (a.principal < b.principal ? -1 : 1)),
  );
  t.has((await members[0].get('/api/v1/auth/me')).body, {
    groups: [group],
    grants: [],
    effectiveGrants: [{ repository, pathPrefix: 'team/' }],
  });
  t.same(
    (await admin.all(`/api/v1/audit?object=${group}`)).map(({ action }) => action),
    ['group.member-added', 'group.member-added', 'group.created'],
  );

  await admin.delete(G(group));
  await admin.post('/api/v1/groups', { name: group, grants: reading });
  t.same(await admin.all(`${G(group)}/members`), [], 'a new group of that name has no members');
  t.equal((await members[0].get(R)).status, 404);
});

t.test('a manager grants a group no more than it holds, and limits are refused clearly', async (t) => {
  const manager = await admin.principal([{ repository, actions: ['manage', 'read'] }]);
  const group = await admin.group([{ repository: 'releases', actions: ['list'] }]);
  const grant = async (actions, headers) =>
    outcome(await manager.put(`${R}/group-grants/${group}`, { grants: [{ actions }] }, headers));
  t.equal(await grant(['delete']), '403 permission_missing');
  t.equal(await grant(['read'], { 'if-match': '"0"' }), '200');
  t.equal(await grant(['manage'], { 'if-match': '"0"' }), '412 precondition_failed');
  t.same(
    (await admin.get(G(group))).body.grants.map((each) => each.repository),
    ['releases', repository],
  );

  const long = Array.from({ length: 5 }, (_, n) => ({
    repository,
    actions: ['read'],
    pathPrefix: `${n}`.padEnd(1000, 'x'),
  }));
  t.equal(outcome(await admin.patch(G(group), { grants: long })), '400 too_many');
  const many = Array.from({ length: 33 }, (_, n) => ({ repository, actions: ['read'], pathPrefix: `${n}` }));
  t.equal(outcome(await admin.patch(G(group), { grants: many })), '400 too_many');
  const joiner = await admin.principal([]);
  await cluster.sql`
    with made as (insert into groups (name) select 'many-' || n from generate_series(1, ${MAX_GROUPS_PER_PRINCIPAL}::int) n returning id)
    update principals set group_ids = array(select id from made) where name = ${joiner.name}`;
  t.equal(outcome(await admin.put(`${G(group)}/members/${joiner.name}`)), '400 too_many');
});

t.test('an explanation names the grant that decides, or those that come close', async (t) => {
  const agent = await admin.principal([{ repository, actions: ['upload'], pathPrefix: 'own' }]);
  const group = await admin.group(reading, agent);
  const explain = async (query, client = admin) =>
    expectSuccess(
      await client.get(`/api/v1/principals/${agent.name}/explanation?${new URLSearchParams({ repository, ...query })}`),
    );
  t.strictSame(await explain({ action: 'read', path: 'team/a' }, agent), {
    allowed: true,
    reasons: [`The group ${group}'s grant ${repository}/team/:list,read gives "read".`],
    grants: [{ ...reading[0], group }],
  });
  t.strictSame((await explain({ action: 'read', path: 'own/a' })).reasons, [
    `No grant gives ${agent.name} the right "read" there.`,
    `Its own grant ${repository}/own:upload lacks "read".`,
    `The group ${group}'s grant ${repository}/team/:list,read covers only "team/".`,
  ]);
  for (const path of ['own/a', 'owner/a', 'team/a'])
    t.equal(
      (await explain({ action: 'upload', path })).allowed,
      (await agent.put(`${R}/raw/${path}`, 'x')).status === 201,
      path,
    );
  const ofHidden = async (name) =>
    JSON.stringify(await explain({ action: 'read', repository: name }, agent)).replaceAll(name, 'X');
  t.equal(await ofHidden('releases'), await ofHidden('nowhere'), 'it does not tell which repositories exist');

  await admin.patch(R, { stages: [{ name: 'prod', group: await admin.group([]) }] });
  await admin.patch(`/api/v1/principals/${agent.name}`, { admin: true });
  t.match(await explain({ action: 'promote', package: 'app', stage: 'prod' }), {
    allowed: false,
    reasons: [/requires the group/, /is an admin/],
  });
  await admin.patch(`/api/v1/principals/${agent.name}`, { disabled: true });
  t.match(await explain({ action: 'read' }), { allowed: false, reasons: [/is disabled/] });
});

t.test('a service account that is allowed to can rotate the key in use, once', async (t) => {
  const agent = await admin.principal(reading);
  const sibling = expectSuccess(await admin.post(`/api/v1/principals/${agent.name}/keys`, {}));
  const rotate = (client, id = 'self', headers = {}) =>
    client.post(`/api/v1/keys/${id}/rotate`, { overlapSeconds: 60 }, headers);
  t.equal(outcome(await rotate(agent)), '403 permission_missing');
  await admin.patch(`/api/v1/principals/${agent.name}`, { rotatesOwnKeys: true });
  t.equal(outcome(await rotate(agent, sibling.id)), '404 key_not_found');
  t.equal((await agent.post(`/api/v1/principals/${agent.name}/keys`, {})).status, 403);
  const once = { 'idempotency-key': 'rotation' };
  const successor = expectSuccess(await rotate(agent, 'self', once));
  t.equal((await rotate(agent, 'self', once)).body.secret, successor.secret, 'a lost answer can be had again');
  t.has((await rotate(agent)).body, { reason: 'already_rotated', details: { successorId: successor.id } });
  t.has((await admin.all(`/api/v1/principals/${agent.name}/keys`))[0], { id: agent.keyId, successorId: successor.id });
  t.equal((await rotate(admin.as(successor.secret))).status, 201);
});

t.test('a group that a gate names cannot be deleted', async (t) => {
  const group = await admin.group([]);
  const { R, name } = await admin.repository({ stages: [{ name: 'prod', group }] });
  t.match((await admin.delete(G(group))).body, { reason: 'group_in_use', message: name });
  await admin.patch(R, { stages: null });
  t.equal((await admin.delete(G(group))).status, 204);
});

t.test('a member of many groups lists what their prefixes cover, and nothing between them', async (t) => {
  const { R, name } = await admin.repository();
  const member = await admin.principal([]);
  for (const team of ['a', 'b']) {
    const prefixes = Array.from({ length: 32 }, (_, n) => `${team}/${n}`);
    await admin.group(
      prefixes.map((pathPrefix) => ({ repository: name, actions: ['list'], pathPrefix })),
      member,
    );
  }
  for (const path of ['a/1/x', 'a/1x', 'a/10', 'a/32/x', 'b/7/y/z', 'b/7.1', 'c'])
    await admin.put(`${R}/raw/${path}`, 'x');
  const listed = async (query) => (await member.all(`${R}/assets?${query}`, 2)).map(({ path }) => path);
  t.same(await listed(''), ['a/1/x', 'a/10', 'b/7/y/z']);
  t.same(await listed('prefix=a/1&delimiter=/'), ['a/1/', 'a/10']);
  t.same(await listed('prefix=b/7/y'), ['b/7/y/z']);
  t.same(
    (await member.all(`${R}/inventory`)).map(({ artifact }) => artifact.path),
    ['a/1/x', 'a/10', 'b/7/y/z'],
  );
});
