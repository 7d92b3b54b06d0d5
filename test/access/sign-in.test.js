import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:https';
import fc from 'fast-check';
import { generateKeyPair } from 'jose';
import t from 'tap';
import { newKeySecret } from '#control/identity/callers.js';
import { withInstallation } from '#control/installation.js';
import { matchesPattern } from '#shared/wildcards.js';
import { makeCertificate } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { outcome } from '#test/http.js';
import { startIssuer } from '#test/issuer.js';
import { eventually } from '#test/processes.js';
import { holds } from '#test/property.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const anonymous = admin.as(undefined);
const grants = [{ repository: 'releases', actions: ['upload'] }];
const me = async (token) => outcome(await admin.as(token).get('/api/v1/auth/me'));

t.test('a user signs in with a password, changes it, and signs out', async (t) => {
  const user = await admin.principal(grants, { kind: 'user' });
  const P = `/api/v1/principals/${user.name}`;
  const logIn = (password, name = user.name) => anonymous.post('/api/v1/auth/login', { name, password });
  t.has(await admin.put(`${P}/password`, { password: 'short' }), {
    status: 400,
    body: { reason: 'invalid_request', message: '"password" must have at least 12 characters.' },
  });
  await admin.put(`${P}/password`, { password: 'caf\u00e9 is a long word' });
  const refusals = [await logIn('wrong'), await logIn('wrong', 'nobody')];
  t.equal(new Set(refusals.map((answer) => `${outcome(answer)} ${answer.body.message}`)).size, 1);

  const [first, second] = [
    (await logIn('cafe\u0301 is a long word')).body,
    (await logIn('caf\u00e9 is a long word')).body,
  ];
  t.equal(Math.round((Date.parse(first.expiresAt) - Date.now()) / 3600_000), 12);
  const signedIn = admin.as(first.token);
  t.equal((await signedIn.post(`${P}/keys`, {})).status, 201);
  t.equal(outcome(await user.post(`${P}/keys`, {})), '403 permission_missing', 'a key makes no keys');
  t.equal((await admin.all(`${P}/keys`)).length, 2, 'sign-ins are not listed as keys');

  t.equal(outcome(await signedIn.put(`${P}/password`, { password: 'another long one' })), '401 credential_invalid');
  await signedIn.put(`${P}/password`, { password: 'another long one', currentPassword: 'caf\u00e9 is a long word' });
  t.same([await me(first.token), await me(second.token)], ['200', '401 credential_invalid']);
  t.equal(outcome(await user.post('/api/v1/auth/logout')), '400 invalid_request');
  await signedIn.post('/api/v1/auth/logout');
  t.equal(await me(first.token), '401 credential_invalid');

  await admin.patch(P, { disabled: true });
  t.equal(outcome(await logIn('another long one')), '401 credential_invalid');
  t.notMatch(
    JSON.stringify([await sql`select * from audit`, await sql`select * from principals`, cluster.logs]),
    'another long one',
  );
});

t.test('setting a password to what it is ends the other sign-ins too', async (t) => {
  const { name } = await admin.principal([], { kind: 'user' });
  const password = 'a long password';
  const set = (client) => client.put(`/api/v1/principals/${name}/password`, { password, currentPassword: password });
  const logIn = async () => (await anonymous.post('/api/v1/auth/login', { name, password })).body.token;
  await set(admin);
  const [own, other] = [await logIn(), await logIn()];
  t.equal(outcome(await set(admin.as(own))), '204');
  t.same([await me(own), await me(other)], ['200', '401 credential_invalid']);
  await set(admin);
  t.equal(await me(own), '401 credential_invalid');
});

