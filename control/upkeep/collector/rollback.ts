import type { Mark } from '../../../shared/internal/marks.js';
import type { SweepReport } from '../../../shared/internal/sweep.js';
import { cancelCatalogJobs } from '../../catalog/index.js';
import { SYSTEM, type Transaction } from '../../platform/index.js';
import {
  announceBlobs,
  cancelSomeUploads,
  keepObjects,
  type Segment,
  settleDoubtfulKeys,
} from '../../publishing/index.js';

/** Event ids begin this much further on after each rollback, or receivers would drop new events as repeats of lost ones. */
const EVENT_IDS_PER_ROLLBACK = 10 ** 11;
const KEYS_PER_STATEMENT = 10_000;

/** How a database that is behind differs from its store. */
export interface Rollback {
  /** The latest of the marks that the database lacks. */
  mark: Mark;
  /** Objects that no row names, and the parts of sessions that may have been completed since. */
  unnamed: Segment[];
  /** The keys that the database takes to be still written. */
  unfinished: SweepReport['inspected'];
  /** Blobs of which the store no longer has every segment. */
  lostBlobs: string[];
}

/**
 * Begins a new history, in which the earlier marks no longer count, and gives its first mark. Nothing that may have been
 * acknowledged is removed, and all that was under way ends, since it may have ended already.
 */
export async function settleRollback(
  tx: Transaction,
  { mark, unnamed, unfinished, lostBlobs }: Rollback,
): Promise<Mark> {
  const { sql } = tx;
  const rollbacks = mark.rollbacks + 1;
  await sql`update installation set rollbacks = ${rollbacks}, rollback_accepted_at = now(), set_back = next_modified(null), trust_version = trust_version + 1`;
  await sql`delete from missing_marks`;
  await sql`select setval(pg_get_serial_sequence('events', 'id'), ${rollbacks * EVENT_IDS_PER_ROLLBACK}::bigint)`;

  for (let start = 0; start < unnamed.length; start += KEYS_PER_STATEMENT)
    await keepObjects(tx, unnamed.slice(start, start + KEYS_PER_STATEMENT));
  await settleDoubtfulKeys(tx, unfinished);
  while (await cancelSomeUploads(tx, sql`true`));
  await sql`update transfers set state = 'cancelled', changed_at = now() where state not in ('failed', 'cancelled')`;
  await cancelCatalogJobs(sql);

  const damaged = await sql<{ id: string }[]>`
    update blobs set damaged_at = now() where id = any(${lostBlobs}::uuid[]) and damaged_at is null returning id`;
  await announceBlobs(
    tx,
    { type: 'artifact.damaged' },
    damaged.map(({ id }) => id),
  );
  const data = { lostUntil: new Date(mark.time).toISOString(), lostBlobs: lostBlobs.length };
  tx.record({ actor: SYSTEM, type: 'installation.rollback-accepted', object: 'installation', data });
  return { ...tx.mark, rollbacks };
}
