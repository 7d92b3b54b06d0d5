import { randomBytes } from 'node:crypto';
import { buffer } from 'node:stream/consumers';
import { finished } from 'node:stream/promises';
import t from 'tap';
import { parseDependency } from '#shared/packages/dependencies.js';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();

const member = (...actions) => admin.principal([{ repository, actions }]);
const at = (artifact) => `/api/v1/repositories/${artifact.repository}/artifacts/${artifact.id}`;
const publish = async (manifest, files) =>
  expectSuccess(await admin.put(`${R}/packages/content?label=built`, upack(manifest, files)));
const versions = (name, ...list) => Promise.all(list.map((version) => publish({ name, version })));
const setStatus = (artifact, status) => admin.put(`${at(artifact)}/status`, { status });

async function chosen(query) {
  const answer = await admin.get(`${R}/packages/content?${query}`);
  return answer.headers['x-package-version'] ?? outcome(answer);
}

t.test('a deprecated version is served only when named, and a quarantined one is never chosen', async (t) => {
  const all = await versions('app', '1.0.0', '1.1.0', '1.2.0');
  for (const artifact of all) await admin.put(`${at(artifact)}/stages/prod`);
  await Promise.all([setStatus(all[0], 'approved'), setStatus(all[1], 'deprecated'), setStatus(all[2], 'quarantined')]);
  for (const query of ['', '&range=1.x', '&stage=prod', '&prerelease=true'])
    t.equal(await chosen(`name=app${query}`), '1.0.0', query);
  t.equal((await admin.all(`${R}/packages`))[0].latest, '1.0.0');
  t.equal(await chosen('name=app&version=1.1.0'), '1.1.0');
  t.equal(await chosen('name=app&version=1.2.0'), '403 quarantined');
  t.equal(outcome(await admin.get(`${R}/packages/resolve?name=app&version=1.2.0`)), '403 quarantined');
  t.equal(outcome(await admin.put(`${at(all[2])}/stages/qa`)), '403 quarantined');
  t.equal(outcome(await admin.post(`${at(all[2])}/promote`, { repository: 'releases' })), '403 quarantined');
  t.equal(
    outcome(await (await member('annotate', 'read')).put(`${at(all[2])}/status`, { status: null })),
    '403 permission_missing',
  );
  await setStatus(all[2], null);
  t.equal(await chosen('name=app&stage=prod'), '1.2.0');
});

t.test('quarantine ends tokens and running streams, and leaves the artifact to promoters by id', async (t) => {
  const { artifact, bytes } = await admin.publishRandom(`${R}/raw/suspect`, 24 * MiB);
  const [reader, promoter] = [await member('read'), await member('read', 'promote')];
  const transfer = (await admin.post('/api/v1/transfers', { action: 'download', repository, path: 'suspect' })).body;
  const running = [
    await reader.startDownload(`${R}/raw/suspect`),
    await admin.as(transfer.token).startDownload(transfer.url),
  ];
  await setStatus(artifact, 'quarantined');
  const inspection = await promoter.startDownload(`${at(artifact)}/content`);

  await eventually('only the inspection goes on', () => cluster.gateway.inUse().streams === 1);
  for (const res of running) await t.rejects(finished(res.resume()));
  t.ok((await buffer(inspection)).equals(bytes));
  t.equal(outcome(await reader.head(`${at(artifact)}/content`)), '403 quarantined');
  t.equal(outcome(await promoter.get(`${R}/raw/suspect`, { range: 'bytes=0-1' })), '403 quarantined');
  t.equal(
    outcome(await admin.post('/api/v1/transfers', { action: 'download', repository, artifactId: artifact.id })),
    '403 quarantined',
  );
  await setStatus(artifact, null);
  t.equal(outcome(await admin.as(transfer.token).get(transfer.url)), '401 credential_invalid');
});

