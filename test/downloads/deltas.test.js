import { execFileSync } from 'node:child_process';
import { mkdirSync, readFileSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import t from 'tap';
import { pack, SluiceClient } from '#sdk/node/index.js';
import { KiB, MAX_RANGES, MiB } from '#shared/limits.js';
import { noise } from '#test/builds.js';
import { altered, answer, cutAfter, faultProxy } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome, uniqueName } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';

const cluster = await startCluster(t);
const { admin, sql, objects } = cluster;
const { R, name: repository } = await admin.repository();
const BYTE_ROUTES = { applies: /\/(content|chunks|ranges)/ };

const store = async (bytes) => expectSuccess(await admin.put(`${R}/raw/${uniqueName('file')}`, bytes));
const blobOf = async ({ id }) => (await sql`select blob_id from artifacts where id = ${id}`)[0].blob_id;

const OLD = noise('old', 9 * MiB);
const NEW = Buffer.concat([
  OLD.subarray(0, MiB),
  noise('a', 999),
  OLD.subarray(MiB, 7 * MiB),
  OLD.subarray(7 * MiB + 5000),
]);
const fresh = await store(NEW);

/** Downloads over a file with these bytes, and counts what the server sends. */
async function over(
  t,
  base,
  artifact,
  { faults = [], token = cluster.token, out = join(scratchDirectory(), 'out'), ...options } = {},
) {
  let sent = 0;
  const counting = altered(({ body }) => (sent += body.length));
  const proxy = await faultProxy(t, cluster.url, () => faults[proxy.seen.length - 1] ?? counting, BYTE_ROUTES);
  if (base) writeFileSync(out, base);
  const client = new SluiceClient(proxy.url, () => token, { baseDelayMs: 1 });
  const result = await client.downloadFile(repository, artifact, out, { force: true, ...options });
  return { ...result, sent, bytes: readFileSync(out), routes: proxy.seen.map(({ url }) => /\w+(?=\?|$)/.exec(url)[0]) };
}

t.test('a plain file costs only the chunks around its changes, in one request', async (t) => {
  const { bytes, sent, reusedBytes, routes } = await over(t, OLD, fresh);
  t.ok(bytes.equals(NEW));
  t.ok(sent < 600 * KiB, `${sent} bytes`);
  t.ok(reusedBytes > NEW.length - sent);
  t.same(routes, ['chunks', 'ranges']);
  t.same((await over(t, OLD, fresh, { base: false })).routes, ['content']);
  t.same((await over(t, undefined, fresh)).routes, ['content']);
});

t.test('a rebuilt archive costs its changed entries, whatever its times, from pack and from Info-ZIP', async (t) => {
  const folder = scratchDirectory();
  mkdirSync(join(folder, 'package'));
  async function rebuild(time, edited) {
    for (let index = 0; index < 1500; index++) {
      const file = join(folder, 'package', `file-${index}`);
      writeFileSync(file, noise(index + (edited(index) ? 'new' : ''), 2000).toString('hex'));
      utimesSync(file, time + index / 100, time + index / 100);
    }
    const { file } = await pack(join(folder, 'package'), { name: 'app', version: '1.0.0', out: scratchDirectory() });
    return [readFileSync(file), execFileSync('zip', ['-qr', '-', 'package'], { cwd: folder, maxBuffer: 16 * MiB })];
  }
  const olds = await rebuild(1.6e9, () => false);
  for (const [index, wanted] of (await rebuild(1.7e9, (index) => index % 100 === 7)).entries()) {
    const { bytes, sent } = await over(t, olds[index], await store(wanted));
    t.ok(bytes.equals(wanted));
    t.ok(sent < 0.02 * wanted.length, `${sent} of ${wanted.length} bytes`);
  }
  const [scattered] = await rebuild(1.7e9, (index) => index % 3 === 0);
  const { bytes, routes } = await over(t, olds[0], await store(scattered));
  t.ok(bytes.equals(scattered));
  t.ok(routes.length > 2 && routes.length < 7, 'a request carries many ranges');
});

/** Other bytes with the same CRC-32: the difference is a multiple of its polynomial. */
function withSameCrc(bytes, at) {
  const changed = Buffer.from(bytes);
  for (const [index, mask] of [0x41, 0x06, 0x71, 0xdb, 0x01].entries()) changed[at + index] ^= mask;
  return changed;
}

t.test('a poor or damaged base costs only bytes', async (t) => {
  const forged = withSameCrc(NEW, 3 * MiB);
  t.equal(crc32(forged), crc32(NEW));
  for (const [base, least, most] of [
    [noise('other', MiB), NEW.length, NEW.length + 4 * KiB],
    [NEW.subarray(0, 5 * MiB), 3.9 * MiB, 4.5 * MiB],
    [Buffer.from(NEW).fill(0, 4 * MiB, 4 * MiB + 10), 32 * KiB, 600 * KiB],
    [forged, 2 * MiB, 2.5 * MiB],
  ]) {
    const { bytes, sent } = await over(t, base, fresh);
    t.ok(bytes.equals(NEW));
    t.ok(sent >= least && sent <= most, `${sent} bytes`);
  }
});

