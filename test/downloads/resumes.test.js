import { randomBytes } from 'node:crypto';
import { readFileSync, rmSync, statSync, truncateSync, writeFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import t from 'tap';
import { forgetOldDownloads } from '#control/transfers/resumes.js';
import { KiB, MiB } from '#shared/limits.js';
import { startCluster } from '#test/cluster.js';
import { Client, expectSuccess, outcome } from '#test/http.js';
import { eventually, launch, runToEnd } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t, { SLUICE_TRUSTED_PROXIES: '127.0.0.1' });
const { admin, sql } = cluster;
const [first, second] = [cluster.gateway, await cluster.addGateway()];

const SIZE = 2 * MiB;
const RESUME = { curl: ['-fsS', '-C', '-', '-o'], wget: ['--no-config', '-nv', '-c', '-O'] };
const REFUSED = { curl: { status: 22, stderr: /412/ }, wget: { status: 8, stderr: /412/ } };

/** A repository, an agent, and the one file that the agent downloads to. */
async function scene(settings) {
  const { name, R } = await admin.repository(settings);
  const agent = await admin.principal([{ repository: name, actions: ['read'] }]);
  const file = join(scratchDirectory(), 'file');
  const saved = () => statSync(file, { throwIfNoEntry: false })?.size ?? 0;
  const args = (tool, url) => [...RESUME[tool], file, '--header', `Authorization: Bearer ${agent.token}`, url];
  const env = { no_proxy: '127.0.0.1' };
  const raw = `${R}/raw/file`;
  const records = () =>
    sql`select d.* from named_downloads d join principals p on p.id = d.principal_id where p.name = ${agent.name}`;

  return {
    ...{ R, raw, agent, file, records },
    publish: async (size = SIZE) => (await admin.publishRandom(raw, size)).bytes,
    holds: (bytes) => readFileSync(file).equals(bytes),
    download: (tool, path = raw, gateway = second) => runToEnd(tool, args(tool, gateway.url + path), { env }),
    received: () => eventually('it is known to have all', async () => (await records())[0]?.received),
    /** Kills a slow client once its file has grown and `meanwhile` has run. Gives the partial file. */
    async cut(tool, { path = raw, gateway = first, meanwhile } = {}) {
      const before = saved();
      const client = launch(tool, ['--limit-rate', '20k', ...args(tool, gateway.url + path)], { env });
      await eventually('it has saved some', () => saved() > before);
      process.kill(client.pid, 'SIGSTOP');
      await meanwhile?.();
      process.kill(client.pid, 'SIGKILL');
      await client.exited;
      return readFileSync(file);
    },
  };
}

for (const tool of ['curl', 'wget']) {
  t.test(`${tool} resumes the same bytes, is refused others at any gateway, and can start again`, async (t) => {
    const { publish, cut, download, holds, file } = await scene();
    const old = await publish();
    await cut(tool);
    const partial = await cut(tool, { gateway: second });
    const current = await publish();
    for (const gateway of [first, second]) t.match(await download(tool, undefined, gateway), REFUSED[tool]);
    t.ok(holds(old.subarray(0, partial.length)), 'its file is as it was');

    rmSync(file);
    await cut(tool);
    t.match(await download(tool), { status: 0 });
    t.ok(holds(current));
  });

  t.test(`${tool} does not take a partial file for a shorter new one`, async (t) => {
    const { publish, cut, download, file, agent, raw } = await scene();
    await publish();
    await cut(tool);
    await publish(10);
    t.match(await download(tool), REFUSED[tool]);
    rmSync(file);
    t.match(await download(tool), { status: 0 });
    t.equal((await agent.get(raw, { range: 'bytes=5-' })).status, 206, 'starting again ends the refusal');
  });

  t.test(`${tool} does not add to a complete file, or to one that lacks only its last bytes`, async (t) => {
    const { publish, download, received, file } = await scene();
    await publish();
    t.match(await download(tool), { status: 0 });
    await received();
    await publish(2 * SIZE);
    t.match(await download(tool), REFUSED[tool]);
    truncateSync(file, SIZE - 100 * KiB);
    t.match(await download(tool), REFUSED[tool]);
  });
}

