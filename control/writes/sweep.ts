import type { PendingQuery, Row } from 'postgres';
import { sweep } from '../../shared/internal/writes.js';
import type { Queries } from '../database/database.js';
import type { Transaction } from '../database/transaction.js';
import { internal, type InternalRoute } from '../http/internal.js';
import { discardSegments, type SegmentRow } from './segments.js';

export const WRITER_SILENCE_SECONDS = 10;
const KEYS_PER_SWEEP = 500;
/** A gateway that took keys and did not report them removed is presumed to have failed after this time. */
const SWEEP_LEASE_SECONDS = 10;

/**
 * The keys that nobody writes any more: a later renewal of their gateway no longer lists them, or their gateway is
 * silent. Silence counts only while the sweeping gateway got through, so an outage of control abandons nothing.
 */
function abandonedKeys(sql: Queries, sweeper: string): PendingQuery<Row[]> {
  return sql`
    select s.key from segments s left join gateways writer on writer.id = s.gateway_id
    where s.state = 'writing' and (
      writer.sequence > s.gateway_sequence and not writer.writing ? s.key::text
      or exists (
        select from gateways sweeper where sweeper.id = ${sweeper}
          and sweeper.seen_at - greatest(sweeper.steady_since, writer.seen_at) > make_interval(secs => ${WRITER_SILENCE_SECONDS})))`;
}

function dueKeys(sql: Queries): PendingQuery<Row[]> {
  return sql`select key from segments where state = 'deleting' and sweep_after <= clock_timestamp() limit ${KEYS_PER_SWEEP}`;
}

async function forgetRemoved(tx: Transaction, keys: readonly string[]): Promise<void> {
  const rows = await tx.sql<
    SegmentRow[]
  >`delete from segments where key = any(${keys}::uuid[]) and state = 'deleting' returning *`;
  for (const row of rows) tx.space.adjust(row, { reserved: -row.reservedBytes });
}

/** A key is handed out for removal only once `deleting`, which nothing undoes, has been committed. */
export const sweepRoute: InternalRoute = internal(sweep, async ({ gateway, removed }, database) => {
  const { reads } = database;
  if (removed.length === 0) {
    const work = await reads`(${abandonedKeys(reads, gateway)}) union all (${dueKeys(reads)}) limit 1`;
    if (work.length === 0) return { remove: [] };
  }
  return database.write(async (tx) => {
    const { sql } = tx;
    await forgetRemoved(tx, removed);
    await discardSegments(tx, abandonedKeys(sql, gateway));
    const rows = await sql<{ key: string }[]>`
      update segments set sweep_after = clock_timestamp() + make_interval(secs => ${SWEEP_LEASE_SECONDS})
      where key in (${dueKeys(sql)}) returning key`;
    return { remove: rows.map((row) => row.key) };
  });
});
