import { readFile, writeFile } from 'node:fs/promises';
import { availableParallelism, machine, totalmem, type } from 'node:os';
import { GiB } from '../shared/limits.js';

const DOCS = new URL('../../docs/', import.meta.url);

export interface Section {
  lines: string[];
  /** Whether it reached all its targets. */
  met: boolean;
  /** What else its figures depend on. */
  facts?: string[];
}

export function table(head: string[], rows: string[][]): string[] {
  return [head, head.map(() => '---'), ...rows].map((cells) => `| ${cells.join(' | ')} |`);
}

export function verdict(target: string, met: boolean): string {
  return met ? target : `${target} (missed)`;
}

/** Replaces what stands between the section's two marks in a page of the docs. */
export async function writeSection(
  page: string,
  name: string,
  { lines, facts = [] }: Omit<Section, 'met'>,
): Promise<void> {
  const file = new URL(page, DOCS);
  const hardware = `${availableParallelism()} ${machine()} cores, ${Math.round(totalmem() / GiB)} GiB of memory, ${type()}`;
  const machineLine = `Measured on ${[hardware, `Node ${process.versions.node}`, ...facts].join('; ')}.`;
  const text = ['', '<!-- prettier-ignore -->', ...lines, '', machineLine, '', ''].join('\n');
  const place = new RegExp(`(?<=<!-- ${name} -->\n).*(?=<!-- end of ${name} -->)`, 's');
  await writeFile(
    file,
    (await readFile(file, 'utf8')).replace(place, () => text),
  );
}
