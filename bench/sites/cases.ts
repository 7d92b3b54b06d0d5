// Runs in namespaces of its own, and prints its results as JSON.
import { randomBytes } from 'node:crypto';
import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { FarSite, LINK, RELEASES, SITE } from '../../ops/drills/far-site.js';
import { until } from '../../ops/drills/until.js';
import { HOSTS, tbf } from '../../ops/network.js';
import { shell } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { KiB, MiB } from '../../shared/limits.js';
import { copyModules, editSome, publish, scriptFor, secondsOf } from '../installs/builds.js';
import type { Result } from '../installs/results.js';
import { writeLargeFile } from '../load/large-file.js';
import { median } from '../statistics.js';

const CROWD = { clients: 200, bytes: 64 * MiB };
const SHARING_SECONDS = 20;
const LINK_CAP = 2_000_000;
const LAN_BITS_PER_SECOND = 160e6;

const percent = (part: number): string => `${(100 * part).toFixed(1)}%`;

async function putRandom({ admin }: FarSite, path: string, bytes: number): Promise<string> {
  return (await admin.put('releases', path, new Blob([randomBytes(bytes)]))).sha256;
}

async function untilCached(site: FarSite, route: string): Promise<void> {
  await until('it is cached', async () => (await site.run(`get -I "$SITE/${route}"`)).includes('Sluice; hit'), 500);
}

async function measured(site: FarSite, work: () => Promise<unknown>): Promise<{ seconds: number; bytes: number }> {
  const before = await site.wireBytes();
  return { seconds: await secondsOf(work), bytes: (await site.wireBytes()) - before };
}

async function repeated(times: number, measure: () => Promise<string>): Promise<number[]> {
  const values = [];
  while (values.length < times) values.push(Number(await measure()));
  return values;
}

async function crowd(site: FarSite): Promise<Result[]> {
  const sha256 = await putRandom(site, 'crowd', CROWD.bytes);
  const others = '-o /dev/null "$SITE/raw/crowd" '.repeat(CROWD.clients - 1);
  const fetchAll = (): Promise<string> =>
    site.run(
      `get -Z --parallel-immediate --parallel-max 300 ${others} & get "$SITE/raw/crowd" | sha256sum | grep -q ${sha256}; wait $!`,
    );
  const one = await measured(site, () => site.run('get -o /dev/null "$MAIN/raw/crowd"'));
  const all = await measured(site, fetchAll);
  await untilCached(site, 'raw/crowd');
  const local = await secondsOf(fetchAll);
  const [copies, most] = [all.bytes / one.bytes, 1.2 * one.seconds + local];
  return [
    {
      work: '200 clients ask at once for 64 MiB that the site lacks',
      measured: `${copies.toFixed(3)} copies cross the link`,
      target: 'at most 1.02',
      met: copies <= 1.02,
    },
    {
      work: 'The last of them finishes',
      measured: `${all.seconds.toFixed(1)} s; one copy takes ${one.seconds.toFixed(1)} s, and serving them locally ${local.toFixed(1)} s`,
      target: `within ${most.toFixed(1)} s`,
      met: all.seconds <= most,
    },
  ];
}

