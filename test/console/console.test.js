import { once } from 'node:events';
import { createServer } from 'node:http';
import t from 'tap';
import { openBrowser } from '#test/browser.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { upack } from '#test/zip.js';

const site = createServer((req, res) => res.setHeader('content-type', 'text/html').end('<title>Another site</title>'));
await once(site.listen(0, '127.0.0.1'), 'listening');
t.teardown(() => site.close().closeAllConnections());
const other = `http://127.0.0.1:${site.address().port}`;

const cluster = await startCluster(t, { SLUICE_ALLOWED_ORIGINS: other, SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin } = cluster;
const { page, faults, button, dialog, fill, card, row, see, visit, signIn, ask, confirm, seriousViolations, tray } =
  await openBrowser(t, cluster.url);
const R = '/api/v1/repositories/releases';
const repository = 'releases';
const put = async (path, body) => expectSuccess(await admin.put(path, body));
const get = async (path) => expectSuccess(await admin.get(path));
const done = () => button('Done').click();

t.test(
  'a wrong key is refused with its request id, and the first run leads to a first upload by drag and drop',
  async (t) => {
    await page.goto(cluster.url);
    await button('Use an API key').click();
    await fill({ 'API key': 'sluice_wrong' });
    await button('Sign in').click();
    t.match(await page.getByRole('alert').innerText(), /Request [\da-f-]{36}/);
    t.same(await seriousViolations(), []);

    await signIn(cluster.token);
    await see('Upload your first file');
    const dataTransfer = await page.evaluateHandle(() => {
      const transfer = new DataTransfer();
      transfer.items.add(new File(['hello'], 'first.txt'));
      return transfer;
    });
    await page.locator('.drop').dispatchEvent('drop', { dataTransfer });
    await row('first.txt').waitFor();
    t.equal((await admin.get(`${R}/raw/first.txt`)).text, 'hello');
  },
);

const shop = { group: 'web', name: 'shop' };
let artifact;

t.test('search filters, keeps its place in the address, is saved, and labels and collects in bulk', async (t) => {
  await put(`${R}/packages/content?label=linux`, upack({ ...shop, version: '1.0.0' }));
  artifact = await put(
    `${R}/packages/content?label=arm`,
    upack({ ...shop, version: '1.1.0', dependencies: ['web/ui:^2'] }),
  );
  await visit('search');
  await fill({ Words: 'shop' });
  await page.keyboard.press('Enter');
  await see('2 found');
  for (const version of ['1.0.0', '1.1.0']) await page.getByLabel(`Select web/shop@${version}`).check();
  await ask('Change labels', { Add: 'tested' });
  await ask('Add to collection', { Collection: 'spring' });
  t.equal((await get('/api/v1/search?label=tested')).items.length, 2);
  t.equal((await get('/api/v1/collections/spring')).count, 2);

  await page.getByRole('link', { name: 'linux · 1' }).click();
  await page.reload();
  await see('1 found');
  await ask('Save this search', { Name: 'linux-shop' });
  t.same(
    (await get('/api/v1/search?saved=linux-shop')).items.map(({ version }) => version),
    ['1.0.0'],
  );
});

t.test("an edit never replaces someone else's before the user has seen it", async (t) => {
  const A = `${R}/artifacts/${artifact.id}/properties`;
  const colleague = await admin.principal([{ repository, actions: ['list', 'annotate'] }]);
  await visit('artifact', { repository, id: artifact.id });
  await button('Edit', card('Properties')).click();
  await fill({ Labels: 'mine' }, dialog);
  for (const label of ['theirs', 'theirs-again']) {
    expectSuccess(await colleague.patch(A, { labels: [label] }));
    await button('Save').click();
    await see(new RegExp(`${colleague.name} changed these properties.*Labels: ${label}\\s`, 's'), dialog);
    t.same((await get(A)).labels, [label]);
  }
  t.same(await seriousViolations(), []);
  await button('Save').click();
  await see('mine', card('Properties'));
  t.same((await get(A)).labels, ['mine']);
});

t.test('a version is approved, staged, promoted, and fetched with a token', async (t) => {
  await admin.post('/api/v1/repositories', { name: 'production' });
  await ask('Set status', { Status: 'approved' });
  await ask('Stage', { Stage: 'canary' }, { stays: true });
  await see('canary serves nothing', dialog);
  await confirm('Stage');
  await ask('Promote', { 'To the repository': 'production' }, { stays: true });
  await see('It is now in production');
  await done();
  t.has(await get('/api/v1/repositories/production/packages/resolve?group=web&name=shop'), {
    sha256: artifact.sha256,
    status: 'approved',
  });
  t.equal((await get(`${R}/packages/resolve?group=web&name=shop&stage=canary`)).id, artifact.id);

  await ask('Transfer token', {}, { stays: true });
  const token = await dialog.locator('code').first().innerText();
  await done();
  t.equal((await admin.as(token).get(`${R}/artifacts/${artifact.id}/content`)).status, 200);
});

t.test('a rollback takes out the version that the stage serves, beneath a quarantined one', async (t) => {
  const ids = [];
  for (const version of ['1.0.0', '2.0.0', '3.0.0']) {
    ids.push((await put(`${R}/packages/content`, upack({ name: 'agent', version }))).id);
    await put(`${R}/artifacts/${ids.at(-1)}/stages/live`);
  }
  await put(`${R}/artifacts/${ids[2]}/status`, { status: 'quarantined' });
  await visit('package', { repository, name: 'agent' });
  await button('Roll back').click();
  await see('takes 2.0.0 out of the stage, so that its agents get 1.0.0', dialog);
  await button('Roll back', dialog).click();
  await dialog.waitFor({ state: 'detached' });
  t.equal((await get(`${R}/packages/resolve?name=agent&stage=live`)).id, ids[0]);
});

t.test('a revision is restored, and a file deleted and brought back', async (t) => {
  const { id } = await put(`${R}/raw/first.txt`, 'changed');
  await visit('artifact', { repository, id });
  await ask('Restore');
  await see('--revision 3');
  await button('Delete').waitFor();
  await put(`${R}/raw/first.txt`, 'unseen');
  await ask('Delete', {}, { stays: true });
  await dialog.getByRole('alert').waitFor();
  t.equal((await admin.get(`${R}/raw/first.txt`)).text, 'unseen', 'bytes that the user has not seen stay');
  await page.keyboard.press('Escape');
  await visit('artifact', { repository, id: (await get(`${R}/asset?path=first.txt`)).id });
  await ask('Delete');
  t.equal((await admin.get(`${R}/raw/first.txt`)).status, 404);
  await visit('repository', { repository, tab: 'deleted' });
  await ask('Undelete', {}, { within: row('first.txt').first() });
  t.equal((await admin.get(`${R}/raw/first.txt`)).status, 200);
});

t.test('markup in a name, a label, metadata and a description stays text', async (t) => {
  const markup = `<img src=x onerror=alert(1)>'$(id)`;
  const query = new URLSearchParams({ label: markup, metadata: JSON.stringify({ [markup]: markup }) });
  const file = await put(`${R}/raw/${encodeURIComponent(markup)}?${query}`, 'x');
  const description = `**bold** ${markup} <script>alert(1)</script> [click](javascript:alert(1)) ![spy](${other}/spy.png)`;
  const described = await put(
    `${R}/packages/content`,
    upack({ name: 'marked', version: '1.0.0', title: markup, description }),
  );
  for (const [name, params] of [
    ['repository', {}],
    ['artifact', { id: described.id }],
    ['artifact', { id: file.id }],
  ]) {
    await visit(name, { repository, ...params });
    await see(markup);
    t.equal(await page.locator('body :is(img, script, [href^=javascript])').count(), 0);
    if (params.id === described.id) t.equal(await page.locator('.markdown strong').innerText(), 'bold');
  }
  await see(`sluice get 'releases/<img src=x onerror=alert(1)>'\\''$(id)'`);
});

t.test('a key is created, works, and is revoked', async (t) => {
  await visit('principals');
  await ask('New principal', { Name: 'reader', Kind: 'user' });
  await ask('Add grant', { Repository: repository });
  await ask('New key', { Name: 'laptop' }, { stays: true });
  const key = admin.as(await dialog.locator('code').innerText());
  await done();
  t.equal((await key.get(`${R}/raw/first.txt`)).status, 200);
  await ask('Revoke', {}, { within: row('laptop') });
  t.equal(outcome(await key.get(`${R}/raw/first.txt`)), '401 credential_invalid');
});

t.test('limits, a schema, retention, a webhook and an import are set from their pages', async (t) => {
  await visit('limits');
  await ask('Edit', { Downloads: '100 Mb' }, { within: card('Bandwidth caps'), stays: true });
  await see('may mean bits', dialog);
  await page.keyboard.press('Escape');
  await ask('Edit', { Downloads: '1.5 GB/s' }, { within: card('Bandwidth caps') });
  t.has(await get('/api/v1/admin/limits'), { downloadBytesPerSecond: '1500000000', uploadBytesPerSecond: null });

  await visit('repository', { repository, tab: 'settings' });
  await ask(
    'Edit',
    { 'Searched fields': 'commit', 'JSON Schema': '{"type":"object","properties":{"commit":{"type":"string"}}}' },
    { within: card('Metadata schema') },
  );
  t.same((await get(`${R}/schema`)).indexed, ['commit']);
  await button('Edit and preview').click();
  await fill({ 'The last so many': '1' }, dialog.getByRole('group', { name: 'Stable versions' }));
  await button('Preview').click();
  await see('web/shop@1.0.0', dialog);
  t.equal((await get(R)).retention, null);
  await button('Save these rules').click();
  await dialog.waitFor({ state: 'detached' });
  t.same((await get(R)).retention, { versions: { keepLast: 1 } });
  await admin.patch(R, { retention: null });

  await visit('webhooks');
  await ask('New webhook', { URL: `${other}/hook` }, { stays: true });
  await see('whsec_', dialog);
  await done();
  await visit('imports');
  await ask('Import URLs', { Repository: repository, URLs: `${other}/pages/a%20b.html\n` });
  await row('added').waitFor();
  t.equal((await admin.get(`${R}/raw/pages/a%20b.html`)).status, 200);
});

t.test('the monitor shows a transfer by its class and principal, and pauses and cancels it', async (t) => {
  await admin.publishRandom(`${R}/raw/large`, 24 * 2 ** 20);
  await cluster.limit(t, { downloadBytesPerSecond: 200_000 });
  const ci = await admin.principal([{ repository, actions: ['read'] }], { class: 'ci' });
  const transfer = expectSuccess(await ci.post('/api/v1/transfers', { action: 'download', repository, path: 'large' }));
  (await admin.as(transfer.token).startDownload(transfer.url)).on('error', () => undefined);
  await visit('monitor');
  await see(ci.name, card('By principal'));
  await see('Cap: 195.3 KiB/s', card('By class'));
  await ask('Pause', {}, { within: row(ci.name) });
  t.equal((await get(transfer.statusUrl)).state, 'paused');
  await button('Resume', row(ci.name)).waitFor();
  await ask('Cancel', {}, { within: row(ci.name) });
  await eventually('it is cancelled', async () => (await get(transfer.statusUrl)).state === 'cancelled');
});

t.test('a download that an admin cancels ends, and the tray says why', async (t) => {
  await cluster.limit(t, { downloadBytesPerSecond: 200_000 });
  await visit('artifact', { repository, id: (await get(`${R}/asset?path=large`)).id });
  await button('Download').click();
  const [{ id }] = await eventually('it is shown', async () => {
    const items = (await admin.all('/api/v1/admin/transfers')).filter(({ kind }) => kind === 'request');
    return items.length > 0 && items;
  });
  expectSuccess(await admin.delete(`/api/v1/admin/transfers/${id}`));
  t.match(await tray.getByRole('alert').innerText(), 'An admin cancelled');
  await button('Cancel', tray).click();
});

t.test('no page has a serious violation in either theme, or is wider than a phone', async (t) => {
  await put(`${R}/raw/${'long-name'.repeat(9)}?label=${'x'.repeat(100)}`, 'x');
  const pages = [
    ...[
      'overview',
      'sites',
      'groups',
      'sign-in',
      'client',
      'repositories',
      'search',
      'collections',
      'monitor',
      'principals',
      'account',
      'limits',
      'webhooks',
      'backups',
      'imports',
      'audit',
    ].map((name) => [name]),
    ...['files', 'packages', 'releases', 'deleted', 'settings'].map((tab) => ['repository', { repository, tab }]),
    ['package', { repository, ...shop }],
    ['artifact', { repository, id: artifact.id }],
    ['stage', { repository, ...shop, stage: 'canary' }],
    ['contents', { repository, id: artifact.id }],
    ['collection', { name: 'spring' }],
  ];
  for (const [colorScheme, width] of [
    ['dark', 380],
    ['light', 1360],
  ]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 860 });
    for (const [name, params] of pages) {
      await visit(name, params);
      const seen = [
        await seriousViolations(),
        await page.getByRole('alert').count(),
        await page.evaluate(() =>
          [document.documentElement, ...document.querySelectorAll('.table')].every(
            (box) => box.scrollWidth <= box.clientWidth,
          ),
        ),
      ];
      t.same(seen, [[], 0, true], `${name}, ${colorScheme}`);
    }
  }
});

