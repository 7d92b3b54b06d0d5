import { randomBytes } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import t from 'tap';
import { SluiceClient } from '#sdk/node/index.js';
import { MiB } from '#shared/limits.js';
import { answer, faultProxy, indexOf, PARTS, partsSeen, refusal, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome } from '#test/http.js';
import { eventually, runToEnd } from '#test/processes.js';
import { upack } from '#test/zip.js';

const cluster = await startCluster(t);
const { admin } = cluster;
const R = '/api/v1/repositories/releases';
const { bytes } = await admin.publishRandom(`${R}/raw/large`, 24 * MiB);
const { body: small } = await admin.put(`${R}/raw/dir/small`, 'small');
const shop = upack({ group: 'web', name: 'shop', version: '1.2.0' });
await admin.put(`${R}/packages/content`, shop);

const { cwd, start, run, json } = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: cluster.token });
const sdk = (token = cluster.token, url = cluster.url) => new SluiceClient(url, () => token, { baseDelayMs: 1 });
const issue = async (body) => expectSuccess(await admin.post('/api/v1/transfers', { repository: 'releases', ...body }));
const forDownload = (what) => issue({ action: 'download', ...what });
const forUpload = (target) => issue({ action: 'upload', target, maxSize: 10 * MiB });
const by = ({ token }, env) => ({ env: { SLUICE_TOKEN: token, ...env } });
const saved = (name) => readFileSync(join(cwd, name));
const statuses = async (...runs) => (await Promise.all(runs)).map(({ status }) => status);

async function takeOnlySlot(t) {
  await cluster.limit(t, { maxDownloads: 1 });
  const holder = await admin.startDownload(`${R}/raw/large`);
  t.teardown(async () => {
    holder.destroy();
    for (const { id } of await cluster.sql`select id from transfers`) await admin.delete(`/api/v1/transfers/${id}`);
  });
  return holder;
}

t.test('the printed curl lines work in a shell, whatever the name', async (t) => {
  const name = `-it's $(touch x) [1-2] {a,b} #1 "é"!.bin`;
  const sh = (line, folder) => runToEnd('sh', ['-c', line], { cwd: folder, env: { no_proxy: '*' } });
  writeFileSync(join(cwd, name), 'awkward');
  const up = await json([
    'token',
    'upload',
    `releases/a b/${name}`,
    '--max-size',
    '1KiB',
    '--ttl',
    '15m',
    '--class',
    'ci',
  ]);
  t.has(up, { class: 'ci', maxSize: '1024' });
  t.equal(Math.round((Date.parse(up.expiresAt) - Date.parse(up.createdAt)) / 60_000), 15);
  t.equal((await sh(up.curl, cwd)).status, 0);

  const [token, curl] = (await run(['token', `releases/a b/${name}`])).stdout.split('\n');
  const runner = shell();
  t.equal((await sh(curl, runner.cwd)).status, 0);
  t.equal(readFileSync(join(runner.cwd, name), 'utf8'), 'awkward');
  t.equal((await sdk(token).tokenScope()).artifact.path, `a b/${name}`);
});

t.test('sluice token waits in the queue, top shows it, and Ctrl+C leaves the queue', async (t) => {
  const holder = await takeOnlySlot(t);
  async function queue(position) {
    const waiter = start(['token', 'releases/large', '-q']);
    let notes = '';
    waiter.child.stderr.on('data', (text) => (notes += text));
    await eventually('it has its place', () => notes.includes(`queued at position ${position}, about`));
    return waiter;
  }
  const [impatient, patient] = [await queue(1), await queue(2)];
  await eventually('the holder is reported', async () => (await admin.all('/api/v1/admin/transfers')).length === 3);
  const [snapshot, { stdout }] = await Promise.all([json(['top']), run(['top'])]);
  t.match(snapshot.principals, [{ name: 'admin', running: 1, queued: 2 }]);
  t.has(
    snapshot.classes.find(({ name }) => name === 'interactive'),
    { weight: 4, running: 1, queued: 2 },
  );
  t.match(stdout, /no cap.*^running +download +admin .* releases\/large .*^queued .*^queued /ms);

  impatient.child.kill('SIGINT');
  t.equal((await impatient.done).status, 130);
  t.equal((await admin.all('/api/v1/admin/transfers?state=queued')).length, 1);
  t.equal((await run(['transfer', 'cancel', snapshot.items[0].id, '--yes'])).status, 0, 'an admin cuts a request');
  holder.on('error', () => undefined);
  t.match(await patient.done, { status: 0, stdout: /^eyJ\S+\n$/ });
});

