import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { openSession } from '#test/sessions.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const { R } = await admin.repository();

const at = ({ repository, id }) => `/api/v1/repositories/${repository}/artifacts/${id}`;
const usage = async () => (await admin.get('/api/v1/admin/usage')).body;
const eventsOf = async ({ id }) =>
  (await admin.all('/api/v1/events')).filter((event) => event.artifactId === id).map(({ type }) => type);

t.test('what is deleted can come back until the grace period ends, and its space returns after', async (t) => {
  const { body: artifact } = await (await (await openSession(admin, R, randomBytes(2 * MiB))).sendAll()).complete();
  await admin.delete(at(artifact));
  t.has(await usage(), { liveBytes: '0', reclaimableBytes: String(2 * MiB) });
  t.has((await admin.post('/api/v1/admin/gc')).body, { artifacts: 0, done: true });
  t.equal((await admin.post(`${at(artifact)}/undelete`)).status, 200);
  t.has((await admin.get(`${R}/usage`)).body, { liveBytes: String(2 * MiB), reclaimableBytes: '0' });

  await admin.delete(at(artifact));
  t.same(await cluster.collect(), { artifacts: 1, blobs: 1, bytes: String(2 * MiB), done: true });
  t.has(await usage(), { reservedBytes: '0', reclaimableBytes: '0' });
  t.ok(await cluster.isTidy());
  t.equal(outcome(await admin.post(`${at(artifact)}/undelete`)), '404 artifact_not_found');
});

t.test('a promoted artifact reads after its original is deleted and collected', async (t) => {
  const { artifact, bytes } = await admin.publishRandom(`${R}/raw/shared`, MiB);
  const { body: copy } = await admin.post(`${at(artifact)}/promote`, { repository: 'releases' });
  await admin.delete(at(artifact));
  t.has(await cluster.collect(), { artifacts: 1, blobs: 0 });
  t.ok((await admin.get(`${at(copy)}/content`)).bytes.equals(bytes));
  await admin.delete(at(copy));
  t.has(await cluster.collect(), { blobs: 1 });
});

t.test('with no grace at all, a download that has just begun keeps its bytes to the end', async (t) => {
  await cluster.limit(t, { gcGraceSeconds: 0 });
  const bytes = randomBytes(16 * MiB);
  const { body: artifact } = await (await (await openSession(admin, R, bytes)).sendAll()).complete();
  const running = await admin.startDownload(`${at(artifact)}/content`);
  await admin.delete(at(artifact));
  t.has((await admin.post('/api/v1/admin/gc')).body, { artifacts: 1, blobs: 0, done: true });
  t.ok((await buffer(running)).equals(bytes));
  await eventually('it is collected once the download has ended', async () => (await cluster.collect()).blobs === 1);
});

t.test(
  'nothing is collected that a silent gateway, or one that the database has forgotten, may be reading',
  async (t) => {
    const { artifact } = await admin.publishRandom(`${R}/raw/pinned`, 10);
    await admin.delete(at(artifact));
    await sql`update artifacts set deleted_at = now() - interval '30 s' where id = ${artifact.id}`;
    await cluster.limit(t, { gcGraceSeconds: 0 });
    const collected = async () => (await admin.post('/api/v1/admin/gc')).body.blobs;
    const silent = crypto.randomUUID();
    await sql`insert into gateways select ${silent}, 1, now() - interval '60 s', now(), free_bytes, '{}', report from gateways limit 1`;
    t.equal(await collected(), 0);
    await sql`truncate pins_known`;
    await sql`update gateways set seen_at = now() - interval '130 s' where id = ${silent}`;
    t.equal(await collected(), 0);
    await sql`update pins_known set since = now() - interval '130 s'`;
    t.equal(await collected(), 1);
  },
);

t.test(
  'a long property history goes in several transactions, when it is collected and when it is purged',
  async (t) => {
    await cluster.limit(t, { gcGraceSeconds: 0 });
    await sql.unsafe(`
    create table history_deletions (transaction xid8, artifact_id uuid);
    create function note_deletion() returns trigger language plpgsql as
      'begin insert into history_deletions values (pg_current_xact_id(), old.artifact_id); return old; end';
    create trigger noted after delete on property_history for each row execute function note_deletion()`);
    t.teardown(() => sql.unsafe('drop function note_deletion cascade; drop table history_deletions'));
    for (const isPurged of [false, true]) {
      const { R } = await admin.repository({ scratch: true });
      const { artifact } = await admin.publishRandom(`${R}/raw/edited`, 10);
      await sql`
      insert into property_history select ${artifact.id}, version, '{}', '{}', 'admin', now()
      from generate_series(1, 1000) version`;
      expectSuccess(await admin.delete(isPurged ? `${R}?purge=true` : `${R}/artifacts/${artifact.id}`));
      await eventually('it is gone', async () => {
        await admin.post('/api/v1/admin/gc');
        return (await sql`select from artifacts where id = ${artifact.id}`).length === 0;
      });
      const steps = await sql`
      select count(*)::int from history_deletions where artifact_id = ${artifact.id} group by transaction order by 1`;
      t.same(
        steps.map(({ count }) => count),
        [100, ...Array(6).fill(150)],
      );
    }
  },
);

