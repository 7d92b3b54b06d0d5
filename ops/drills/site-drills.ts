// Runs in namespaces of its own. Its argument picks drills by name, and it rewrites their table when all have passed.
import { randomBytes } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { unlessMissing } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { table, writeSection } from '../figures.js';
import { shell } from '../processes/programs.js';
import { withWorkspace } from '../processes/workspace.js';
import { FarSite } from './far-site.js';
import { until } from './until.js';

const FILE_BYTES = 32 * MiB;
const CLIENTS = { curl: 8, sluice: 2 };
const STRIKE_MS = 3000;
const HEAD = ['Fault', 'curl: whole / cut', '`sluice get`: whole', 'Served again', 'Copies over the link'];

interface SiteDrill {
  name: string;
  /** The file is in the cache before the clients come, and they read it slowly. */
  isCached?: true;
  /** Resolves when the fault is over. */
  strike: (site: FarSite) => Promise<unknown>;
}

const DRILLS: SiteDrill[] = [
  {
    name: "A site's link cut for 20 s during a fill",
    async strike(site) {
      await site.setCut(true);
      await sleep(20_000);
      await site.setCut(false);
    },
  },
  {
    name: "A site's gateway killed during a fill",
    async strike(site) {
      site.gateway?.child.kill('SIGKILL');
      await site.stop();
      await sleep(1000);
      await site.start();
    },
  },
  {
    name: "A site's cache damaged during downloads",
    isCached: true,
    strike: ({ cache }) =>
      shell(
        `for file in $(find "$CACHE" -type f -size +1M); do dd if=/dev/urandom of="$file" bs=4k count=1 seek=7900 conv=notrunc status=none; done`,
        { CACHE: cache },
      ),
  },
  {
    name: "A site's cache deleted during a fill",
    strike: ({ cache }) => shell('rm -rf "$CACHE" || true', { CACHE: cache }),
  },
];

async function runDrill(
  site: FarSite,
  directory: string,
  { name, isCached, strike }: SiteDrill,
): Promise<{ cells: string[]; problems: string[] }> {
  const [path, bytes] = [name.replace(/\W+/g, '-'), randomBytes(FILE_BYTES)];
  const { sha256 } = await site.admin.put('releases', path, new Blob([bytes]));
  const isServed = async (): Promise<boolean> =>
    (await site.run(`get "$SITE/raw/${path}" | sha256sum`)).startsWith(sha256);
  const isWhole = async (): Promise<boolean> => (await site.run(`get -I "$SITE/raw/${path}"`)).includes('Sluice; hit');
  const wireBefore = await site.wireBytes();
  if (isCached) await until('it is cached', async () => (await isServed()) && isWhole());

  async function fetch(command: string, index: number): Promise<'whole' | 'cut' | 'wrong'> {
    const file = join(directory, `${path}-${command.length}-${index}`);
    const succeeded = await site.run(command, { FILE: file }).then(
      () => true,
      () => false,
    );
    const got = (await unlessMissing(readFile(file))) ?? Buffer.alloc(0);
    if (!got.equals(succeeded ? bytes : bytes.subarray(0, got.length))) return 'wrong';
    return succeeded ? 'whole' : 'cut';
  }
  const many = (count: number, command: string): Promise<string[]> =>
    Promise.all(Array.from({ length: count }, (_, index) => fetch(command, index)));
  const fetching = Promise.all([
    many(CLIENTS.curl, `get ${isCached ? '--limit-rate 3M' : ''} -o "$FILE" "$SITE/raw/${path}"`),
    many(CLIENTS.sluice, `${isCached ? `sleep ${STRIKE_MS / 1000};` : ''} sluice get releases/${path} "$FILE"`),
  ]);
  await sleep(STRIKE_MS);
  await strike(site);
  const endedAt = performance.now();
  await until('the file is served', isServed);
  const seconds = (performance.now() - endedAt) / 1000;
  const [byCurl, bySluice] = await fetching;
  await until('it is cached again', async () => (await isServed()) && isWhole());

  const count = (outcomes: string[], wanted: string): number => outcomes.filter((each) => each === wanted).length;
  const copies = ((await site.wireBytes()) - wireBefore) / FILE_BYTES;
  const problems = [
    [...byCurl, ...bySluice].includes('wrong') && 'A client got a wrong byte',
    bySluice.includes('cut') && 'sluice get gave up',
  ].filter((problem) => problem !== false);
  const cells = [
    name,
    `${count(byCurl, 'whole')} / ${count(byCurl, 'cut')}`,
    `${count(bySluice, 'whole')} of ${CLIENTS.sluice}`,
    `${seconds.toFixed(1)} s`,
    copies.toFixed(2),
  ];
  return { cells, problems };
}

const drills = DRILLS.filter(({ name }) => new RegExp(process.argv[2] ?? '', 'i').test(name));
const results: Awaited<ReturnType<typeof runDrill>>[] = [];
if (drills.length > 0)
  await withWorkspace(async (workspace) => {
    const site = await FarSite.build(workspace);
    await site.start();
    for (const drill of drills) {
      const result = await runDrill(site, workspace.directory, drill);
      results.push(result);
      console.log([result.cells.join('; '), ...result.problems].join('\n  '));
    }
  });
const passed = results.filter(({ problems }) => problems.length === 0).length;
if (passed === DRILLS.length)
  await writeSection('reference/drills.md', 'site-drills', {
    lines: table(
      HEAD,
      results.map(({ cells }) => cells),
    ),
  });
console.log(`${passed} of ${drills.length} drills of another site passed.`);
process.exit(passed === drills.length ? 0 : 1);
