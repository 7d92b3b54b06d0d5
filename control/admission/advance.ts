import type { Database } from '../database/database.js';
import { admitQueuedTransfer, completeDownloads, finishedDownloads } from '../transfers/lifecycle.js';
import { admitQueuedUpload } from '../uploads/sessions.js';
import { grantedClaimants, grantQueued } from './claimants.js';

/** Moves the durable queues on. It writes logged rows only when something has changed. */
export async function advanceQueues(database: Database): Promise<void> {
  await grantQueued(database);
  const work = await Promise.all([grantedClaimants(database.reads), finishedDownloads(database.reads)]);
  if (work.every((rows) => rows.length === 0)) return;
  await database.write(async (tx) => {
    await completeDownloads(tx);
    for (const { id, kind } of await grantedClaimants(tx.sql)) {
      await (kind === 'transfer' ? admitQueuedTransfer(tx, id) : admitQueuedUpload(tx.sql, id));
    }
  });
}
