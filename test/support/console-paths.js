import { randomBytes } from 'node:crypto';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { MiB } from '#shared/limits.js';
import { build } from './builds.js';
import { expectSuccess, sha256 } from './http.js';
import { eventually } from './processes.js';
import { scratchDirectory } from './scratch.js';

/** What most users do in the console: upload, download, stage, roll back, delete and undelete. */
export async function walkMainPaths(t, browser, { admin, token }, { downloadNote = 'verified' } = {}) {
  const { page, faults, button, row, see, visit, signIn, ask, confirm, tray, choose, downloadsPath } = browser;
  const R = '/api/v1/repositories/walked';
  const folder = scratchDirectory();
  const onDisk = (files) =>
    Object.entries(files).map(([name, bytes]) => {
      writeFileSync(join(folder, name), bytes);
      return join(folder, name);
    });
  const large = randomBytes(40 * MiB);
  await signIn(token);
  await visit('repositories');
  await ask('New repository', { Name: 'walked' });
  await page.getByRole('heading', { name: 'walked' }).waitFor();
  await choose(onDisk({ 'small ü.txt': 'small', 'large.bin': large }));
  await see('2 of 2 done', tray);
  t.equal((await admin.get(`${R}/raw/${encodeURIComponent('small ü.txt')}`)).text, 'small');
  await button('Clear all that are done').click();

  await page.getByRole('link', { name: 'large.bin' }).click();
  await button('Download').click();
  // Firefox tells its driver nothing of a Blob's download.
  const saved = await eventually('it is saved', () =>
    readdirSync(downloadsPath)
      .map((name) => join(downloadsPath, name))
      .find((path) => !/\.(part|crdownload)$/.test(path) && statSync(path).size === large.length),
  );
  t.equal(sha256(readFileSync(saved)), sha256(large));
  await see(downloadNote, tray);
  await ask('Delete');
  await page.getByRole('link', { name: 'deleted' }).click();
  await ask('Undelete');
  t.equal(sha256((await admin.get(`${R}/raw/large.bin`)).bytes), sha256(large));

  await page.getByRole('link', { name: 'packages' }).click();
  await see('There are no packages');
  await choose(onDisk({ '1.upack': build('1.0.0'), '2.upack': build('2.0.0') }));
  await row('2.0.0').waitFor();
  await see('3 of 3 done', tray);
  for (const version of ['1.0.0', '2.0.0']) {
    await visit('package', { repository: 'walked', name: 'app' });
    await browser.card('Versions').getByRole('link', { name: version }).click();
    await ask('Stage', { Stage: 'prod' }, { stays: true });
    await confirm('Stage');
  }
  await visit('stage', { repository: 'walked', name: 'app', stage: 'prod' });
  await ask('Roll back');
  t.equal(expectSuccess(await admin.get(`${R}/packages/resolve?name=app&stage=prod`)).version, '1.0.0');
  await button('Sign out').click();
  await button('Sign in').waitFor();
  t.same(faults, []);
}