async function history(settings, versions) {
  const place = await admin.repository(settings);
  const all = {};
  for (const version of versions)
    all[version] = expectSuccess(await admin.put(`${place.R}/packages/content`, upack({ name: 'app', version })));
  const preview = async (retention) => (await admin.post(`${place.R}/retention/preview`, { retention })).body;
  const doomed = async (retention) =>
    (await preview(retention)).items.map(({ artifact }) => artifact.version ?? artifact.revision);
  return { ...place, all, preview, doomed };
}

t.test(
  'of three versions with the oldest referenced, keeping the last takes only the middle one, as the preview said',
  async (t) => {
    const { R, all, preview } = await history({}, ['1.0.0', '2.0.0', '3.0.0']);
    await admin.put(`${at(all['1.0.0'])}/references/held`);
    t.has(await preview(), { count: 0 }, 'it is off by default');
    await admin.patch(R, { retention: { versions: { keepLast: 1 } } });
    t.has(await preview(), {
      count: 1,
      freedBytes: all['2.0.0'].size,
      items: [{ artifact: all['2.0.0'], reason: 'not among the last 1 versions' }],
    });
    t.same((await admin.post(`${R}/retention/run`)).body, { deleted: 1, done: true });
    t.same(
      (await admin.all(`${R}/packages/versions?name=app`)).map(({ version }) => version),
      ['3.0.0', '1.0.0'],
    );
  },
);

t.test('retention spares the top of each stage, and what is served', async (t) => {
  const { all, doomed } = await history({}, [
    '1.0.0',
    '2.0.0',
    '3.0.0',
    '4.0.0',
    '5.0.0',
    '6.0.0',
    '7.0.0',
    '8.0.0-a',
    '8.0.0-b',
    '8.0.0-c',
  ]);
  for (const version of ['4.0.0', '3.0.0', '2.0.0', '1.0.0']) await admin.put(`${at(all[version])}/stages/prod`);
  await admin.put(`${at(all['7.0.0'])}/status`, { status: 'quarantined' });
  t.same(await doomed({ versions: { keepLast: 1 }, prereleases: { keepLast: 2 } }), ['4.0.0', '5.0.0', '8.0.0-a']);
  t.same(await doomed({ prereleases: { keepLast: 1 } }), ['8.0.0-a', '8.0.0-b']);
});

t.test('retention goes by age and last download, spares current revisions, and runs by itself', async (t) => {
  const { R, name, doomed } = await history({}, []);
  for (const text of ['1', '2', '3', '4']) await admin.put(`${R}/raw/file`, text);
  await sql`update artifacts set created_at = now() - make_interval(days => 50 - 10 * revision) where path = 'file'`;
  await admin.get(`${R}/raw/file?revision=1`);
  t.same(await doomed({ revisions: { keepDays: 25 } }), [1, 2]);
  t.same(await doomed({ revisions: { keepDownloadedDays: 1 } }), [2, 3]);

  const retention = { revisions: { keepDownloadedDays: 1, keepLast: 2 } };
  t.equal(
    outcome(await (await admin.principal([{ repository: name, actions: ['manage'] }])).patch(R, { retention })),
    '403 permission_missing',
  );
  t.equal((await admin.patch(R, { retention: { revisions: {} } })).status, 400);
  await admin.patch(R, { retention });
  await sql`update repositories set retention_ran_at = now() - interval '2 hours' where name = ${name}`;
  await eventually('it has run', async () => (await admin.all(`${R}/deleted`)).length === 1);
});