async function builds(site: FarSite, directory: string): Promise<Result[]> {
  const { admin } = site;
  const run = scriptFor(site.main, directory);
  for (const version of ['1.0.0', '2.0.0', '3.0.0']) {
    await copyModules(join(directory, version));
    if (version !== '1.0.0') await editSome(join(directory, version), version);
    await publish(run, version, 'tree', version);
  }
  const route = (version: string): string => `packages/content?name=tree&version=${version}`;
  const find = (version: string): ReturnType<typeof admin.api.resolvePackage> =>
    admin.api.resolvePackage({ repository: 'releases', name: 'tree', version });
  await admin.prefetch('releases', (await find('1.0.0')).id);
  const { size, sha256 } = await find('2.0.0');
  const next = await measured(site, () => site.run(`get "$SITE/${route('2.0.0')}" | sha256sum | grep -q ${sha256}`));

  await admin.prefetch('releases', (await find('3.0.0')).id);
  const contentBytes = async (): Promise<number> =>
    sleep(2000).then(async () => Number((await admin.api.getSite({ name: SITE.name })).status?.linkBytes));
  const before = await contentBytes();
  const install = await measured(site, () => site.run('sluice install releases tree@3.0.0 --to installed'));
  const moved = (await contentBytes()) - before;
  const part = next.bytes / Number(size);
  return [
    {
      work: 'The next build, with 2% of its files edited',
      measured: `${percent(part)} of its size crosses, in ${next.seconds.toFixed(1)} s`,
      target: 'at most 3%',
      met: part <= 0.03,
    },
    {
      work: 'An install after a prefetch',
      measured: `${moved} bytes of content cross, and ${Math.round(install.bytes / KiB)} KiB in all`,
      target: 'no content',
      met: moved === 0,
    },
  ];
}

async function hits(site: FarSite): Promise<Result[]> {
  const timing = `-o /dev/null -w '%{time_starttransfer} %{time_total}'`;
  const rateOf = (times: string): number =>
    2048 /
    times
      .split(' ')
      .map(Number)
      .reduce((first, last) => last - first);
  const [ours, theirs]: [number[], number[]] = [[], []];
  for (let round = 0; round < 9; round++) {
    ours.push(rateOf(await site.run(`get ${timing} "$SITE/raw/large"`)));
    theirs.push(
      rateOf(
        await site.run(`get ${timing} "${site.main.url}${RELEASES}/raw/large"`, {}, { ...HOSTS.first, prefix: [] }),
      ),
    );
  }
  const ratio = median(ours) / median(theirs);
  const roundTripMs =
    1000 *
    median(
      await repeated(5, () => site.run(`curl -so /dev/null -w '%{time_connect}' "${site.urls.main}/health/live"`)),
    );
  const firstBytes = await repeated(21, () =>
    site.run(`get -o /dev/null -w '%{time_starttransfer}' "$SITE/raw/crowd"`),
  );
  const [usual, slowest] = [1000 * median(firstBytes), 1000 * Math.max(...firstBytes)];
  const status = await readFile(`/proc/${site.gateway?.child.pid}/status`, 'utf8');
  const peakMib = Number(/VmHWM:\s*(\d+)/.exec(status)?.[1]) / KiB;
  return [
    {
      work: "A hit of 2 GiB, beside a main gateway's GET",
      measured: `${Math.round(median(ours))} MiB/s against ${Math.round(median(theirs))}: ${ratio.toFixed(2)}`,
      target: 'at least 0.9',
      met: ratio >= 0.9,
    },
    {
      work: "A hit's first byte",
      measured: `${Math.round(usual)} ms, and ${Math.round(slowest)} ms at worst; a round trip takes ${Math.round(roundTripMs)} ms`,
      target: 'a round trip and 50 ms',
      met: slowest <= roundTripMs + 50,
    },
    {
      work: "The site's peak memory in all the above",
      measured: `${Math.round(peakMib)} MiB`,
      target: 'under 200 MiB',
      met: peakMib < 200,
    },
  ];
}

