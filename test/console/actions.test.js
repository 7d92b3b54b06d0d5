import { createServer } from 'node:http';
import { once } from 'node:events';
import t from 'tap';
import { openBrowser } from '#test/browser.js';
import { releases } from '#test/builds.js';
import { jobBarrier, seedFiles } from '#test/bulk.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin } = cluster;
const browser = await openBrowser(t, cluster.url);
const { page, faults, button, dialog, fill, card, row, see, visit, signIn, ask, confirm } = browser;
const get = async (path) => expectSuccess(await admin.get(path));
const put = async (path, body) => expectSuccess(await admin.put(path, body));
await signIn(cluster.token);

/** Opens a dialog, lets someone else act, and submits it. Gives the refusal. */
async function overtaken(label, fields, meanwhile, within) {
  await button(label, within).click();
  await fill(fields, dialog);
  await meanwhile();
  await dialog.locator('button.primary').click();
  const refusal = await dialog.getByRole('alert').innerText();
  await dialog.locator('button.primary').waitFor({ state: 'detached' });
  await confirm('Close');
  return refusal;
}

t.test('a rollback that someone has overtaken changes nothing, and says what changed', async (t) => {
  const { repository, stage, status, quarantine } = await releases(admin, ['1.0.0', '1.1.0', '1.2.0']);
  for (const version of ['1.0.0', '1.1.0']) await stage(version);
  await visit('package', { repository, name: 'app' });
  t.match(await overtaken('Roll back', {}, () => stage('1.2.0')), 'It serves 1.2.0');
  await see('on prod', card('Versions').getByRole('row').filter({ hasText: '1.2.0' }));
  t.match(await overtaken('Roll back', {}, () => quarantine('1.1.0')), 'a rollback would leave 1.0.0');
  t.equal((await status()).stage.serves.version, '1.2.0');
});

t.test('an approval does not lift a quarantine that its user has not seen', async (t) => {
  const { repository, A, artifacts, quarantine } = await releases(admin, ['1.0.0']);
  await visit('artifact', { repository, id: artifacts['1.0.0'].id });
  t.match(await overtaken('Set status', { Status: 'approved' }, () => quarantine('1.0.0')), 'been quarantined since');
  t.equal((await get(A('1.0.0'))).status, 'quarantined');
  await see('quarantined', card('Release'));
  await ask('Set status', { Status: 'approved' });
  t.equal((await get(A('1.0.0'))).status, 'approved');
});

t.test('a skip drops only the event that was shown', async (t) => {
  const receiver = createServer((req, res) => res.writeHead(500).end());
  await once(receiver.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => receiver.close().closeAllConnections());
  const { R, name } = await admin.repository();
  const url = `http://127.0.0.1:${receiver.address().port}/`;
  const W = `/api/v1/webhooks/${expectSuccess(await admin.post('/api/v1/webhooks', { url, repositories: [name] })).id}`;
  const failing = () => eventually('an event fails', async () => (await get(W)).failure?.eventId);
  for (const path of ['a', 'b']) await put(`${R}/raw/${path}`, path);
  await failing();
  await visit('webhooks');
  let next;
  async function skip() {
    expectSuccess(await admin.post(`${W}/skip`));
    next = await failing();
  }
  t.match(await overtaken('Skip', {}, skip), 'Nothing was skipped');
  t.equal(await failing(), next);
  await admin.delete(W);
});

t.test('a restore and a move keep off a revision that came meanwhile, and an earlier one is marked', async (t) => {
  const { R, name: repository } = await admin.repository();
  await put(`${R}/raw/file`, 'one');
  await visit('artifact', { repository, id: (await put(`${R}/raw/file`, 'two')).id });
  await overtaken('Restore', {}, () => put(`${R}/raw/file`, 'three'));
  await see('This is an earlier revision');
  await page.getByRole('link', { name: 'a later one' }).click();
  let latest;
  await overtaken('Move', { 'New path': 'moved' }, async () => (latest = await put(`${R}/raw/file`, 'four')));
  t.equal((await admin.get(`${R}/raw/file`)).text, 'four');
  await visit('artifact', { repository, id: latest.id });
  await ask('Move', { 'New path': 'moved' });
  await page.getByRole('heading', { name: 'moved' }).waitFor();
  t.equal(await page.getByRole('alert').count(), 0);
});