t.test('the scrub finds changed bytes, which are then reported, not served, and repaired under any name', async (t) => {
  const { artifact, bytes } = await admin.publishRandom(`${R}/raw/rotting`, MiB);
  await admin.put(`${R}/raw/rotting`, 'a later revision');
  await writeFile(await cluster.fileOf(artifact), Buffer.alloc(MiB));
  await sql`update blobs set scrubbed_at = now() - interval '31 days'`;
  await eventually('it is marked', async () => (await admin.get(at(artifact))).body.damaged);
  t.equal(outcome(await admin.head(`${at(artifact)}/content`)), '500 blob_damaged');
  t.match((await admin.get('/metrics')).text, /^sluice_cluster_damaged_blobs(\{.*\})? 1$/m);
  t.match(await cluster.verify(), [{ check: 'damaged bytes', count: 1, examples: [/rotting revision 1/] }]);

  await admin.put('/api/v1/repositories/releases/raw/spare-copy', bytes);
  t.ok((await admin.get(`${R}/raw/rotting?revision=1`)).bytes.equals(bytes));
  t.same(await eventsOf(artifact), ['artifact.published', 'artifact.damaged', 'artifact.repaired']);
});

t.test('a blob that was unreadable for a while is served again, and repairs at once leave no blob over', async (t) => {
  const { artifact, bytes } = await admin.publishRandom(`${R}/raw/fickle`, 1000);
  const file = await cluster.fileOf(artifact);
  const isDamaged = async () => (await admin.get(at(artifact))).body.damaged;
  async function lose() {
    await rm(file);
    await sql`update blobs set scrubbed_at = '-infinity' where sha256 = ${artifact.sha256}`;
    await eventually('it is marked', isDamaged);
  }
  await lose();
  await writeFile(file, bytes);
  await sql`
    update blobs set damaged_at = damaged_at - interval '1 minute', scrubbed_at = scrubbed_at - interval '1 minute'
    where damaged_at is not null`;
  await eventually('it is read again', async () => !(await isDamaged()));

  const places = await Promise.all(Array.from({ length: 6 }, () => admin.repository()));
  for (const { name } of places) await admin.post(`${at(artifact)}/promote`, { repository: name });
  await lose();
  await Promise.all(places.map((place) => admin.put(`${place.R}/raw/fickle`, bytes)));
  t.same(
    [...(await sql`select count(*)::int from blobs where sha256 = ${artifact.sha256} and unused_since is null`)],
    [{ count: 1 }],
  );
});

t.test('a download that meets changed bytes gets none of them, and has the blob marked', async (t) => {
  const careful = await admin.repository();
  const { artifact, bytes } = await admin.publishRandom(`${careful.R}/raw/file`, 3 * MiB);
  t.ok((await admin.get(`${careful.R}/raw/file`)).bytes.equals(bytes));
  const file = await cluster.fileOf(artifact);
  await writeFile(file, Buffer.alloc(3 * MiB));
  t.equal(outcome(await admin.get(`${careful.R}/raw/file`)), '500 blob_damaged');
  t.ok((await admin.get(at(artifact))).body.damaged);

  await writeFile(file, bytes);
  t.same(await cluster.verify(), [], 'a file that is put back is served again');
  t.equal((await admin.get(`${careful.R}/raw/file`)).status, 200);
});

t.test('a session whose job was lost is finished all the same', async (t) => {
  const session = await (await openSession(admin, R, Buffer.from('stuck'))).sendAll();
  const [key] = await admin.all('/api/v1/principals/admin/keys');
  await sql`update uploads set state = 'verifying', completed_by = ${sql.json({ name: 'admin', keyId: key.id })} where id = ${session.upload.id}`;
  await eventually('it is published', async () => (await session.status()).state === 'available');
  t.equal((await session.status()).artifact.size, '5');
});

t.test('verification names each kind of fault, and a stray object is never removed', async (t) => {
  const { artifact } = await admin.publishRandom(`${R}/raw/checked`, 10);
  const stray = cluster.pathOfKey(crypto.randomUUID());
  await writeFile(stray, await readFile(await cluster.fileOf(artifact)));
  await sql`update repositories set used_bytes = used_bytes + 1 where name = 'releases'`;
  await sql`update principals set reserved_bytes = 1 where name = 'admin'`;
  await sql`update installation set reserved_bytes = reserved_bytes + 1`;
  await sql`update segments set size = 11 where blob_id = (select blob_id from artifacts where id = ${artifact.id})`;
  for (const table of ['assets', 'search_entries', 'events'])
    await sql`delete from ${sql(table)} where artifact_id = ${artifact.id}`;
  await cluster.collect();
  t.same(
    (await cluster.verify()).map(({ check, count }) => `${count} ${check}`),
    [
      '1 blobs whose segments do not add up',
      '1 paths that do not point at their highest revision',
      '1 search entries that are missing or left over',
      "1 repositories' counters",
      "1 principals' counters",
      "1 the store's counter",
      '1 artifacts on which the feed and the catalog disagree',
      '1 objects in the store that no row names',
    ],
  );
  t.ok(existsSync(stray));
  await rm(stray);
});
