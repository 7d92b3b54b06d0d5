import t from 'tap';
import { startCluster } from '#test/cluster.js';
import { outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { upack, zip } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const { R, name: repository } = await admin.repository();

const publish = (manifest, files, place = R) => admin.put(`${place}/packages/content`, upack(manifest, files));

async function chosen(query) {
  const [download, record] = await Promise.all([
    admin.get(`${R}/packages/content?${query}`),
    admin.get(`${R}/packages/resolve?${query}`),
  ]);
  if (outcome(download) !== outcome(record) || download.headers['x-package-version'] !== record.body.version)
    return 'they disagree';
  return record.body.version ?? outcome(record);
}

t.test('a package is published under the identity in its manifest, and kept byte for byte', async (t) => {
  const manifest = { group: 'Team/Web', name: 'Shop', version: '2024.01.05+Build.7', extra: { kept: [1] } };
  const { status, body } = await publish(manifest, { 'index.html': 'hello' });
  t.equal(status, 201);
  t.has(body, { repository, kind: 'package', group: 'Team/Web', name: 'Shop', version: '2024.01.05+Build.7' });

  const download = await admin.get(`${R}/packages/content?group=team/WEB&name=shop&version=2024.1.5+build.7`);
  t.same(download.bytes, upack(manifest, { 'index.html': 'hello' }));
  t.equal(download.headers['content-disposition'], 'attachment; filename="Shop-2024.01.05+Build.7.upack"');
  t.has((await admin.get(`${R}/artifacts/${body.id}`)).body, { ...body, manifest, publishedBy: 'admin' });
  t.equal(await chosen('name=shop'), '404 artifact_not_found');
});

t.test('a number in a manifest keeps all its digits in the answer', async (t) => {
  const manifest = '{"name":"counted","version":"1.0.0","build":12345678901234567890,"small":1.50}';
  const { R } = await admin.repository();
  const { body } = await admin.put(`${R}/packages/content`, zip([{ name: 'upack.json', data: manifest }]));
  t.has((await admin.get(`${R}/artifacts/${body.id}`)).body.manifest, { build: '12345678901234567890', small: 1.5 });
});

t.test('versions list, page and resolve in one order', async (t) => {
  for (const version of ['2.0.0-rc.10', '1.9.0', '2.0.0-rc.2', '1.10.0', '1.10.0+b2'])
    await publish({ name: 'app', version });
  const versions = await admin.all(`${R}/packages/versions?name=APP`, 1);
  t.same(
    versions.map(({ version }) => version),
    ['2.0.0-rc.10', '2.0.0-rc.2', '1.10.0', '1.10.0+b2', '1.9.0'],
  );
  t.equal(await chosen('name=app&group='), '1.10.0');
  t.equal(await chosen('name=app&prerelease=true'), '2.0.0-rc.10');
  t.equal(await chosen('name=app&range=~1.9'), '1.9.0');
  t.equal(await chosen(`name=app&range=${encodeURIComponent('[1.0.0,1.10.0)')}`), '1.9.0');
  t.equal(await chosen('name=app&range=*&prerelease=true'), '2.0.0-rc.10');
  t.equal(await chosen('name=app&range=3.x'), '404 artifact_not_found');
  for (const bad of ['range=what', 'version=v1.2.3', 'version=1.9.0&range=1', 'prerelease=maybe', 'group=%00']) {
    t.equal(await chosen(`name=app&${bad}`), '400 invalid_request', bad);
  }
  t.same(await admin.all(`${R}/packages`, 1), [
    { group: '', name: 'app', latest: '1.10.0' },
    { group: 'Team/Web', name: 'Shop', latest: '2024.01.05+Build.7' },
  ]);
});

t.test('a range finds its match beneath many versions that do not match', async (t) => {
  await publish({ name: 'nightly', version: '1.0.0' });
  await Promise.all(Array.from({ length: 60 }, (_, n) => publish({ name: 'nightly', version: `1.1.0-n.${n}` })));
  t.equal(await chosen('name=nightly&range=1.x'), '1.0.0');
});

t.test('a stage is a stack', async (t) => {
  const stageOf = async (version) =>
    `${R}/artifacts/${(await admin.get(`${R}/packages/resolve?name=app&version=${version}`)).body.id}/stages/prod`;
  t.equal(await chosen('name=app&stage=prod'), '404 artifact_not_found');
  for (const version of ['1.9.0', '2.0.0-rc.2']) await admin.put(await stageOf(version));
  t.equal(await chosen('name=app&stage=prod'), '2.0.0-rc.2');
  t.equal(await chosen('name=app&stage=prod&range=1.x'), '1.9.0');
  await admin.put(await stageOf('1.9.0'));
  t.equal(await chosen('name=app&stage=prod'), '1.9.0');
  await admin.delete(await stageOf('1.9.0'));
  t.equal(await chosen('name=app&stage=prod'), '2.0.0-rc.2');
});

t.test('eight publishers of one version leave one record', async (t) => {
  const other = admin.via((await cluster.addGateway()).url);
  const race = async (version, content) => {
    const puts = Array.from({ length: 8 }, (_, n) =>
      (n % 2 ? admin : other).put(`${R}/packages/content`, upack({ name: 'raced', version }, { a: content(n) })),
    );
    return (await Promise.all(puts)).map(outcome).sort();
  };
  t.same(await race('1.0.0', () => 'same'), [...Array(7).fill('200'), '201']);
  t.same(await race('2.0.0', String), ['201', ...Array(7).fill('409 version_exists')]);
  t.equal((await admin.all(`${R}/packages/versions?name=raced`)).length, 2);
});

t.test('a version is replaced only by policy and with the right to overwrite', async (t) => {
  const open = await admin.repository({ allowVersionReplace: true });
  const manifest = { name: 'snapshot', version: '1.0.0' };
  await publish(manifest, { a: '1' }, open.R);
  const uploader = await admin.principal([{ repository: open.name, actions: ['upload'] }]);
  t.equal(
    outcome(await uploader.put(`${open.R}/packages/content`, upack(manifest, { a: '22' }))),
    '403 permission_missing',
  );
  const { status, body } = await publish(manifest, { a: '22' }, open.R);
  t.equal(status, 201);
  t.same(await admin.all(`${open.R}/packages/versions?name=snapshot`), [{ ...body, servedBy: [] }]);
  t.equal((await admin.get(open.R)).body.usedBytes, body.size);
});

t.test('a damaged or unsafe package is refused by reason, and leaves nothing', async (t) => {
  const manifest = { name: 'upack.json', data: '{"name":"bad","version":"1.0.0"}' };
  const cases = {
    not_a_zip: zip([manifest]).subarray(0, -5),
    manifest_missing: zip([{ ...manifest, name: 'package/upack.json' }]),
    manifest_invalid: upack({ name: 'bad', version: '1.2' }),
    unsafe_path: zip([manifest, { name: '../escape' }]),
    ambiguous_entry: zip([manifest, manifest]),
    encrypted: zip([manifest, { name: 'package/a', flags: 1, data: 'x'.repeat(20) }]),
  };
  for (const [reason, bytes] of Object.entries(cases)) {
    t.has((await admin.put(`${R}/packages/content`, bytes)).body, { code: 'invalid_package', reason });
  }
  t.equal(outcome(await admin.put(`${R}/packages/content`, '')), '422 not_a_zip');
  t.equal(await chosen('name=bad'), '404 artifact_not_found');
  await eventually('the store is tidy', () => cluster.isTidy());
});

t.test('NUL and a lone surrogate in a manifest are kept', async (t) => {
  const manifest = { name: 'odd', version: '1.0.0', title: 'a\0b\ud800' };
  const { body } = await publish(manifest);
  t.same((await admin.get(`${R}/artifacts/${body.id}`)).body.manifest, manifest);
  t.equal(outcome(await publish({ name: 'a\0\ud800', version: '1.0.0' })), '422 manifest_invalid');
});
