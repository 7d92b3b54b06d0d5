import { join } from 'node:path';
import { SluiceClient } from '#sdk/node/index.js';
import { build, noise, treeOf, treeOfBuild } from '#test/builds.js';
import { expectSuccess, outcome } from '#test/http.js';
import { startIssuer } from '#test/issuer.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';

async function publish(api, R, version, manifest = {}) {
  const artifact = expectSuccess(await api.put(`${R}/packages/content`, upack({ name: 'app', version, ...manifest })));
  return { ...artifact, A: `${R}/artifacts/${artifact.id}` };
}

/** The collector takes all that is deleted, so this comes before the cases that keep something deleted. */
export const collected = {
  async 'a copy knows its way, although the release collected its original, and a quarantine follows it'({
    api,
    sluice,
  }) {
    const [nightly, testing, releases] = [await api.repository(), await api.repository(), await api.repository()];
    const ci = await api.principal([{ repository: nightly.name, actions: ['upload'] }]);
    const promote = async ({ A }, { name, R }) => ({
      A: `${R}/artifacts/${expectSuccess(await api.post(`${A}/promote`, { repository: name })).id}`,
    });
    const original = await publish(ci, nightly.R, '1.0.0');
    const middle = await promote(original, testing);
    const release = await promote(middle, releases);
    expectSuccess(await api.put(`${middle.A}/status`, { status: 'quarantined', reason: 'a back door' }));
    expectSuccess(await api.delete(original.A));
    expectSuccess(await api.patch('/api/v1/admin/limits', { gcGraceSeconds: 0 }));
    await sluice.json(['gc']);
    expectSuccess(await api.patch('/api/v1/admin/limits', { gcGraceSeconds: 86_400 }));

    return async (t, { api }) => {
      t.has((await api.get(release.A)).body.provenance, {
        first: { repository: nightly.name, by: ci.name },
        promotions: [{ repository: testing.name, by: 'admin' }, { repository: releases.name }],
      });
      t.equal((await api.get(middle.A)).body.statusReason, 'a back door');
      t.has((await api.put(`${middle.A}/status`, { status: 'quarantined' })).body, { copies: { quarantined: 1 } });
      t.has((await api.get(release.A)).body, { status: 'quarantined', statusReason: 'a back door' });
    };
  },
};

