import { MAX_PAGE_SIZE } from '../../shared/limits.js';
import { safe } from '../../shared/quote.js';
import { table } from './text.js';

export interface Outcome {
  /** What `--json` prints. */
  value: unknown;
  lines: string[];
  /** For a command that did only part of its work. */
  exitCode?: number;
}

/** Printed as it arrives, so its length costs no memory. */
export interface Listing {
  header: string[];
  rows: AsyncIterable<{ value: unknown; cells: string[] }>;
  whenEmpty?: string;
  /** Asked after the last row: fields that `--json` prints beside `items`, and otherwise a note. */
  ending?: () => { fields: object; note: string };
}

/** Undefined when the command has used stdout for a file's bytes. */
export type Result = Outcome | Listing | undefined;

export function listing<Item>(
  items: AsyncIterable<Item>,
  { cells, ...rest }: Omit<Listing, 'rows'> & { cells: (item: Item) => string[] },
): Listing {
  async function* rows(): Listing['rows'] {
    for await (const value of items) yield { value, cells: cells(value) };
  }
  return { ...rest, rows: rows() };
}

/** `Array.fromAsync` needs Node 22. */
export async function collect<Item>(items: AsyncIterable<Item>): Promise<Item[]> {
  const all: Item[] = [];
  for await (const item of items) all.push(item);
  return all;
}

export function writeOut(data: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => process.stdout.write(data, (error) => (error ? reject(error) : resolve())));
}

export function writeLines(lines: string[]): Promise<void> {
  return writeOut(lines.map((line) => `${safe(line)}\n`).join(''));
}

export function printNote(line: string): void {
  process.stderr.write(`${safe(line)}\n`);
}

export async function* batches<Item>(items: AsyncIterable<Item>): AsyncGenerator<Item[]> {
  let batch: Item[] = [];
  for await (const item of items) {
    if (batch.push(item) < MAX_PAGE_SIZE) continue;
    yield batch;
    batch = [];
  }
  if (batch.length > 0) yield batch;
}

async function printTable({ header, rows, whenEmpty, ending }: Listing): Promise<void> {
  const widths: number[] = [];
  for await (const batch of batches(rows)) {
    const cells = batch.map((row) => row.cells);
    await writeLines(table(widths.length === 0 ? [header, ...cells] : cells, widths));
  }
  if (widths.length === 0 && whenEmpty) printNote(whenEmpty);
  if (ending) printNote(ending().note);
}

async function printItems({ rows, ending }: Listing): Promise<void> {
  let started = false;
  for await (const batch of batches(rows)) {
    const items = batch.map((row) => `  ${safe(JSON.stringify(row.value))}`).join(',\n');
    await writeOut(`${started ? ',' : '{"items": ['}\n${items}`);
    started = true;
  }
  const fields = Object.entries({ next: null, ...ending?.().fields }).map(
    ([name, value]) => `"${name}": ${safe(JSON.stringify(value))}`,
  );
  await writeOut(`${started ? '\n' : '{"items": ['}], ${fields.join(', ')}}\n`);
}

export async function printResult(result: Result, json: boolean): Promise<void> {
  if (!result) return;
  if ('rows' in result) await (json ? printItems(result) : printTable(result));
  else await writeLines(json ? JSON.stringify(result.value, null, 2).split('\n') : result.lines);
}
