import type { PendingQuery, Row } from 'postgres';
import { MAX_INDEXED_DEPENDENCIES, MAX_PARTS, MiB, OUTAGE_GRACE_MS } from '../../../shared/limits.js';
import { leadingWithin, rememberNames } from '../../catalog/index.js';
import type { Changer } from '../../identity/index.js';
import {
  type Database,
  NOBODY,
  only,
  type Queries,
  readLimits,
  SYSTEM,
  type Transaction,
} from '../../platform/index.js';
import { runningBackups } from '../backups/runs.js';

export const ROWS_PER_TRANSACTION = 500;
/** Of the rows that go with them: segments, parts, dependencies and earlier properties. */
const DEPENDENT_ROWS_PER_TRANSACTION = 5000;
/** Each may hold 64 KiB. */
const HISTORY_ROWS_PER_TRANSACTION = 150;
/** A read that found its artifact just before the deletion shows in a renewal within a lookup's and a renewal's deadline. */
export const PIN_DELAY_SECONDS = 4;
const PIN_LIFE_SECONDS = OUTAGE_GRACE_MS / 1000 + PIN_DELAY_SECONDS;

export interface Reclaimed {
  artifacts: number;
  blobs: number;
  bytes: number;
}

/** The grace period begins again with a rollback, which may have lost an undelete. */
function graceEnd(sql: Queries, graceSeconds: number): PendingQuery<Row[]> {
  const end = sql`statement_timestamp() - make_interval(secs => ${graceSeconds})`;
  return sql`(select case when rollback_accepted_at > ${end} then '-infinity' else ${end} end from installation)`;
}

function expiredArtifacts(sql: Queries, graceSeconds: number): PendingQuery<Row[]> {
  return sql`select id from artifacts where deleted_at <= ${graceEnd(sql, graceSeconds)} order by deleted_at limit ${ROWS_PER_TRANSACTION}`;
}

/**
 * Blobs that nothing can still be reading. Every gateway that may have streams must have spoken since the blob's last
 * artifact went, and not have named it. So a silent gateway holds back what was deleted after its last word.
 */
function unreadBlobs(sql: Queries, graceSeconds: number): PendingQuery<Row[]> {
  const longAgo = sql`statement_timestamp() - make_interval(secs => ${PIN_LIFE_SECONDS})`;
  return sql`
    select id, ${mostSegments(sql)} as dependent_rows from blobs b
    where unused_since <= least(
        ${graceEnd(sql, graceSeconds)},
        (select coalesce(min(seen_at), statement_timestamp()) from gateways where seen_at > ${longAgo})
          - make_interval(secs => ${PIN_DELAY_SECONDS}))
      and not exists (${runningBackups(sql)})
      and exists (select from pins_known where since < ${longAgo})
      and id not in (
        select (stream ->> 'blobId')::uuid from gateways, jsonb_array_elements(report -> 'streams') stream
        where seen_at > ${longAgo} and stream ? 'blobId')
    order by unused_since limit ${ROWS_PER_TRANSACTION}`;
}

/** A part has a MiB at least. */
function mostSegments(sql: Queries): PendingQuery<Row[]> {
  return sql`case b.layout when 'list' then least(${MAX_PARTS}, b.size / ${MiB}) + 1 else 1 end`;
}

/** The first of some rows, and those after it that fit one transaction. */
function withinBudget(rows: readonly { id: string; dependentRows: number }[]): string[] {
  return leadingWithin(rows, DEPENDENT_ROWS_PER_TRANSACTION, (row) => row.dependentRows).map(({ id }) => id);
}

/** Those of the artifacts, in their order, that one transaction can delete with their blobs. It counts no rows, but estimates. */
export async function deletableAtOnce(sql: Queries, ids: readonly string[]): Promise<string[]> {
  return withinBudget(
    await sql<{ id: string; dependentRows: number }[]>`
      select id, (
        select ${mostSegments(sql)} + least(${MAX_INDEXED_DEPENDENCIES}, coalesce(octet_length(a.manifest), 0) / 32)
          + a.properties_version::bigint * (1 + pg_column_size(a.metadata) / 2048)
        from artifacts a join blobs b on b.id = a.blob_id where a.id = chosen.id) as dependent_rows
      from unnest(${ids}::uuid[]) as chosen (id)`,
  );
}

/** A property history has no bound. Deletes the oldest part of one that is too long to go with its artifact, if it is. */
export async function shortenHistory(sql: Queries, artifactId: string | undefined): Promise<boolean> {
  const { count } = await sql`
    delete from property_history where artifact_id = ${artifactId ?? null} and version < (
      select version from property_history where artifact_id = ${artifactId ?? null}
      order by version offset ${HISTORY_ROWS_PER_TRANSACTION} limit 1)`;
  return count > 0;
}

/** One descent of an index. Asked with `=`, a planner that expects many artifacts would scan the table for the first. */
function hasNoArtifact(sql: Queries, column: 'package_id' | 'blob_id', id: PendingQuery<Row[]>): PendingQuery<Row[]> {
  return sql`(select ${sql(column)} from artifacts where ${sql(column)} >= ${id} order by 1 limit 1) is distinct from ${id}`;
}

