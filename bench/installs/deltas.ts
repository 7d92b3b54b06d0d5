import { once } from 'node:events';
import { mkdir, stat, writeFile } from 'node:fs/promises';
import { connect, createServer, type Socket } from 'node:net';
import { join } from 'node:path';
import { type Section, table, verdict } from '../../ops/figures.js';
import { freePort } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { formatBytes } from '../../shared/sizes.js';
import { startInstance } from '../../ops/instance.js';
import { copyModules, editSome, logText, publish, type Script, scriptFor } from './builds.js';

const LARGE_MIB = 2048;
const INSERTIONS = Array.from({ length: 10 }, (_, index) => 100 + 200 * index);
const SEEDS = ['first', 'second', 'third'];
/** Two releases of each that followed one another. */
const RELEASES = [
  ['typescript', '5.9.2', '5.9.3'],
  ['npm', '10.9.2', '10.9.3'],
] as const;

interface Row {
  change: string;
  size: number;
  moved: number;
  rsync: number;
  mostPercent?: number;
}

class Bench {
  #bytes = 0;
  #url = '';

  constructor(
    private readonly run: Script,
    private readonly directory: string,
  ) {}

  /** Passes connections on to Sluice, and counts their bytes in both directions. */
  async startRelay(port: number): Promise<{ stop: () => Promise<void> }> {
    const pass = (from: Socket, to: Socket): void =>
      void from
        .on('data', ({ length }) => (this.#bytes += length))
        .on('error', () => to.destroy())
        .pipe(to);
    const relay = createServer((client) => {
      const server = connect(port, '127.0.0.1');
      pass(client, server);
      pass(server, client);
    });
    const own = await freePort();
    await once(relay.listen(own, '127.0.0.1'), 'listening');
    this.#url = `http://127.0.0.1:${own}`;
    return { stop: () => once(relay.close(), 'close').then(() => undefined) };
  }

  async moved(script: string): Promise<number> {
    this.#bytes = 0;
    await this.run(script, { SLUICE_BASE_URL: this.#url });
    return this.#bytes;
  }

  /** Installs the folder `old` and then `new` as two versions of a package. rsync makes the first into the second. */
  async asPackage(name: string, change: string): Promise<Row> {
    const { run, directory } = this;
    await publish(run, 'old', name, '1.0.0');
    await publish(run, 'new', name, '2.0.0');
    await run(`sluice install releases ${name}@1.0.0 --to app`);
    const moved = await this.moved(`sluice install releases ${name}@2.0.0 --to app`);
    const { size } = await stat(join(directory, `${name}-2.0.0.upack`));
    const totals = await run(`
      diff -r --no-dereference app/current/ new/ >&2
      rsync -az --no-whole-file --delete --stats new/ old/ | grep '^Total bytes'
      rm -r app old ${name}-*.upack`);
    const rsync = (totals.replaceAll(',', '').match(/\d+/g) ?? []).reduce((sum, count) => sum + Number(count), 0);
    return { change, size, moved, rsync };
  }
}

function cellsOf({ change, size, moved, rsync, mostPercent }: Row): { cells: string[]; met: boolean } {
  const shown = (bytes: number): string => `${formatBytes(bytes)}, ${((100 * bytes) / size).toFixed(2)}%`;
  const met = (100 * moved) / size <= (mostPercent ?? Infinity);
  const target = mostPercent === undefined ? '' : verdict(`at most ${mostPercent}%`, met);
  return { cells: [change, formatBytes(size), shown(moved), shown(rsync), target], met };
}

/** The bytes that an update moves, beside `rsync -z` on the unpacked trees. */
export function deltas(): Promise<Section> {
  return withWorkspace(async ({ directory, log, adopt }) => {
    const sluice = adopt(await startInstance(join(directory, 'sluice'), log));
    const run = scriptFor(sluice, directory);
    const bench = new Bench(run, directory);
    adopt(await bench.startRelay(Number(new URL(sluice.url).port)));
    const [older, newer] = [join(directory, 'old'), join(directory, 'new')];
    const rows: Row[] = [];

    for (const seed of SEEDS) {
      await copyModules(older);
      await copyModules(newer);
      await editSome(newer, seed);
      rows.push({
        ...(await bench.asPackage(seed, `New times and 2% of the files edited, ${seed} draw`)),
        mostPercent: 2,
      });
      await run('rm -r new');
    }

    await Promise.all([mkdir(older), mkdir(newer)]);
    await writeFile(join(older, 'log'), logText(LARGE_MIB));
    await writeFile(join(newer, 'log'), logText(LARGE_MIB, INSERTIONS));
    await run('cp old/log copy; sluice put new/log releases/log');
    const moved = await bench.moved('sluice get releases/log copy --force; cmp copy new/log; rm copy');
    const entry = {
      ...(await bench.asPackage('log', 'Ten insertions into 2 GiB of text, as an entry')),
      mostPercent: 1,
    };
    rows.push(entry, {
      ...entry,
      change: 'The same as a plain file',
      size: (await stat(join(newer, 'log'))).size,
      moved,
    });
    await run('rm -r new');

    for (const [name, first, second] of RELEASES) {
      // npm gives all files of all releases one time, by which rsync would take some changed ones for the same.
      await run(`
        fetch() { mkdir $1; tar -xzmf "$(npm pack --silent ${name}@$2)" -C $1 --strip-components=1; }
        fetch old ${first}; fetch new ${second}`);
      rows.push(await bench.asPackage(name, `${name} ${first} to ${second}`));
      await run('rm -r new');
    }
    const results = rows.map(cellsOf);
    return {
      lines: table(
        ['Change', 'Whole', 'Sluice moves', '`rsync -z` moves', 'Target'],
        results.map(({ cells }) => cells),
      ),
      met: results.every(({ met }) => met),
    };
  });
}
