import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import type { Page } from '../../shared/api/fields.js';
import type { AuditRecord } from '../../shared/api/history.js';
import type { Operations } from '../../shared/api/operations.js';
import { MiB } from '../../shared/limits.js';
import { decodeCursor, encodeCursor, type Queries } from '../platform/index.js';

/** A page ends early after the record that reaches this. */
const MAX_PAGE_BYTES = MiB;

type AuditRow = Omit<AuditRecord, 'id' | 'time'> & { id: number; time: Date };
interface KeyNames {
  title: string;
  name: string | null;
}
type AuditQuery = z.output<Operations['listAudit']['query']>;

/** Names the key of a record of `key.created`. */
function keyTitle(sql: Queries): PendingQuery<Row[]> {
  return sql`concat(data ->> 'principal', '''s key ', coalesce(data ->> 'name', left(object, 8)))`;
}

async function matchingIds(sql: Queries, query: AuditQuery): Promise<number[]> {
  const { actor, action, repository, object, partial, artifactId, since, until } = query;
  const holds = (text: PendingQuery<Row[]>, part: string): PendingQuery<Row[]> =>
    sql`strpos(lower(${text}), lower(${part})) > 0`;
  function matches(column: string, text: string): PendingQuery<Row[]> {
    if (!partial) return sql`${sql(column)} = ${text}`;
    const inColumn = holds(sql`${sql(column)}`, text);
    if (column !== 'object') return inColumn;
    return sql`(${inColumn} or starts_with(action, 'key.') and (
      select true from audit made where object = audit.object and action = 'key.created' and ${holds(keyTitle(sql), text)} limit 1) is true)`;
  }
  const conditions = sql`and`.join([
    sql`id < ${decodeCursor(z.int(), query.after) ?? Number.MAX_SAFE_INTEGER}`,
    ...Object.entries({ actor, action, repository, object }).map(
      ([column, text]) => text !== undefined && matches(column, text),
    ),
    artifactId !== undefined && sql`artifact_id = ${artifactId}`,
    since !== undefined && sql`time >= ${new Date(since)}`,
    until !== undefined && sql`time < ${new Date(until)}`,
  ]);
  const rows = await sql<
    { id: number }[]
  >`select id from audit where ${conditions} order by id desc limit ${query.limit + 1}`;
  return rows.map(({ id }) => id);
}

/** The first of these records, as far as they fit a page. The data of the others is never unpacked. */
async function recordsThatFit(sql: Queries, ids: readonly number[]): Promise<AuditRow[]> {
  return sql<AuditRow[]>`
    with recursive walk (id, count, total) as (
      select null::bigint, 0, 0
      union all
      select next.id, count + 1, total + next.bytes from walk, lateral (
        select id, octet_length(data::text) + octet_length(object) as bytes
        from audit where id = (${ids}::bigint[])[count + 1] limit 1) next
      where total < ${MAX_PAGE_BYTES}
    )
    select * from audit where id = any(array(select id from walk)) order by id desc`;
}

/** By the keys' ids. They come from the log itself, since a revoked key has no row. */
async function describeKeys(sql: Queries, rows: readonly AuditRow[]): Promise<Map<string | null, KeyNames>> {
  const ids = rows.flatMap(({ keyId, action, object }) =>
    [keyId ?? [], action.startsWith('key.') ? object : []].flat(),
  );
  const keys = await sql<(KeyNames & { id: string })[]>`
    select object as id, ${keyTitle(sql)} as title, data ->> 'name' as name
    from audit where object = any(${[...new Set(ids)]}::text[]) and action = 'key.created'`;
  return new Map(keys.map((key) => [key.id, key]));
}

/** Newest first. */
export async function listAudit(sql: Queries, query: AuditQuery): Promise<Page<AuditRecord>> {
  const ids = await matchingIds(sql, query);
  const rows = await recordsThatFit(sql, ids.slice(0, query.limit));
  const last = rows.length < ids.length ? rows.at(-1) : undefined;
  const keys = await describeKeys(sql, rows);
  function show(row: AuditRow): AuditRecord {
    const key = row.action.startsWith('key.') ? keys.get(row.object) : undefined;
    return {
      ...row,
      id: String(row.id),
      time: row.time.toISOString(),
      keyName: keys.get(row.keyId)?.name ?? undefined,
      objectName: key?.title,
    };
  }
  return { items: rows.map(show), next: last ? encodeCursor(last.id) : null };
}
