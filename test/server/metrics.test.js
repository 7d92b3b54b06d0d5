import { once } from 'node:events';
import { buffer } from 'node:stream/consumers';
import t from 'tap';
import { MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { outcome } from '#test/http.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;
const { R, name: repository } = await admin.repository();
const LARGE = `${R}/raw/large`;
const { bytes } = await admin.publishRandom(LARGE, 24 * MiB);
const ci = await admin.principal([{ repository, actions: ['read', 'upload'] }], { class: 'ci' });
const transfer = async (more) =>
  (await ci.post('/api/v1/transfers', { action: 'download', repository, path: 'large', ...more })).body;

/** Gives the function that sums the series of a name that have the given label values. */
async function scrape() {
  const lines = (await ci.get('/metrics')).text.split('\n');
  return (name, ...values) =>
    lines
      .filter((line) => line.split(/[{ ]/)[0] === name && values.every((value) => line.includes(`"${value}"`)))
      .reduce((sum, line) => sum + Number(line.split(' ')[1]), 0);
}

t.test('metrics take any API key, name nobody, and keep gateways apart', async (t) => {
  const { token, statusUrl } = await transfer();
  t.equal(outcome(await ci.as(undefined).get('/metrics')), '401 credential_missing');
  t.equal(outcome(await ci.as('wrong').get('/metrics')), '401 credential_invalid');
  t.equal(outcome(await ci.as(token).get('/metrics')), '403 permission_missing');
  await ci.delete(statusUrl);

  const { text, headers } = await ci.get('/metrics');
  t.match(headers, { 'content-type': /^text\/plain; version=0.0.4/, connection: 'close' });
  t.notMatch(text, new RegExp(`${repository}|${ci.name}|large`));
  const [{ id }] = await admin.all('/api/v1/admin/gateways');
  const isControls = (line) => line.includes('control="');
  const samples = text.split('\n').filter((line) => /^\w/.test(line) && !isControls(line));
  t.same(
    samples.filter((line) => line.startsWith('sluice_cluster_') === line.includes(`gateway="${id}"`)),
    [],
  );
  await eventually('the event loop is sampled', async () => (await scrape())('sluice_event_loop_delay_seconds_count'));
});

t.test("control's time under the write lock is there, by operation", async (t) => {
  const commits = async () => (await scrape())('sluice_write_lock_seconds_count', 'createRepository');
  const before = await commits();
  await admin.repository();
  t.equal(await commits(), before + 1);
});

t.test('a figure that is not known has no value, rather than zero', async (t) => {
  t.notMatch((await ci.get('/metrics')).text, /^sluice_cluster_backup_age_seconds/m);
});

t.test('bytes are counted exactly, also while they move', async (t) => {
  const sending = ci.open('PUT', `${R}/raw/slow`, { expect: '100-continue', 'content-length': 1000 });
  await once(sending, 'continue');
  sending.write(Buffer.alloc(300));
  const running = await ci.startDownload(LARGE);
  await eventually(
    '300 are counted',
    async () => (await scrape())('sluice_transferred_bytes_total', 'upload', 'ci') === 300,
  );
  const during = await scrape();
  t.equal(during('sluice_running_streams', 'ci'), 2);
  t.equal(during('sluice_cluster_reserved_bytes'), 1000);
  t.equal(during('sluice_time_to_first_byte_seconds_count', 'ci'), 1);

  await Promise.all([buffer(running), sending.end(Buffer.alloc(700)).response.then(buffer)]);
  await ci.get(`${R}/raw/slow`, { range: 'bytes=0-9' });
  const after = await scrape();
  t.equal(after('sluice_transferred_bytes_total', 'download', 'ci'), 24 * MiB + 10);
  t.equal(after('sluice_transferred_bytes_total', 'upload'), 24 * MiB + 1000);
  t.equal(after('sluice_time_to_first_byte_seconds_bucket', 'ci', '+Inf'), 2);
  t.equal(after('sluice_cluster_used_bytes'), 24 * MiB + 1000);
  t.same([after('sluice_running_streams'), after('sluice_cluster_reserved_bytes')], [0, 0]);
});

t.test('waits, refusals, errors, latencies and jobs are counted', async (t) => {
  await cluster.limit(t, { maxDownloads: 1, admissionWaitSeconds: 1 });
  const holder = await admin.startDownload(LARGE);
  const queued = await transfer();
  const before = await scrape();
  const refused = ci.get(LARGE);
  await eventually('one waits', async () => (await scrape())('sluice_waiting_streams', 'download', 'ci') === 1);
  await Promise.all([refused, ci.get(`${R}/raw/absent`), ci.get(`${R}/asset?path=absent`)]);
  await sql`insert into jobs (kind, due_at, created_at) values ('verify-upload', now() + '1 day', now() - interval '1 hour')`;
  await sql`
    insert into jobs (kind, worker, state, failure)
    select 'move', 'control', 'failed', json_build_object('reason', unnest(array['name_taken', 'unexpected']))`;

  const after = await scrape();
  const rise = (...series) => after(...series) - before(...series);
  t.same(
    [rise('sluice_admission_wait_seconds_count', 'ci'), rise('sluice_admission_wait_seconds_bucket', 'ci', 1)],
    [1, 0],
  );
  t.equal(rise('sluice_refusals_total', 'busy', 'no_slot'), 1);
  t.same([rise('sluice_errors_total'), rise('sluice_errors_total', 'artifact_not_found')], [2, 2]);
  t.equal(rise('sluice_request_duration_seconds_count', 'getAsset'), 1);
  t.equal(rise('sluice_request_duration_seconds_count', 'downloadRaw'), 2);
  t.equal(after('sluice_cluster_queued_transfers', 'download', 'ci'), 1);
  t.equal(after('sluice_cluster_jobs', 'queued'), 1);
  t.equal(after('sluice_cluster_jobs', 'failed'), 1, 'a refused move is no fault of the server');
  t.equal(Math.floor(after('sluice_cluster_oldest_job_age_seconds', 'queued') / 3600), 1);
  await ci.delete(queued.statusUrl);
  holder.destroy();
});

t.test(
  'with PostgreSQL down, open streams and download tokens go on, the rest is told so, and all recovers',
  async (t) => {
    const down = await transfer();
    const up = await transfer({
      action: 'upload',
      path: undefined,
      target: { kind: 'asset', path: 'late' },
      maxSize: 1,
    });
    await eventually(
      'no earlier stream is reported',
      async () => (await sql`select from gateways where jsonb_array_length(report->'streams') = 0`).length,
    );
    const running = await ci.startDownload(LARGE);
    await eventually(
      'a heartbeat has brought the present limits',
      async () =>
        (
          await cluster.sql`select from gateways where jsonb_array_length(report->'streams') = 1 and (report->'streams'->0->>'ageMs')::int > 1000`
        ).length,
    );
    const bringBack = await cluster.takeDatabaseDown();

    const others = [
      ci.get(LARGE),
      ci.put(`${R}/raw/new`, 'x'),
      ci.get(R),
      ci.get('/metrics'),
      ci.get('/health/ready'),
      ci.as('nonsense').get(down.url),
      ci.as(up.token).put(up.url, 'x'),
    ];
    t.ok((await ci.as(down.token).get(down.url)).bytes.equals(bytes));
    for (const { status, body, headers } of await Promise.all(others))
      t.same([status, body.code, headers['retry-after']], [503, 'unavailable', '1']);
    t.ok((await buffer(running)).equals(bytes));
    t.equal(outcome(await ci.get('/health/live')), '200');

    await bringBack();
    await eventually('the gateway is ready', async () => (await ci.get('/health/ready')).status === 200);
    t.equal(outcome(await ci.as(up.token).put(up.url, 'x')), '201');
    t.ok((await ci.get(LARGE)).bytes.equals(bytes));
    t.ok((await scrape())('sluice_errors_total', 'unavailable') >= others.length);
  },
);
