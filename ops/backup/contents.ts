import { isKey } from '../../gateway/store/segments.js';
import type { Store } from '../../gateway/store/store.js';
import { codeOf } from '../../shared/errors.js';
import type { StoreAddress } from '../../shared/node/store-address.js';
import { blobsIn } from './blobs.js';
import { withVaultLock } from './lock.js';
import { type Packed, readJson, Unfinished, Vault } from './vault.js';

export const UNFINISHED = 'unfinished-';
const KEYS_PER_CALL = 1000;

interface Claimed {
  inventory: Packed;
  through?: string;
  missing: string[];
}

export async function keysIn(store: Store): Promise<Set<string>> {
  const keys = new Set<string>();
  for await (const names of store.list(KEYS_PER_CALL)) for (const name of names) if (isKey(name)) keys.add(name);
  return keys;
}

async function unfinished({ folder }: Vault): Promise<Claimed[]> {
  const names = (await folder.list(UNFINISHED)).filter((name) => name.endsWith('.json'));
  return (await Promise.all(names.map((name) => readJson(folder, name, Unfinished)))).flatMap((each) => each ?? []);
}

/** The blobs that an earlier run has copied and checked, unless a verification has found fault with them since. */
export async function trustedBlobs(vault: Vault, signal: AbortSignal): Promise<Set<string>> {
  const trusted = new Set<string>();
  const claims: Claimed[] = [...(await vault.points()).slice(-1), ...(await unfinished(vault))];
  for (const { inventory, through, missing } of claims) {
    const lacking = new Set(missing);
    try {
      for await (const { id } of blobsIn(vault.objects, inventory, signal))
        if (id <= (through ?? id) && !lacking.has(id)) trusted.add(id);
    } catch (error) {
      // Its blobs are then hashed again, which makes the new point whole.
      if (codeOf(error) !== 'integrity_mismatch') throw error;
    }
  }
  for (const id of await vault.knownDamage()) trusted.delete(id);
  return trusted;
}

/**
 * Removes the objects that nothing in the vault names. The caller has the vault's lock. If a list of blobs cannot be
 * read, nobody knows what it names, and nothing goes.
 */
export async function prune(vault: Vault, signal: AbortSignal, { dropUnfinished = false } = {}): Promise<void> {
  if (dropUnfinished) for (const name of await vault.folder.list(UNFINISHED)) await vault.folder.remove(name);
  const unused = await keysIn(vault.objects);
  const points = await vault.points();
  for (const { key } of points.flatMap(({ tables }) => tables)) unused.delete(key);
  for (const { inventory } of [...points, ...(await unfinished(vault))]) {
    unused.delete(inventory.key);
    for await (const { keys } of blobsIn(vault.objects, inventory, signal)) for (const key of keys) unused.delete(key);
  }
  for (const keys = [...unused]; keys.length > 0;) {
    signal.throwIfAborted();
    await vault.objects.remove(keys.splice(-KEYS_PER_CALL));
  }
}

/** Also takes a point that can no longer be read. */
export async function removePoint(address: StoreAddress, name: string, interrupt: AbortSignal): Promise<void> {
  const vault = await Vault.open(address);
  await withVaultLock(vault.folder, interrupt, async (signal) => {
    if (!(await vault.pointNames()).includes(name)) await vault.point(name);
    await vault.removePoint(name);
    await prune(vault, signal);
  });
}
