import { eachAtOnce } from '../../shared/each.js';
import { codeOf, messageOf } from '../../shared/errors.js';
import type { VaultAddress } from '../../shared/node/store-address.js';
import type { ReadOptions } from '../copy.js';
import { BLOBS_AT_ONCE, blobsIn, isWhole } from './blobs.js';
import { SortedLines } from './sorted-lines.js';
import { checkPacked, type Point, Vault } from './vault.js';

export interface PointVerification {
  point: string;
  /** Why none of it can be restored. */
  problem?: string | undefined;
  damagedBlobs: string[];
}

export async function checkTables({ objects }: Vault, { tables }: Point, signal: AbortSignal): Promise<void> {
  for (const table of tables) await checkPacked(objects, table, `table ${table.name}`, signal);
}

/** Hashes all that the restore points need, or one of them. A blob that several share is read once. */
export async function verifyVault(
  address: VaultAddress,
  only: string | undefined,
  reading: ReadOptions,
): Promise<{ verdicts: PointVerification[]; warnings: string[] }> {
  const { signal } = reading;
  const vault = await Vault.open(address);
  const all = await vault.pointNames();
  const names = only === undefined && all.length > 0 ? all : [(await vault.point(only)).name];
  const [checked, damaged] = [new SortedLines(), new Set<string>()];
  const verdicts: PointVerification[] = [];
  let isFirst = true;

  async function verifyPoint(verdict: PointVerification): Promise<void> {
    const point = await vault.point(verdict.point);
    if (isFirst) reading.onTotal?.(point.bytes);
    await checkTables(vault, point, signal);
    const countChecked = checked.counter();
    await eachAtOnce(blobsIn(vault.objects, point.inventory, signal), BLOBS_AT_ONCE, async (blob) => {
      if (countChecked(blob.id) === 0) {
        isFirst = false;
        if (!(await isWhole(vault.objects, blob, reading))) damaged.add(blob.id);
        checked.add(blob.id);
      }
      if (damaged.has(blob.id)) verdict.damagedBlobs.push(blob.id);
    });
  }
  try {
    for (const name of names.toReversed()) {
      const verdict: PointVerification = { point: name, damagedBlobs: [] };
      verdicts.unshift(verdict);
      await verifyPoint(verdict).catch((error: unknown) => {
        if (codeOf(error) !== 'integrity_mismatch') throw error;
        verdict.problem = messageOf(error);
      });
    }
  } finally {
    checked.close();
  }

  const found = verdicts.flatMap(({ damagedBlobs }) => damagedBlobs);
  // A vault that may only be read is verified all the same.
  if (found.length > 0) await vault.noteDamage(found).catch(() => undefined);
  return { verdicts, warnings: [...vault.warnings] };
}
