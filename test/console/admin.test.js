import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import t from 'tap';
import { startBackups } from '#ops/backup/schedule.js';
import { openBrowser } from '#test/browser.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, sha256 } from '#test/http.js';
import { scratchDirectory } from '#test/scratch.js';

const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin, url } = cluster;
// Far from UTC, so that for much of the day the two have different dates.
const timezoneId = new Date().getUTCHours() < 11 ? 'Pacific/Pago_Pago' : 'Pacific/Kiritimati';
const browser = await openBrowser(t, url, { timezoneId });
const { page, faults, button, dialog, fill, card, row, see, visit, signIn, ask, confirm } = browser;
const R = '/api/v1/repositories/releases';
const get = async (path) => expectSuccess(await admin.get(path));
const put = async (path, body) => expectSuccess(await admin.put(path, body));
const sluice = shell({ SLUICE_BASE_URL: url, SLUICE_TOKEN: cluster.token });
await signIn(cluster.token);

t.test('Backups and "sluice status" say whether the data is protected, and removed points are marked', async (t) => {
  await visit('backups');
  await see('Not protected', card('Protection'));
  await see('No backup is scheduled', card('Protection'));
  t.equal(await button('Back up now').count(), 0);
  t.match((await sluice.run(['status'])).stdout, /Not protected.*\nNo backup is scheduled/);

  await cluster.limit(t, { backupsKept: 1 });
  const vault = scratchDirectory();
  const start = () => startBackups({ ...cluster.env, SLUICE_BACKUP_VAULT: vault }, pino({ level: 'silent' }));
  let role = await start();
  t.teardown(() => role.stop());
  await see('The last good backup', card('Protection'));
  await ask('Back up now');
  await row('no longer kept').waitFor();
  t.match((await sluice.run(['status'])).stdout, /The last good backup is of .*\nThe next is due at/);
  const { lastGood, nextAt } = await get('/api/v1/admin/protection');
  t.equal(Date.parse(nextAt) - Date.parse(lastGood.startedAt), 24 * 3_600_000);

  await role.stop();
  await sluice.json(['backup', 'remove', vault, lastGood.point, '--yes']);
  role = await start();
  await see('Not protected', card('Protection'));
});

t.test('a mistyped webhook is refused, a test says what happened, and a failed import shows as failed', async (t) => {
  await visit('webhooks');
  await ask(
    'New webhook',
    { URL: `${url}/nowhere`, Events: 'artifact.publish', Repositories: 'relases' },
    { stays: true },
  );
  await see('which is no type of event', dialog.locator('.field'));
  await see('which is no repository', dialog.locator('.field'));
  await fill({ Events: 'rollout.halted', Repositories: 'releases' }, dialog);
  await button('Create').click();
  await confirm('Done');
  await row('idle').waitFor();
  await ask('Test', {}, { stays: true });
  await see('The receiver answered 4', dialog);
  await confirm('Done');

  await visit('imports');
  await ask('Import URLs', { Repository: 'releases', URLs: `${url}/nowhere/file` });
  await see('1 failed');
  await visit('imports');
  t.same(await page.locator('[data-column=State]').allInnerTexts(), ['failed']);
});

t.test('the audit log is filtered by parts and by local days, names keys, and is exported', async (t) => {
  await put(`${R}/raw/docs/=Report.pdf`, 'x');
  expectSuccess(await admin.delete(`${R}/asset?path=docs/=Report.pdf`));
  expectSuccess(await admin.post('/api/v1/principals/admin/keys', { name: 'laptop' }));
  await visit('audit');
  await row("admin's key laptop").waitFor();
  await fill({ 'From the day': 'today' });
  await button('Filter').click();
  await see('Give a day');
  const today = new Date().toLocaleDateString('en-CA', { timeZone: timezoneId });
  await fill({ Object: 'report.pdf', Action: 'delete', 'From the day': today, 'To the day': today });
  await button('Filter').click();
  await row('key.created').first().waitFor({ state: 'detached' });
  await row('artifact.deleted').waitFor();
  const [saved] = await Promise.all([page.waitForEvent('download'), ask('Export')]);
  const byCommand = await sluice.run('audit --partial --object docs/ --action delete --format csv'.split(' '));
  t.same([readFileSync(await saved.path(), 'utf8'), byCommand.stdout.trim().split('\n').length], [byCommand.stdout, 2]);
});

