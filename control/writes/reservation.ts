import { SluiceError } from '../../shared/errors.js';
import type { WriteRequest } from '../../shared/internal/writes.js';
import { findAsset } from '../catalog/assets.js';
import type { Queries } from '../database/database.js';
import type { Transaction } from '../database/transaction.js';
import type { Fingerprint, Publisher } from './publish.js';
import { type Demand, NOBODY, type Owner } from './space.js';

/** Whether the bytes could be those that a name has already. A package's name is unknown until they have arrived. */
async function mayBeRepeat(
  sql: Queries,
  repositoryId: number,
  target: WriteRequest['target'],
  { size, sha256 }: Fingerprint,
): Promise<boolean> {
  if (size === undefined) return false;
  if (target.kind === 'asset') {
    const current = await findAsset(sql, { repositoryId, path: target.path });
    return current?.size === size && (sha256 ?? current.sha256) === current.sha256;
  }
  const alike = await sql`
    select from blobs b join artifacts a on a.blob_id = b.id
    where b.size = ${size} and b.sha256 = coalesce(${sha256 ?? null}, b.sha256)
      and a.repository_id = ${repositoryId} and a.package_id is not null and a.deleted_at is null limit 1`;
  return alike.length > 0;
}

/**
 * Reserves space against the publisher's quotas. A repeat must succeed although its first attempt filled them, so
 * what may be one is let in `overQuota`, and must pass them at its commit if it turns out to be new.
 */
export async function reserveForTarget(
  tx: Transaction,
  { caller, repository }: Publisher,
  target: WriteRequest['target'],
  bytes: Fingerprint,
  demand: Demand,
): Promise<{ payer: Owner; reserved: number; overQuota: boolean }> {
  const payer = { repositoryId: repository.id, principalId: caller.id };
  try {
    return { payer, reserved: await tx.space.reserve(payer, demand), overQuota: false };
  } catch (refusal) {
    const overQuota = refusal instanceof SluiceError && refusal.reason === 'quota';
    if (!overQuota || !(await mayBeRepeat(tx.sql, repository.id, target, bytes))) throw refusal;
    return { payer: NOBODY, reserved: await tx.space.reserve(NOBODY, demand), overQuota };
  }
}