t.test('without a usable index it downloads the whole, and wrong ranges are never saved', async (t) => {
  const notFound = answer(404, {}, JSON.stringify({ code: 'not_found', message: 'No.', requestId: 'r' }));
  for (const fault of [notFound, altered(({ body }) => body.fill(7, 0, 60))]) {
    const { bytes, routes } = await over(t, OLD, fresh, { faults: [fault] });
    t.ok(bytes.equals(NEW));
    t.same(routes, ['chunks', 'content']);
  }
  const spoil = altered(({ body }) => (body[0] ^= 1));
  t.ok((await over(t, OLD, fresh, { faults: [undefined, spoil] })).bytes.equals(NEW), 'the section is fetched again');
  const out = join(scratchDirectory(), 'out');
  await t.rejects(over(t, OLD, fresh, { out, faults: [undefined, spoil, spoil] }), { code: 'sha256_mismatch' });
  t.ok(readFileSync(out).equals(OLD));
});

t.test('it continues after a cut, and after an interruption', async (t) => {
  const cut = await over(t, OLD, fresh, { faults: [cutAfter(100), undefined, cutAfter(10_000), cutAfter(20_000)] });
  t.ok(cut.bytes.equals(NEW));
  t.same(cut.routes, ['chunks', 'chunks', 'ranges', 'ranges', 'ranges']);

  const [out, controller] = [join(scratchDirectory(), 'out'), new AbortController()];
  const onProgress = ({ phase, doneBytes }) => phase === 'receiving' && doneBytes > 3 * MiB && controller.abort();
  await t.rejects(over(t, OLD, fresh, { out, onProgress, signal: controller.signal }), { name: 'AbortError' });
  writeFileSync(`${out}.sluice-part`, readFileSync(`${out}.sluice-part`).subarray(0, 3 * MiB + 1));
  const rest = await over(t, undefined, fresh, { out });
  t.ok(rest.bytes.equals(NEW));
  t.equal(rest.resumedFrom, 3 * MiB + 1);
  t.ok(rest.sent < cut.sent + 100 * KiB);
});

t.test('a transfer token takes a delta, which completes its transfer', async (t) => {
  const { id, token } = expectSuccess(
    await admin.post('/api/v1/transfers', { action: 'download', repository, artifactId: fresh.id }),
  );
  const { bytes, sent } = await over(t, OLD, fresh, { token });
  t.ok(bytes.equals(NEW) && sent < MiB);
  await eventually(
    'it is completed',
    async () => (await admin.get(`/api/v1/transfers/${id}`)).body.state === 'completed',
  );
});

t.test('ranges come joined, and a wrong list is refused', async (t) => {
  const get = (ranges) => admin.get(`${R}/artifacts/${fresh.id}/ranges?bytes=${ranges}`);
  const last = NEW.length - 1;
  const wanted = [
    [0, 0],
    [1, 9],
    [65_530, 65_540],
    [MiB, 4 * MiB],
    [last, last],
  ];
  const { bytes } = await get(wanted.map((range) => range.join('-')).join('_'));
  t.ok(bytes.equals(Buffer.concat(wanted.map(([start, end]) => NEW.subarray(start, end + 1)))));
  const many = (count) => Array.from({ length: count }, (_, index) => `${index}-${index}`).join('_');
  t.equal((await get(many(MAX_RANGES))).bytes.length, MAX_RANGES);
  for (const ranges of ['', '5-4', '0-5_5-9', '9-9_0-1', '-5', many(MAX_RANGES + 1)])
    t.equal(outcome(await get(ranges)), '400 invalid_request');
  t.equal(outcome(await get(`0-${NEW.length}`)), '416 range_not_satisfiable');
});

t.test('a delta waits for a slot, and keeps to the cap', async (t) => {
  const large = await store(noise('large', 24 * MiB));
  await cluster.limit(t, { maxDownloads: 1, admissionWaitSeconds: 1, downloadBytesPerSecond: 200_000 });
  const ranges = `${R}/artifacts/${large.id}/ranges?bytes=0-9_20-${20 * MiB}`;
  let first;
  await eventually('the cap holds a delta back', async () => {
    first?.destroy();
    first = (await admin.startDownload(ranges)).on('error', () => undefined).resume();
    return outcome(await admin.get(`${R}/artifacts/${large.id}/ranges?bytes=0-9_20-29`)) === '503 no_slot';
  });
  t.notOk(first.complete);
  first.destroy();
});

t.test('a damaged index is built again, a damaged blob gets none, and an index goes with its blob', async (t) => {
  const artifact = await store(noise('indexed', MiB));
  const [key, path] = [await blobOf(artifact), `${R}/artifacts/${artifact.id}/chunks`];
  const answers = await Promise.all([1, 2, 3].map(() => admin.get(path)));
  t.same(answers.map(outcome), ['200', '200', '200']);
  const stored = await objects.readSidecar(key, 'chunks');
  for (const damaged of [
    Buffer.from(stored).fill(1, 100, 104),
    stored.subarray(0, -1),
    await objects.readSidecar(await blobOf(fresh), 'chunks'),
  ]) {
    await objects.writeSidecar(key, 'chunks', damaged);
    t.same((await admin.get(path)).bytes, answers[0].bytes);
  }
  await admin.delete(`${R}/artifacts/${artifact.id}`);
  await cluster.collect();
  await eventually('the index has gone', async () => (await objects.readSidecar(key, 'chunks')).length === 0);

  const rotten = await store(noise('rotten', MiB));
  await cluster.overwrite(await blobOf(rotten), noise('rot', MiB));
  t.equal(outcome(await admin.get(`${R}/artifacts/${rotten.id}/chunks`)), '500 blob_damaged');
  t.equal(outcome(await admin.get(`${R}/artifacts/${(await store('')).id}/chunks`)), '404 no_chunk_index');
});
