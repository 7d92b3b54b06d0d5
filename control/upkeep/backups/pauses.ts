import type { Paused } from '../../../shared/api/backups.js';
import { cancelCatalogJobs } from '../../catalog/index.js';
import { only, type Queries } from '../../platform/index.js';

/** The copy has the original's receivers and, most likely, its settings for the vault. */
export async function pauseAfterRestore(sql: Queries): Promise<void> {
  await sql`update installation set backups_paused = true`;
  await sql`update webhooks set paused = true`;
}

export async function readPaused(sql: Queries): Promise<Paused> {
  return only(
    await sql<Paused[]>`
      select backups_paused as backups, (select count(*) from webhooks where paused) as webhooks from installation`,
  );
}

/** Gives what it has resumed. */
export async function resume(sql: Queries, which: keyof Paused | undefined): Promise<Paused> {
  const resumed = { backups: false, webhooks: 0 };
  if (which !== 'webhooks')
    resumed.backups = (await sql`update installation set backups_paused = false where backups_paused`).count > 0;
  if (which !== 'backups') resumed.webhooks = (await sql`update webhooks set paused = false where paused`).count;
  return resumed;
}

/**
 * Turns a snapshot's rows into a new installation. All that was under way ends, since its bytes and its workers are not
 * here. The new id makes every earlier feed cursor stale, and every gateway of the old installation a stranger.
 */
export async function settleRestoredRows(
  sql: Queries,
  installationId: string,
  damagedBlobs: readonly string[],
): Promise<void> {
  await sql`update installation set id = ${installationId}, reserved_bytes = 0, set_back = next_modified(null), trust_version = trust_version + 1`;
  await sql`update repositories set reserved_bytes = 0`;
  await sql`update principals set reserved_bytes = 0`;
  await sql`update uploads set state = 'cancelled', reserved_bytes = 0 where not ended`;
  await sql`update transfers set state = 'cancelled', changed_at = now() where state not in ('failed', 'cancelled')`;
  await cancelCatalogJobs(sql);
  await sql`update jobs set state = 'cancelled', generation = generation + 1, due_at = now() where state in ('queued', 'running')`;
  await sql`update imports set state = 'cancelled', finished_at = now() where finished_at is null`;
  await sql`update webhooks set held_until = null`;
  await pauseAfterRestore(sql);
  await sql`delete from verifications where finished_at is null`;
  await sql`delete from backups`;
  await sql`delete from standby_leases`;
  // They were sealed under the old cluster secret.
  await sql`delete from saved_results`;

  await sql`delete from segments s where blob_id is null or not exists (select from artifacts where blob_id = s.blob_id)`;
  await sql`delete from blobs b where not exists (select from artifacts where blob_id = b.id)`;
  await sql`update blobs set damaged_at = case when id = any(${damagedBlobs}::uuid[]) then now() end where damaged_at is not null or id = any(${damagedBlobs}::uuid[])`;
  // A vault lacks the entry indexes that were made after their blobs were copied.
  await sql`update package_checks set due_at = now() where state = 'passed'`;
  await sql`insert into audit (actor, action, object, data) values ('(system)', 'installation.restored', ${installationId}, '{}')`;
}
