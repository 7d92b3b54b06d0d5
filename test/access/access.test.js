import t from 'tap';
import { PROTOCOL, PROTOCOL_HEADER } from '#shared/internal/call.js';
import { startCluster } from '#test/cluster.js';
import { outcome, uniqueName } from '#test/http.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const { R, name: repository } = await admin.repository();
const { body: secretFile } = await admin.put(`${R}/raw/team-b/secret`, 'secret');
await admin.put(`${R}/raw/team-a/file`, 'a');
await admin.put(`${R}/raw/team-ab/file`, 'ab');

t.test('a request needs a valid key in the Authorization header', async (t) => {
  for (const path of [`${R}/raw/team-a/file`, R]) {
    t.equal(outcome(await admin.as(undefined).get(path)), '401 credential_missing');
    t.equal(outcome(await admin.as('nonsense').get(path)), '401 credential_invalid');
    t.equal(outcome(await admin.get(path, { authorization: 'Basic YTpi' })), '401 credential_invalid');
    t.equal((await admin.as(undefined).get(`${path}?token=${admin.token}`)).status, 401);
  }
});

t.test('each action needs its right', async (t) => {
  const holding = (...actions) => admin.principal([{ repository, actions }]);
  const [reader, lister, uploader] = await Promise.all([holding('read'), holding('list'), holding('upload')]);
  t.equal((await reader.get(`${R}/raw/team-a/file`)).text, 'a');
  t.equal(outcome(await reader.get(`${R}/assets`)), '403 permission_missing');
  t.equal(outcome(await reader.put(`${R}/raw/new`, 'x')), '403 permission_missing');
  t.equal(outcome(await reader.put(`${R}/packages/content`, 'x')), '403 permission_missing');
  t.equal(outcome(await reader.patch(R, { quotaBytes: 1 })), '403 permission_missing');
  t.equal(outcome(await lister.get(`${R}/raw/team-a/file`)), '403 permission_missing');
  t.equal((await uploader.put(`${R}/raw/once`, 'x')).status, 201);
  t.equal((await uploader.put(`${R}/raw/once`, 'x')).status, 200);
  t.equal(outcome(await uploader.put(`${R}/raw/once`, 'y')), '403 permission_missing');
  t.equal((await (await holding('upload', 'overwrite')).put(`${R}/raw/once`, 'y')).status, 201);
  t.equal((await (await holding('manage')).patch(R, { allowVersionReplace: false })).status, 200);
  for (const path of ['principals', 'principals/admin', 'principals/admin/keys', 'audit', 'admin/limits']) {
    t.equal(outcome(await reader.get(`/api/v1/${path}`)), '403 permission_missing', path);
  }
  t.equal(outcome(await reader.post('/api/v1/repositories', { name: 'mine' })), '403 permission_missing');
  t.equal(outcome(await reader.patch(`/api/v1/principals/${reader.name}`, { admin: true })), '403 permission_missing');
  t.equal(outcome(await reader.delete(`/api/v1/keys/${lister.keyId}`)), '404 key_not_found');
});

t.test('a repository in which the caller holds no right does not exist', async (t) => {
  const stranger = await admin.principal([{ repository: 'releases', actions: ['read', 'list'] }]);
  for (const path of ['', '/assets', '/raw/team-a/file', `/artifacts/${secretFile.id}/content`]) {
    t.equal(outcome(await stranger.get(`${R}${path}`)), '404 repository_not_found');
  }
  t.equal(
    outcome(await stranger.get(`/api/v1/repositories/releases/artifacts/${secretFile.id}/content`)),
    '404 artifact_not_found',
  );
  t.same(
    (await stranger.all('/api/v1/repositories')).map(({ name }) => name),
    ['releases'],
  );
  t.same(
    (await stranger.all('/api/v1/events')).map((event) => event.repository),
    ['releases'],
  );
});

t.test('a path prefix confines reading, writing, listing and the feed', async (t) => {
  await admin.put(`${R}/packages/content`, upack({ group: 'team-b', name: 'x', version: '1.0.0' }));
  const team = await admin.principal([
    { repository, actions: ['read', 'list', 'upload', 'manage'], pathPrefix: 'team-a' },
  ]);
  t.equal((await team.get(`${R}/raw/team-a/file`)).status, 200);
  const hidden = [
    'raw/team-ab/file',
    'raw/team-b/secret',
    `artifacts/${secretFile.id}`,
    'packages/content?group=team-b&name=x',
  ];
  for (const path of hidden) t.equal(outcome(await team.get(`${R}/${path}`)), '404 artifact_not_found', path);
  t.equal(outcome(await team.put(`${R}/raw/team-b/new`, 'x')), '403 permission_missing');
  t.equal(outcome(await team.patch(R, { quotaBytes: 1 })), '403 permission_missing');
  t.equal(
    (await team.put(`${R}/packages/content`, upack({ group: 'Team-A', name: 'x', version: '1.0.0' }))).status,
    201,
  );
  t.equal(
    outcome(await team.put(`${R}/packages/content`, upack({ name: 'x', version: '1.0.0' }))),
    '403 permission_missing',
  );

  t.same(
    (await team.all(`${R}/assets`)).map(({ path }) => path),
    ['team-a/file'],
  );
  t.same(await team.all(`${R}/assets?delimiter=/`), [{ kind: 'folder', path: 'team-a/' }]);
  t.same(
    (await team.all(`${R}/packages`)).map(({ group }) => group),
    ['Team-A'],
  );
  const published = (await team.all('/api/v1/events')).filter((event) => event.artifactId);
  t.same(
    published.map(({ data }) => data.path ?? data.group),
    ['team-a/file', 'Team-A'],
  );
});

