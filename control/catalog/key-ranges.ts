import type { PendingQuery, Row } from 'postgres';
import type { Queries } from '../platform/index.js';

/** The keys from `from` up to, and without, `to`, in the byte order of their UTF-8. An index walks one directly. */
export interface KeyRange {
  from: string;
  to: string;
}

const LAST_CODE_POINT = '\u{10FFFF}';
/** Above every key: none has more than 1024 bytes. */
const END = LAST_CODE_POINT.repeat(257);

export function compareKeys(a: string, b: string): number {
  return Buffer.compare(Buffer.from(a), Buffer.from(b));
}

export function laterKey(a: string, b: string): string {
  return compareKeys(a, b) > 0 ? a : b;
}

/** The lowest possible key above `key`. */
export function justAfter(key: string): string {
  return `${key}\x01`;
}

/** The lowest key above all that begin with `prefix`. */
export function afterPrefix(prefix: string): string {
  const points = Array.from(prefix);
  while (points.at(-1) === LAST_CODE_POINT) points.pop();
  const last = points.pop()?.codePointAt(0);
  if (last === undefined) return END;
  return points.join('') + String.fromCodePoint(last === 0xd7ff ? 0xe000 : last + 1);
}

/** The keys that begin with `prefix` and lie at or beneath one of the roots, as ranges in order of their starts. */
export function visibleRanges(roots: readonly string[] | 'all', prefix: string): KeyRange[] {
  const wanted = { from: prefix, to: afterPrefix(prefix) };
  if (roots === 'all') return [wanted];
  return roots
    .flatMap((root) => [
      { from: root, to: justAfter(root) },
      { from: `${root}/`, to: afterPrefix(`${root}/`) },
    ])
    .flatMap((range) => {
      if (range.from.startsWith(prefix)) return range;
      return range.from.endsWith('/') && prefix.startsWith(range.from) ? wanted : [];
    })
    .map((range) => ({ range, start: Buffer.from(range.from) }))
    .sort((a, b) => a.start.compare(b.start))
    .map(({ range }) => range);
}

const FEW_ROOTS = 4;
const KEY_COLUMNS = { assets: 'path', packages: 'key' } as const;

/** Leaves out roots that have no key at or beneath them, in one query where reading them would take two each. */
export async function withoutEmpty(
  sql: Queries,
  table: keyof typeof KEY_COLUMNS,
  repositoryId: number,
  roots: string[] | 'all',
): Promise<string[] | 'all'> {
  if (roots === 'all' || roots.length <= FEW_ROOTS) return roots;
  const key = sql(KEY_COLUMNS[table]);
  const rows = await sql<{ root: string }[]>`
    select root from string_to_table(${roots.join('\n')}, chr(10)) root
    where (select min(${key}) from ${sql(table)} where repository_id = ${repositoryId} and ${key} >= root) ^@ root`;
  return rows.map(({ root }) => root);
}

/** Reads up to `limit` rows across the ranges, which may overlap. `resumeAt` gives the key at which a row ends. */
export async function readRanges<Item>(
  ranges: readonly KeyRange[],
  start: string,
  limit: number,
  read: (range: KeyRange, limit: number) => Promise<Item[]>,
  resumeAt: (item: Item) => string,
): Promise<Item[]> {
  const items: Item[] = [];
  for (const range of ranges) {
    const last = items.at(-1);
    const from = laterKey(range.from, last === undefined ? start : resumeAt(last));
    if (compareKeys(from, range.to) < 0) items.push(...(await read({ from, to: range.to }, limit - items.length)));
    if (items.length >= limit) break;
  }
  return items;
}

export function within(sql: Queries, column: string, { from, to }: KeyRange): PendingQuery<Row[]> {
  return sql`${sql(column)} >= ${from} and ${sql(column)} < ${to}`;
}
