import { readFileSync } from 'node:fs';
import t from 'tap';
import { openBrowser } from '#test/browser.js';
import { build, releases } from '#test/builds.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const browser = await openBrowser(t, cluster.url);
const { page, faults, button, dialog, fill, card, row, see, visit, signIn, ask, confirm } = browser;
const { R, repository, agent, artifacts, publish, stage, status } = await releases(admin, ['1.0.0']);
const cells = async (within) =>
  (await within.locator('tbody tr').allInnerTexts()).map((text) => text.replace(/\s+/g, ' ').trim());
await publish('2.0.0', build('2.0.0', [{ name: 'package/new.txt', data: 'news' }]));
await signIn(cluster.token);

t.test("an admin's first page names what is wrong", async (t) => {
  await see('There is no complete backup', card('Health'));
  t.equal(await page.title(), 'Overview · Sluice');
});

t.test('a rollout is started, watched, halted, advanced and rolled back', async (t) => {
  const report = async (host, version) =>
    expectSuccess(
      await agent.put(`${R}/packages/rollout/host?name=app&stage=prod&host=${host}`, {
        running: { id: artifacts[version].id, version },
        watching: true,
      }),
    );
  const rollout = async () => (await status()).stage.rollout;
  expectSuccess(await admin.patch(R, { stages: [{ name: 'test', requiresApproval: true }, { name: 'prod' }] }));
  await stage('1.0.0');
  for (const host of ['a', 'b', 'c', 'd']) await report(host, '1.0.0');
  await visit('artifact', { repository, id: artifacts['2.0.0'].id });
  await ask('Stage', { Stage: 'prod' }, { stays: true });
  await fill({ 'Percent of the hosts': '25%, 50%' }, dialog);
  await confirm('Stage');

  await visit('repository', { repository, tab: 'releases' });
  await see('The version must be approved', card('Gates'));
  t.same(await cells(page), ['app 1.0.0 2.0.0 at 25%']);
  await page.getByRole('link', { name: '1.0.0' }).click();
  await see('pending · 1');
  await report('e', '1.0.0');
  await see('all · 5');
  await see('1.0.0 on 5');
  await ask('Halt', { Reason: 'slow pages' });
  await see('admin halted it: slow pages');
  t.same(await browser.seriousViolations(), []);
  await ask('Advance');
  t.has(await rollout(), { percent: 50, halted: null });

  await see('to 50% of the hosts');
  await button('Roll back').click();
  await see('ends the rollout of 2.0.0, so that its hosts go back to 1.0.0', dialog);
  await confirm('Roll back');
  t.same([await rollout(), (await status()).stage.serves.version], [undefined, '1.0.0']);
});

t.test("a package's page shows the first rollout of a stage, and no other package's", async (t) => {
  const { id } = expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'Tool', version: '3.0.0' })));
  expectSuccess(await admin.put(`${R}/artifacts/${id}/stages/prod?percent=10`));
  await visit('package', { repository, name: 'tool' });
  t.same(await cells(card('Stages')), ['prod nothing 3.0.0 at 10% AdvanceHalt']);
});

t.test("a version's files are listed, downloaded one by one, and compared with another's", async (t) => {
  await visit('artifact', { repository, id: artifacts['2.0.0'].id });
  await see(`Uploaded to ${repository} by admin`, card('Provenance'));
  await page.getByRole('link', { name: 'Files' }).click();
  const [download] = await Promise.all([page.waitForEvent('download'), button('Download package/new.txt').click()]);
  t.same([download.suggestedFilename(), readFileSync(await download.path(), 'utf8')], ['new.txt', 'news']);
  await fill({ 'Only changes since the version': '1.0.0' });
  await button('Show').click();
  await row('added').waitFor();
  t.same(
    (await cells(page)).map((text) => text.split(' ', 2).join(' ')),
    ['changed package/bin/run', 'added package/new.txt', 'changed package/version', 'changed upack.json'],
  );
});

t.test('a site is created, edited and revoked', async (t) => {
  const site = async () => expectSuccess(await admin.get('/api/v1/sites/berlin'));
  await visit('sites');
  await ask(
    'New site',
    { Name: 'berlin', URL: 'https://berlin.example.com', 'Cap on the link': '5 MB' },
    { stays: true },
  );
  await confirm('Done');
  await see('silent', card('berlin'));
  await ask('Edit', { Networks: '10.1.0.0/16' });
  t.has(await site(), { networks: ['10.1.0.0/16'], bytesPerSecond: '5000000' });
  await ask('Revoke');
  await see('revoked', card('berlin'));
  t.same(await browser.seriousViolations(), []);
});

t.test('no script has failed', async (t) => t.same(faults, []));
