import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import { join } from 'node:path';
import { json as readJson } from 'node:stream/consumers';
import fc from 'fast-check';
import t from 'tap';
import { csvRecord } from '#shared/api/audit-export.js';
import { parseRuleFlags } from '#cli/retention-rules.js';
import { SluiceClient } from '#sdk/node/index.js';
import { faultProxy, loseAnswer, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { eventually } from '#test/processes.js';
import { holds } from '#test/property.js';

const cluster = await startCluster(t, { SLUICE_ALLOWED_TARGETS: '127.0.0.1' });
const { admin, sql } = cluster;
const sluice = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token });
const client = new SluiceClient(cluster.url, () => cluster.token);
const run = (line, options) => sluice.run(line.split(' '), options);
const json = (line) => sluice.json(line.split(' '));

async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

// Most of the time goes into starting commands, and each test has a repository of its own.
t.jobs = 4;

t.test('retention shows its toll before it asks, and gc frees what it deleted', async (t) => {
  const { R, name } = await admin.repository();
  for (const text of ['a', 'bb', 'ccc', 'dddd']) await admin.put(`${R}/raw/file`, text);
  const paged = { repository: name, limit: 1, body: { retention: { revisions: { keepLast: 1 } } } };
  t.equal((await all(client.all.previewRetention(paged))).length, 3);
  t.has(await json(`retention preview ${name} --revisions last=3`), { count: 1, freedBytes: '1', next: null });

  const set = `retention set ${name} --revisions last=2`;
  t.match(await run(set), { status: 2, stderr: /delete 2 artifacts, and free 3 B.*--yes/s });
  t.equal((await admin.get(R)).body.retention, null);
  t.match((await run(`${set} --yes`)).stdout, /revisions +last=2/);
  t.same(await json(`retention run ${name} --yes`), { deleted: 2, done: true });
  t.has(await json(`usage ${name}`), { liveBytes: '7', reclaimableBytes: '3' });
  t.equal((await json(`retention off ${name}`)).retention, null);

  const limits = '--gc-grace-seconds 3600 --scrub-days none --scrub-bytes-per-second 1MiB/s --event-retention-days 7';
  t.match(
    (await run(`limits set ${limits}`)).stdout,
    /gc-grace-seconds +3600\nscrub-days +none\nscrub-bytes-per-second +1.0 MiB\/s\nevent-retention-days +7\n/,
  );
  await sql`update artifacts set deleted_at = deleted_at - interval '2 hours'`;
  t.same(await json('gc'), { artifacts: 2, blobs: 2, bytes: '3', done: true });
});

t.test('verify names damage, and put repairs it, also with a key that may not read', async (t) => {
  t.has(await json('repo create careful --scratch'), { scratch: true });
  const artifacts = [];
  for (const file of ['one', 'two']) {
    const bytes = randomBytes(100);
    await writeFile(join(sluice.cwd, file), bytes);
    artifacts.push(await client.put('careful', file, new Blob([bytes])));
    await writeFile(await cluster.fileOf(artifacts.at(-1)), Buffer.alloc(100));
  }
  t.match(await run('verify'), { status: 6, stdout: /^damaged bytes: 2\n {2}careful\/(one|two) revision 1/ });

  const blind = await admin.principal([{ repository: 'careful', actions: ['list', 'upload'] }]);
  t.has(await json('put one careful/'), { id: artifacts[0].id });
  t.has(await run('put two careful/', { env: { SLUICE_TOKEN: blind.token } }), { status: 0 });
  t.has(await json('verify'), { state: 'clean' });
  t.has(await json('repo rm careful --purge --yes'), { deleted: true });
});

