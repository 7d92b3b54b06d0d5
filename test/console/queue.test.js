import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { openBrowser } from '#test/browser.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const browser = await openBrowser(t, cluster.url);
const { page, faults, button, dialog, fill, see, row, visit, signIn, ask, confirm, tray, choose } = browser;
const many = (count, size) => Object.fromEntries(Array.from({ length: count }, (_, n) => [`f${n}`, randomBytes(size)]));
await signIn(cluster.token);

/** A gateway takes up a new cap only at its next renewal, and an upload could be over by then. */
async function limit(limits) {
  expectSuccess(await admin.patch('/api/v1/admin/limits', limits));
  if (!limits.uploadBytesPerSecond) return;
  const [{ id, sequence }] = await sql`select id, sequence from gateways order by seen_at desc limit 1`;
  const reports = () => sql`select from gateways where id = ${id} and sequence > ${Number(sequence) + 2}`;
  await eventually('the gateway has reported three more times', async () => (await reports()).length);
}

/** Opens a new repository, and leaves the tray empty at the end. */
async function begin(t, settings, tab = 'files') {
  const { R, name: repository } = await admin.repository(settings);
  await visit('repository', { repository, tab });
  t.teardown(async () => {
    await limit({ uploadBytesPerSecond: null, downloadBytesPerSecond: null });
    if (await tray.count())
      await tray
        .getByRole('button', { name: /^Clear/ })
        .last()
        .click();
    await tray.waitFor({ state: 'detached' });
  });
  const stored = async () =>
    Object.fromEntries((await admin.all(`${R}/assets`)).map((file) => [file.path, file.sha256]));
  return { R, repository, stored };
}

const hashesOf = (files) => Object.fromEntries(Object.entries(files).map(([name, bytes]) => [name, sha256(bytes)]));

t.test('after a reload the tray says which files are missing, and the same drop finishes them', async (t) => {
  const { stored } = await begin(t);
  const files = many(40, 100_000);
  await limit({ uploadBytesPerSecond: 500_000 });
  await choose(files);
  await eventually('ten are in', async () => Object.keys(await stored()).length >= 10);
  await page.reload();
  await see('Drop the same files', tray);
  const missing = await tray.locator('.name').allInnerTexts();
  const there = await stored();
  t.same(
    Object.keys(files).filter((name) => !there[name] && !missing.some((text) => text.endsWith(`/${name}`))),
    [],
  );
  await limit({ uploadBytesPerSecond: null });
  await choose(files);
  await see('40 of 40 done', tray);
  t.same(await stored(), hashesOf(files));
});

t.test('the queue waits out an outage, and can be paused, resumed and cancelled as a whole', async (t) => {
  const { stored } = await begin(t);
  const files = many(6, 1000);
  let refused = 0;
  page.on('requestfailed', (request) => request.method() === 'PUT' && refused++);
  await cluster.gateway.stop();
  await choose(files);
  await eventually("the SDK's own retries are spent", () => refused > 12);
  t.same((await tray.locator('.badge').allInnerTexts()).slice(2), Array(4).fill('queued'));
  await see('retrying', tray);
  await cluster.addGateway({}, new URL(cluster.url).host);
  await see('6 of 6 done', tray);
  t.same(await stored(), hashesOf(files));

  await limit({ uploadBytesPerSecond: 100_000 });
  await choose({ large: randomBytes(9 * MiB), larger: randomBytes(10 * MiB), last: 'x' });
  await see('sending', tray);
  await button('Pause all').click();
  await eventually('all are paused', async () => (await tray.getByText('paused').count()) === 3);
  await button('Resume all').click();
  await see('sending', tray);
  await ask('Cancel all');
  await see('6 of 6 done', tray);
  t.same([await stored(), (await sql`select from uploads where state <> 'cancelled'`).length], [hashesOf(files), 0]);
});

