import fc from 'fast-check';
import t from 'tap';
import { namesFor } from '#control/identity/sign-in/sso.js';
import { isName } from '#shared/api/fields.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { holds } from '#test/property.js';
import { startProvider } from '#test/provider.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();
const team = await admin.group([{ repository, actions: ['list', 'upload'] }]);
const provider = await startProvider(admin.url);
const { accounts } = provider;

const finish = (body) => admin.as().post('/api/v1/auth/sso/finish', body);
const tryAs = async (account, name = 'company', through = provider) =>
  finish(await through.attempt(admin, name, account));
async function signIn(...given) {
  const { token, principal } = expectSuccess(await tryAs(...given));
  return Object.assign(admin.as(token), { name: principal });
}

t.test('a provider is set up by an admin, and its secret is never shown', async (t) => {
  t.equal(outcome(await admin.as().post('/api/v1/auth/sso/start', {})), '404 provider_not_found');
  const set = (settings) => admin.put('/api/v1/admin/sso-providers/company', { ...provider.settings, ...settings });
  t.equal(outcome(await set({ groups: { Developers: 'nobody' } })), '404 group_not_found');
  t.match((await set({ issuer: 'http://login.example.com' })).body.message, 'must be an https URL');
  t.match((await set({ issuer: 'https://accounts.google.com' })).body.message, 'must name an owner');
  const { body, text } = await set({ groups: { 'CN=Developers': team } });
  t.has(body, { hasClientSecret: true, redirectUri: `${admin.url}/console/` });
  t.notMatch(text + (await admin.get('/api/v1/audit')).text, provider.settings.clientSecret);
  t.same((await admin.as().get('/api/v1/auth/options')).body, { providers: ['company'] });
  const { searchParams } = new URL((await admin.as().post('/api/v1/auth/sso/start', {})).body.url);
  t.equal(searchParams.get('code_challenge_method'), 'S256');
});

t.test('an account alone gives no rights, and groups follow the claim at each sign-in', async (t) => {
  accounts.set('1', { preferred_username: 'Test.User@example.com', groups: [team, 'constructor'] });
  const person = await signIn('1');
  t.has((await person.get('/api/v1/auth/me')).body, {
    name: 'test.user',
    kind: 'user',
    admin: false,
    sso: { subject: '1' },
  });
  t.same((await person.get('/api/v1/auth/me')).body.effectiveGrants, [], 'a value that is not mapped means nothing');

  accounts.set('1', { preferred_username: 'renamed', groups: ['CN=Developers'] });
  const again = await signIn('1');
  t.equal(again.name, 'test.user');
  const { id } = expectSuccess(await again.put(`${R}/raw/file`, 'x'));
  t.equal((await again.get(`${R}/artifacts/${id}`)).body.provenance.claims, undefined, 'a subject may be an address');
  t.same(await admin.all(`/api/v1/groups/${team}/members`), [{ principal: 'test.user', bySso: true }]);
  t.equal((await again.post('/api/v1/principals/test.user/keys', {})).status, 403, 'a key would outlast the account');
  const key = admin.as((await admin.post('/api/v1/principals/test.user/keys', {})).body.secret);
  t.equal((await key.get(R)).status, 404, "an admin's key for the person lacks the claimed groups");

  const given = await admin.group([], again);
  accounts.set('1', { groups: [] });
  await signIn('1');
  t.equal((await again.get(R)).status, 404, 'earlier sign-ins lose the group too');
  t.same((await again.get('/api/v1/auth/me')).body.groups, [given]);
  t.has((await admin.all(`/api/v1/audit?object=${team}`))[0], {
    action: 'group.member-removed',
    data: { bySso: true },
  });
});

