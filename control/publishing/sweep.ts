import type { PendingQuery, Row } from 'postgres';
import { sweep, type SweepReport } from '../../shared/internal/sweep.js';
import {
  databaseRun,
  type GatewayHandler,
  gatewayHandler,
  only,
  type Queries,
  type Transaction,
} from '../platform/index.js';
import { discardSegments, findSegments, keepObjects, type Segment, type SegmentRow } from './segments.js';

export const WRITER_SILENCE_SECONDS = 10;
const KEYS_PER_SWEEP = 500;
/** A gateway that took keys and did not report them removed is presumed to have failed after this time. */
const SWEEP_LEASE_SECONDS = 10;
const RETRY_REMOVAL_SECONDS = 60;

function keysOf(rows: readonly { key: string }[]): string[] {
  return rows.map((row) => row.key);
}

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

/** The database has run ever since these were recorded, so it would have their commit if there had been one. */
function uncommittedKeys(sql: Queries, sweeper: string): PendingQuery<{ key: string }[]> {
  return sql<
    { key: string }[]
  >`${abandonedKeys(sql, sweeper)} and s.database_run = ${databaseRun(sql)} limit ${KEYS_PER_SWEEP}`;
}

/** The database may have lost the commit of these, in a rollback too short for the marks to show. */
function doubtfulKeys(sql: Queries, sweeper: string): PendingQuery<{ key: string }[]> {
  return sql<{ key: string }[]>`
    ${abandonedKeys(sql, sweeper)} and s.database_run is distinct from ${databaseRun(sql)} limit ${KEYS_PER_SWEEP}`;
}

function dueKeys(sql: Queries): PendingQuery<Row[]> {
  return sql`
    select key from segments where state = 'deleting' and sweep_after <= clock_timestamp()
    order by sweep_after limit ${KEYS_PER_SWEEP}`;
}

/** Asked plainly, a planner that has not yet seen a mass deletion would read all of it for each batch of keys. */
function isDeleting(sql: Queries): PendingQuery<Row[]> {
  return sql`(state = 'deleting') is true`;
}

async function forgetRemoved(tx: Transaction, keys: readonly string[]): Promise<void> {
  const rows = await tx.sql<
    SegmentRow[]
  >`delete from segments where key = any(${keys}::uuid[]) and ${isDeleting(tx.sql)} returning *`;
  for (const row of rows) tx.space.adjust(row, { reserved: -row.reservedBytes });
}

export async function countUnremovable(sql: Queries): Promise<number> {
  return only(
    await sql<
      { count: number }[]
    >`select count(*) from segments where state = 'deleting' and removal_failure is not null`,
  ).count;
}

async function noteUnremovable(sql: Queries, unremovable: SweepReport['unremovable']): Promise<void> {
  if (unremovable.length === 0) return;
  await sql`
    update segments s set removal_failure = f.cause, sweep_after = clock_timestamp() + make_interval(secs => ${RETRY_REMOVAL_SECONDS})
    from json_to_recordset(${JSON.stringify(unremovable)}::text::json) as f (key uuid, cause text)
    where s.key = f.key and ${isDeleting(sql)}`;
}

/** Only a whole object can have been acknowledged. With no declared size, any may be whole. */
export function wholeObjects(sql: Queries, inspected: SweepReport['inspected']): Promise<Segment[]> {
  return sql<Segment[]>`
    select key, found.size
    from segments s join json_to_recordset(${JSON.stringify(inspected)}::text::json) as found (key uuid, size bigint) using (key)
    where s.state = 'writing' and found.size >= coalesce(s.declared_size, 0)`;
}

export async function settleDoubtfulKeys(tx: Transaction, inspected: SweepReport['inspected']): Promise<void> {
  if (inspected.length === 0) return;
  await keepObjects(tx, await wholeObjects(tx.sql, inspected));
  const segments = await findSegments(tx.sql, keysOf(inspected));
  await discardSegments(tx, keysOf([...segments.values()].filter(({ state }) => state === 'writing')));
}

/** Gives the next keys to remove, which no other gateway gets for a while. */
async function leaseDueKeys(sql: Queries): Promise<string[]> {
  return keysOf(
    await sql<{ key: string }[]>`
      update segments set sweep_after = clock_timestamp() + make_interval(secs => ${SWEEP_LEASE_SECONDS})
      where key = any(array(${dueKeys(sql)})) returning key`,
  );
}

/** An admin who has mended the cause should not have to wait for the next attempt. Says whether more may be left. */
export async function retrySomeRemovals(sql: Queries): Promise<boolean> {
  const { count } = await sql`
    update segments set removal_failure = null, sweep_after = now()
    where key = any(array(select key from segments where state = 'deleting' and removal_failure is not null limit ${KEYS_PER_SWEEP}))`;
  return count === KEYS_PER_SWEEP;
}

/** A key is handed out for removal only once `deleting`, which nothing undoes, has been committed. */
export const sweepHandler: GatewayHandler = gatewayHandler(sweep, async ({ gateway, ...report }, database) => {
  const { reads } = database;
  if (Object.values(report).every((keys) => keys.length === 0)) {
    const [work, doubtful] = await Promise.all([
      reads`(${uncommittedKeys(reads, gateway)}) union all (${dueKeys(reads)}) limit 1`,
      doubtfulKeys(reads, gateway),
    ]);
    if (work.length === 0) return { remove: [], inspect: keysOf(doubtful) };
  }
  return database.change('sweep', async (tx) => {
    const { sql } = tx;
    await forgetRemoved(tx, report.removed);
    await noteUnremovable(sql, report.unremovable);
    await settleDoubtfulKeys(tx, report.inspected);
    await discardSegments(tx, keysOf(await uncommittedKeys(sql, gateway)));
    const [remove, doubtful] = await Promise.all([leaseDueKeys(sql), doubtfulKeys(sql, gateway)]);
    return { remove, inspect: keysOf(doubtful) };
  });
});