t.test(
  'large uploads show their bytes, leave the page its connections, and are the same in a second tab',
  async (t) => {
    const { repository, stored } = await begin(t);
    await limit({ uploadBytesPerSecond: 200_000 });
    const second = await browser.openTab();
    await second.signIn(cluster.token);
    const [sending, counts] = [new Set(), []];
    for (const each of [page, second.page]) {
      each.on('request', (request) => request.method() === 'PUT' && counts.push(sending.add(request).size));
      for (const end of ['requestfinished', 'requestfailed']) each.on(end, (request) => sending.delete(request));
    }
    const folder = scratchDirectory();
    const paths = ['a', 'b'].map((name) => join(folder, name));
    for (const path of paths) writeFileSync(path, randomBytes(100 * MiB));
    await choose(paths);
    await see(/sending [1-9][\d.]* [KM]iB of 100/, tray);
    t.equal((await sql`select from upload_parts`).length, 0, 'before any part is confirmed');

    await see('sending', second.tray);
    await second.visit('repository', { repository });
    await second.choose({ c: 'waits its turn' });
    await see('queued', tray);
    await second.visit('audit');
    await second.row('upload.created').first().waitFor();
    t.equal(Math.max(...counts), 2);

    await button('Pause', second.tray).last().click();
    await see('paused', tray);
    await see('1 of 3 done', tray);
    await button('Sign out').click();
    await see('Transfers are under way', dialog);
    await confirm('Cancel');
    await see('sending', tray);
    await second.ask('Cancel all');
    await see('1 of 1 done', tray);
    t.same([Object.keys(await stored()), second.faults], [['c'], []]);
    await second.page.close();
    await tray.waitFor({ state: 'detached' });
  },
);

t.test('a changed file can start over, and a mended package is taken', async (t) => {
  const { R, repository, stored } = await begin(t);
  const path = join(scratchDirectory(), 'image');
  await limit({ uploadBytesPerSecond: 200_000 });
  writeFileSync(path, randomBytes(9 * MiB));
  await choose(path);
  await see('sending', tray);
  await button('Pause').click();
  const changed = randomBytes(10 * MiB);
  writeFileSync(path, changed);
  await limit({ uploadBytesPerSecond: null });
  await button('Resume').click();
  await see('has changed or gone', tray);
  await choose(path, 'Choose the file again');
  await button('Start over').click();
  await see('1 of 1 done', tray);
  t.same(await stored(), { image: sha256(changed) });

  await visit('repository', { repository, tab: 'packages' });
  await choose({ 'app.upack': 'no archive' });
  await see('1 failed', tray);
  await choose({ 'app.upack': upack({ name: 'app', version: '1.0.0' }) }, 'Choose the file again');
  await see('2 of 2 done', tray);
  t.equal((await admin.all(`${R}/packages`)).length, 1);
});

t.test('an upload asks before it replaces other bytes, and again if those have changed', async (t) => {
  const { R, stored } = await begin(t);
  for (const name of ['same', 'other']) expectSuccess(await admin.put(`${R}/raw/${name}`, 'old'));
  await choose({ same: 'old', other: 'new' });
  await see('1 of 2 done, 1 waiting for your answer', tray);
  await see('This path holds a file of 3 B', tray);
  expectSuccess(await admin.put(`${R}/raw/other`, 'theirs'));
  await button('Replace').click();
  await see('This path holds a file of 6 B', tray);
  t.equal((await stored()).other, sha256('theirs'));
  await button('Replace').click();
  await see('2 of 2 done', tray);
  t.same(await stored(), hashesOf({ same: 'old', other: 'new' }));
});