t.test('a rotated key overlaps with its successor, and cannot rotate itself', async (t) => {
  const agent = await admin.principal(grants);
  const keys = `/api/v1/principals/${agent.name}/keys`;
  const expiresAt = new Date(Date.now() + 7 * 86_400_000).toISOString();
  const old = (await admin.post(keys, { name: 'deploy', expiresAt })).body;
  t.equal(outcome(await agent.post(`/api/v1/keys/${old.id}/rotate`)), '404 key_not_found');
  t.equal(outcome(await admin.as(old.secret).post(`/api/v1/keys/${old.id}/rotate`)), '403 permission_missing');
  const rotate = (client) =>
    client.post(`/api/v1/keys/${old.id}/rotate`, { overlapSeconds: 60 }, { 'idempotency-key': 'once' });
  const fresh = (await rotate(admin)).body;
  t.has(fresh, { name: 'deploy', lastUsedAt: null });
  t.equal((await rotate(admin)).body.secret, fresh.secret);
  const sibling = admin.as((await admin.post('/api/v1/principals/admin/keys', {})).body.secret);
  t.equal(outcome(await rotate(sibling)), '409 idempotency_mismatch');
  t.same([await me(old.secret), await me(fresh.secret)], ['200', '200']);
  await eventually('its use is noted', async () => (await admin.all(keys)).at(-1).lastUsedAt);

  const last = (await admin.post(`/api/v1/keys/${fresh.id}/rotate`, { overlapSeconds: 0 })).body;
  t.same(
    [await me(fresh.secret), await me(last.secret), last.expiresAt > expiresAt],
    ['401 token_expired', '200', true],
  );
});

t.test("a trusted issuer's token is exchanged by the rules on its claims", async (t) => {
  const issuer = await startIssuer();
  const [release, preview] = [await admin.principal(grants), await admin.principal([])];
  const settings = {
    issuer: issuer.url,
    audience: 'sluice',
    rules: [
      {
        claims: { repository: 'acme/shop', ref: ['refs/heads/main', 'refs/tags/v*'] },
        principal: release.name,
        ttlSeconds: 600,
      },
      { claims: { repository: 'acme/*' }, principal: preview.name },
    ],
  };
  const trust = (more) => admin.put('/api/v1/admin/issuers/ci', { ...settings, ...more });
  for (const sub of ['*', 'repo:*', 'project_path:*:ref:main'])
    t.equal((await trust({ rules: [{ claims: { aud: 'sluice', sub }, principal: release.name }] })).status, 400);
  t.equal((await trust({ rules: [{ claims: { sub: 'x' }, principal: 'admin' }] })).status, 400);
  t.equal((await trust({ issuer: 'http://ci.example.com' })).status, 400);
  t.equal((await trust()).status, 201);

  const claims = { sub: 'repo:acme/shop', repository: 'acme/shop', ref: 'refs/tags/v1' };
  const exchange = async (more, key) =>
    anonymous.post('/api/v1/auth/exchange', { token: await issuer.sign({ ...claims, ...more }, key) });
  const { body } = await exchange();
  t.same([body.principal, Math.round((Date.parse(body.expiresAt) - Date.now()) / 60_000)], [release.name, 10]);
  t.has((await admin.get('/api/v1/audit?limit=1')).body.items, [
    { actor: release.name, data: { issuer: 'ci', subject: claims.sub } },
  ]);
  t.equal((await admin.as(body.token).put('/api/v1/repositories/releases/raw/from-ci', 'x')).status, 201);
  t.equal(outcome(await admin.as(body.token).post(`/api/v1/keys/${release.keyId}/rotate`)), '404 key_not_found');
  t.equal((await exchange({ ref: 'refs/heads/topic' })).body.principal, preview.name);

  t.equal(outcome(await exchange({ repository: 'acme-fork/shop' })), '403 permission_missing');
  t.equal(outcome(await exchange({ exp: 1 })), '401 token_expired');
  const refused = [
    exchange({ aud: 'another-service' }),
    exchange({ iss: `${issuer.url}/other` }),
    exchange({ exp: undefined }),
    exchange({}, (await generateKeyPair('ES256')).privateKey),
    exchange({}, new Uint8Array(32)),
    anonymous.post('/api/v1/auth/exchange', { token: 'nonsense' }),
  ];
  for (const answer of await Promise.all(refused)) t.equal(outcome(answer), '401 credential_invalid');

  await admin.patch(`/api/v1/principals/${release.name}`, { admin: true });
  t.equal((await admin.as(body.token).get('/api/v1/principals')).status, 403, 'it never counts as an admin');
  await admin.patch(`/api/v1/principals/${release.name}`, { admin: false });
  t.equal((await trust({ jwksUrl: `${issuer.url}/missing` })).status, 200);
  t.same([await me(body.token), outcome(await exchange())], ['401 credential_invalid', '503 issuer_unavailable']);

  const { cert, key } = makeCertificate();
  const untrusted = createServer({ cert: readFileSync(cert), key: readFileSync(key) });
  await once(untrusted.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => untrusted.close());
  await trust({ jwksUrl: `https://127.0.0.1:${untrusted.address().port}/keys` });
  t.match((await exchange()).body.message, /not trusted \(DEPTH_ZERO_SELF_SIGNED_CERT\).*SLUICE_CA_FILE/);
});

