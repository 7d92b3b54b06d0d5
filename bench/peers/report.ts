import { readFile, writeFile } from 'node:fs/promises';
import { availableParallelism, machine, totalmem, type } from 'node:os';
import { GiB } from '../../shared/limits.js';
import type { Result } from './comparison.js';

const PAGE = new URL('../../../docs/performance.md', import.meta.url);
const MEASURED = /(?<=<!-- measured -->\n).*(?=<!-- end of measured -->)/s;

function amount(value: number, unit: string): string {
  return `${Math.round(value).toLocaleString('en')} ${unit}`;
}

export function formatRow({ work, unit, ours, peerName, peer, ratio, target }: Result): string {
  const verdict = target === undefined ? 'none' : `${target}${ratio >= target ? '' : ' (missed)'}`;
  return `| ${[work, amount(ours, unit), `${peerName}: ${amount(peer, unit)}`, ratio.toFixed(2), verdict].join(' | ')} |`;
}

export async function writePerformancePage(
  results: readonly Result[],
  sections: readonly string[][],
  facts: readonly string[],
): Promise<void> {
  const hardware = `${availableParallelism()} ${machine()} cores, ${Math.round(totalmem() / GiB)} GiB of memory, ${type()}`;
  const lines = [
    '',
    '<!-- prettier-ignore -->',
    '| Work | Sluice | Peer | Ratio | Target |',
    '| --- | --- | --- | --- | --- |',
    ...results.map(formatRow),
    '',
    ...sections.flatMap((section) => [...section, '']),
    `Measured on ${[hardware, `Node ${process.versions.node}`, ...facts].join('; ')}.`,
    '',
    '',
  ];
  await writeFile(
    PAGE,
    (await readFile(PAGE, 'utf8')).replace(MEASURED, () => lines.join('\n')),
  );
}