t.test('a version is replaced only as it was shown, and a name that has come free needs no answer', async (t) => {
  const { R } = await begin(t, { allowVersionReplace: true }, 'packages');
  const made = (description) => upack({ name: 'app', version: '1.0.0', description });
  const publish = async (description) => expectSuccess(await admin.put(`${R}/packages/content`, made(description)));
  await publish('first');
  await choose({ 'same.upack': made('first') });
  await see('1 of 1 done', tray);
  await choose({ 'mine.upack': made('mine') });
  await see('This version exists', tray);
  const theirs = await publish('theirs, which is longer');
  await button('Replace').click();
  await see(`a package of ${theirs.size} B`, tray);
  expectSuccess(await admin.delete(`${R}/artifacts/${theirs.id}`));
  await button('Replace').click();
  await see('2 of 2 done', tray);
  t.equal(sha256((await admin.get(`${R}/packages/content?name=app`)).bytes), sha256(made('mine')));
});

t.test('of two tabs, the one where the file was dropped last holds the upload', async (t) => {
  const { R, repository, stored } = await begin(t);
  expectSuccess(await admin.put(`${R}/raw/file`, 'old'));
  await choose({ file: 'a draft' });
  const second = await browser.openTab();
  await second.signIn(cluster.token);
  await second.visit('repository', { repository });
  await second.button('Replace').waitFor();
  await second.choose({ file: 'the corrected text' });
  await see(/asking 0 B of 18 B/, tray);
  await button('Replace').click();
  await see('1 of 1 done', tray);
  t.same(await stored(), hashesOf({ file: 'the corrected text' }));
  await second.page.close();
  await tray.waitFor({ state: 'detached' });
});

t.test('labels that stored bytes did not take, and a cancel that came late, are told', async (t) => {
  const { R } = await begin(t);
  expectSuccess(await admin.put(`${R}/raw/file?label=old`, 'same'));
  await ask('Labels and metadata', { Labels: 'new' });
  await choose({ file: 'same' });
  await button('Set mine').click();
  await see('1 of 1 done', tray);
  t.same((await admin.get(`${R}/asset?path=file`)).body.labels, ['new']);

  await sql.begin(async (sql) => {
    await sql`select from installation for no key update`;
    await choose({ late: 'bytes' });
    await see('sending 5 B of 5 B', tray);
    await button('Cancel', tray).click();
    await see('may have been published', tray);
  });
  await button('Cancel', tray).click();
  await see('1 of 1 done', tray);
});

t.test('a folder is chosen, and gets the metadata that the schema requires', async (t) => {
  const { R } = await begin(t);
  expectSuccess(await admin.put(`${R}/schema`, { schema: { type: 'object', required: ['commit'] } }));
  const folder = join(scratchDirectory(), 'site');
  mkdirSync(join(folder, 'css'), { recursive: true });
  for (const name of ['index.html', 'css/main.css']) writeFileSync(join(folder, name), name);
  await choose(folder, 'choose a folder');
  await button('Upload', dialog).click();
  await see('Give a value for commit', dialog);
  await fill({ Labels: 'web', Metadata: '{"commit": "abc"}' }, dialog);
  await confirm('Upload');
  await see('2 of 2 done', tray);
  t.match(
    await admin.all(`${R}/inventory`),
    Array(2).fill({ artifact: { labels: ['web'], path: /^site\// }, metadata: { commit: 'abc' } }),
  );
});

t.test('a download that waits for a slot says so, and the tray leaves the selection in sight', async (t) => {
  const { R, repository } = await begin(t);
  for (const [name, bytes] of Object.entries(many(40, 10))) await admin.put(`${R}/raw/${name}`, bytes);
  await admin.publishRandom(`${R}/raw/a-large`, 24 * MiB);
  await cluster.limit(t, { maxDownloads: 1 });
  const other = await admin.principal([{ repository, actions: ['read'] }]);
  const blocking = await other.startDownload(`${R}/raw/a-large`);
  await page.reload();
  await row('a-large').getByRole('checkbox').check();
  await button('Download').click();
  await see('waiting', tray);
  const [bar, top] = [await page.locator('.selection').boundingBox(), (await tray.boundingBox()).y];
  t.ok(bar.y + bar.height <= top);
  blocking.destroy();
  await see('1 of 1 done', tray);
});

t.test('no script has failed', async (t) => t.same(faults, []));