t.test('a user signs in by password, is offered only what it may do, and signs out for good', async (t) => {
  const password = 'correct horse battery';
  await visit('principal', { name: 'reader' });
  await ask('Set password', { 'New password': password, 'Once more': password }, { stays: true });
  await done();
  await button('Sign out').click();
  await fill({ Name: 'reader', Password: password });
  await button('Sign in').click();
  await button('Sign out').waitFor();
  await visit('artifact', { repository, id: artifact.id });
  t.same(await page.locator('main button:not([aria-label])').allInnerTexts(), [
    'Add to collection',
    'Download',
    'Transfer token',
  ]);
  t.same(await page.locator('header nav a').allInnerTexts(), [
    'Repositories',
    'Search',
    'Collections',
    'Get the client',
    'My account',
  ]);

  const token = await page.evaluate(() => sessionStorage.getItem('sluice.token'));
  await button('Sign out').click();
  await button('Sign in').waitFor();
  t.equal((await admin.as(token).get('/api/v1/auth/me')).status, 401);
});

t.test('a page of a listed origin can use the API, and one of another cannot', async (t) => {
  const fetchFrom = async (origin) => {
    const tab = await page.context().newPage();
    await tab.goto(origin);
    return tab.evaluate(
      ([url, token]) =>
        fetch(url, {
          method: 'PUT',
          body: 'x',
          headers: { authorization: `Bearer ${token}`, 'if-none-match': '*' },
        }).then(
          ({ status, headers }) => [status, headers.has('x-artifact-id')],
          () => 'blocked',
        ),
      [`${cluster.url}${R}/raw/from-afar`, cluster.token],
    );
  };
  t.equal(await fetchFrom(other.replace('127.0.0.1', 'localhost')), 'blocked');
  t.same(await fetchFrom(other), [201, true]);
});

t.test('no script has failed, broken the policy, or asked another site for anything', async (t) => t.same(faults, []));