t.test('a name at the provider never leads to a principal that exists', async (t) => {
  const other = await startProvider(admin.url, { clientSecret: null, conformIdTokenClaims: false });
  await other.register(admin, {}, 'other');
  const names = [];
  for (const [index, preferred_username] of ['admin', 'anonymous', 'test.user'].entries()) {
    accounts.set(`twin-${index}`, { preferred_username });
    names.push((await signIn(`twin-${index}`)).name);
  }
  other.accounts.set('1', { preferred_username: 'test.user' });
  names.push((await signIn('1', 'other', other)).name);
  t.match(names, [/^admin-\w{4}$/, /^anonymous-\w{4}$/, /^test\.user-\w{4}$/, /^test\.user-\w{4}$/]);
  t.equal(new Set(names).size, 4);
  t.match((await admin.as().post('/api/v1/auth/sso/start', {})).body.message, 'company, other');
  const rules = [{ claims: { sub: 'job' }, principal: 'test.user' }];
  t.equal(
    (await admin.put('/api/v1/admin/issuers/ci', { issuer: 'https://ci.example.com', audience: 'sluice', rules }))
      .status,
    400,
  );

  await holds(t, [fc.string({ unit: 'binary', maxLength: 300 }), fc.string()], (name, identity) => {
    const made = namesFor({ name }, 'name', identity);
    return made.length >= 2 && made.every(isName);
  });
});

t.test("an answer works once, and only with its own attempt's verifier and provider", async (t) => {
  const [mine, theirs] = [
    await provider.attempt(admin, 'company', '1'),
    await provider.attempt(admin, 'company', 'twin-0'),
  ];
  t.match((await finish({ ...mine, answer: theirs.answer })).body, {
    reason: 'credential_invalid',
    message: /another attempt/,
  });
  const stolen = new URLSearchParams(mine.answer);
  stolen.set('code', new URLSearchParams(theirs.answer).get('code'));
  t.match((await finish({ ...mine, answer: String(stolen) })).body, {
    reason: 'credential_invalid',
    message: /invalid_grant/,
  });
  t.equal(outcome(await finish({ ...mine, provider: 'other' })), '401 credential_invalid');
  t.equal((await finish(mine)).status, 200);
  t.equal(outcome(await finish(mine)), '401 credential_invalid');
  t.match((await tryAs('unknown')).body, { reason: 'credential_invalid', message: /access_denied/ });
});

t.test('required claims, a disabled person and a changed provider keep people out', async (t) => {
  const before = await signIn('1');
  await provider.register(admin, { claims: { department: 'eng*' }, clientSecret: undefined }, 'company');
  t.equal((await before.get('/api/v1/auth/me')).status, 401);
  t.equal(outcome(await tryAs('1')), '403 permission_missing');
  accounts.set('1', { department: 'engineering' });
  const person = await signIn('1');
  t.equal((await person.post('/api/v1/auth/logout')).status, 204);
  t.equal((await person.get('/api/v1/auth/me')).status, 401);
  await admin.patch('/api/v1/principals/test.user', { disabled: true });
  t.match((await tryAs('1')).body.message, 'test.user is disabled');

  await provider.register(admin, { clientSecret: 'wrong' }, 'company');
  t.match((await tryAs('1')).body, { reason: 'credential_invalid', message: /client/ });
  const attempt = await provider.attempt(admin, 'company', '1');
  provider.stop();
  t.equal(outcome(await finish(attempt)), '503 issuer_unavailable');
});

t.test("a provider's groups cannot be deleted, and lose its people when it goes", async (t) => {
  const other = await startProvider(admin.url);
  const group = await admin.group([]);
  const name = await other.register(admin, { groups: { all: group } });
  other.accounts.set('1', { preferred_username: 'leaver', groups: ['all'] });
  expectSuccess(await finish(await other.attempt(admin, name, '1')));
  t.equal(outcome(await admin.delete(`/api/v1/groups/${group}`)), '409 group_in_use');
  t.equal((await admin.all(`/api/v1/groups/${group}/members`)).length, 1);
  expectSuccess(await admin.delete(`/api/v1/admin/sso-providers/${name}`));
  t.same(await admin.all(`/api/v1/groups/${group}/members`), []);
});