async function revocations(site: FarSite, largeId: string): Promise<Result[]> {
  const { api } = site.admin;
  async function secondsToEnd(SLUICE_TOKEN: string, change: () => Promise<unknown>): Promise<number> {
    const running = site.run('! get --limit-rate 100M -o /dev/null "$SITE/raw/large" 2>/dev/null', { SLUICE_TOKEN });
    await sleep(1000 + 1000 * Math.random());
    await change();
    return secondsOf(() => running);
  }
  const setStatus = (status: 'quarantined' | 'approved'): Promise<unknown> =>
    api.setStatus({ repository: 'releases', id: largeId, body: { status } });
  const times: Record<string, number[]> = { 'A revoked key': [], 'A quarantine': [] };
  for (let round = 0; round < 5; round++) {
    const { id, secret } = await site.newAgent(`revoked-${round}`);
    times['A revoked key']?.push(await secondsToEnd(secret, () => api.deleteKey({ id })));
    times['A quarantine']?.push(await secondsToEnd(site.token, () => setStatus('quarantined')));
    await setStatus('approved');
  }
  return Object.entries(times).map(([what, seconds]) => ({
    work: `${what} ends a running download`,
    measured: `${Math.max(...seconds).toFixed(2)} s at worst`,
    target: '2 s and a round trip',
    met: Math.max(...seconds) <= 2 + LINK.roundTripMs / 1000,
  }));
}

/** Each list of paths is fetched at once by a principal of its own, for a while. Gives the bytes that each has got. */
async function compete(site: FarSite, name: string, lists: string[][], host = HOSTS.first): Promise<number[]> {
  async function fetch(paths: string[], index: number): Promise<number> {
    const urls = paths.map((path) => `-o /dev/null "$SITE/raw/${path}"`).join(' ');
    const { secret } = await site.newAgent(`${name}-${index}`);
    const script = `get -Z --parallel-immediate -m ${SHARING_SECONDS} -w '%{size_download}\\n' ${urls} 2>/dev/null || true`;
    return (await site.run(script, { SLUICE_TOKEN: secret }, host))
      .split('\n')
      .reduce((sum, line) => sum + Number(line), 0);
  }
  return Promise.all(lists.map(fetch));
}

function shareOf(work: string, [one = 0, many = 0]: number[]): Result {
  const share = one / (one + many);
  return {
    work,
    measured: `It gets ${percent(share)} of ${((one + many) / SHARING_SECONDS / 1e6).toFixed(2)} MB/s`,
    target: '40 to 60%',
    met: share >= 0.4 && share <= 0.6,
  };
}

async function sharing(site: FarSite): Promise<Result[]> {
  await shell(tbf('far', 'second', LAN_BITS_PER_SECOND));
  const results = [
    shareOf(
      'One download beside 24 of another principal, as hits on a LAN of 160 Mbit/s',
      await compete(site, 'lan', [['large'], Array<string>(24).fill('large')], HOSTS.second),
    ),
  ];
  for (const bytesPerSecond of [null, LINK_CAP]) {
    const name = bytesPerSecond === null ? 'free' : 'capped';
    const paths = Array.from('abcdefghij', (letter) => `${name}-${letter}`);
    for (const path of paths) await putRandom(site, path, 64 * MiB);
    await site.stop();
    await rm(site.cache, { recursive: true });
    await site.admin.api.updateSite({ name: SITE.name, body: { bytesPerSecond, prefetch: [`releases/${name}-j`] } });
    await site.start();
    const bytes = await compete(site, name, [paths.slice(0, 1), paths.slice(1, 9)]);
    results.push(
      shareOf(
        `One fill beside 8 of another principal and a prefetch, with ${bytesPerSecond === null ? 'no cap' : 'a cap of 2 MB/s'}`,
        bytes,
      ),
    );
  }
  return results;
}

const results = await withWorkspace(async (workspace): Promise<Result[]> => {
  const site = await FarSite.build(workspace);
  const { file } = await writeLargeFile(join(workspace.directory, 'large'));
  const { id } = await site.admin.putFile('releases', 'large', file);
  await rm(file);
  await site.start({ isBesideMain: true });
  await site.admin.prefetch('releases', id);
  await site.stop();
  await site.start();
  return [
    ...(await crowd(site)),
    ...(await builds(site, workspace.directory)),
    ...(await hits(site)),
    ...(await revocations(site, id)),
    ...(await sharing(site)),
  ];
});
console.log(JSON.stringify(results));