t.test('a grant on "*" covers repositories that are made later', async (t) => {
  const everywhere = await admin.principal([{ repository: '*', actions: ['upload'] }]);
  t.equal((await everywhere.put(`${(await admin.repository()).R}/raw/a`, 'x')).status, 201);
});

t.test('a key stops with its expiry, and with its principal', async (t) => {
  const agent = await admin.principal([{ repository, actions: ['read'] }]);
  const read = async () => outcome(await agent.get(`${R}/raw/team-a/file`));
  const self = `/api/v1/principals/${agent.name}`;
  await admin.patch(self, { disabled: true });
  t.equal(await read(), '401 credential_invalid');
  await admin.patch(self, { disabled: false });
  t.equal(await read(), '200');
  t.equal(outcome(await admin.post(`${self}/keys`, { expiresAt: '2001-01-01T00:00:00Z' })), '400 invalid_request');
  await sql`update api_keys set expires_at = now() where id = ${agent.keyId}`;
  t.equal(await read(), '401 token_expired');
  t.equal((await admin.delete(self)).status, 204);
  t.equal(await read(), '401 credential_invalid');
});

t.test('the last admin cannot be locked out', async (t) => {
  const [key] = await admin.all('/api/v1/principals/admin/keys');
  t.equal(outcome(await admin.delete(`/api/v1/keys/${key.id}`)), '409 last_admin');
  t.equal(outcome(await admin.patch('/api/v1/principals/admin', { disabled: true })), '409 last_admin');
  t.equal(outcome(await admin.delete('/api/v1/principals/admin')), '409 last_admin');
  t.has((await admin.get('/api/v1/auth/me')).body, { name: 'admin', admin: true });
});

t.test("control's internal routes need the cluster secret, and are never forwarded", async (t) => {
  const secret = { 'x-sluice-cluster-secret': cluster.env.SLUICE_CLUSTER_SECRET };
  for (const path of [
    '/internal/identify',
    '/api/v1/../../internal/identify',
    '/api/v1/%2e%2e/%2e%2e/internal/identify',
  ]) {
    t.equal(outcome(await admin.post(path, {}, secret)), '404 route_not_found');
  }
  const direct = admin.via(cluster.env.SLUICE_CONTROL_URL);
  t.equal((await direct.post('/internal/identify', {})).status, 401);
  t.equal(outcome(await direct.post('/internal/identify', {}, secret)), '503 shutting_down', 'an earlier release');
  t.equal((await direct.post('/internal/identify', {}, { ...secret, [PROTOCOL_HEADER]: PROTOCOL })).status, 200);
  await t.rejects(cluster.addGateway({ SLUICE_CLUSTER_SECRET: 'x'.repeat(20) }), /SLUICE_CLUSTER_SECRET/);
});

t.test("the audit log names the actor, and believes only a trusted proxy about the client's address", async (t) => {
  const claim = {
    'x-forwarded-for': '192.0.2.1, 192.0.2.7',
    'x-sluice-client': '192.0.2.9',
    'x-request-id': 'from-the-proxy',
  };
  const latest = async () => (await admin.get('/api/v1/audit?limit=1')).body.items[0];
  const { headers } = await admin.post('/api/v1/repositories', { name: 'audited' }, claim);
  t.has(await latest(), {
    actor: 'admin',
    action: 'repository.created',
    object: 'audited',
    address: '127.0.0.1',
    requestId: headers['x-request-id'],
  });

  const proxied = admin.via((await cluster.addGateway({ SLUICE_TRUSTED_PROXIES: '127.0.0.0/8' })).url);
  await proxied.put(`${R}/raw/audited`, 'x', claim);
  t.has(await latest(), {
    action: 'artifact.published',
    repository,
    object: 'audited',
    address: '192.0.2.7',
    requestId: 'from-the-proxy',
  });
});

t.test('a secret is in no log, row or error', async (t) => {
  const name = uniqueName('careful');
  await admin.post('/api/v1/principals', { name, kind: 'user', grants: [{ repository, actions: ['read'] }] });
  const { secret } = (await admin.post(`/api/v1/principals/${name}/keys`, {}, { 'idempotency-key': 'k' })).body;
  const user = admin.as(secret);
  const answers = [
    await user.get(`${R}/raw/team-a/file`),
    await user.put(`${R}/raw/refused`, 'x'),
    await user.get(`${R}/raw/team-a/file?token=${secret}`),
    await user.get(R, { authorization: `Bearer ${secret} extra` }),
    await admin.delete(`/api/v1/keys/${secret}`),
    await admin.post('/api/v1/repositories', secret, { 'content-type': 'application/json' }),
  ];
  const tables = await sql`select tablename from pg_tables where schemaname = 'public'`;
  const rows = await Promise.all(tables.map(({ tablename }) => sql`select t::text from ${sql(tablename)} t`));
  const everything = JSON.stringify([answers.map(({ text }) => text), rows, cluster.logs]);
  t.match(everything, name);
  for (const form of [secret, admin.token, Buffer.from(secret).toString('hex')]) t.notOk(everything.includes(form));
  t.ok(cluster.logs.some((line) => line.requestId === answers[1].body.requestId && line.status === 403));
});
