import { eachAtOnce } from '../../shared/each.js';
import { codeOf } from '../../shared/errors.js';
import type { ReadOptions } from '../copy.js';
import { BLOBS_AT_ONCE, formatBlob, isWhole, parseBlob } from './blobs.js';
import { visitBlobs } from './contents.js';
import type { SortedLines } from './sorted-lines.js';
import { checkPacked, type Point, pointFile, type Vault } from './vault.js';

const HOUR_MS = 3_600_000;
/** Every object of a vault is read again within this time. */
const CYCLE_MS = 30 * 24 * HOUR_MS;
/** The backup after a long gap is the most needed, so it makes up for no more than this. */
const LONGEST_GAP_MS = 7 * 24 * HOUR_MS;

/** A range of ids, as fractions of all. Ids are random, so it holds about that share of a vault. It may wrap around. */
export interface Slice {
  start: number;
  share: number;
}

/** What a backup rereads: the range after the last one's, and enough of it that backups at this pace cover all in time. */
export function nextSlice(
  latest: Pick<Point, 'takenAt' | 'reread'> | undefined,
  takenAt: string,
  everyHours = 0,
): Slice {
  if (!latest) return { start: 0, share: 0 };
  const gapMs = Math.min(Date.parse(takenAt) - Date.parse(latest.takenAt), LONGEST_GAP_MS);
  const runs = Math.floor(CYCLE_MS / Math.max(gapMs, everyHours * HOUR_MS, 1));
  return { start: latest.reread ?? 0, share: 1 / Math.max(runs, 1) };
}

export function endOf({ start, share }: Slice): number {
  return (start + share) % 1;
}

export function isInSlice({ start, share }: Slice, id: string): boolean {
  const offset = Number.parseInt(id.slice(0, 8), 16) / 2 ** 32 - start;
  // Slices overlap a little, so that rounding leaves no id between two.
  return share > 0 && (offset + 1) % 1 < share + 2 ** -32;
}

/** Hashes the slice of all that the points hold, and gives the damaged blobs, each with the last point that needs it. */
export async function reread(
  vault: Vault,
  points: readonly Point[],
  slice: Slice,
  due: SortedLines,
  { signal, pace }: ReadOptions,
): Promise<Map<string, string>> {
  for (const { name, tables, inventory, missing } of points.toReversed()) {
    for (const table of tables.filter(({ key }) => isInSlice(slice, key))) {
      await checkPacked(vault.objects, table, `table ${table.name}`, signal).catch((error: unknown) => {
        if (codeOf(error) !== 'integrity_mismatch') throw error;
        vault.warnings.add(`${pointFile(name)} cannot be restored: its table ${table.name} is damaged.`);
      });
    }
    const [lacking, countDue] = [new Set(missing), due.counter()];
    await visitBlobs(vault, inventory, signal, (blob) => {
      if (isInSlice(slice, blob.id) && !lacking.has(blob.id) && countDue(blob.id) === 0)
        due.add(`${formatBlob(blob)}|${encodeURIComponent(name)}`);
    });
  }
  const damaged = new Map<string, string>();
  await eachAtOnce(due, BLOBS_AT_ONCE, async (entry) => {
    const [line = '', point = ''] = entry.split('|');
    const blob = parseBlob(line);
    if (!(await isWhole(vault.objects, blob, { signal, pace }))) damaged.set(blob.id, decodeURIComponent(point));
  });
  return damaged;
}
