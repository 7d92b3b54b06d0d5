import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { MiB } from '#shared/limits.js';
import { shell } from './cli.js';
import { startCluster } from './cluster.js';
import { Client, expectSuccess, outcome, sha256 } from './http.js';
import { copyEmptyCluster } from './postgres.js';
import { eventually } from './processes.js';
import { scratchDirectory } from './scratch.js';
import { startServe } from './serve.js';
import { openSession } from './sessions.js';
import { upack } from './zip.js';

export const R = '/api/v1/repositories/releases';

/** A data directory with a PostgreSQL cluster and nothing in it. */
export async function emptyData() {
  const data = scratchDirectory();
  await copyEmptyCluster(join(data, 'postgres'));
  return data;
}

/** The paths of the artifacts whose bytes do not have their hash, and how many there are in all. */
export async function checkEvery(admin) {
  const items = await admin.all(`${R}/inventory`);
  const wrong = [];
  for (const { artifact } of items)
    if (sha256((await admin.get(`${R}/artifacts/${artifact.id}/content`)).bytes) !== artifact.sha256)
      wrong.push(artifact.path);
  return { wrong, paths: items.map(({ artifact }) => artifact.path ?? artifact.name).sort() };
}

/** The whole round, for a vault wherever `vault` and `env` put it. */
export function backupRound(t, vault, env = {}) {
  t.test(
    'a backup among uploads, deletions and a collection, killed and continued, restores with the original gone',
    async (t) => {
      let data, agent, cursor, session, transfer, before, parted;
      await t.test('the original', async (t) => {
        const cluster = await startCluster(t, env);
        const { admin, sql } = cluster;
        const sluice = shell({ ...cluster.env });
        agent = await admin.principal([{ repository: 'releases', actions: ['read'] }]);
        for (let n = 0; n < 12; n++) await admin.publishRandom(`${R}/raw/old/${n}`, n * 300_000);
        await admin.put(`${R}/packages/content?label=kept`, upack({ name: 'app', version: '1.0.0' }));
        parted = await (await openSession(admin, R, randomBytes(3 * MiB + 1))).sendAll();
        await parted.complete();
        session = await openSession(admin, R, randomBytes(2 * MiB));
        await session.send(0);
        transfer = expectSuccess(
          await admin.post('/api/v1/transfers', { action: 'download', repository: 'releases', path: 'old/1' }),
        );

        const killed = sluice.start(['backup', 'create', vault, '--rate', '2MB/s']);
        await eventually(
          'it has copied some',
          async () => (await sql`select from backups where copied_bytes > 0`).length > 0,
        );
        t.match(await sluice.run(['backup', 'create', vault]), { status: 5, stderr: /is writing to this vault/ });
        killed.child.kill('SIGKILL');
        await killed.done;
        t.match(await sluice.run(['backup', 'verify', vault]), { status: 3, stderr: /no complete backup/ });

        before = (await checkEvery(admin)).paths;
        const continued = sluice.json(['backup', 'create', vault, '--rate', '5MB/s']);
        await eventually('its snapshot has begun', async () => {
          const [{ runs }] = await sql`select count(*)::int as runs from backups`;
          return (
            runs === 2 &&
            (await sql`select from pg_stat_activity where application_name = 'sluice backup'`).length === 0 &&
            (await sql`select from backups where state = 'running' and started_at < now() - interval '1 s'`).length > 0
          );
        });
        await admin.delete(`${R}/assets?prefix=old/`);
        await admin.publishRandom(`${R}/raw/late`, 10);
        t.has(await cluster.collect(), { artifacts: 12, blobs: 0 }, 'the collector spares their bytes');
        cursor = (await admin.get('/api/v1/events?from=end')).body.next;
        const first = await continued;
        t.has(first, { blobs: 14, missingBlobs: [] });
        t.has(await cluster.collect(), { blobs: 12 }, 'and takes them afterwards');

        t.has(await sluice.json(['backup', 'create', vault]), { blobs: 3, copiedBlobs: 1, copiedBytes: '10' });
        t.same(
          (await admin.all('/api/v1/admin/backups')).map(({ state }) => state),
          ['complete', 'complete', 'failed'],
        );
        t.match((await admin.get('/metrics')).text, /^sluice_cluster_backup_age_seconds \d/m);
        t.has(await sluice.json(['backup', 'verify', vault]), { sound: true });
        await cluster.objects.remove(await cluster.storedKeys());

        data = await emptyData();
        const restoring = shell({ ...env, SLUICE_STORE: '' });
        const restore = ['backup', 'restore', vault, '--data', data];
        const cut = restoring.start([...restore, '--point', first.point, '--rate', '2MB/s']);
        await eventually('the restore has begun', () => existsSync(join(data, 'blobs/sluice-restore.json')));
        cut.child.kill('SIGKILL');
        await cut.done;
        await t.rejects(startServe({ data }), /restore into .* has not ended/);
        t.has(await restoring.json(restore), { point: first.point, damagedBlobs: [] });
        t.match(await restoring.run(restore), { status: 5, stderr: /holds data/ });
      });

      const serve = await startServe({ data });
      t.teardown(serve.stop);
      const admin = new Client(serve.url, serve.token);
      t.same(await checkEvery(admin), { wrong: [], paths: before });
      t.equal((await agent.via(serve.url).get(parted.raw)).status, 200, 'keys still work');
      t.equal((await admin.get(session.U)).body.state, 'cancelled');
      t.equal((await admin.as(transfer.token).get(`${R}/raw/old/1`)).status, 401);
      t.equal(outcome(await admin.get(`/api/v1/events?after=${cursor}`)), '410 cursor_expired');
      t.equal((await admin.get('/api/v1/search?label=kept')).body.items[0].name, 'app');
      t.equal((await admin.put(`${R}/raw/new`, 'new')).status, 201);
      t.has(await shell({ SLUICE_BASE_URL: serve.url, SLUICE_TOKEN: serve.token }).json(['verify']), {
        state: 'clean',
      });
    },
  );
}
