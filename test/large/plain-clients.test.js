import { rm, truncate } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { GiB } from '#shared/limits.js';
import { Client, outcome } from '#test/http.js';
import { hashOfFile, MAX_RSS_MIB, peakRssMiB, shell, writeNoise } from '#test/large.js';
import { scratchDirectory } from '#test/scratch.js';
import { startServe } from '#test/serve.js';

const serve = await startServe();
t.teardown(() => serve.stop());
const admin = new Client(serve.url, serve.token);
const work = scratchDirectory();
const [source, out] = [join(work, 'source'), join(work, 'out')];
const R = '/api/v1/repositories/releases';

const run = (script, path) =>
  shell(script, { AUTH: `Authorization: Bearer ${serve.token}`, URL: serve.url + path }, work);
const upload = async (file, path) => JSON.parse(await run(`curl -fsS -H "$AUTH" -T ${file} "$URL"`, path));

async function comesBackEveryWay(t, path, { id, size }, sha256) {
  const byId = `${R}/artifacts/${id}/content`;
  await run('curl -fsS -H "$AUTH" -o out "$URL"', path);
  t.equal(await hashOfFile(out), sha256, 'curl');
  await truncate(out, 2 ** 32 + 1);
  t.equal(await run('curl -fsS -H "$AUTH" -C - -o out -w "%{size_download}" "$URL"', byId), String(size - 2 ** 32 - 1));
  t.equal(await hashOfFile(out), sha256, 'curl -C -');
  await truncate(out, 2 ** 31 - 1);
  t.match(await run('wget -c --header "$AUTH" -O out "$URL" 2>&1 | grep HTTP', byId), '206 Partial Content');
  t.equal(await hashOfFile(out), sha256, 'wget -c');
  await rm(out);
  await run('aria2c -q -x8 -s8 --file-allocation=none --header "$AUTH" -o out "$URL"', byId);
  t.equal(await hashOfFile(out), sha256, 'aria2c -x8');
  await rm(out);
}

t.test('a file of 5 GiB', async (t) => {
  const sha256 = await writeNoise(source, 5 * GiB);
  const artifact = await upload('source', `${R}/raw/five.bin`);
  t.has(artifact, { size: String(5 * GiB), sha256 });
  await comesBackEveryWay(t, `${R}/raw/five.bin`, artifact, sha256);

  const across = await admin.get(`${R}/raw/five.bin`, { range: `bytes=${2 ** 32 - 8}-${2 ** 32 + 7}` });
  t.equal(
    across.bytes.toString('base64'),
    await run(`dd if=source bs=1 skip=${2 ** 32 - 8} count=16 2>/dev/null | base64`, ''),
  );
});

t.test('sizes at 2^31 and 2^32 are exact in the answer and in the quota', async (t) => {
  const sizes = [2 ** 32 + 1, 2 ** 32, 2 ** 31];
  const quotaBytes = sizes.reduce((sum, size) => sum + size);
  const exact = await admin.repository({ quotaBytes });
  for (const size of sizes) {
    const { sha256, ...artifact } = JSON.parse(
      await run(`head -c ${size} source | curl -fsS -H "$AUTH" -T - "$URL"`, `${exact.R}/raw/${size}`),
    );
    t.equal(artifact.size, String(size));
    t.equal(sha256, (await run(`head -c ${size} source | openssl sha256 -r`, '')).slice(0, 64));
    const last = await admin.get(`${exact.R}/raw/${size}`, { range: 'bytes=-1' });
    t.equal(last.headers['content-range'], `bytes ${size - 1}-${size - 1}/${size}`);
  }
  t.equal((await admin.get(exact.R)).body.usedBytes, String(quotaBytes));
  t.equal(outcome(await admin.put(`${exact.R}/raw/one-more`, 'x')), '507 quota');
});

t.test('a ZIP64 package over 4 GiB, made by Info-ZIP', async (t) => {
  await truncate(source, 4.25 * GiB);
  await run(
    `mkdir package && mv source package/image.bin && echo '{"name":"image","version":"1.0.0"}' > upack.json
     zip -q0rm image.upack package upack.json`,
    '',
  );
  const sha256 = await hashOfFile(join(work, 'image.upack'));
  const artifact = await upload('image.upack', `${R}/packages/content`);
  t.has(artifact, { name: 'image', version: '1.0.0', sha256 });
  await comesBackEveryWay(t, `${R}/packages/content?name=image`, artifact, sha256);
});

t.test(`no Node process has passed ${MAX_RSS_MIB} MiB`, async (t) => {
  const { control, gateways } = serve.pids();
  for (const [role, pid] of [['serve', serve.pid], ['control', control], ...gateways.map((pid) => ['gateway', pid])]) {
    t.ok(peakRssMiB(pid) <= MAX_RSS_MIB, `${role}: ${peakRssMiB(pid)} MiB`);
  }
});