t.test('a provider, an issuer and a signing key are managed', async (t) => {
  const group = await admin.group([]);
  await visit('sign-in');
  const provider = {
    Name: 'company',
    Issuer: 'https://id.example.com',
    'Client id': 'sluice',
    'Client secret': 'hush',
  };
  await ask('Add provider', { ...provider, Groups: JSON.stringify({ developers: group }) });
  await ask('Edit', { Scopes: 'email' }, { within: row('company') });
  t.has(await get('/api/v1/admin/sso-providers/company'), {
    hasClientSecret: true,
    scopes: ['email'],
    groups: { developers: group },
  });
  await ask('Add provider', provider, { stays: true });
  await confirm('Close');

  const { name: principal } = await admin.principal([]);
  const rules = (repository) => JSON.stringify([{ claims: { repository }, principal }]);
  await ask(
    'Add issuer',
    { Name: 'ci', Issuer: 'https://ci.example.com', Audience: 'sluice', Rules: rules('*') },
    { stays: true },
  );
  await see('names an owner', dialog.locator('.problem'));
  await fill({ Rules: rules('acme/shop') }, dialog);
  await confirm('Add issuer');
  await ask('Remove', {}, { within: row('acme/shop') });
  t.same(await admin.all('/api/v1/admin/issuers'), []);

  await ask('Rotate');
  await ask('Delete', {}, { within: row('retired') });
  t.equal((await admin.all('/api/v1/admin/signing-keys')).length, 1);
});

t.test('a folder that an admin has made public is browsed with no sign-in, and nothing else is', async (t) => {
  await put(`${R}/raw/public/tool.zip`, 'tool');
  const secret = await put(`${R}/raw/private/plan.txt`, 'plan');
  const visitor = await openBrowser(t, url);
  await visitor.page.goto(`${url}/console/#/repository?repository=releases`);
  await visitor.see('Sign in to Sluice');
  await ask('Add grant', { Repository: 'releases', 'Only beneath': 'public' }, { within: card('Public reading') });

  await visitor.page.goto(`${url}/console/`);
  await visitor.button('Browse what is public').click();
  await visitor.page.getByRole('link', { name: 'releases' }).click();
  await visitor.row('public/').waitFor();
  t.equal(await visitor.row('private').count(), 0);
  for (const name of ['public/', 'tool.zip']) await visitor.page.getByRole('link', { name }).click();
  await visitor.page.reload();
  const [saved] = await Promise.all([visitor.page.waitForEvent('download'), visitor.button('Download').click()]);
  t.equal(sha256(readFileSync(await saved.path())), sha256('tool'));
  t.notMatch(await visitor.page.locator('main').innerText(), /Bearer|not public/);
  t.same(await visitor.seriousViolations(), []);

  await visitor.visit('artifact', { repository: 'releases', id: secret.id });
  await visitor.button('Sign in to see it.').click();
  await visitor.button('Use an API key').click();
  await visitor.fill({ 'API key': cluster.token });
  await visitor.button('Sign in').click();
  await visitor.page.getByRole('heading', { name: 'plan.txt' }).waitFor();
  t.same(visitor.faults, []);
});

t.test('a repository lists the grants that reach it through a group or through *', async (t) => {
  const everywhere = await admin.principal([{ repository: '*', actions: ['read'] }]);
  const group = await admin.group([{ repository: 'releases', actions: ['upload'] }]);
  await visit('repository', { repository: 'releases', tab: 'settings' });
  for (const name of [everywhere.name, group]) await see(name, card('Who else reaches it'));
  t.equal(await button('Delete the repository').count(), 0, 'it is not empty');
});

t.test('a repository is created, and its file labelled and collected, by keyboard alone', async (t) => {
  const { keyboard } = page;
  async function tabTo(target) {
    await target.waitFor();
    for (let presses = 0; !(await target.evaluate((element) => element === document.activeElement)); presses++) {
      if (presses === 100) throw new Error(`Tab does not reach ${target}`);
      await keyboard.press('Tab');
    }
  }
  const press = (target, key = 'Enter') => tabTo(target).then(() => keyboard.press(key));
  await press(page.getByRole('link', { name: 'Repositories' }).first());
  await press(button('New repository'));
  await keyboard.type('typed\n');
  await page.getByRole('heading', { name: 'typed' }).waitFor();
  const [chooser] = await Promise.all([page.waitForEvent('filechooser'), press(page.getByLabel('choose files'))]);
  await chooser.setFiles({ name: 'file', mimeType: 'text/plain', buffer: Buffer.from('x') });
  await press(page.getByLabel('Select file'), 'Space');
  await press(button('Change labels'));
  await keyboard.type('keyed');
  await press(button('Change labels', dialog));
  await row('keyed').waitFor();
  expectSuccess(await admin.post('/api/v1/collections', { name: 'autumn' }));
  await press(button('Add to collection'));
  await see('You can add to autumn', dialog);
  await keyboard.type('autumn\n');
  await dialog.waitFor({ state: 'detached' });
  t.equal((await get('/api/v1/collections/autumn')).count, 1);
});

t.test('no script has failed', async (t) => t.same(faults, []));
