import { once, setMaxListeners } from 'node:events';
import { readFile, rm } from 'node:fs/promises';
import { type ClientRequest, request } from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Section, table, verdict } from '../../ops/figures.js';
import { DEFAULT_LIMITS } from '../../shared/api/admin.js';
import { GiB, KiB, MiB } from '../../shared/limits.js';
import { type Server, shell } from '../../ops/processes/programs.js';
import { calmRounds, describeStolen } from './calm.js';
import { median } from '../statistics.js';
import { curl, timeDownloads, timeUpload } from './large-files.js';
import { joinGateway, RELEASES, shareWithNginx, type PeerSetup, withScratch, withPeers } from './setup.js';

const CHUNK_BYTES = 64 * KiB;

interface Crowd {
  work: string;
  downloads: number;
  uploads: number;
  /** Over which they connect. */
  rampSeconds: number;
  /** Between two chunks of one client. */
  everyMs: number;
  seconds: number;
  mostMib: number;
  mostDelayMs?: number;
}

const CROWDS: Crowd[] = [
  {
    work: '1,000 slow downloads and 100 slow uploads at once',
    downloads: 1000,
    uploads: 100,
    rampSeconds: 0,
    everyMs: 500,
    seconds: 40,
    mostMib: 300,
    mostDelayMs: 20,
  },
  {
    work: '10,000 slow downloads',
    downloads: 10_000,
    uploads: 0,
    rampSeconds: 20,
    everyMs: 8000,
    seconds: 40,
    mostMib: 500,
  },
];
const ARRIVAL_SECONDS = 3;
const SIZES = [GiB / 2, 5 * GiB] as const;
const ROUNDS = 3;
/** What two runs of the same size differ by. */
const SAME = 1.25;

interface MemoryResult {
  work: string;
  measured: string;
  target: string;
  met: boolean;
}

async function peakMiB({ child }: Server): Promise<number> {
  return Math.round(Number(/VmHWM:\s+(\d+)/.exec(await readFile(`/proc/${child.pid ?? 0}/status`, 'utf8'))?.[1]) / KiB);
}

/** The gateway's histogram of its event loop's delay: each bucket's upper bound in seconds, and its running count. */
async function delays(setup: PeerSetup, URL: string): Promise<[number, number][]> {
  const buckets = /^sluice_event_loop_delay_seconds_bucket\{.*le="([^"]+)".*\} (\d+)/gm;
  const metrics = await curl(setup, '"$URL/metrics"', { URL });
  return [...metrics.matchAll(buckets)].map(([, bound, count]) => [Number(bound), Number(count)]);
}

/** The upper bound of the bucket that holds this part of the samples since `before`. */
function boundOf(part: number, after: [number, number][], before: [number, number][] = []): number {
  const counts = after.map(([, count], index) => count - (before[index]?.[1] ?? 0));
  return after[counts.findIndex((count) => count >= part * (counts.at(-1) ?? NaN))]?.[0] ?? NaN;
}

/** Opens a request, and has `step` move one chunk at a time until the run is over. */
async function trickle(
  req: ClientRequest,
  index: number,
  { everyMs }: Crowd,
  until: AbortSignal,
  step: () => void,
): Promise<void> {
  const failed = once(req, 'error');
  await sleep(index % everyMs);
  const timer = setInterval(step, everyMs);
  const [error] = await Promise.race([failed, once(until, 'abort').then(() => [])]);
  clearInterval(timer);
  req.destroy();
  if (error instanceof Error) throw error;
}