t.test('events end with a cursor, from which they are followed', async (t) => {
  const { R, name } = await admin.repository();
  await admin.put(`${R}/raw/early`, 'x');
  const { items, next } = await json(`events --repository ${name}`);
  t.match(items, [{ type: 'repository.created' }, { data: { path: 'early' } }]);
  t.same(JSON.parse(JSON.stringify(await all(client.all.listEvents({ repository: name, limit: 1 })))), items);

  const { child, done } = sluice.start(['events', '--follow', '--repository', name, '--after', next]);
  await admin.put(`${R}/raw/late`, 'y');
  await once(child.stdout, 'readable');
  child.kill('SIGINT');
  t.match(await done, { status: 130, stdout: /^\d+ .* artifact.published .*\/late\n$/, stderr: /--after \S+/ });
});

t.test('a follower loses nothing with an answer that is lost', async (t) => {
  const { R, name } = await admin.repository();
  const proxy = await faultProxy(t, cluster.url, [undefined, loseAnswer], { applies: /\/events/ });
  const follower = new SluiceClient(proxy.url, () => cluster.token, { baseDelayMs: 1 });
  const steps = follower.followEvents({ from: 'end', repository: name });
  t.same((await steps.next()).value.events, []);
  await admin.put(`${R}/raw/once`, 'x');
  t.match((await steps.next()).value.events, [{ data: { path: 'once' } }]);
  t.equal(proxy.seen.length, 3);
});

t.test('a failing webhook shows why, and is skipped, replayed and removed', async (t) => {
  const { R, name } = await admin.repository();
  const taken = [];
  let status = 500;
  const receiver = createServer(async (req, res) => {
    const { data } = await readJson(req);
    if (status === 200) taken.push(data.path);
    res.writeHead(status).end();
  });
  await once(receiver.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => receiver.close().closeAllConnections());
  const url = `http://127.0.0.1:${receiver.address().port}/`;
  const { id, secret, cursor } = await json(`webhook create ${url} --type artifact.* --repository ${name}`);
  await admin.put(`${R}/raw/poison`, 'x');
  await eventually('it is failing', async () => (await client.api.getWebhook({ id })).failure);
  t.match((await run(`webhook retry ${id}`)).stdout, /failing.*The receiver answered 500/s);
  t.notOk((await json(`webhook skip ${id} --yes`)).failure);

  status = 200;
  await json(`webhook replay ${id} --after ${cursor} --yes`);
  await eventually('it has arrived', () => taken.includes('poison'));
  const { stdout } = await run(`webhook rotate ${id} --overlap-seconds 0`);
  t.ok(/^whsec_\S+\n$/.test(stdout) && !stdout.includes(secret));
  t.has(await json(`webhook update ${id} --disable`), { enabled: false, types: ['artifact.*'] });
  await json(`webhook rm ${id} --yes`);
  t.same((await json('webhook ls')).items, []);
});

t.test('the audit log is filtered and exported, with no formula in it', async (t) => {
  const { name } = await admin.repository();
  await client.put(name, '=1+1,"x"', new Blob(['x']));
  const exported = async (format) =>
    (await run(`audit --repository ${name} --action artifact.published --format ${format}`)).stdout;
  t.has(JSON.parse(await exported('jsonl')), { actor: 'admin', object: '=1+1,"x"' });
  t.match(await exported('csv'), /^"id","time",[^\n]*\r\n"\d+",[^\n]*,"'=1\+1,""x""",[^\n]*\r\n$/);

  const cell = fc.string({ unit: fc.constantFrom(...'=+-@;,"a \t\r\n') });
  const staysText = (text) =>
    /^"([^"\r\n]|"")*"\r\n$/.test(csvRecord([text])) && !/(^|;)[\s"]*[=+@-]/.test(csvRecord([text]));
  await holds(t, [cell], staysText);
});

t.test('a retention rule is read whole or refused', async (t) => {
  t.same(parseRuleFlags({ versions: 'Last=3, downloaded-days = 9' })(null), {
    versions: { keepLast: 3, keepDownloadedDays: 9 },
  });
  for (const versions of ['', '10', 'last=0', 'last=1,000', 'days=2w', 'last=1,last=2'])
    t.throws(() => parseRuleFlags({ versions }), /--versions takes|keepLast/, versions);
});