export default {
  async 'what the release staged and stored is installed, listed and updated by a delta'({ api }) {
    const { R, name: repository } = await api.repository();
    const large = { name: 'package/large', data: noise('large', 2_000_000) };
    const ids = [];
    for (const version of ['1.0.0', '2.0.0'])
      ids.push(expectSuccess(await api.put(`${R}/packages/content`, build(version, [large]))).id);
    expectSuccess(await api.put(`${R}/artifacts/${ids[0]}/stages/prod`));
    for (const text of ['one', 'two']) expectSuccess(await api.put(`${R}/raw/moved`, text));
    expectSuccess(await api.put(`${R}/raw/still`, 'one'));

    return async (t, { api }) => {
      const [client, to] = [new SluiceClient(api.url, () => api.token), scratchDirectory()];
      const install = () => client.install(repository, { name: 'app', stage: 'prod' }, to, { host: 'web-1' });
      t.equal((await install()).installed.version, '1.0.0');
      expectSuccess(await api.put(`${R}/artifacts/${ids[1]}/stages/prod?percent=50`));
      t.ok((await install()).reusedBytes > 1_500_000);
      t.has(treeOf(join(to, 'current')), treeOfBuild('2.0.0'));
      t.equal((await api.get(`${R}/artifacts/${ids[0]}/entries/content?path=version`)).text, '1.0.0');
      const later = { 'if-modified-since': new Date(Date.now() + 3_600_000).toUTCString() };
      t.same(
        [(await api.get(`${R}/raw/moved`, later)).status, (await api.get(`${R}/raw/still`, later)).status],
        [200, 304],
      );
    };
  },

  async 'a stage that changed without a word gets the line that its history lacks'({ api }) {
    const { R } = await api.repository();
    const versions = [];
    for (const version of ['1.0.0', '2.0.0', '3.0.0']) versions.push(await publish(api, R, version));
    for (const { A } of versions) expectSuccess(await api.put(`${A}/stages/prod`));
    expectSuccess(await api.put(`${versions[0].A}/stages/test`));
    expectSuccess(await api.delete(versions[2].A));

    return async (t, { api }) => {
      const lastLine = async (stage) => (await api.all(`${R}/packages/stages/history?name=app&stage=${stage}`))[0];
      t.has(await api.all(`${R}/stages`), [
        { stage: 'prod', serves: { version: '2.0.0' }, previous: { version: '1.0.0' } },
        { stage: 'test', serves: { version: '1.0.0' }, previous: null },
      ]);
      t.has(await lastLine('prod'), {
        action: 'deleted',
        version: '3.0.0',
        actor: '(system)',
        serves: { version: '2.0.0' },
      });
      t.has(await lastLine('test'), { action: 'staged', actor: 'admin', serves: { version: '1.0.0' } });
      expectSuccess(await api.post(`${versions[2].A}/undelete`));
      t.equal((await api.get(`${R}/packages/content?name=app&stage=prod`)).headers['x-package-version'], '2.0.0');
      t.equal(outcome(await api.delete(versions[1].A)), '409 served');
    };
  },

  async 'retention rules go on, and spare what is approved'({ api, expect }) {
    const { R } = await api.repository({ retention: { versions: { keepLast: 1 }, revisions: { keepLast: 1 } } });
    const versions = [];
    for (const version of ['1.0.0', '2.0.0', '3.0.0']) versions.push(await publish(api, R, version));
    expectSuccess(await api.put(`${versions[0].A}/status`, { status: 'approved' }));
    for (const text of ['one', 'two']) expectSuccess(await api.put(`${R}/raw/file`, text));
    expect.answers(R);

    return async (t, { api }) => {
      t.has((await api.post(`${R}/retention/run`)).body, { deleted: 2 });
      t.same(
        (await api.all(`${R}/deleted`)).map(({ artifact }) => String(artifact.version ?? artifact.revision)).sort(),
        ['1', '2.0.0'],
      );
    };
  },

  async 'a dependency with a SHA-1 is found, and a manifest with "Group" is still served'({ api, expect }) {
    const { R } = await api.repository();
    const { id } = await publish(api, R, '1.0.0', { dependencies: [`web:cart:2.0.0:${'a1'.repeat(20)}`] });
    const bytes = upack({ Group: 'web', name: 'odd', version: '1.0.0' });
    expectSuccess(await api.put(`${R}/packages/content`, bytes));
    expect.bytes(`${R}/packages/content?name=odd`, bytes);

    return async (t, { api }) => {
      const found = await eventually(
        'it is indexed',
        async () => (await api.all(`${R}/packages/dependants?group=web&name=cart`))[0],
      );
      t.has(found, { artifact: { id }, range: '2.0.0' });
    };
  },

  async 'a principal named anonymous keeps its keys, grants and rules, and nothing becomes public'({ api }) {
    const [{ name, R }, issuer] = [await api.repository(), await startIssuer()];
    expectSuccess(await api.put(`${R}/raw/file`, 'private'));
    for (const taken of ['anonymous-1', 'anonymous'])
      expectSuccess(
        await api.post('/api/v1/principals', {
          name: taken,
          kind: 'service',
          grants: [{ repository: name, actions: ['read'] }],
        }),
      );
    const { secret } = expectSuccess(await api.post('/api/v1/principals/anonymous/keys', {}));
    const rules = ['anonymous-1', 'anonymous'].map((principal) => ({ claims: { sub: principal }, principal }));
    expectSuccess(await api.put('/api/v1/admin/issuers/renaming', { issuer: issuer.url, audience: 'sluice', rules }));

    return async (t, { api }) => {
      t.equal(outcome(await api.as().get(`${R}/raw/file`)), '401 credential_missing');
      t.equal((await api.as(secret).get(`${R}/raw/file`)).text, 'private');
      const exchange = async (sub) =>
        expectSuccess(await api.as().post('/api/v1/auth/exchange', { token: await issuer.sign({ sub }) }));
      t.same(
        [(await exchange('anonymous-1')).principal, (await exchange('anonymous')).principal],
        ['anonymous-1', 'anonymous-2'],
      );
    };
  },
};