t.test('the SDK waits for admission by polling, or by events across a cut', async (t) => {
  const holder = await takeOnlySlot(t);
  const [doomed, queued] = [await forDownload({ path: 'large' }), await forDownload({ path: 'large' })];
  const cut = answer(
    200,
    { 'content-type': 'text/event-stream' },
    `: hi\r\ndata: ${JSON.stringify(queued)}\r\n\r\ndata: {"`,
  );
  const proxy = await faultProxy(t, cluster.url, [cut], { applies: /events/ });
  const events = sdk(cluster.token, proxy.url).watchTransfer(queued.id);
  t.has((await events.next()).value, { state: 'queued', position: 2 });

  const onQueued = () => void admin.delete(doomed.statusUrl);
  await t.rejects(sdk().waitForAdmission(doomed.id, { onQueued }), { code: 'conflict', reason: 'transfer_ended' });
  const direct = sdk().watchTransfer(queued.id);
  t.has((await direct.next()).value, { state: 'queued', position: 1 });
  const polled = sdk().waitForAdmission(queued);
  holder.destroy();
  for (const admitted of [await polled, (await events.next()).value, (await direct.next()).value])
    t.match(admitted, { state: 'admitted', token: /^eyJ/ });
  t.ok((await events.next()).done);

  const portal = await faultProxy(t, cluster.url, [answer(200, {}, '<html>')], { applies: /events/ });
  await t.rejects(sdk(cluster.token, portal.url).watchTransfer(queued.id).next(), { code: 'unexpected_response' });
});

t.test('a download token is never used for anything but what it names', async (t) => {
  const file = await forDownload({ path: 'dir/small' });
  const version = await json(['token', 'download', 'releases', 'web/shop@^1']);
  const others = [
    run(['get', 'other/dir/small'], by(file)),
    run(['get', '--revision', '2'], by(file)),
    run(['fetch', 'releases', 'web/shop@^2'], by(version)),
  ];
  t.same(await statuses(...others), [4, 4, 4]);
});

t.test('an upload token needs no target, and continues its session on another machine', async (t) => {
  const content = randomBytes(9 * MiB);
  const file = join(cwd, 'build.bin');
  writeFileSync(file, content);
  const transfer = await forUpload({ kind: 'asset', path: 'builds/1.bin' });
  const failLast = (request) => indexOf(request) === 2 && refusal(401, 'unauthorized', 'token_expired');
  const [failing, watching] = [
    await faultProxy(t, cluster.url, failLast, PARTS),
    await faultProxy(t, cluster.url, [], PARTS),
  ];
  const flags = ['--part-size', '4MiB', '--parallel', '1'];
  t.equal((await run(['put', file, ...flags], by(transfer, { SLUICE_BASE_URL: failing.url }))).status, 4);

  const renewed = await json(['transfer', 'renew', transfer.id, '--ttl', '2h']);
  const again = await shell().run(
    ['put', file, 'releases/builds/1.bin'],
    by(renewed, { SLUICE_BASE_URL: watching.url }),
  );
  t.match(again, { status: 0, stderr: /Continuing/ });
  t.same(partsSeen(watching), [2]);
  t.ok((await admin.get(`${R}/raw/builds/1.bin`)).bytes.equals(content));
  t.equal((await run(['put', file], by(renewed))).status, 0, 'a repeat succeeds');

  const piped = await forUpload({ kind: 'asset', path: 'piped' });
  const version = await json(['token', 'upload', 'releases', 'app', '--max-size', '1MB']);
  writeFileSync(join(cwd, 'app.upack'), upack({ name: 'app', version: '1.0.0' }));
  const puts = [run(['put', '-'], { ...by(piped), input: 'text' }), run(['publish', 'app.upack'], by(version))];
  t.same(await statuses(...puts), [0, 0]);
  t.equal((await admin.get(`${R}/raw/piped`)).text, 'text');
  t.equal((await admin.get(`${R}/packages/resolve?name=app`)).body.version, '1.0.0');
});

