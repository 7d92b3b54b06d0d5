import { z } from 'zod';
import {
  artifactChange,
  type ArtifactRow,
  movePackageCheck,
  selectArtifacts,
  settleStages,
  showArtifact,
  stagesHolding,
} from '../catalog/index.js';
import {
  type Actor,
  FollowUp,
  type Queries,
  StoredActor,
  SYSTEM,
  type Transaction,
  Walk,
  walk,
} from '../platform/index.js';

// Promotions and restores put any number of artifacts on one blob, so what befalls a blob reaches them in steps.

const ARTIFACTS_PER_STEP = 200;

const BlobEvent = z.object({
  type: z.enum(['artifact.damaged', 'artifact.repaired', 'artifact.corrupt']),
  problem: z.string().optional(),
});
type BlobEvent = z.output<typeof BlobEvent>;

function artifactsOn(sql: Queries, blobs: Walk): Promise<{ rows: { id: string }[]; rest: Walk | undefined }> {
  return walk<{ id: string; position: number }>(
    sql,
    blobs,
    ARTIFACTS_PER_STEP,
    (id) => sql`select id, position from artifacts where blob_id = ${id}::uuid`,
  );
}

async function settleCorrupt(tx: Transaction, ids: readonly string[], reason?: string): Promise<void> {
  await settleStages(tx, { actor: SYSTEM, action: 'corrupt', reason }, await stagesHolding(tx.sql, ids));
}

/** Deleted artifacts get no event, and only a package can be corrupt. */
async function recordEvents(
  tx: Transaction,
  actor: Actor,
  { type, problem }: BlobEvent,
  ids: readonly string[],
): Promise<void> {
  const rows = await tx.sql<ArtifactRow[]>`${selectArtifacts(tx.sql)} where a.id = any(${ids}::uuid[])`;
  for (const row of rows.filter(({ kind }) => kind === 'package' || type !== 'artifact.corrupt'))
    tx.record(
      artifactChange(actor, type, { id: row.repositoryId, name: row.repository }, showArtifact(row), { problem }),
    );
  if (type === 'artifact.corrupt') await settleCorrupt(tx, ids, problem);
}

export const blobEvents = new FollowUp(
  'announce-blobs',
  z.object({ event: BlobEvent, blobs: Walk }),
  async (tx, { event, blobs }) => {
    const { rows, rest } = await artifactsOn(tx.sql, blobs);
    await recordEvents(
      tx,
      SYSTEM,
      event,
      rows.map(({ id }) => id),
    );
    return rest && { event, blobs: rest };
  },
);

/** Records an event for each artifact on these blobs. */
export async function announceBlobs(tx: Transaction, event: BlobEvent, blobIds: readonly string[]): Promise<void> {
  if (blobIds.length > 0) await blobEvents.start(tx, { event, blobs: { ids: [...blobIds], after: 0 } });
}

async function moveArtifacts(tx: Transaction, actor: Actor, ids: readonly string[], blobId: string): Promise<void> {
  await recordEvents(tx, actor, { type: 'artifact.repaired' }, ids);
  await tx.sql`update artifacts set blob_id = ${blobId} where id = any(${ids}::uuid[])`;
  // The new blob may have the verdict of a damaged twin that was checked first.
  await settleCorrupt(tx, ids);
}

/** A damaged blob stays marked until its last artifact has left it. */
export const blobRepair = new FollowUp(
  'repair-blobs',
  z.object({ actor: StoredActor, damaged: Walk, blobId: z.string() }),
  async (tx, { actor, damaged, blobId }) => {
    const { sql } = tx;
    // A purge may have taken the new blob between two steps.
    if ((await sql`select from blobs where id = ${blobId}`).length === 0) return undefined;
    const { rows, rest } = await artifactsOn(sql, damaged);
    await moveArtifacts(
      tx,
      actor,
      rows.map(({ id }) => id),
      blobId,
    );
    const emptied = damaged.ids.slice(0, damaged.ids.length - (rest?.ids.length ?? 0));
    await sql`update blobs set unused_since = clock_timestamp(), damaged_at = null where id = any(${emptied}::uuid[])`;
    return rest && { actor, damaged: rest, blobId };
  },
);

/** Puts a verified blob in the place of damaged ones with the same hash: at once under `firstId`, then under all their artifacts. */
export async function repairBlobs(
  tx: Transaction,
  actor: Actor,
  damagedIds: readonly string[],
  blobId: string,
  firstId?: string,
): Promise<void> {
  if (damagedIds.length === 0) return;
  await movePackageCheck(tx.sql, damagedIds, blobId);
  if (firstId !== undefined) await moveArtifacts(tx, actor, [firstId], blobId);
  await blobRepair.start(tx, { actor, damaged: { ids: [...damagedIds], after: 0 }, blobId });
}