t.test('staging has a history, and one call rolls it back', async (t) => {
  const [first, second] = await versions('staged', '1.0.0', '2.0.0');
  for (const artifact of [first, second]) await admin.put(`${at(artifact)}/stages/prod`);
  await admin.put(`${at(second)}/stages/qa`);
  t.same((await admin.get(at(second))).body.stages, ['prod', 'qa']);
  const rollBack = () => admin.post(`${R}/packages/stages/rollback`, { name: 'staged', stage: 'prod' });
  t.equal((await rollBack()).body.version, '1.0.0');
  t.equal(outcome(await rollBack()), '409 nothing_earlier');
  t.equal(await chosen('name=staged&stage=prod'), '1.0.0');
  t.same(
    (await admin.all(`${R}/packages/stages?name=staged`, 1)).map(
      ({ stage, artifact }) => `${stage} ${artifact.version}`,
    ),
    ['qa 2.0.0', 'prod 1.0.0'],
  );
  t.same(
    (await admin.all(`${R}/packages/stages/history?name=staged&stage=prod`, 2)).map(
      ({ action, version, actor }) => `${actor} ${action} ${version}`,
    ),
    ['admin rolled back 2.0.0', 'admin staged 2.0.0', 'admin staged 1.0.0'],
  );
});

t.test('promotion copies no bytes, keeps properties, and outlives its source', async (t) => {
  const source = await publish({ name: 'promoted', version: '1.0.0', title: 'Kept' }, { data: randomBytes(1000) });
  await setStatus(source, 'approved');
  const target = await admin.repository();
  const promote = (client, name = target.name) => client.post(`${at(source)}/promote`, { repository: name });
  const keys = await cluster.storedKeys();

  t.equal(outcome(await promote(await member('promote'))), '404 repository_not_found');
  t.equal(
    outcome(
      await promote(
        await admin.principal([
          { repository, actions: ['promote'] },
          { repository: target.name, actions: ['read'] },
        ]),
      ),
    ),
    '403 permission_missing',
  );
  t.equal(outcome(await promote(admin, (await admin.repository({ quotaBytes: 10 })).name)), '507 quota');
  const { status, body: copy } = await promote(admin);
  t.has(
    { status, copy },
    { status: 201, copy: { repository: target.name, sha256: source.sha256, status: 'approved', labels: ['built'] } },
  );
  t.has(await promote(admin), { status: 200, body: { ...copy, outcome: 'unchanged' } });
  t.same(await cluster.storedKeys(), keys);
  t.has((await admin.get(at(copy))).body, { copiedFrom: { id: source.id }, manifest: { title: 'Kept' } });
  t.equal(
    (await (await admin.principal([{ repository: target.name, actions: ['list'] }])).get(at(copy))).body.copiedFrom,
    undefined,
  );

  await admin.put('/api/v1/repositories/releases/packages/content', upack({ name: 'promoted', version: '1.0.0' }));
  t.equal(outcome(await promote(admin, 'releases')), '409 version_exists');
  await admin.delete(at(source));
  t.equal((await admin.get(`${target.R}/packages/content?name=promoted`)).status, 200);
});

t.test('dependencies are read as manifests spell them, and dependants are found', async (t) => {
  const spellings = {
    lib: { group: '', name: 'lib' },
    'a/b/Lib:1.2.3': { group: 'a/b', name: 'Lib', range: '1.2.3' },
    'a:lib': { group: 'a', name: 'lib' },
    'a:lib:[1.0.0,2.0.0)': { group: 'a', name: 'lib', range: '[1.0.0,2.0.0)' },
    [`a:lib:[1.0.0,):${'0f'.repeat(20)}`]: { group: 'a', name: 'lib', range: '[1.0.0,)' },
    'lib:*': { group: '', name: 'lib', range: '*' },
    'not a name': {},
  };
  for (const [text, expected] of Object.entries(spellings)) t.strictSame(parseDependency(text), { text, ...expected });

  const user = await publish({
    name: 'user',
    version: '1.0.0',
    dependencies: ['a:Lib:[1.0.0,2.0.0)', 'not a name', 7, 'x:[\0]'],
  });
  await publish({ name: 'loose', version: '1.0.0', dependencies: 'a/lib' });
  t.same((await admin.get(at(user))).body.dependencies[1], { text: 'not a name' });
  const dependants = async (query) =>
    (await admin.all(`${R}/packages/dependants?group=a&name=lib${query}`)).map(({ artifact }) => artifact.name).sort();
  t.same(await dependants(''), ['loose', 'user']);
  t.same(await dependants('&version=2.0.0'), ['loose']);
  await admin.delete(at(user));
  t.same(await dependants(''), ['loose']);
});