t.test('only rows that are visibly selected are acted on', async (t) => {
  const { R, name: repository } = await admin.repository();
  for (const path of ['a', 'b', 'c', 'd', 'e']) await put(`${R}/raw/${path}?label=todo`, path);
  const labelled = async (label) =>
    (await get(`/api/v1/search?repository=${repository}&label=${encodeURIComponent(label)}`)).items
      .map(({ path }) => path)
      .sort();
  const select = (path, options) => page.getByLabel(`Select ${path}`, { exact: true }).click(options);
  await visit('search', { repository, label: 'todo' });
  await select('a');
  await ask('Change labels', { Remove: 'todo' });
  await see('4 found');
  await select('b');
  await ask('Change labels', { Add: 'late, but done' });
  t.same(await labelled('late, but done'), ['b']);

  await visit('repository', { repository });
  await select('b');
  await select('d', { modifiers: ['Shift'] });
  await see('3 selected');
  await put(`${R}/raw/c`, 'replaced');
  await ask('Change labels', { Add: 'range' });
  await see('2 selected');
  await button('Select all 5 shown').click();
  await see('5 selected');

  await visit('search');
  await fill({ Label: 'late, but done' });
  await ask('Save this search', { Name: 'late' });
  t.equal((await get('/api/v1/search?saved=late')).items.length, 1, 'what the form shows is saved');
  await button('Search').click();
  await see('1 found');
  await put(`${R}/raw/f?label=${encodeURIComponent('late, but done')}`, 'f');
  await button('Search').click();
  await see('2 found');
});

t.test('a preview of retention lists every candidate, and nothing is saved without a confirmation', async (t) => {
  const { R, name: repository } = await admin.repository();
  for (let revision = 1; revision <= 25; revision++) await put(`${R}/raw/file`, String(revision));
  await visit('repository', { repository, tab: 'settings' });
  async function preview(count) {
    await button('Edit and preview').click();
    await fill({ 'The last so many': count }, dialog.getByRole('group', { name: 'Revisions of files' }));
    await button('Preview').click();
  }
  await preview('0');
  await see('This must be at least 1', dialog.locator('.field'));
  await confirm('Cancel');
  await preview('1');
  await see('file, revision 24', dialog);
  t.equal(new Set(await dialog.locator('[data-column=Artifact]').allInnerTexts()).size, 24);
  t.same(await dialog.getByRole('button').allInnerTexts(), ['Cancel', 'Save these rules']);
  await confirm('Save these rules');
  await see('Keeps the last 1');
  await preview('');
  await see('keeps everything', dialog);
  t.same((await get(R)).retention, { revisions: { keepLast: 1 } });
  await confirm('Remove the rules');
  t.equal((await get(R)).retention, null);
});

t.test('a mistake is explained beside its field, and a dialog closes when the page changes', async (t) => {
  const problemOf = async (label) => {
    const field = dialog.getByLabel(label, { exact: true }).and(page.locator('[aria-invalid=true]'));
    return page.locator(`[id="${await field.getAttribute('aria-describedby')}"]`).innerText();
  };
  await visit('repositories');
  await ask('New repository', { Name: 'No Such Name!', Quota: 'plenty' }, { stays: true });
  t.match(await problemOf('Quota'), 'Give bytes');
  await fill({ Quota: '' }, dialog);
  await button('Create').click();
  t.match(await problemOf('Name'), /^This must/);
  t.same(await browser.seriousViolations(), []);
  await page.goBack();
  await dialog.waitFor({ state: 'detached' });
});

t.test('a second Enter and Back leave a secret on show, and a replaced key is marked', async (t) => {
  const { name } = await admin.principal([]);
  await visit('principal', { name });
  await button('Rotate').click();
  await button('Rotate', dialog).press('Enter');
  await see('Copy the key now', dialog);
  await page.keyboard.press('Enter');
  await page.goBack();
  await page.goForward();
  await confirm('Done');
  await row('replaced').waitFor();
  t.equal(await button('Rotate').count(), 1);
});

t.test("a group's grants reach a member who is signed in", async (t) => {
  const { R, name: repository } = await admin.repository();
  await put(`${R}/raw/shared.txt`, 'x');
  const member = await admin.principal([{ repository, actions: ['read'] }]);
  const theirs = await openBrowser(t, cluster.url);
  await theirs.signIn(member.token);
  await theirs.visit('repository', { repository });
  await theirs.see('do not let you list');

  await visit('groups');
  await ask('New group', { Name: 'testers' });
  await ask('Add grant', { Repository: repository });
  await row(repository).waitFor();
  await ask('Add grant', { Repository: repository }, { stays: true });
  await see('has this grant already', dialog);
  await confirm('Cancel');
  await ask('Add member', { Principal: member.name });
  await theirs.row('shared.txt').waitFor();
  t.same(await browser.seriousViolations(), []);
});