t.test('a token pauses, resumes and cancels its own transfer', async (t) => {
  const transfer = await forDownload({ path: 'dir/small' });
  t.match(
    (await run(['transfer', 'pause'], by(transfer))).stdout,
    /State +paused\nAction +download releases\/dir\/small/,
  );
  t.equal((await json(['transfer', 'resume'], by(transfer))).state, 'admitted');
  await json(['transfer', 'cancel', '--yes'], by(transfer));
  t.equal((await json(['transfer', 'show', transfer.id])).state, 'cancelled');
});

t.test("classes, a principal's limits and signing keys are changed by command", async (t) => {
  const before = await forDownload({ path: 'dir/small' });
  const [changed, principal] = await Promise.all([
    json(['class', 'set', 'ci', '--weight', '3', '--admission-wait-seconds', '120']),
    json(['principal', 'create', 'ci', '--weight', '5', '--download-bytes-per-second', '2MB/s', '--max-uploads', '4']),
    json(['signing-key', 'rotate']),
  ]);
  t.has(changed, { weight: 3, admissionWaitSeconds: 120 });
  t.has(principal, { weight: 5, downloadBytesPerSecond: '2000000', maxUploads: 4, maxDownloads: null });
  const [classes, lifted, keys] = await Promise.all([
    run(['class', 'ls']),
    run(['principal', 'update', 'ci', '--download-bytes-per-second', 'none']),
    json(['signing-key', 'list']),
  ]);
  t.match(classes.stdout, /^ci +3 +120 s$/m);
  t.match(lifted.stdout, /Downloads +no ceiling\nUploads +no ceiling, 4 at once/);
  await json(['signing-key', 'delete', keys.items[1].id, '--yes']);
  t.equal(outcome(await admin.as(before.token).get(before.url)), '401 credential_invalid');
});

t.test('status shows health to all, and to an admin the gateways and how to share bytes', async (t) => {
  await cluster.limit(t, { uploadBytesPerSecond: 1024 * MiB, fairSharing: true });
  t.notMatch((await run(['status'])).stdout, /fair-sharing/);
  t.match((await run(['limits', 'set', '--fair-sharing', 'off'])).stdout, /^fair-sharing +off$/m);
  const member = await admin.principal([]);
  const [full, brief] = await Promise.all([run(['status']), json(['status'], by(member))]);
  t.match(full.stdout, /is ready.* up .*0% of 1.0 GiB\/s.*no cap on downloads, .*--fair-sharing on/s);
  t.strictSame(brief, { baseUrl: cluster.url, ready: true });
});

t.test('nothing but a download token is needed, also while control is down', async (t) => {
  const [large, file, version] = [
    await forDownload({ path: 'large' }),
    await forDownload({ path: 'dir/small' }),
    await forDownload({ package: { group: 'web', name: 'shop' } }),
  ];
  await admin.get('/health/ready');
  await cluster.stopControl();
  const runs = [
    run(['get', 'releases/large', 'named'], by(large)),
    run(['get'], by(file)),
    run(['get', './in/here'], by(file)),
    run(['fetch', 'releases', 'WEB/shop@^1.1'], by(version)),
    run(['fetch', 'bare.upack'], by(version)),
    run(['status']),
  ];
  t.same(await statuses(...runs), [0, 0, 0, 0, 0, 7]);
  t.ok(saved('named').equals(bytes));
  t.same([String(saved('small')), String(saved('in/here'))], ['small', 'small']);
  t.same([saved('shop-1.2.0.upack'), saved('bare.upack')], [shop, shop]);
  t.equal(await new Response(await sdk(file.token).downloadVerified('releases', small.id)).text(), 'small');
});
