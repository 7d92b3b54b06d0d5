import { MiB } from '#shared/limits.js';
import { expectSuccess, outcome } from '#test/http.js';
import { startIssuer } from '#test/issuer.js';

const whoIs = async (client) => (await client.get('/api/v1/auth/me')).body.name;

export default {
  async 'a key may do what it could, and no more'({ api, expect }) {
    const { name, R } = await api.repository();
    for (const path of ['team-a/file', 'team-b/file']) await api.publishRandom(`${R}/raw/${path}`, 10);
    const grants = [{ repository: name, pathPrefix: 'team-a', actions: ['read', 'upload'] }];
    const agent = await api.principal(grants, { class: 'deploy', weight: 2 });
    const [revoked, disabled] = [await api.principal(grants), await api.principal(grants, { disabled: true })];
    expectSuccess(await api.delete(`/api/v1/keys/${revoked.keyId}`));
    expect.answers(`/api/v1/principals/${agent.name}`, `/api/v1/principals/${revoked.name}/keys`, `${R}/grants`);

    return async (t) => {
      t.equal((await agent.get(`${R}/raw/team-a/file`)).status, 200);
      t.equal((await agent.put(`${R}/raw/team-a/new`, 'new')).status, 201);
      t.equal(outcome(await agent.put(`${R}/raw/team-a/file`, 'other')), '403 permission_missing');
      t.equal((await agent.get(`${R}/raw/team-b/file`)).status, 404);
      for (const refused of [revoked, disabled]) t.equal((await refused.get(`${R}/raw/team-a/file`)).status, 401);
    };
  },

  async 'a password and its sign-in work'({ api }) {
    const { name } = await api.principal([], { kind: 'user' });
    const password = 'a password of the release';
    expectSuccess(await api.put(`/api/v1/principals/${name}/password`, { password }));
    const signIn = async (api) =>
      api.as(expectSuccess(await api.as().post('/api/v1/auth/login', { name, password })).token);
    const earlier = await signIn(api);

    return async (t, { api }) => {
      t.equal(await whoIs(earlier), name);
      t.equal(await whoIs(await signIn(api)), name);
    };
  },

  async "an issuer's tokens are exchanged"({ api, expect }) {
    const [issuer, { name }] = [await startIssuer(), await api.principal([])];
    const claims = { repository_id: '123456', ref: 'refs/heads/main' };
    const settings = { issuer: issuer.url, audience: 'sluice', rules: [{ claims, principal: name }] };
    expectSuccess(await api.put('/api/v1/admin/issuers/ci', settings));
    expect.answers('/api/v1/admin/issuers/ci');

    return async (t, { api }) => {
      const exchange = async (claims) =>
        api.as().post('/api/v1/auth/exchange', { token: await issuer.sign({ sub: 'job', ...claims }) });
      t.equal(await whoIs(api.as(expectSuccess(await exchange(claims)).token)), name);
      t.equal((await exchange({ ...claims, repository_id: '654321' })).status, 403);
    };
  },

  async 'transfer tokens move their bytes'({ api, sluice }) {
    const { name, R } = await api.repository();
    const { bytes } = await api.publishRandom(`${R}/raw/down`, 2 * MiB);
    const download = await sluice.text(['token', `${name}/down`, '--quiet']);
    const upload = await sluice.text(['token', 'upload', `${name}/up`, '--max-size', '1MiB', '--quiet']);

    return async (t, { api }) => {
      t.ok((await api.as(download).get(`${R}/raw/down`)).bytes.equals(bytes));
      t.equal((await api.as(upload).put(`${R}/raw/up`, 'bytes')).status, 201);
    };
  },

  async 'limits and classes'({ api, sluice, expect }) {
    expectSuccess(await api.patch('/api/v1/admin/limits', { maxDownloads: 777, eventRetentionDays: 30 }));
    await sluice.json(['class', 'set', 'ci', '--weight', '3']);
    expect.answers('/api/v1/admin/limits');
    const classes = await api.all('/api/v1/admin/classes');

    return async (t, { api }) => {
      t.strictSame(await api.all('/api/v1/admin/classes'), [
        ...classes,
        { name: 'public', weight: 1, admissionWaitSeconds: null, version: 1 },
      ]);
    };
  },
};
