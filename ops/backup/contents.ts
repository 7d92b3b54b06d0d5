import { isKey } from '../../shared/node/store/segments.js';
import type { Store } from '../../shared/node/store/store.js';
import { codeOf } from '../../shared/errors.js';
import { blobsIn, type ListedBlob } from './blobs.js';
import { readJson, UNREADABLE, writeJson } from './json-files.js';
import type { SortedLines } from './sorted-lines.js';
import { type Packed, type Point, Unfinished, type Vault } from './vault.js';

const UNFINISHED = 'unfinished-';
export const KEYS_PER_CALL = 1000;

export async function listKeys(store: Store, keys: SortedLines): Promise<SortedLines> {
  for await (const names of store.list(KEYS_PER_CALL)) for (const name of names) if (isKey(name)) keys.add(name);
  return keys;
}

/** A blob, and how many of its objects a store had. */
export type HeldBlob = ListedBlob & { heldKeys: number };

export interface Holdings {
  blobs: () => AsyncGenerator<HeldBlob>;
  /** The store's objects that belong to none of the blobs. */
  otherKeys: () => Generator<string>;
}

/** Compares what a store holds now with an inventory. */
export async function readHoldings(
  store: Store,
  inventory: () => AsyncIterable<ListedBlob>,
  newList: () => SortedLines,
): Promise<Holdings> {
  const [present, needed, held] = [await listKeys(store, newList()), newList(), newList()];
  for await (const { id, keys } of inventory()) for (const key of keys) needed.add(`${key} ${id}`);
  const countPresent = present.counter();
  for (const line of needed) {
    const [key = '', id = ''] = line.split(' ');
    if (countPresent(key) > 0) held.add(id);
  }
  return {
    async *blobs() {
      const countHeld = held.counter();
      for await (const blob of inventory()) yield { ...blob, heldKeys: countHeld(blob.id) };
    },
    *otherKeys() {
      const countNeeded = needed.counter();
      for (const key of present) if (countNeeded(key) === 0) yield key;
    },
  };
}

/** False if the inventory is damaged. */
export async function visitBlobs(
  { objects }: Vault,
  inventory: Packed,
  signal: AbortSignal,
  visit: (blob: ListedBlob) => void,
): Promise<boolean> {
  try {
    for await (const blob of blobsIn(objects, inventory, signal)) visit(blob);
    return true;
  } catch (error) {
    if (codeOf(error) !== 'integrity_mismatch') throw error;
    return false;
  }
}

export function saveUnfinished({ folder }: Vault, record: Unfinished): Promise<void> {
  return writeJson(folder, `${UNFINISHED}${record.inventory.key}.json`, record);
}

/** The records of backups that were cut short. `isAll` is false if one of them cannot be read. */
export async function readUnfinished({ folder, warnings }: Vault): Promise<{ records: Unfinished[]; isAll: boolean }> {
  const found = { records: new Array<Unfinished>(), isAll: true };
  for (const name of (await folder.list(UNFINISHED)).filter((each) => each.endsWith('.json'))) {
    const record = await readJson(folder, name, Unfinished);
    if (record === UNREADABLE) {
      warnings.add(`${name} cannot be read. A backup checks that run's blobs again, and then removes it.`);
      found.isAll = false;
    } else if (record) found.records.push(record);
  }
  return found;
}

export async function removeUnfinished({ folder }: Vault): Promise<void> {
  for (const name of await folder.list(UNFINISHED)) await folder.remove(name);
}

/** The blobs that the latest point, or a run since, has copied and checked. A damaged record vouches for nothing. */
export async function listVouched(
  vault: Vault,
  latest: Point | undefined,
  vouched: SortedLines,
  signal: AbortSignal,
): Promise<void> {
  const { records } = await readUnfinished(vault);
  for (const { inventory, through, missing } of latest ? [{ ...latest, through: undefined }, ...records] : records) {
    const lacking = new Set(missing);
    await visitBlobs(vault, inventory, signal, ({ id }) => {
      if (id <= (through ?? id) && !lacking.has(id)) vouched.add(id);
    });
  }
}