async function measureSlowClients(setup: PeerSetup, crowd: Crowd): Promise<MemoryResult> {
  const { admin, sluice } = setup;
  const headers = { authorization: `Bearer ${sluice.token}` };
  const gateway = await joinGateway(setup, 'http');
  const over = new AbortController();
  setMaxListeners(0, over.signal);
  await admin.api.updateLimits({
    body: { maxDownloads: 2 * crowd.downloads, maxUploads: DEFAULT_LIMITS.maxUploads + crowd.uploads },
  });
  try {
    const downloads = Array.from({ length: crowd.downloads }, async (_, index) => {
      await sleep((1000 * crowd.rampSeconds * index) / crowd.downloads, undefined, { signal: over.signal });
      const req = request(`${gateway.url}${RELEASES}/raw/large`, { headers, agent: false }).end();
      let read = (): unknown => undefined;
      req.on('response', (res) => {
        res.on('error', () => undefined);
        read = (): unknown => res.read();
      });
      return trickle(req, index, crowd, over.signal, () => read());
    });
    const chunk = Buffer.alloc(CHUNK_BYTES);
    const uploads = Array.from({ length: crowd.uploads }, (_, index) => {
      const options = { method: 'PUT', headers: { ...headers, 'content-length': 64 * MiB }, agent: false };
      const req = request(`${gateway.url}${RELEASES}/raw/slow-${index}`, options);
      return trickle(req, index * 5, crowd, over.signal, () => req.write(chunk));
    });
    const clients = Promise.all([...downloads, ...uploads]);
    await Promise.race([clients, sleep((crowd.rampSeconds + ARRIVAL_SECONDS) * 1000)]);
    const arriving = await delays(setup, gateway.url);
    await Promise.race([clients, sleep(crowd.seconds * 1000)]);

    const status = (await admin.api.listGateways()).items.find(({ name }) => name.includes(gateway.url));
    if (status?.downloads !== crowd.downloads || status.uploads !== crowd.uploads)
      throw new Error(`Not all streams ran: ${JSON.stringify(status)}`);
    const delay = boundOf(0.99, await delays(setup, gateway.url), arriving);
    const mib = await peakMiB(gateway);
    return {
      work: crowd.work,
      measured: `${mib} MiB of RSS; event-loop delay p99 at most ${delay * 1000} ms, and at worst ${boundOf(1, arriving) * 1000} ms as they all arrive`,
      target: `${crowd.mostMib} MiB${crowd.mostDelayMs === undefined ? '' : `; ${crowd.mostDelayMs} ms`}`,
      met: mib < crowd.mostMib && 1000 * delay <= (crowd.mostDelayMs ?? Infinity),
    };
  } finally {
    over.abort();
    await gateway.stop();
    await admin.api.updateLimits({
      body: { maxDownloads: DEFAULT_LIMITS.maxDownloads, maxUploads: DEFAULT_LIMITS.maxUploads },
    });
  }
}

/** Seconds for each GiB in and out, and the peak memory of a gateway that did nothing else. */
async function measureSize(
  setup: PeerSetup,
  size: number,
): Promise<{ put: number; get: number; peer: number; mib: number; stolen: number }> {
  const FILE = join(setup.directory, 'sized');
  await shell('head -c "$SIZE" <(while cat "$LARGE"; do :; done) > "$FILE"', {
    FILE,
    LARGE: setup.large.file,
    SIZE: String(size),
  });
  const gateway = await joinGateway(setup, 'http');
  try {
    const { results: runs, stolen } = await calmRounds(ROUNDS, () =>
      withScratch(setup, async (repository) => {
        const URL = `${gateway.url}/api/v1/repositories/${repository}/raw/sized`;
        const put = await timeUpload(setup, size, () => curl(setup, '-T "$FILE" "$URL"', { URL, FILE }));
        const link = await shareWithNginx(setup, size, 'sized');
        await timeDownloads(setup, URL, 1, size);
        const get = await timeDownloads(setup, URL, 1, size);
        const peer = await timeDownloads(setup, `${setup.nginx.url}/sized`, 1, size);
        await rm(link);
        return { put: KiB / put, get: KiB / get, peer: KiB / peer };
      }),
    );
    return {
      put: median(runs.map(({ put }) => put)),
      get: median(runs.map(({ get }) => get)),
      peer: median(runs.map(({ peer }) => peer)),
      mib: await peakMiB(gateway),
      stolen,
    };
  } finally {
    await gateway.stop();
    await rm(FILE);
  }
}

async function measureGrowth(setup: PeerSetup): Promise<MemoryResult & { fact: string }> {
  const [small, large] = [await measureSize(setup, SIZES[0]), await measureSize(setup, SIZES[1])];
  const both = (figure: 'put' | 'get' | 'peer'): string =>
    `${small[figure].toFixed(2)} and ${large[figure].toFixed(2)} s`;
  return {
    work: 'A file of 512 MiB, and one of 5 GiB',
    measured: `${small.mib} and ${large.mib} MiB of RSS; for each GiB, PUT ${both('put')}, GET ${both('get')} (nginx ${both('peer')})`,
    target: 'The same, within a quarter',
    fact: describeStolen([small, large]),
    met: large.mib <= small.mib * SAME && large.put <= small.put * SAME && large.get <= small.get * SAME,
  };
}

export function footprint(): Promise<Section> {
  return withPeers(async (setup) => {
    const results: MemoryResult[] = [];
    for (const crowd of CROWDS) results.push(await measureSlowClients(setup, crowd));
    const growth = await measureGrowth(setup);
    results.push(growth);
    const rows = results.map(({ work, measured, target, met }) => [work, measured, verdict(target, met)]);
    return {
      lines: table(['One gateway', 'Measured', 'Target'], rows),
      met: results.every(({ met }) => met),
      facts: [growth.fact],
    };
  });
}
