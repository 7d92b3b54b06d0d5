import type { BackupProgress } from '../../control/upkeep/index.js';
import type { Store } from '../../shared/node/store/store.js';
import type { ReadOptions } from '../copy.js';
import { type BlobDamage, blobsIn, eachWithCheckpoints } from './blobs.js';
import { type HeldBlob, listVouched, readHoldings, saveUnfinished } from './contents.js';
import { type Copied, copyBlob } from './copy-blob.js';
import { UNREADABLE } from './json-files.js';
import { endOf, nextSlice, reread } from './reread.js';
import type { SortedLines } from './sorted-lines.js';
import type { Snapshot, Vault } from './vault.js';

export interface FillOptions extends ReadOptions {
  /** The time between scheduled backups, which sets how much of the vault each reads again. */
  everyHours?: number | undefined;
}

export interface FillResult {
  /** The blobs that neither the store nor the vault has whole. */
  missing: string[];
  /** What is wrong with the store's copies, by blob. */
  faults: Map<string, BlobDamage>;
  /** Where the next backup's rereading begins. */
  reread: number;
}

function warnOfLosses(vault: Vault, damaged: ReadonlyMap<string, string>): void {
  for (const point of new Set(damaged.values()))
    vault.warnings.add(`The point ${point} has a damaged blob that could not be mended. Run "sluice backup verify".`);
}

/** Makes the vault hold a snapshot's blobs: copies those that it lacks, and mends those that it has damaged. */
export async function fillVault(
  store: Store,
  vault: Vault,
  { inventory, takenAt }: Snapshot,
  options: FillOptions,
  progress: BackupProgress & { copiedBlobs: number },
  newList: () => SortedLines,
): Promise<FillResult> {
  const { signal } = options;
  const { points } = await vault.points();
  const slice = nextSlice(points.at(-1), takenAt, options.everyHours);
  const decayed = await reread(vault, points, slice, newList(), options);
  const known = await vault.knownDamage();
  const damage = new Set([...(known === UNREADABLE ? [] : known), ...decayed.keys()]);
  const vouched = newList();
  if (known !== UNREADABLE) await listVouched(vault, points.at(-1), vouched, signal);
  const holdings = await readHoldings(vault.objects, () => blobsIn(vault.objects, inventory, signal), newList);
  async function* lacking(): AsyncGenerator<HeldBlob & { isVouched: boolean }> {
    const countVouched = vouched.counter();
    for await (const blob of holdings.blobs()) {
      const isVouched = countVouched(blob.id) > 0;
      if (!isVouched || damage.has(blob.id) || blob.heldKeys < blob.keys.length) yield { ...blob, isVouched };
    }
  }
  for await (const { id, size, isVouched } of lacking()) {
    progress.totalBytes += size;
    if (isVouched) damage.add(id);
  }
  // A copy that is cut leaves a part under the key, for which an earlier point would vouch.
  await vault.noteDamage([...damage]);
  options.onTotal?.(progress.totalBytes);

  const onBytes = (bytes: number): void => {
    progress.copiedBytes += bytes;
    options.onBytes?.(bytes);
  };
  const [missing, mended, faults] = [new Array<string>(), new Set<string>(), new Map<string, BlobDamage>()];
  await eachWithCheckpoints(
    lacking(),
    async (blob) => {
      const mayBeThere = blob.heldKeys > 0;
      const copy = (): Promise<Copied> => copyBlob(store, vault.objects, blob, mayBeThere, { ...options, onBytes });
      const first = await copy();
      // One failed read, as of a stale handle, must not leave a blob out of the point.
      const { isWhole, fault } = !first.isWhole && first.fault === 'unreadable' ? await copy() : first;
      if (fault) faults.set(blob.id, fault);
      if (!isWhole) return void missing.push(blob.id);
      progress.copiedBlobs++;
      if (damage.has(blob.id)) mended.add(blob.id);
    },
    (through) => saveUnfinished(vault, { inventory, through, missing }),
  );

  for (const id of mended) decayed.delete(id);
  warnOfLosses(vault, decayed);
  if (mended.size > 0) vault.warnings.add(`Blobs that were damaged in the vault, and are now mended: ${mended.size}.`);
  await (known === UNREADABLE ? vault.setDamage([...missing, ...decayed.keys()]) : vault.noteDamage([], mended));
  return { missing, faults, reread: endOf(slice) };
}
