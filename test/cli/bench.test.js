import { readdir, readFile } from 'node:fs/promises';
import { join } from 'node:path';
import t from 'tap';
import { renderHtml, runBench } from '#bench/index.js';
import { PARTS } from '#bench/matrix.js';
import { GiB, KiB, MiB } from '#shared/limits.js';
import { altered, faultProxy, refusal, shell } from '#test/cli.js';
import { startCluster } from '#test/cluster.js';
import { eventually } from '#test/processes.js';

const cluster = await startCluster(t);
const { admin, sql } = cluster;

const TINY = {
  name: 'tiny',
  sizes: [4 * KiB, 2 * MiB, 5 * GiB],
  largeFrom: MiB,
  mixedSize: MiB,
  parallel: [3],
  cellSeconds: 0.02,
  contestSeconds: 0.1,
  rollout: { agents: 4, packageBytes: MiB },
  bounds: { seconds: 120, diskBytes: 16 * MiB, trafficBytes: GiB },
};
const needs = {
  dataBytes: GiB,
  agents: 9,
  packageBytes: 2 * MiB,
  windowSeconds: 60,
  linkBytesPerSecond: GiB,
  replicas: 1,
  revisionShare: 0,
  growthPerYear: 0,
  years: 0,
  backups: 0,
  sites: 2,
  siteAgents: 5,
  siteLinkBytesPerSecond: 5 * MiB,
};

function bench({ baseUrl = cluster.url, ...request }) {
  const place = { baseUrl, token: cluster.token };
  const usual = {
    only: PARTS,
    assumed: [],
    linkIsKnown: false,
    signal: new AbortController().signal,
    note: () => undefined,
  };
  return runBench({ place, profile: TINY, needs, ...usual, ...request });
}

const settings = () =>
  Promise.all(
    ['repositories', 'principals', 'admin/limits', 'admin/classes'].map(
      async (path) => (await admin.get(`/api/v1/${path}`)).body,
    ),
  );
const before = await settings();

t.test('a run measures what fits, names the rest, and reports it as text', async (t) => {
  const report = await bench({});
  t.same(await settings(), before);
  t.same(
    report.cells.map(({ work }) => work),
    ['rollout', 'get', 'get', 'range', 'catalog', 'mixed', 'put', 'put', 'multipart'],
  );
  t.ok(report.cells.every((cell) => cell.bytes > 0 && cell.durationMs.p99 >= cell.durationMs.p50));
  t.same(
    report.leftOut.map(({ name }) => name),
    ['GET 5 GiB x3', 'Range 5 GiB x3', 'PUT 5 GiB x3', 'Multipart 5 GiB x3', 'Fairness'],
  );
  t.ok(report.cells[0].cpuSecondsPerGiB.gateway > 0 && report.cells[0].memory.bytes > 0, 'from /metrics');
  t.match(report.leftOut[0].reason, /needs 5 GiB of disk, and may use 16 MiB/);
  t.match(report.leftOut[4].reason, /only under a cap/);
  t.match(
    report.sizing.extrapolated.join('\n'),
    /4 clients is taken to hold for 9.*1 MiB is taken to hold for a package of 2 MiB/s,
  );

  report.leftOut[0].reason = '<script>alert(1)</script>';
  const html = renderHtml(report);
  t.match(html, '&#60;script&#62;');
  t.notMatch(html, /<script|src=|href=|url\(|NaN|undefined/);
});

t.test('a refusal is counted, and one wrong byte ends the run', async (t) => {
  const applies = /packages\/content\?name/;
  const busy = await faultProxy(t, cluster.url, [refusal(503, 'busy', 'no_slot', { 'retry-after': '0' })], { applies });
  t.has((await bench({ baseUrl: busy.url, only: ['rollout'] })).cells[0], { refusals: 1, retries: 0, operations: 4 });

  const damaging = await faultProxy(t, cluster.url, [altered(({ body }) => (body[body.length - 1] ^= 1))], { applies });
  await t.rejects(bench({ baseUrl: damaging.url, only: ['rollout'] }), { name: 'SluiceIntegrityError' });
  t.same(await settings(), before);
});

t.test('Ctrl+C leaves nothing behind in an installation', async (t) => {
  const { child, done } = shell({ SLUICE_TOKEN: cluster.token }).start(['bench', '--against', cluster.url, '--yes']);
  await eventually('it has stored something', async () => (await sql`select from artifacts`).length > 0);
  child.kill('SIGINT');
  t.equal((await done).status, 130);
  t.same(await settings(), before);
  await eventually(
    'the store is empty',
    async () => (await cluster.isTidy()) && (await cluster.storedKeys()).length === 0,
  );
});

t.test('with no flag it runs a throwaway instance, whatever the variables name', async (t) => {
  const named = await faultProxy(t, cluster.url, [], { applies: /./ });
  const { cwd, json } = shell({ SLUICE_BASE_URL: named.url, SLUICE_TOKEN: cluster.token });
  const report = await json([
    'bench',
    '--dir',
    cwd,
    '--only',
    'rollout',
    '--agents',
    '2',
    '--package-size',
    '2MB',
    '--max-traffic',
    '50MB',
    '--html',
    'report.html',
  ]);
  t.same(named.seen, []);
  t.same(await readdir(cwd), ['report.html']);
  t.has(report, { target: { kind: 'throwaway', sharesMachine: true }, cells: [{ work: 'rollout', operations: 2 }] });
  t.ok(report.cells[0].memory.bytes > 0);
  t.match(await readFile(join(cwd, 'report.html'), 'utf8'), '--max-downloads 1024');
});