t.test('an earlier revision is marked in a search, and each deletion is one row', async (t) => {
  const { R, name: repository } = await admin.repository();
  const first = await put(`${R}/raw/file?label=${repository}`, 'one');
  for (const text of ['two', 'three']) await put(`${R}/raw/file`, text);
  await visit('search', { label: repository });
  await see('earlier revision', row('file'));

  await seedFiles(cluster, repository, 'docs/', { files: 130 });
  for (const path of [`artifacts/${first.id}`, 'asset?path=file']) expectSuccess(await admin.delete(`${R}/${path}`));
  await visit('repository', { repository, prefix: 'docs/' });
  await ask('Delete folder');
  await visit('repository', { repository, tab: 'deleted' });
  t.same(await page.locator('[data-column=Name]').allInnerTexts(), [
    'docs/',
    'file, revision 3 and 1 before it',
    'file, revision 1',
  ]);
  await page.getByRole('link', { name: 'docs/' }).click();
  await ask('Undelete', {}, { within: row('docs/00130') });
  await put(`${R}/raw/docs/00001`, 'anew');
  await page.getByRole('link', { name: 'deleted' }).click();
  await ask('Undelete', {}, { within: row('129 revisions'), stays: true });
  await confirm('Undelete the others');
  await ask('Undelete', {}, { within: row('revision 3') });
  t.same(
    [(await admin.all(`${R}/assets?prefix=docs/`)).length, (await admin.get(`${R}/raw/file`)).text],
    [130, 'three'],
  );
});

t.test('a dialog can be cancelled while it saves, and says what has really happened', async (t) => {
  const { R, name: repository } = await admin.repository();
  await seedFiles(cluster, repository, 'big/', { files: 600 });
  const barrier = await jobBarrier(cluster.sql);
  await barrier.at(1);
  await visit('repository', { repository, prefix: 'big/' });
  await ask('Delete folder', {}, { stays: true });
  await see('250 of 600 done', dialog);
  await button('Cancel', dialog).click();
  await see('cancelled after 250 of 600', dialog);
  await confirm('Done');
  await barrier.lift();
  t.equal((await admin.all(`${R}/assets?prefix=big/`, 1000)).length, 350);

  await visit('collections');
  await cluster.sql.begin(async (sql) => {
    await sql`select from installation for no key update`;
    await ask('New collection', { Name: 'slow' }, { stays: true });
    await page.keyboard.press('Escape');
    await see('may still make the change', dialog);
  });
  await see('The change was made', dialog);
  await confirm('Done');
  await row('slow').waitFor();
});

t.test("of two admins who edit one object, the second is shown the first one's edit", async (t) => {
  const { name } = await admin.principal([]);
  const colleague = await openBrowser(t, cluster.url);
  await colleague.signIn((await admin.principal([], { admin: true })).token);
  for (const each of [browser, colleague]) await each.visit('principal', { name });
  await button('Edit', card('Limits')).click();
  await fill({ 'Downloads at once': '3' }, dialog);
  await colleague.ask('Edit', { Quota: '5 GiB' }, { within: colleague.card('Limits') });
  await button('Save', dialog).click();
  await see(/Quota is now\s*5 ?GiB/, dialog);
  t.notMatch(await dialog.innerText(), 'If-Match');
  t.same(await browser.seriousViolations(), []);
  await confirm('Close');
  await ask('Edit', { 'Downloads at once': '3' }, { within: card('Limits') });
  t.has(await get(`/api/v1/principals/${name}`), { maxDownloads: 3, quotaBytes: String(5 * 2 ** 30) });
});

t.test('a promotion over other bytes, and deleting what a stage serves, are said first', async (t) => {
  const [source, target] = [await admin.repository(), await admin.repository()];
  await put(`${target.R}/raw/file`, 'old');
  await visit('artifact', { repository: source.name, id: (await put(`${source.R}/raw/file`, 'new')).id });
  await ask('Promote', { 'To the repository': target.name }, { stays: true });
  await see('has other bytes under this name', dialog);
  await put(`${target.R}/raw/file`, 'theirs');
  await button('Replace', dialog).click();
  await confirm('Close');
  t.equal((await admin.get(`${target.R}/raw/file`)).text, 'theirs');

  const { repository, artifacts, stage, status } = await releases(admin, ['1.0.0', '1.1.0']);
  for (const version of ['1.0.0', '1.1.0']) await stage(version);
  await visit('repository', { repository });
  await page.getByRole('link', { name: 'app' }).click();
  await see(`sluice fetch --stage prod ${repository} app`);
  await visit('artifact', { repository, id: artifacts['1.1.0'].id });
  await button('Delete').click();
  await see('This version is served by prod', dialog);
  await button('Delete', dialog).click();
  await see('would then serve 1.0.0', dialog);
  t.equal((await status()).stage.serves.version, '1.1.0');
  await confirm('Delete by force');
  t.equal((await status()).stage.serves.version, '1.0.0');
});

t.test('no script has failed', async (t) => t.same(faults, []));
