import type { VaultAddress } from '../../shared/node/store-address.js';
import { KEYS_PER_CALL, listKeys, readUnfinished, visitBlobs } from './contents.js';
import { type VaultLock, withVaultLock } from './lock.js';
import { type SortedLines, withSortedLines } from './sorted-lines.js';
import { checkPacked, type Packed, type Point, pointFile, Vault } from './vault.js';
import { checkTables } from './verify.js';

/** For each blob that the latest point lacks, the last of the earlier points that had it. */
async function lastHolders(vault: Vault, earlier: Point[], latest: Point, signal: AbortSignal): Promise<Set<Point>> {
  const [sought, holders] = [new Set(latest.missing), new Set<Point>()];
  for (const point of earlier.toReversed()) {
    if (sought.size === 0) break;
    const lacking = new Set(point.missing);
    await visitBlobs(vault, point.inventory, signal, ({ id }) => {
      if (!lacking.has(id) && sought.delete(id)) holders.add(point);
    });
  }
  return holders;
}

/**
 * Removes all but the latest `keep` points of the installation that has just made one: a restored copy must not push
 * out the original's. While blobs are lost, the last complete point stays too, and the last that had each of them.
 */
export async function dropOldPoints(vault: Vault, made: Point, keep: number, lock: VaultLock): Promise<Point[]> {
  const own = (await vault.points()).points.filter(({ installationId }) => installationId === made.installationId);
  const lastComplete = own.findLast(({ missing }) => missing.length === 0);
  const holders = await lastHolders(vault, own, made, lock.signal);
  const old = own
    .slice(0, -keep)
    .filter((point) => point.name !== made.name && point !== lastComplete && !holders.has(point));
  if (old.length === 0) return [];
  // The point that takes their place is read back first.
  await checkTables(vault, await vault.point(made.name), lock.signal);
  await checkPacked(vault.objects, made.inventory, 'list of blobs', lock.signal);
  await lock.confirm();
  for (const { name } of old) await vault.removePoint(name);
  return old;
}

/** The keys that none of the vault's files name. If one of those is damaged, it may need any of them. */
async function unnamedKeys(
  vault: Vault,
  newList: () => SortedLines,
  signal: AbortSignal,
): Promise<{ keys: SortedLines; isCertain: boolean }> {
  let keys = await listKeys(vault.objects, newList());
  /** One inventory at a time, so the temporary files do not grow with the number of points. */
  async function strike(inventory: Packed, tables: readonly Packed[] = []): Promise<boolean> {
    const [named, before] = [newList(), keys];
    for (const { key } of [inventory, ...tables]) named.add(key);
    const isRead = await visitBlobs(vault, inventory, signal, (blob) => blob.keys.forEach((key) => named.add(key)));
    const countNamed = named.counter();
    keys = newList();
    for (const key of before) if (countNamed(key) === 0) keys.add(key);
    for (const list of [named, before]) list.close();
    return isRead;
  }
  const [{ points, unreadable }, { records, isAll }] = [await vault.points(), await readUnfinished(vault)];
  let isCertain = unreadable.length === 0 && isAll;
  // In a point with no checksum, a table that seems to be gone may be a key with a changed digit.
  const absentTables = new Set(points.flatMap(({ tables }) => tables.map(({ key }) => key)));
  for (const key of keys) absentTables.delete(key);
  for (const { name, inventory, tables } of points) {
    if ((await strike(inventory, tables)) && !tables.some(({ key }) => absentTables.has(key))) continue;
    vault.warnOfPoint(name, `A table or the inventory of ${pointFile(name)} is missing or has changed`);
    isCertain = false;
  }
  for (const { inventory } of records) if (!(await strike(inventory))) isCertain = false;
  return { keys, isCertain };
}

/** Removes the objects that nothing in the vault needs. When that is in doubt, only the `dropped` points' own go. */
export function prune(vault: Vault, lock: VaultLock, dropped: readonly Point[] = []): Promise<void> {
  const ofDropped = new Set(dropped.flatMap(({ tables, inventory }) => [...tables, inventory].map(({ key }) => key)));
  const unused: string[] = [];
  async function removeUnused(): Promise<void> {
    await lock.confirm();
    await vault.objects.remove(unused.splice(0));
  }
  return withSortedLines(async (newList) => {
    const { keys, isCertain } = await unnamedKeys(vault, newList, lock.signal);
    for (const key of keys)
      if ((isCertain || ofDropped.has(key)) && unused.push(key) === KEYS_PER_CALL) await removeUnused();
    if (unused.length > 0) await removeUnused();
  });
}

/** Also takes a point that can no longer be read. Gives the vault's warnings. */
export async function removePoint(address: VaultAddress, name: string, interrupt: AbortSignal): Promise<string[]> {
  const vault = await Vault.open(address);
  await withVaultLock(vault, interrupt, async (lock) => {
    if (!(await vault.pointNames()).includes(name)) await vault.point(name);
    await vault.removePoint(name);
    await vault.objects.prepare();
    await prune(vault, lock);
  });
  return [...vault.warnings];
}