/** Of these packages, deletes those that have no version left. */
export async function deleteEmptyPackages(sql: Queries, rows: readonly { packageId: number | null }[]): Promise<void> {
  const ids = [...new Set(rows.flatMap(({ packageId }) => packageId ?? []))];
  if (ids.length === 0) return;
  await sql`
    delete from packages p where id = any(${ids}::bigint[]) and ${hasNoArtifact(sql, 'package_id', sql`p.id`)}`;
}

/** After this an artifact cannot be undeleted. Its blob may still serve others, which the next step finds out. */
async function forgetArtifacts({ sql, limits }: Transaction): Promise<number> {
  const expired = await sql<{ id: string }[]>`${expiredArtifacts(sql, limits.gcGraceSeconds)}`;
  if (expired.length === 0 || (await shortenHistory(sql, expired[0]?.id))) return 0;
  const ids = await deletableAtOnce(
    sql,
    expired.map(({ id }) => id),
  );
  await rememberNames(sql, sql`select unnest(${ids}::uuid[])`);
  const rows = await sql<{ packageId: number | null }[]>`
    with gone as (
      delete from artifacts where id = any(${ids}::uuid[]) returning blob_id, package_id, deleted_at
    ), unused as (
      update blobs b set unused_since = greatest(unused_since, last) from (select blob_id, max(deleted_at) as last from gone group by 1) g
      where b.id = g.blob_id
    )
    select package_id from gone`;
  await deleteEmptyPackages(sql, rows);
  return rows.length;
}

/**
 * Hands the blobs that no artifact uses to the sweeper; their bytes count as reserved until they are gone. Every writer
 * that starts to use a blob holds the installation's lock, which this transaction took in an earlier statement.
 */
export async function discardUnusedBlobs(
  { sql, space }: Transaction,
  ids: readonly string[],
): Promise<Omit<Reclaimed, 'artifacts'>> {
  const unused = await sql<{ id: string }[]>`
    select id from blobs b where id = any(${ids}::uuid[]) and ${hasNoArtifact(sql, 'blob_id', sql`b.id`)}`;
  const unusedIds = unused.map(({ id }) => id);
  const { bytes } = only(
    await sql<{ bytes: number }[]>`
      with discarded as (
        update segments set state = 'deleting', blob_id = null, sweep_after = now(), reserved_bytes = size
        where blob_id = any(${unusedIds}::uuid[]) returning size
      )
      select coalesce(sum(size), 0)::bigint as bytes from discarded`,
  );
  await sql`delete from blobs where id = any(${unusedIds}::uuid[])`;
  await sql`update blobs set unused_since = null where id = any(${ids}::uuid[])`;
  space.adjust(NOBODY, { reserved: bytes });
  return { blobs: unused.length, bytes };
}

async function collectSome(tx: Transaction): Promise<Reclaimed> {
  const artifacts = await forgetArtifacts(tx);
  const unread = await tx.sql<
    { id: string; dependentRows: number }[]
  >`${unreadBlobs(tx.sql, tx.limits.gcGraceSeconds)}`;
  const reclaimed = { artifacts, ...(await discardUnusedBlobs(tx, withinBudget(unread))) };
  tx.record({
    actor: SYSTEM,
    type: 'store.collected',
    object: 'store',
    data: { ...reclaimed, bytes: String(reclaimed.bytes) },
  });
  return reclaimed;
}

/** Every publication looks into these. A plan that was made while they were tiny would read them whole, until autovacuum came. */
async function replanPastNames(sql: Queries): Promise<void> {
  const outgrown = await sql<{ name: string }[]>`
    select relname as name from pg_class
    where oid in ('past_revisions'::regclass, 'past_versions'::regclass) and relpages < 10 and pg_relation_size(oid) >= 10 * 8192`;
  for (const { name } of outgrown) await sql`analyze (skip_locked) ${sql(name)}`;
}

/** Collects in short transactions, so that publications go on between them, until nothing is due or the time is up. */
export async function collect(
  database: Database,
  deadline: number,
  change: Changer = (work) => database.change('collect', work),
): Promise<Reclaimed & { done: boolean }> {
  const { reads, leases } = database;
  await leases`insert into pins_known (since) values (clock_timestamp()) on conflict do nothing`;
  const total = { artifacts: 0, blobs: 0, bytes: 0 };
  while (performance.now() < deadline) {
    const { gcGraceSeconds: graceSeconds } = await readLimits(reads);
    const due =
      await reads`(${expiredArtifacts(reads, graceSeconds)}) union all (select id from (${unreadBlobs(reads, graceSeconds)}) unread) limit 1`;
    if (due.length === 0) return { ...total, done: true };
    const reclaimed = await change(collectSome);
    await replanPastNames(leases);
    for (const figure of ['artifacts', 'blobs', 'bytes'] as const) total[figure] += reclaimed[figure];
  }
  return { ...total, done: false };
}