t.test("a public issuer's rule must name an owner, and a stored one that does not admits nobody", async (t) => {
  const keys = await startIssuer();
  const [preview, release] = [await admin.principal([]), await admin.principal(grants)];
  // With jwksUrl, nothing is fetched from the issuer itself.
  const settings = {
    issuer: 'https://token.actions.githubusercontent.com',
    audience: 'sluice',
    jwksUrl: `${keys.url}/keys`,
  };
  const loose = { claims: { event_name: 'pull_request' }, principal: preview.name, ttlSeconds: 600 };
  const pinned = { claims: { repository: 'acme/*' }, principal: release.name, ttlSeconds: 600 };
  const trust = (...rules) => admin.put('/api/v1/admin/issuers/github', { ...settings, rules });
  const exchange = async (repository, event_name) =>
    anonymous.post('/api/v1/auth/exchange', {
      token: await keys.sign({ iss: settings.issuer, repository, event_name }),
    });

  t.match(await trust(pinned, loose), { status: 400, body: { message: /"rules\[1\]\.claims" must name an owner/ } });
  await trust({ ...loose, claims: { ...loose.claims, repository: 'stranger/*' } }, pinned);
  const earlier = [await exchange('stranger/app', 'pull_request'), await exchange('acme/shop', 'push')];

  await sql`update issuers set settings = ${sql.json({ ...settings, rules: [loose, pinned] })} where name = 'github'`;
  for (const repository of ['stranger/app', 'acme/shop'])
    t.match(await exchange(repository, 'pull_request'), { status: 403, body: { message: 'names no owner' } });
  t.equal((await exchange('acme/shop', 'push')).body.principal, release.name);
  const { rules } = (await admin.get('/api/v1/admin/issuers/github')).body;
  t.match(rules[0].problem, 'must name an owner');
  t.same(rules[1], pinned);

  await sql.unsafe(readFileSync(new URL('../../sql/014-issuer-rules.sql', import.meta.url), 'utf8'));
  t.same(await Promise.all(earlier.map(({ body }) => me(body.token))), ['401 credential_invalid', '200']);
});

t.test('a pattern matches as the regular expression that it stands for', async (t) => {
  const text = (units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 6 });
  await holds(
    t,
    [text('ab*'), text('ab')],
    (pattern, value) => matchesPattern(pattern, value) === new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(value),
    3000,
  );
});

t.test('a lost admin key is recovered from the machine', async (t) => {
  await sql`update principals set disabled = true where name = 'admin'`;
  const secret = newKeySecret();
  await withInstallation({ url: cluster.env.SLUICE_DATABASE_URL }, (installation) => installation.recoverAdmin(secret));
  t.has((await admin.as(secret).get('/api/v1/auth/me')).body, { name: 'admin', admin: true });
});