t.test('a reference blocks deletion and replacement until it is removed, whatever becomes of its owner', async (t) => {
  const open = await admin.repository({ allowVersionReplace: true });
  const replace = (data) =>
    admin.put(`${open.R}/packages/content`, upack({ name: 'used', version: '1.0.0' }, { data }));
  const { body: artifact } = await replace('1');
  const outside = await admin.principal([{ repository: open.name, actions: ['reference'] }]);
  const claim = (key) =>
    outside.put(`${at(artifact)}/references/${encodeURIComponent(key)}`, { note: 'In production' });
  t.same(
    [(await claim('deploy/eu')).status, (await claim('deploy/eu')).status, (await claim('other')).status],
    [201, 200, 201],
  );
  t.has(await outside.all(`${open.R}/references?prefix=deploy/`, 1), [
    { key: 'deploy/eu', artifactId: artifact.id, createdBy: outside.name },
  ]);
  t.equal((await outside.all(`${open.R}/references`, 1)).length, 2);

  await admin.delete(`/api/v1/principals/${outside.name}`);
  t.equal(outcome(await admin.delete(at(artifact))), '409 referenced');
  t.equal(outcome(await replace('2')), '409 referenced');
  for (const { key } of await admin.all(`${at(artifact)}/references`, 1))
    await admin.delete(`${at(artifact)}/references/${encodeURIComponent(key)}`);
  t.equal((await replace('2')).status, 201);
  t.has((await admin.get('/api/v1/audit?limit=1')).body.items, [
    { action: 'artifact.published', data: { replaces: artifact.id } },
  ]);
  t.equal(outcome(await admin.post(`${at(artifact)}/undelete`)), '409 name_taken');
});

t.test('a stage of many versions is searched to its bottom', async (t) => {
  for (const artifact of await versions('deep', ...Array.from({ length: 55 }, (_, n) => `1.${n}.0`)))
    await admin.put(`${at(artifact)}/stages/prod`);
  t.equal(await chosen('name=deep&stage=prod&version=1.0.0'), '1.0.0');
  t.equal(await chosen('name=deep&stage=prod&range=2.x'), '404 artifact_not_found');
});

t.test('a promotion gives no right that its caller lacks', async (t) => {
  const [artifact] = await versions('sandboxed', '1.0.0');
  await setStatus(artifact, 'approved');
  const promote = async (...actions) => {
    const grants = [
      { repository, actions },
      { repository: 'releases', actions: ['upload', 'read'] },
    ];
    return (await admin.principal(grants)).post(`${at(artifact)}/promote`, { repository: 'releases' });
  };
  t.equal(outcome(await promote('promote')), '403 permission_missing');
  t.has(await promote('promote', 'read'), { status: 201, body: { status: null } });
});

t.test('a staged version is not replaced', async (t) => {
  const open = await admin.repository({ allowVersionReplace: true });
  const replace = (title) => admin.put(`${open.R}/packages/content`, upack({ name: 'app', version: '1.0.0', title }));
  const stage = `${at((await replace('1')).body)}/stages/prod`;
  await admin.put(stage);
  t.equal(outcome(await replace('2')), '409 version_exists');
  await admin.delete(stage);
  t.equal(outcome(await replace('2')), '201');
});
