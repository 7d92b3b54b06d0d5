import { type Section, table, verdict } from '../../ops/figures.js';
import { shell } from '../../ops/processes/programs.js';
import { describeStolen } from './calm.js';
import { clientComparisons } from './clients.js';
import { compare, type Result } from './comparison.js';
import { largeFileComparisons } from './large-files.js';
import { packageComparisons } from './packages.js';
import { sizeComparisons } from './sizes.js';
import { smallFileComparisons } from './small-files.js';
import { withPeers } from './setup.js';

export const ROUNDS = 5;

function isMet({ ratio, target = 0 }: Result): boolean {
  return ratio >= target;
}

function cellsOf(result: Result): string[] {
  const { work, unit, ours, peerName, peer, ratio, target } = result;
  const amount = (value: number): string => `${Math.round(value).toLocaleString('en')} ${unit}`;
  return [
    work,
    amount(ours),
    `${peerName}: ${amount(peer)}`,
    ratio.toFixed(2),
    verdict(String(target ?? 'none'), isMet(result)),
  ];
}

export function sectionOf(results: Result[], facts: string[]): Section {
  return {
    lines: table(['Work', 'Sluice', 'Peer', 'Ratio', 'Target'], results.map(cellsOf)),
    met: results.every(isMet),
    facts: [...facts, describeStolen(results)],
  };
}

/** Sluice beside nginx, @tus/server and pgbench, in the rows that are wanted. */
export function peers(wanted = /(?:)/): Promise<Section> {
  return withPeers(async (setup) => {
    const all = [
      ...largeFileComparisons(setup),
      ...(await clientComparisons(setup)),
      ...packageComparisons(setup),
      ...smallFileComparisons(setup),
      ...sizeComparisons(setup),
    ];
    const results: Result[] = [];
    for (const comparison of all.filter(({ work }) => wanted.test(work))) {
      const result = await compare(comparison, ROUNDS);
      console.error(cellsOf(result).join('; '));
      results.push(result);
    }
    const nginx = await shell('PATH="$PATH:/usr/sbin" nginx -v 2>&1 | cut -d " " -f 3');
    return sectionOf(results, [nginx, `SHA-256 at ${Math.round(setup.large.hashRate)} MiB/s`]);
  });
}
