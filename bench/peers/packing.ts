import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Section, table, verdict } from '../../ops/figures.js';
import { shell } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { MiB } from '../../shared/limits.js';
import { SLUICE } from '../../ops/instance.js';
import { median } from '../statistics.js';

const ROUNDS = 5;
const MOST = { seconds: 1.3, mebibytes: 1.05 };
const TREE = fileURLToPath(new URL('../../../node_modules', import.meta.url));
const PACK = `"$NODE" "$SLUICE" pack "$TREE" --name tree --version 1.0.0 --include '.env*' -o "$OUT"`;
const SEVEN_ZIP = 'cd "$TREE" && 7zz a -tzip -mx=3 -snl "$OUT" .';

type Run = typeof MOST;

/** The two take turns, after a round that fills the page cache. */
export function packing(): Promise<Section> {
  return withWorkspace(async ({ directory }) => {
    const env = { NODE: process.execPath, SLUICE, TREE, OUT: join(directory, 'tree.zip') };
    async function measure(script: string): Promise<Run> {
      await shell('rm -f "$OUT" && sync', env);
      const startedAt = performance.now();
      await shell(script, env);
      return { seconds: (performance.now() - startedAt) / 1000, mebibytes: (await stat(env.OUT)).size / MiB };
    }
    const rounds: { own: Run; peer: Run }[] = [];
    for (let round = 0; round <= ROUNDS; round++)
      rounds.push({ peer: await measure(SEVEN_ZIP), own: await measure(PACK) });
    await shell('unzip -tq "$OUT"', env);

    const results = (
      [
        ['Seconds', 'seconds'],
        ['MiB', 'mebibytes'],
      ] as const
    ).map(([title, figure]) => {
      const middle = (who: 'own' | 'peer'): number => median(rounds.slice(1).map((round) => round[who][figure]));
      const ratio = middle('own') / middle('peer');
      const met = ratio <= MOST[figure];
      return {
        met,
        row: [
          title,
          middle('own').toFixed(1),
          middle('peer').toFixed(1),
          ratio.toFixed(2),
          verdict(`at most ${MOST[figure]}`, met),
        ],
      };
    });
    return {
      lines: table(
        ['Packing', '`sluice pack`', '7-Zip', 'Ratio', 'Target'],
        results.map(({ row }) => row),
      ),
      met: results.every(({ met }) => met),
    };
  });
}
