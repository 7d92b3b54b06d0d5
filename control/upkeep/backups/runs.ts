import type { PendingQuery, Row } from 'postgres';
import type { Backup } from '../../../shared/api/backups.js';
import { type Actor, only, type Queries, SYSTEM, type Transaction } from '../../platform/index.js';

/** Outlasts a failover. A backup that is killed holds the collector up for this long. */
export const HOLD_SECONDS = 120;
const KEPT_RUNS = 1000;
const KEPT_WARNINGS = 20;

export interface BackupRow extends Pick<
  Backup,
  'id' | 'state' | 'scheduled' | 'point' | 'removed' | 'failure' | 'warnings'
> {
  position: number;
  startedAt: Date | null;
  finishedAt: Date | null;
  heldUntil: Date | null;
  totalBytes: number;
  copiedBytes: number;
}

export type BackupProgress = Pick<BackupRow, 'totalBytes' | 'copiedBytes'>;

export function runningBackups(sql: Queries): PendingQuery<Row[]> {
  return sql`select from backups where state = 'running' and held_until > statement_timestamp()`;
}

export function showBackup(row: BackupRow): Backup {
  const isLost = row.state === 'running' && (row.heldUntil?.getTime() ?? 0) < Date.now();
  return {
    id: row.id,
    state: isLost ? 'failed' : row.state,
    scheduled: row.scheduled,
    point: row.point,
    removed: row.removed,
    startedAt: row.startedAt?.toISOString() ?? null,
    finishedAt: row.finishedAt?.toISOString() ?? null,
    totalBytes: String(row.totalBytes),
    copiedBytes: String(row.copiedBytes),
    failure: isLost ? 'Its process has fallen silent.' : row.failure,
    warnings: row.warnings,
  };
}

export async function backupsBefore(sql: Queries, position: number, limit: number): Promise<BackupRow[]> {
  return sql<BackupRow[]>`select * from backups where position < ${position} order by position desc limit ${limit}`;
}

/** A request that is still waiting stands for this one too. */
export async function requestBackup(tx: Transaction, actor: Actor): Promise<BackupRow> {
  const [waiting] = await tx.sql<BackupRow[]>`select * from backups where state = 'requested'`;
  if (waiting) return waiting;
  const row = only(
    await tx.sql<BackupRow[]>`insert into backups (state, scheduled) values ('requested', true) returning *`,
  );
  tx.record({ actor, type: 'backup.requested', object: row.id, data: {} });
  return row;
}

export async function hasBackedUpTo(sql: Queries, vault: string): Promise<boolean> {
  return (await sql`select from backups where vault = ${vault} and point is not null limit 1`).length > 0;
}

/**
 * Begins the hold. It takes the installation's lock, so each of the collector's transactions either ends before the
 * snapshot or sees it. The caller has the vault's lock, so an earlier run for that vault is dead.
 */
export async function beginBackup({ sql }: Transaction, vault: string, scheduled: boolean): Promise<string> {
  await sql`
    update backups set state = 'failed', failure = 'It was cut short.', finished_at = started_at
    where state = 'running' and (vault = ${vault} or held_until < now())`;
  await sql`delete from backups where position <= (select max(position) from backups) - ${KEPT_RUNS} and state <> 'running'`;
  const [asked] = scheduled
    ? await sql<{ id: string }[]>`delete from backups where state = 'requested' returning id`
    : [];
  const rows = await sql<{ id: string }[]>`
    insert into backups (id, state, scheduled, vault, started_at, held_until)
    values (${asked?.id ?? crypto.randomUUID()}, 'running', ${scheduled}, ${vault}, clock_timestamp(),
      clock_timestamp() + make_interval(secs => ${HOLD_SECONDS}))
    returning id`;
  return only(rows).id;
}

/** False once the hold has lapsed, after which the collector may have been at work. */
export async function renewHold(
  sql: Queries,
  id: string,
  { totalBytes, copiedBytes }: BackupProgress,
): Promise<boolean> {
  const { count } = await sql`
    update backups set held_until = clock_timestamp() + make_interval(secs => ${HOLD_SECONDS}),
      total_bytes = ${totalBytes}, copied_bytes = ${copiedBytes}
    where id = ${id} and state = 'running' and held_until > clock_timestamp()`;
  return count > 0;
}

export async function endBackup(
  tx: Transaction,
  id: string,
  { state, point, failure, totalBytes, copiedBytes }: Pick<BackupRow, 'state' | 'point' | 'failure'> & BackupProgress,
): Promise<void> {
  await tx.sql`
    update backups set state = ${state}, point = ${point}, failure = ${failure}, finished_at = clock_timestamp(),
      total_bytes = ${totalBytes}, copied_bytes = ${copiedBytes}
    where id = ${id}`;
  tx.record({ actor: SYSTEM, type: 'backup.ended', object: id, data: { state, point } });
}

export async function noteWarnings(sql: Queries, id: string, warnings: readonly string[]): Promise<void> {
  await sql`update backups set warnings = ${warnings.slice(0, KEPT_WARNINGS)}::text[] where id = ${id}`;
}

/** `listPoints` runs after the rows are read, so a point that is made meanwhile is not taken for a removed one. */
export async function noteRemovedPoints(
  sql: Queries,
  vault: string,
  listPoints: () => Promise<string[]>,
): Promise<void> {
  const made = await sql<{ id: string }[]>`select id from backups where vault = ${vault} and point is not null`;
  const present = await listPoints();
  await sql`
    update backups set removed = not removed
    where id = any(${made.map(({ id }) => id)}::uuid[]) and removed = (point = any(${present}::text[]))`;
}
