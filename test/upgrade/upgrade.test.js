// Fills an installation and a vault through the released program, and opens both with this checkout.
//
// To cover something new, add a case to a file in cases/. A case is a function that gets the running release
// (see startInstallation) and stores something through it. It tells `expect` what must stay the same, and may
// return a second function, `(t, head)`, which goes on with the same things after the upgrade. Each case works in
// repositories of its own.
import { rename } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { buildRelease } from '#ops/drills/release.js';
import { runningUrl } from '#ops/postgres/server.js';
import { emptyData } from '#test/backups.js';
import { eventually, launch } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { SLUICE } from '#test/serve.js';
import { run } from '../install/support.js';
import access from './cases/access.js';
import blobs from './cases/blobs.js';
import catalog from './cases/catalog.js';
import clientFiles from './cases/client-files.js';
import damage from './cases/damage.js';
import history from './cases/history.js';
import releases, { collected } from './cases/releases.js';
import { Expectations } from './expectations.js';
import { startInstallation, workstation } from './installation.js';
import { useEveryDayCommands } from './released-cli.js';

const program = join(await buildRelease(), 'dist/cli/sluice.cjs');
const [data, vault] = [scratchDirectory(), join(scratchDirectory(), 'vault')];
const backUp = ({ sluice }) => sluice.json(['backup', 'create', vault, '--data', data]);

const expect = new Expectations();
const sequels = new Map();

const released = await startInstallation(t, { program, data });
async function fill(cases) {
  for (const [title, store] of Object.entries(cases)) sequels.set(title, await store({ ...released, expect, t }));
}
await fill({ ...blobs, ...collected, ...catalog, ...releases, ...access, ...history, ...clientFiles });
await expect.record(released.api);
const releasedPoint = await backUp(released);
await fill(damage);
await released.stop();
await run(data, 'cp', '-Rp', 'postgres', 'postgres-released');

// Checkpoints, journals and profiles hold the server's URL, so the head takes over the port.
const { cwd, home } = released.sluice;
const head = await startInstallation(t, { data, listen: new URL(released.url).host, cwd, home });

async function isAllThere(t, { api }) {
  await t.test('every byte', (t) => expect.checkBytes(t, api));
  await t.test('every record', (t) => expect.checkAnswers(t, api));
}

async function isSound(t, { sluice }) {
  t.has(await sluice.json(['verify']), { state: 'clean' }, 'sluice verify finds no fault');
}

async function restore(t) {
  const data = await emptyData();
  const restored = await workstation().json(['backup', 'restore', vault, '--data', data]);
  return { restored, installation: await startInstallation(t, { data }) };
}

t.test('the head serves all that the release stored', (t) => isAllThere(t, head));

for (const [title, sequel] of sequels) if (sequel) t.test(title, (t) => sequel(t, head));

t.test('the upgraded installation is sound', (t) => isSound(t, head));

t.test('the copy from before the migration is one that the release runs on', async (t) => {
  const copy = scratchDirectory();
  await run(data, 'cp', '-Rp', 'blobs', 'admin.token', copy);
  await run(data, 'cp', '-Rp', 'postgres-before-migration-011', join(copy, 'postgres'));
  const again = await startInstallation(t, { program, data: copy });
  t.equal((await again.api.get('/api/v1/repositories')).status, 200);

  const SLUICE_DATABASE_URL = await runningUrl(join(copy, 'postgres'));
  const env = { SLUICE_DATABASE_URL, SLUICE_CLUSTER_SECRET: 'x'.repeat(16) };
  const control = launch(process.execPath, [SLUICE, 'control', '--listen', '127.0.0.1:0'], { env });
  t.teardown(control.stop);
  await eventually('a new control waits for the old one', () => /0\.1\.0 is running/.test(control.output.stderr));
  t.equal((await again.api.put('/api/v1/repositories/releases/raw/meanwhile', 'x')).status, 201);
  const backup = launch(process.execPath, [SLUICE, 'backup', 'schedule'], {
    env: { ...env, SLUICE_STORE: join(copy, 'blobs'), SLUICE_BACKUP_VAULT: scratchDirectory() },
  });
  await eventually('a new backup role waits too', () => /has migrated the database yet/.test(backup.output.stderr));
  await Promise.all([control.stop(), backup.stop()]);
  await again.stop();
});

t.test('the released command works against the head', (t) =>
  useEveryDayCommands(t, workstation(head.env, { program })),
);

t.test("the release's vault is sound, and restores", async (t) => {
  t.has(await head.sluice.json(['backup', 'verify', vault]), { sound: true });
  const { restored, installation } = await restore(t);
  t.has(restored, { point: releasedPoint.point, damagedBlobs: [] });
  await isAllThere(t, installation);
  await isSound(t, installation);
});

t.test("the head backs up into the release's vault, and copies only what is new", async (t) => {
  const raw = '/api/v1/repositories/releases/raw/after-the-upgrade';
  const { bytes } = await head.api.publishRandom(raw, 300_000);
  const point = await backUp(head);
  t.has(point, { missingBlobs: [] });
  t.ok(point.copiedBlobs > 0 && point.copiedBlobs <= point.blobs - releasedPoint.blobs, 'old blobs are not copied');
  const { items } = await head.sluice.json(['backup', 'list', vault]);
  t.same(items.map(({ point }) => point).sort(), [releasedPoint.point, point.point]);

  await head.sluice.json(['backup', 'remove', vault, releasedPoint.point, '--yes']);
  t.has(await head.sluice.json(['backup', 'verify', vault]), { sound: true }, 'it keeps the blobs that both share');
  const { restored, installation } = await restore(t);
  t.has(restored, { point: point.point, damagedBlobs: [] });
  t.ok((await installation.api.get(raw)).bytes.equals(bytes));
  await expect.checkBytes(t, installation.api);
  await isSound(t, installation);
});

t.test("a copy of the release's database is refused once the head has written, and costs no byte", async (t) => {
  const raw = '/api/v1/repositories/releases/raw/after-the-copy';
  const { bytes } = await head.api.publishRandom(raw, 300_000);
  await head.stop();
  const move = (from, to) => rename(join(data, from), join(data, to));
  await move('postgres', 'postgres-current');
  await move('postgres-released', 'postgres');
  const behind = launch(process.execPath, [SLUICE, 'serve', '--data', data, '--listen', '127.0.0.1:0']);
  t.teardown(behind.stop);
  await eventually('it says why it does not serve', () => /database is behind the store/.test(behind.output.stderr));
  await behind.stop();

  await move('postgres', 'postgres-released');
  await move('postgres-current', 'postgres');
  const installation = await startInstallation(t, { data });
  t.ok((await installation.api.get(raw)).bytes.equals(bytes));
  await isSound(t, installation);
});
