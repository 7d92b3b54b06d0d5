import { closeSync, existsSync, openSync, readdirSync, rmSync, statSync, writeFileSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import t from 'tap';
import { KiB, MiB } from '#shared/limits.js';
import { build, noise, releases } from '#test/builds.js';
import { shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { expectSuccess, outcome, readAnswer, sha256 } from '#test/http.js';
import { eventually } from '#test/processes.js';
import { scratchDirectory } from '#test/scratch.js';
import { addSite } from '#test/sites.js';

const cluster = await startCluster(t);
const { admin } = cluster;
t.jobs = 2;

/** A repository, a site, and an agent at that site. */
async function world(t, settings = () => ({}), options = {}) {
  const made = await releases(admin, []);
  const site = await addSite(t, cluster, settings(made.repository), options);
  async function file(path, size, bytes = noise(`${made.repository} ${path}`, size)) {
    const url = `${made.R}/raw/${path}`;
    return { url, bytes, ...expectSuccess(await admin.put(url, bytes)) };
  }
  const agent = made.agent.via(site.url);
  const gets = async ({ url, sha256: expected }) => sha256((await agent.get(url)).bytes) === expected;
  const isCached = async ({ url }) => (await agent.head(url)).headers['cache-status'] === 'Sluice; hit';
  async function cache(one) {
    if (!(await gets(one))) throw new Error('It got other bytes');
    await eventually('it is cached', () => isCached(one));
  }
  return { ...made, site, link: site.link, agent, file, gets, isCached, cache };
}

function cachedFiles({ cache }) {
  return readdirSync(cache, { recursive: true })
    .filter((path) => /^\w\w\/[\w-]{36}$/.test(path))
    .map((path) => join(cache, path));
}

function flipByte(path, position) {
  const fd = openSync(path, 'r+');
  writeSync(fd, 'damage', position);
  closeSync(fd);
}

t.test("a principal's fills and slow streams keep no other waiting, nor itself once it has left them", async (t) => {
  const { site, link, agent, file, gets, repository } = await world(t, undefined, { cacheSize: 20 * MiB });
  const other = (await admin.principal([{ repository, actions: ['read'] }])).via(site.url);
  const eight = (make) => Promise.all(Array.from({ length: 8 }, (_, index) => make(index)));
  const huge = await file('huge', 40 * MiB);
  const streams = await eight(() => agent.startDownload(huge.url));
  t.ok(await gets(await file('a', 100)), 'streams take no turn');

  link.onContent = (_, position) => position > MiB / 4 && sleep(2000);
  const fills = await eight(async (index) => agent.startDownload((await file('x'.repeat(index + 1), 2 * MiB)).url));
  const [shared, own] = [await file('b', 100), await file('c', 100)];
  const [joined, late] = [gets(shared), agent.get(own.url)];
  await eventually('both wait', () => cachedFiles(site).length === 11);
  t.ok((await other.get(shared.url)).bytes.equals(shared.bytes) && (await joined));
  t.equal(outcome(await late), '503 overloaded');

  fills[0].destroy();
  t.ok(await gets(await file('d', 100)), 'a turn comes back');
  for (const running of [...streams, ...fills]) running.destroy();
});

t.test('many clients share one fill, and a hit moves nothing', async (t) => {
  const { site, link, agent, file, gets, cache } = await world(t);
  const large = await file('large', 6 * MiB + 5);
  t.same(new Set(await Promise.all(Array.from({ length: 30 }, () => gets(large)))), new Set([true]));
  t.equal(link.contentBytes, large.bytes.length);
  await cache(large);
  t.ok(await gets(await file('copy', 0, large.bytes)));
  t.same((await agent.get(large.url, { range: 'bytes=70000-70009' })).bytes, large.bytes.subarray(70000, 70010));
  t.equal(link.contentBytes, large.bytes.length);
  const { status } = await eventually('it has reported', async () =>
    ((found) => found.status.hits === 32 && found)(await site.show()),
  );
  t.has(status, { misses: 1, linkBytes: large.size, savedBytes: String(31 * large.bytes.length + 10) });

  for (const size of [0, 1, 64 * KiB, 256 * KiB, 256 * KiB + 1]) {
    const one = await file(`size-${size}`, size);
    t.ok((await gets(one)) && (await gets(one)), `${size} bytes`);
  }
});

t.test('a fill is served as it arrives, also far ahead, and outlasts its client', async (t) => {
  const { link, agent, file, isCached, gets } = await world(t);
  const large = await file('large', 40 * MiB);
  const release = link.hold(2 * MiB, 3 * MiB);
  const first = await agent.startDownload(large.url);
  let received = 0;
  for await (const chunk of first) if ((received += chunk.length) > MiB) break;
  t.same((await agent.get(large.url, { range: 'bytes=-100000' })).bytes, large.bytes.subarray(-100000));
  t.notOk(await isCached(large));
  release();
  await eventually('it is whole', () => isCached(large));
  t.ok((await gets(large)) && link.contentBytes < 40.5 * MiB, `${link.contentBytes} bytes crossed`);
});

t.test('a cut and wrong bytes on the link cost only those bytes', async (t) => {
  const { link, agent, file, gets } = await world(t);
  const large = await file('large', 8 * MiB);
  const faults = [(chunk) => (chunk[10] ^= 1), () => Promise.reject(new Error('cut'))];
  link.onContent = (chunk, position) => position > (3 - faults.length) * 2 * MiB && faults.shift()?.(chunk);
  t.ok((await gets(large)) && faults.length === 0);
  t.ok(
    link.requests.some(({ url }) => /bytes=[1-9]/.test(url)) &&
      !link.requests.slice(-1).some(({ url }) => url.includes('bytes=0-')),
  );

  link.onContent = (chunk) => (chunk[0] ^= 1);
  for (const size of [100, MiB])
    t.match((await agent.get((await file(`other-${size}`, size)).url)).body, {
      reason: 'origin_unreachable',
      message: /wrong bytes/,
    });
});

t.test(
  'a block index that is missing or wrong at the main site is mended, and damage there reaches no client',
  async (t) => {
    const { agent, file, gets } = await world(t);
    const [missing, wrong, damaged] = [
      await file('missing', MiB),
      await file('wrong', MiB),
      await file('damaged', MiB),
    ];
    rmSync(`${await cluster.fileOf(missing)}.blocks`);
    flipByte(`${await cluster.fileOf(wrong)}.blocks`, 20);
    flipByte(await cluster.fileOf(damaged), 0);
    t.same(
      [await gets(missing), await gets(wrong), outcome(await agent.get(damaged.url))],
      [true, true, '500 blob_damaged'],
    );
  },
);

t.test('a blob of several pages of the index is checked all through', async (t) => {
  const { link, agent, file } = await world(t, undefined, { cacheSize: MiB });
  const { url, bytes } = await file('long', 257 * MiB);
  const faults = [(chunk) => (chunk[chunk.length - 1] ^= 1)];
  link.onContent = (chunk, position) => position > 256 * MiB && faults.shift()?.(chunk);
  t.ok(
    (await agent.get(url, { range: `bytes=${255 * MiB}-` })).bytes.equals(bytes.subarray(255 * MiB)) &&
      faults.length === 0,
  );
});

t.test('after a kill it goes on where it was, and checks what it had', async (t) => {
  const { R, site, link, agent, file, gets, isCached } = await world(t, undefined, { prefix: [] });
  const large = await file('large', 12 * MiB);
  const release = link.hold(8 * MiB);
  let received = 0;
  for await (const chunk of await agent.startDownload(large.url)) if ((received += chunk.length) > 7 * MiB) break;
  await site.kill();
  release();
  flipByte(cachedFiles(site)[0], MiB);
  link.contentBytes = 0;
  await site.start();
  await eventually('it has finished by itself', () => isCached(large));
  const byId = { ...large, url: `${R}/artifacts/${large.id}/content` };
  t.ok((await gets(byId)) && link.contentBytes < 5.2 * MiB, `${link.contentBytes} bytes crossed`);

  await file('large', 0, noise('other', 12 * MiB));
  t.equal(
    outcome(await agent.get(large.url, { range: `bytes=${MiB}-` })),
    '412 precondition_failed',
    'a resume joins no two files',
  );
});

t.test('damage is fetched again, and so is a deleted cache', async (t) => {
  const { site, link, file, gets, cache, agent } = await world(t);
  const [large, small] = [await file('large', 20 * MiB), await file('small', 1000)];
  for (const one of [large, small]) await cache(one);
  await site.stop();
  for (const path of cachedFiles(site)) flipByte(path, statSync(path).size >> 1);
  await site.start();
  link.contentBytes = 0;
  t.same(await Promise.all([large, large, large, small].map(gets)), [true, true, true, true]);
  t.ok(link.contentBytes < MiB, `${link.contentBytes} bytes crossed`);
  await cache(large);

  const running = await agent.startDownload(large.url);
  flipByte(
    cachedFiles(site).find((path) => statSync(path).size > MiB),
    19 * MiB,
  );
  const got = await readAnswer(running).catch(() => undefined);
  t.ok(!got || sha256(got.bytes) === large.sha256, 'a change during a download gives the right bytes or a cut');

  rmSync(site.cache, { recursive: true, maxRetries: 5 });
  t.ok(await gets(large));
  await eventually(
    'it is cached again',
    async () => (await gets(large)) && existsSync(site.cache) && cachedFiles(site).length === 1,
  );
});

t.test('the next version crosses as a delta, and its clients take deltas from the site', async (t) => {
  const { site, link, repository, publish, stage, agent, A } = await world(t);
  const data = noise(repository, 8 * MiB);
  await publish('1.0.0', build('1.0.0', [{ name: 'package/large', data }]));
  await publish('2.0.0', build('2.0.0', [{ name: 'package/large', data: Buffer.concat([Buffer.from('more'), data]) }]));
  const { json } = shell({ SLUICE_BASE_URL: site.url, SLUICE_TOKEN: agent.token });
  const install = (to) => json(['install', repository, 'app', '--stage', 'prod', '--to', to]);
  await stage('1.0.0');
  t.equal((await agent.get(`${A('1.0.0')}/entries/content?path=version`)).text, '1.0.0', 'an entry is passed on');
  await Promise.all(['a', 'b'].map(install));
  await eventually('it is whole', async () =>
    (await agent.head(`${A('1.0.0')}/content`)).headers['cache-status'].endsWith('hit'),
  );
  link.contentBytes = 0;
  await stage('2.0.0');
  const results = await Promise.all(['a', 'b', 'c'].map(install));
  t.same(
    results.map(({ reusedBytes }) => Number(reusedBytes) > 7 * MiB),
    [true, true, false],
  );
  t.ok(link.contentBytes < 0.04 * data.length, `${link.contentBytes} bytes crossed`);
  link.requests.length = 0;
  t.equal((await agent.get(`${A('1.0.0')}/entries/content?path=version`)).text, '1.0.0');
  t.notOk(
    link.requests.some(({ url }) => url.includes('entries')),
    'or is read from the cache',
  );
});

t.test('it keeps to its size, spares what is staged or being sent, and streams what is too large', async (t) => {
  const { site, link, agent, file, gets, cache, isCached, publish, stage, A, repository } = await world(t, undefined, {
    cacheSize: 25 * MiB,
  });
  const staged = await publish('1.0.0', build('1.0.0', [{ name: 'package/large', data: noise(repository, 2 * MiB) }]));
  await stage('1.0.0');
  await eventually(
    'it knows what is staged',
    () => link.requests.filter(({ url }) => url === '/site/wanted').length > 1,
  );
  const [version, sent] = [{ ...staged, url: `${A('1.0.0')}/content` }, await file('sent', 16 * MiB)];
  const [a, b, c, d] = [
    await file('a', 2 * MiB),
    await file('b', 2 * MiB),
    await file('c', 2 * MiB),
    await file('d', 2 * MiB),
  ];
  for (const one of [version, sent]) await cache(one);
  const running = await agent.startDownload(sent.url);
  for (const one of [a, b, c, a, d]) await cache(one);
  t.same(await Promise.all([version, sent, a, b, c, d].map(isCached)), [true, true, true, false, true, true]);
  t.equal(sha256((await readAnswer(running)).bytes), sent.sha256);

  const huge = await file('huge', 26 * MiB);
  let isWrong = true;
  link.onContent = (chunk, position) => position > 5 * MiB && isWrong && ((isWrong = false), (chunk[0] ^= 1));
  t.same([await gets(huge), isWrong, await isCached(huge), await isCached(d)], [true, false, false, true]);
  t.same((await agent.get(huge.url, { range: 'bytes=100000-200000' })).bytes, huge.bytes.subarray(100000, 200001));
  t.ok(cachedFiles(site).reduce((sum, path) => sum + statSync(path).size, 0) <= 25 * MiB);
});

t.test('a disk that fills up during a fill costs no download', async (t) => {
  const disk = scratchDirectory();
  const prefix = ['unshare', '-rm', 'sh', '-c', `mount -t tmpfs -o size=24m none ${disk} && exec "$@"`, 'sh'];
  const { site, link, agent, file, gets, isCached } = await world(t, undefined, { prefix, cache: join(disk, 'cache') });
  const large = await file('large', 12 * MiB);
  const release = link.hold(2 * MiB);
  const running = await agent.startDownload(large.url);
  const filler = `/proc/${site.pid}/root${disk}/filler`;
  t.throws(() => writeFileSync(filler, Buffer.alloc(24 * MiB)), { code: 'ENOSPC' });
  release();
  t.equal(sha256((await readAnswer(running)).bytes), large.sha256);
  await eventually('it tells of that', async () => /ENOSPC/.test((await site.show()).status.problem));
  rmSync(filler);
  await eventually('it caches again', async () => (await gets(large)) && isCached(large));
});

t.test('it takes no folder that holds anything else, and no key that is refused', async (t) => {
  const { site } = await world(t);
  const { run, cwd } = shell({ SLUICE_ORIGIN_URL: cluster.url, SLUICE_SITE_KEY: site.key });
  const start = (cache, env) => run(['gateway', '--site', '--cache', cache, '--listen', '127.0.0.1:0'], { env });
  writeFileSync(join(cwd, 'mine'), '');
  t.match((await start(cwd)).stderr, /is not empty/);
  t.match(await start('mine'), { status: 2, stderr: /is a file/ });
  t.match((await start(site.cache)).stderr, /uses the cache/);
  t.match((await start('new', { SLUICE_SITE_KEY: cluster.token })).stderr, /refuses SLUICE_SITE_KEY/);
  t.match(await run(['gateway', '--site']), { status: 2, stderr: /needs --cache/ });
});

t.test('what a stage or a path comes to serve is delivered ahead, and CI can wait for a version', async (t) => {
  const rules = (repository) => ({ prefetch: [`${repository}:*@prod`, `${repository}/builds/`] });
  const { site, link, repository, publish, stage, file, isCached, agent, A, artifacts } = await world(t, rules, {
    cacheSize: 8 * MiB,
  });
  for (const [version, size] of [
    ['1.0.0', 2],
    ['2.0.0', 2],
    ['3.0.0', 9],
  ])
    await publish(version, build(version, [{ name: 'package/large', data: noise(repository + version, size * MiB) }]));
  const [inside, outside] = [await file('builds/a', 1000), await file('builds-old/a', 1000)];
  await stage('1.0.0');
  await eventually(
    'both are there',
    async () => (await isCached(inside)) && isCached({ url: `${A('1.0.0')}/content` }),
  );
  t.notOk(await isCached(outside));
  t.same(
    new Set(
      link.requests.filter(({ url }) => url.includes('/ranges')).map(({ headers }) => headers['x-traffic-class']),
    ),
    new Set(['background']),
  );

  const ci = await admin.principal([{ repository, actions: ['promote'] }]);
  const { run } = shell({ SLUICE_BASE_URL: cluster.url, SLUICE_TOKEN: ci.token });
  const prefetch = (version, ...more) =>
    run(['site', 'prefetch', `${repository}:app@${version}`, '--site', site.name, '--wait', ...more]);
  const release = link.hold(MiB);
  t.match(await prefetch('2.0.0', '--timeout', '2'), { status: 7, stdout: /waiting/ });
  await eventually('it shows its lag', async () => (await site.show()).status.lagSeconds > 0);
  release();
  t.match(await prefetch('2.0.0'), { status: 0, stdout: /ready +2.0 MiB of 2.0 MiB/ });
  t.match(await prefetch('3.0.0'), { status: 1, stdout: /failed .* no room/ });

  await stage('2.0.0');
  link.contentBytes = 0;
  await shell({ SLUICE_BASE_URL: site.url, SLUICE_TOKEN: agent.token }).json([
    'install',
    repository,
    'app',
    '--stage',
    'prod',
    '--to',
    'app',
  ]);
  t.equal(link.contentBytes, 0);
  const used = async ({ id }) =>
    (await cluster.sql`select last_downloaded_at as at from artifacts where id = ${id}`)[0].at;
  await eventually('a download counts for retention', () => used(artifacts['2.0.0']));
  await publish('4.0.0');
  await prefetch('4.0.0');
  await agent.get(outside.url);
  await eventually('a later one has been noted', () => used(outside));
  t.equal(await used(artifacts['4.0.0']), null, 'a prefetch does not');
});