t.test('every way to name a package is guarded', async (t) => {
  const selectors = ['', '&range=^1', '&stage=prod', '&version=1.0.0'];
  const { R, cut, download, file } = await scene({ allowVersionReplace: true });
  const publish = async (version) =>
    expectSuccess(await admin.put(`${R}/packages/content`, upack({ name: 'app', version }, { a: randomBytes(MiB) })));
  const staged = `${R}/artifacts/${(await publish('1.0.0')).id}/stages/prod`;
  expectSuccess(await admin.put(staged));
  // Despite its limit, curl may read a whole file in its first burst. So each name is resumed with its own part.
  const parts = new Map();
  for (const selector of selectors) {
    rmSync(file, { force: true });
    parts.set(selector, await cut('curl', { path: `${R}/packages/content?name=app${selector}` }));
  }
  expectSuccess(await admin.delete(staged));
  await publish('1.0.0');
  expectSuccess(await admin.put(`${R}/artifacts/${(await publish('1.1.0')).id}/stages/prod`));
  for (const [selector, part] of parts) {
    writeFileSync(file, part);
    t.match(await download('curl', `${R}/packages/content?name=APP${selector}`), REFUSED.curl, `app${selector}`);
  }
});

t.test('a path is one name on both routes, and the same bytes in a later revision are resumed', async (t) => {
  const { R, raw, publish, cut, download, holds } = await scene();
  const bytes = await publish();
  await cut('curl');
  await publish();
  t.equal((await admin.get(raw, { range: 'bytes=1-' })).status, 206, 'another principal is not hindered');
  t.match(await download('wget', `${R}/asset/content?path=file`), REFUSED.wget);
  t.equal(expectSuccess(await admin.put(raw, bytes)).revision, 3);
  t.match(await download('wget'), { status: 0 });
  t.ok(holds(bytes));
});

t.test('a client that dies after the gateway has handed over every byte is refused', async (t) => {
  const { publish, agent, raw } = await scene();
  const bytes = await publish();
  const socket = connect(new URL(first.url).port, '127.0.0.1');
  socket.write(`GET ${raw} HTTP/1.1\r\nHost: sluice\r\nAuthorization: Bearer ${agent.token}\r\n\r\n`);
  let tail = Buffer.alloc(0);
  socket.on('data', (chunk) => (tail = Buffer.concat([tail, chunk]).subarray(-32)));
  await eventually('the last byte is here', () => tail.equals(bytes.subarray(-32)));
  // So the kernel ends the connection of a process that leaves bytes unread.
  socket.resetAndDestroy();
  await publish();
  t.equal((await agent.via(second.url).get(raw, { range: 'bytes=1000-' })).status, 412);
});

t.test('the record outlives a gateway that is killed', async (t) => {
  const { publish, cut, download } = await scene();
  const gateway = await cluster.spawnGateway();
  await publish();
  await cut('curl', { gateway, meanwhile: () => process.kill(gateway.pid, 'SIGKILL') });
  await publish();
  t.match(await download('curl'), REFUSED.curl);
});

t.test('ranges on purpose and other agents pass, and leave the record as it is', async (t) => {
  const { R, raw, publish, cut, agent } = await scene();
  await publish();
  await cut('curl');
  const { bytes, artifact } = await admin.publishRandom(raw, SIZE);
  const [rest, tag] = [{ range: 'bytes=1000-' }, `"sha256:${artifact.sha256}"`];
  for (const range of ['bytes=0-99', 'bytes=1000-1999', 'bytes=-100'])
    t.equal((await agent.get(raw, { range })).status, 206, range);
  for (const condition of [{ 'if-range': tag }, { 'if-match': tag }, { 'if-match': '*' }])
    t.equal((await agent.get(raw, { ...rest, ...condition })).status, 206, JSON.stringify(condition));
  t.equal((await agent.head(raw, rest)).status, 200);
  t.equal((await agent.get(`${R}/artifacts/${artifact.id}/content`, rest)).status, 206);

  const elsewhere = { 'x-forwarded-for': '192.0.2.7' };
  t.ok((await agent.get(raw, { ...rest, ...elsewhere })).bytes.equals(bytes.subarray(1000)));
  t.equal((await agent.get(raw, elsewhere)).status, 200);

  const refusal = await agent.get(raw, rest);
  t.equal(outcome(refusal), '412 precondition_failed');
  t.match(refusal.body.message, 'Delete the partial file');
});

