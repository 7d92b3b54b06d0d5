import { join } from 'node:path';
import { type Section, table, verdict } from '../../ops/figures.js';
import { withWorkspace, type Workspace } from '../../ops/processes/workspace.js';
import { fillCatalog, SAMPLE, samplePackage, sampleWord } from '../../ops/sample-catalog.js';
import { type Api, SluiceClient } from '../../sdk/node/index.js';
import { DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE } from '../../shared/limits.js';
import { startInstance } from '../../ops/instance.js';

const SIZES = [100_000, 1_000_000] as const;
const REQUESTS = 400;
const TARGET_MS = 50;
const TARGET_GROWTH = 2;

const { repository, group } = SAMPLE;
const FOLDER = { repository, prefix: SAMPLE.folder, delimiter: '/' } as const;

/** Asks about the sample of that number, and gives whether the answer is right. */
type SampleQuery = (number: number) => Promise<boolean>;

async function lastCursor(api: Api, limit: number, after?: string): Promise<string | undefined> {
  const { next } = await api.listAssets({ ...FOLDER, limit, after });
  return next === null ? after : lastCursor(api, limit, next);
}

async function requestsOf(api: Api): Promise<Record<string, SampleQuery>> {
  const after = await lastCursor(api, DEFAULT_PAGE_SIZE, await lastCursor(api, MAX_PAGE_SIZE));
  const latest = `1.${SAMPLE.versions - 1}.0`;
  return {
    'Resolving latest': async (number) =>
      (await api.resolvePackage({ repository, group, name: samplePackage(number) })).version === latest,
    "A folder's first page": async () => (await api.listAssets(FOLDER)).items.length === DEFAULT_PAGE_SIZE,
    "A folder's last page": async () => {
      const { items, next } = await api.listAssets({ ...FOLDER, after });
      return items.length === DEFAULT_PAGE_SIZE && next === null;
    },
    'Searching for a word': async (number) => (await api.search({ q: sampleWord(number) })).items.length > 0,
    'Searching for a label': async (number) =>
      (await api.search({ label: `commit-${sampleWord(number)}` })).items.length > 0,
  };
}

/** The first half of the requests only warms up, on other samples than the half that counts. */
async function p95(name: string, request: SampleQuery, size: number, requests: number): Promise<number> {
  const times: number[] = [];
  for (let index = 0; index < 2 * requests; index++) {
    const startedAt = performance.now();
    if (!(await request(parseInt(sampleWord(index), 16) % size))) throw new Error(`${name} gave a wrong answer.`);
    if (index >= requests) times.push(performance.now() - startedAt);
  }
  return times.sort((a, b) => a - b)[Math.ceil(requests * 0.95) - 1] ?? NaN;
}

async function growCatalog(
  { directory, log, adopt }: Workspace,
  [small, large]: readonly [number, number],
  requests: number,
): Promise<Section> {
  const data = join(directory, 'sluice');
  const sluice = adopt(await startInstance(data, log, { env: { SLUICE_DATABASE_URL: '' } }));
  const { api } = new SluiceClient(sluice.url, () => sluice.token);

  async function measure(from: number, size: number): Promise<Map<string, number>> {
    await fillCatalog(data, from, size);
    const times = new Map<string, number>();
    for (const [name, request] of Object.entries(await requestsOf(api)))
      times.set(name, await p95(name, request, size, requests));
    return times;
  }

  const [before, after] = [await measure(0, small), await measure(small, large)];
  const results = Array.from(before, ([name, first]) => {
    const second = after.get(name) ?? NaN;
    const met = Math.max(first, second) < TARGET_MS && second / first < TARGET_GROWTH;
    const target = verdict(`under ${TARGET_MS} ms and ${TARGET_GROWTH}×`, met);
    return {
      met,
      row: [name, `${first.toFixed(1)} ms`, `${second.toFixed(1)} ms`, `${(second / first).toFixed(2)}×`, target],
    };
  });
  const head = [
    'The catalog, p95',
    ...[small, large].map((size) => `${size.toLocaleString('en')} artifacts`),
    'Growth',
    'Target',
  ];
  return {
    lines: table(
      head,
      results.map(({ row }) => row),
    ),
    met: results.every(({ met }) => met),
  };
}

/** Both sizes are multiples of 1,000, so that every package and page is whole. */
export function catalog(sizes: readonly [number, number] = SIZES, requests = REQUESTS): Promise<Section> {
  return withWorkspace((workspace) => growCatalog(workspace, sizes, requests));
}
