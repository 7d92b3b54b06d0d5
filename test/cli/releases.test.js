import { existsSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { altered, faultProxy, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { upack } from '#test/zip.js';

const { url, token, admin } = await startCluster(t);
const me = shell({ SLUICE_BASE_URL: url, SLUICE_TOKEN: token });
const run = (line, options) => me.run(line.split(' '), options);

async function withVersions(...versions) {
  const { name, R } = await admin.repository();
  const ids = [];
  for (const version of versions)
    ids.push(expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'app', version }))).id);
  return { name, R, ids, app: `${name}:app` };
}

t.jobs = 3;

t.test('a release manager declares gates, stages, and sees what every stage serves', async (t) => {
  const { name, app } = await withVersions('1.0.0', '2.0.0');
  t.match(await run(`stage declare ${name} test prod:aproved`), {
    status: 2,
    stderr: 'must be approved, after=STAGE and group=GROUP',
  });
  await run(`stage declare ${name} test prod:approved,after=test`);
  t.match(await run(`stage declare ${name} test prod:approved`), { status: 2, stderr: 'prod:after=test' });
  t.match(await run(`stage history ${name}:app prdo`), { stderr: 'Its stages are test, prod.' });
  t.match((await run(`repo show ${name}`)).stdout, /Stages +test prod:approved,after=test/);
  t.match(await run(`stage put ${app}@1.0.0 Prod`), {
    status: 2,
    stderr: '"stage" must have 1 to 63 lower-case letters',
  });
  t.match(await run(`stage put ${app}@1.0.0 prdo`), { status: 2, stderr: 'Its stages are test, prod.' });
  t.match(await run(`stage put ${app}@1.0.0 prod`), { status: 5, stderr: /is not approved\. .* in test/ });
  await run(`stage put ${app}@1.0.0 test`);
  t.match((await run(`stage put ${app}@2.0.0 test --reason nightly`)).stdout, 'at the top of test, in place of 1.0.0');
  t.match((await run(`stage list ${name}`)).stdout, /app +test +2\.0\.0 +- +1\.0\.0 .* admin/);
  t.match((await run(`stage history ${app}`)).stdout, /staged +2\.0\.0 +admin +2\.0\.0 +nightly/);
});

t.test('what a stage serves changes only on purpose, and listings show why', async (t) => {
  const { name, R, ids, app } = await withVersions('1.0.0', '2.0.0', '3.0.0');
  for (const id of ids) await admin.put(`${R}/artifacts/${id}/stages/prod`);
  for (const line of [`rm ${app}@3.0.0 --yes`, `deprecate ${app}@3.0.0`])
    t.match(await run(line), { status: 5, stderr: /would then serve 2\.0\.0.*--force/ });
  t.match(await run(`rollback ${app} prod`), { status: 2, stderr: 'back from 3.0.0 to 2.0.0?' });
  t.match(await run(`rollback ${app} prod --from 2.0.0 --yes`), { status: 5, stderr: 'serves 3.0.0, not 2.0.0' });

  const overtake = (...args) =>
    admin
      .post(`${R}/packages/stages/rollback`, { name: 'app', stage: 'prod' })
      .then(() => altered(() => undefined)(...args));
  const proxy = await faultProxy(t, url, [overtake], { applies: /rollback$/ });
  t.match(await run(`rollback ${app} prod --yes --base-url ${proxy.url}`), {
    status: 5,
    stderr: 'has changed since you looked. It serves 2.0.0',
  });

  const copies = await admin.repository();
  t.match((await run(`promote ${app}@2.0.0 ${copies.name}`)).stdout, /^Promoted/);
  t.match((await run(`promote ${app}@2.0.0 ${copies.name}`)).stdout, 'has these bytes already');
  t.equal(
    (await run(`quarantine ${app}@2.0.0 --reason CVE-1 --yes`)).stdout,
    `${app}@2.0.0 is quarantined\n1 copy is quarantined too\nprod of ${app} serves 1.0.0\n`,
  );
  t.match((await run(`ls ${name} --versions app`)).stdout, /2\.0\.0 .* quarantined +- +CVE-1\n1\.0\.0 .* prod/);
  t.match((await run(`stage list ${app}`)).stdout, /2\.0\.0 +quarantined +- +CVE-1\nprod +1\.0\.0 +- +served/);
  t.match(
    (await run(`show ${copies.name}:app@2.0.0`)).stdout,
    new RegExp(`First published .* in ${name}\\n[^]*Status +quarantined: CVE-1`),
  );
  t.match((await run(`show ${app}@1.0.0`)).stdout, /Stages +prod \(served\)/);
  t.equal((await run(`rm ${app}@1.0.0 --force --yes`)).status, 0);
  t.match((await run(`events --repository ${name}`)).stdout, /stage\.changed .* prod serves nothing/);
});

t.test('a version without its build is fetched, but never changed', async (t) => {
  const { name, app } = await withVersions('1.2.4+7', '1.2.4-rc.1+2', '1.2.5+1', '1.2.5');
  t.equal((await run(`fetch ${name} app@1.2.4`)).status, 0);
  t.ok(existsSync(join(me.cwd, 'app-1.2.4+7.upack')));
  for (const [wanted, found] of [
    ['1.2.4-rc.1', '1.2.4-rc.1+2'],
    ['1.2.5', '1.2.5'],
  ])
    t.equal((await me.json(['show', `${app}@${wanted}`])).version, found);
  const { stdout } = await run(`token download ${name} app@1.2.4 --quiet`);
  t.equal((await run(`fetch ${name} app@1.2.4 by-token`, { env: { SLUICE_TOKEN: stdout } })).status, 0);
  t.equal((await run(`fetch ${name} app@1.2.4+8`)).status, 3);
  t.match(await run(`rm ${app}@1.2.4 --yes`), { status: 3, stderr: `${app}@1.2.4+7` });
});

t.test('retention is edited by scope, and keeps the rest', async (t) => {
  const { name, R } = await withVersions();
  for (const build of [1, 2, 3]) await admin.put(`${R}/raw/builds/${build}/app.zip`, 'x');
  const set = async (flags) => (await me.json(`retention set ${name} ${flags} --yes`.split(' '))).retention;
  t.match(await run(`retention set ${name} --files folders=1 --yes`), { status: 2, stderr: '--path' });
  await set('--path builds --files folders=1');
  await set('--packages Web/* --versions last=3');
  for (const flags of ['--keep-label old', '--keep-label keep', '--stop-keeping old']) await set(flags);
  t.match(await run(`retention set ${name} --path builds --no-keep-approved --yes`), {
    status: 2,
    stderr: 'whole repository',
  });
  t.match(
    (await run(`retention preview ${name} --path builds/* --files folders=1`)).stderr,
    'No file lies in builds/*',
  );
  await set('--path builds/ --files folders=2');
  t.strictSame(await set('--versions last=10'), {
    versions: { keepLast: 10 },
    scopes: [
      { packages: 'web/*', versions: { keepLast: 3 } },
      { path: 'builds/', files: { keepLastFolders: 2 } },
    ],
    keepLabels: ['keep'],
  });
  t.match(
    (await run(`retention show ${name}`)).stdout,
    /files in builds\/ +folders=2\nalways kept +approved, label keep/,
  );
  t.match(
    (await run(`retention preview ${name}`)).stdout,
    /builds\/1\/app\.zip .* not in the last 2 folders of builds\//,
  );
  t.equal((await me.json(['retention', 'off', name, '--path', 'builds', '--yes'])).retention.scopes.length, 1);
  t.equal((await run(`retention off ${name} --path builds --yes`)).status, 3);
});