t.test(
  'after a complete download a client may read the rest of a new file, unless a proxy hides its end',
  async (t) => {
    const { raw, publish, download, received, agent } = await scene();
    const rest = { range: 'bytes=1000-' };
    await publish();
    await download('curl');
    await received();
    await publish();
    t.equal((await agent.get(raw, rest)).status, 206, 'it closed its connection');

    const connection = new Client(agent.url, agent.token, { agent: new Agent({ keepAlive: true, maxSockets: 1 }) });
    for (const [headers, status] of [
      [{}, 206],
      [{ via: '1.1 proxy' }, 412],
    ]) {
      await connection.get(raw, headers);
      await publish();
      t.equal((await connection.get(raw, { ...rest, ...headers })).status, status);
    }
  },
);

t.test('a later request that sends nothing of the file still confirms its receipt', async (t) => {
  const { raw, publish, received, agent } = await scene();
  await publish();
  const connection = new Client(agent.url, agent.token, { agent: new Agent({ keepAlive: true, maxSockets: 1 }) });
  const { headers } = await connection.get(raw);
  t.equal((await connection.get(raw, { 'if-none-match': headers.etag })).status, 304);
  await received();
  await publish();
  t.equal((await agent.get(raw, { range: 'bytes=100-' })).status, 206);
});

t.test('a download that gets no slot leaves the record of the partial file', async (t) => {
  const { raw, publish, cut, download, agent } = await scene();
  await publish();
  await cut('curl');
  await publish();
  expectSuccess(await admin.patch(`/api/v1/principals/${agent.name}`, { maxDownloads: 1 }));
  await cluster.limit(t, { admissionWaitSeconds: 1 });
  const other = raw.replace(/file$/, 'other');
  await admin.publishRandom(other, 24 * MiB);
  const running = await agent.startDownload(other);
  t.equal(outcome(await agent.get(raw)), '503 no_slot');
  running.destroy();
  t.match(await download('curl'), REFUSED.curl);
});

t.test('small downloads leave no record, and large ones do not wait for a writer', async (t) => {
  const { raw, publish, agent, records } = await scene();
  await publish(256 * KiB);
  expectSuccess(await agent.get(raw));
  t.equal((await records()).length, 0);

  await publish(256 * KiB + 1);
  await sql.begin(async (sql) => {
    await sql`select from installation for update`;
    await Promise.all(Array.from({ length: 20 }, async () => expectSuccess(await agent.get(raw))));
    t.equal((await records()).length, 1);
  });
});

t.test('when the records are out of reach, downloads go on and a resume is told to try again', async (t) => {
  const { raw, publish, agent } = await scene();
  await publish();
  await sql`alter table named_downloads rename to hidden`;
  t.teardown(() => sql`alter table hidden rename to named_downloads`);
  t.equal((await agent.get(raw)).status, 200);
  t.equal((await agent.get(raw, { range: 'bytes=1000-' })).status, 503);
});

t.test('records go after a week, and a principal with too many loses only its own oldest', async (t) => {
  const add = (principal, count, step) => sql`
    insert into named_downloads (principal_id, key, sha256, size, response_id, sent_at)
    select ${principal}, n, '', 1, gen_random_uuid(), now() - n * ${step}::text::interval
    from generate_series(1, ${count}::integer) n`;
  await add(-1, 6000, '1 second');
  await add(-2, 4, '2 days');
  await forgetOldDownloads(sql, 10);
  const kept = await sql`
    select count(*)::int, max(key::int) from named_downloads where principal_id < 0 group by principal_id order by 1`;
  t.same(
    [...kept],
    [
      { count: 3, max: 3 },
      { count: 10, max: 10 },
    ],
  );
});
