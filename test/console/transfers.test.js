import { createCipheriv, createHash, randomBytes } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { GiB, MiB } from '#shared/limits.js';
import { openBrowser } from '#test/browser.js';
import { startCluster } from '#test/cluster.js';
import { sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const { page, faults, button, see, visit, signIn, tray, choose } = await openBrowser(t, cluster.url);
page.setDefaultTimeout(240_000);
const R = '/api/v1/repositories/releases';
const requests = [];
page.on('request', (request) => requests.push(request));

async function hashOf(path) {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(path, { highWaterMark: MiB })) hash.update(chunk);
  return hash.digest('hex');
}

const file = join(scratchDirectory(), 'disk.img');
const noise = createCipheriv('aes-128-ctr', randomBytes(16), randomBytes(16));
await writeFile(
  file,
  (function* () {
    for (let size = 0; size < GiB; size += 8 * MiB) yield noise.update(Buffer.alloc(8 * MiB));
  })(),
);
const hash = await hashOf(file);
await signIn(cluster.token);

t.test(
  'an upload of 1 GiB is paused, resumed, cut by a reload, and finished with only its missing parts',
  async (t) => {
    const accepted = async () => (await sql`select index from upload_parts`).map(({ index }) => index);
    await visit('repository', { repository: 'releases' });
    await choose(file);
    await eventually('a part is in', async () => (await accepted()).length > 0);
    await button('Pause').click();
    await button('Resume').click();
    await eventually('more are in', async () => (await accepted()).length >= 6);
    await page.reload();
    await see('1 missing', tray);

    const before = await accepted();
    await tray
      .getByLabel('Choose the file again')
      .setInputFiles({ name: 'other', mimeType: 'text/plain', buffer: Buffer.from('x') });
    await see('is not the file that this upload began with', tray);
    requests.length = 0;
    await tray.getByLabel('Choose the file again').setInputFiles(file);
    await see('1 of 1 done', tray);
    const sent = requests.flatMap((request) => /\/parts\/(\d+)/.exec(request.url())?.slice(1).map(Number) ?? []);
    t.same([sent.length > 0, sent.filter((index) => before.includes(index))], [true, []]);
    t.equal((await admin.get(`${R}/asset?path=disk.img`)).body.sha256, hash);
    await button('Clear').click();
  },
);

t.test('a download of 1 GiB is cut by a reload, hidden from another user, and continued', async (t) => {
  await page.getByRole('link', { name: 'disk.img' }).click();
  await button('Download').click();
  await page.waitForFunction(() => document.querySelector('.tray progress')?.value > 0.1);
  await page.reload();
  await see('paused', tray);

  await signIn((await admin.principal([{ repository: 'releases', actions: ['list', 'read'] }])).token);
  await page.getByRole('link', { name: 'releases' }).waitFor();
  t.equal(await tray.count(), 0);

  await signIn(cluster.token);
  requests.length = 0;
  const saving = page.waitForEvent('download');
  await button('Resume').click();
  const saved = await saving;
  t.same([saved.suggestedFilename(), await hashOf(await saved.path())], ['disk.img', hash]);
  const { range } = requests.find((request) => request.url().endsWith('/content')).headers();
  t.ok(Number(/^bytes=(\d+)/.exec(range)?.[1]) >= 64 * MiB, range);
  await button('Clear').click();
  await tray.waitFor({ state: 'detached' });
});

t.test('wrong bytes are never saved', async (t) => {
  const { artifact } = await admin.publishRandom(`${R}/raw/rotten`, 2 * MiB);
  await page.route(`**/${artifact.id}/content`, async (route) =>
    route.fulfill({ response: await route.fetch(), body: Buffer.alloc(2 * MiB) }),
  );
  const downloads = [];
  page.on('download', (download) => downloads.push(download));
  await visit('artifact', { repository: 'releases', id: artifact.id });
  await button('Download').click();
  t.match(await tray.getByRole('alert').innerText(), /SHA-256/);
  t.same(downloads, []);
  await button('Cancel').click();
});

t.test('a staged copy is handed over again only if the server would still serve it', async (t) => {
  const { artifact } = await admin.publishRandom(`${R}/raw/withdrawn`, MiB);
  await signIn((await admin.principal([{ repository: 'releases', actions: ['list', 'read'] }])).token);
  await visit('artifact', { repository: 'releases', id: artifact.id });
  await Promise.all([page.waitForEvent('download').then((saved) => saved.path()), button('Download').click()]);
  await page.reload();
  await button('Download').waitFor();
  await admin.put(`${R}/artifacts/${artifact.id}/status`, { status: 'quarantined' });
  const downloads = [];
  page.on('download', (download) => downloads.push(download));
  await button('Download').click();
  t.match([await tray.getByRole('alert').innerText(), downloads.length], [/quarantined/, 0]);
  await signIn(cluster.token);
});

t.test('signing out removes the staged copies', async (t) => {
  const { artifact } = await admin.publishRandom(`${R}/raw/private`, MiB);
  const staged = () => page.evaluate(async () => Array.fromAsync((await navigator.storage.getDirectory()).keys()));
  await visit('artifact', { repository: 'releases', id: artifact.id });
  await Promise.all([page.waitForEvent('download').then((saved) => saved.path()), button('Download').click()]);
  t.ok((await staged()).includes('downloads-admin'));
  await button('Sign out').click();
  await button('Sign in').waitFor();
  t.notOk((await staged()).includes('downloads-admin'));
  await signIn(cluster.token);
});

t.test('a browser with no private file system downloads by token', async (t) => {
  const { artifact, bytes } = await admin.publishRandom(`${R}/raw/plain.bin`, 2 * MiB);
  await page.addInitScript(() => delete globalThis.FileSystemWritableFileStream);
  await page.reload();
  await visit('artifact', { repository: 'releases', id: artifact.id });
  const saving = page.waitForEvent('download');
  await button('Download').click();
  const saved = await saving;
  t.same([saved.url().includes('token='), await hashOf(await saved.path())], [true, sha256(bytes)]);
  await see('unchecked', tray);
});

t.test('no script has failed, broken the policy, or asked another site for anything', async (t) => t.same(faults, []));
