import type { PendingQuery, Row } from 'postgres';
import { KiB } from '../../shared/limits.js';
import { only, type Queries } from '../platform/index.js';

type Fragment = PendingQuery<Row[]>;

/** The most that one transaction does to artifacts. Every other writer may have to wait for so much. */
export const STEP_ARTIFACTS = 250;
export const STEP_BYTES = 512 * KiB;

/** The leading items whose weights fit the budget together, but at least one. */
export function leadingWithin<Item>(items: readonly Item[], budget: number, weightOf: (item: Item) => number): Item[] {
  let total = 0;
  const end = items.findIndex((item, index) => (total += weightOf(item)) > budget && index > 0);
  return items.slice(0, end < 0 ? items.length : end);
}

/** What an event about the artifact `a` holds, beyond its fields of a fixed size. */
export function eventBytes(sql: Queries): Fragment {
  return sql`octet_length(a.guard_key) + coalesce(octet_length(a.status_reason), 0) + octet_length(array_to_string(a.labels, ''))`;
}

export function propertyBytes(sql: Queries): Fragment {
  return sql`${eventBytes(sql)} + octet_length(a.metadata::text) + coalesce(octet_length(a.claims::text), 0)`;
}

/** The leading ids up to the first with which the `weight` of their artifacts `a` reaches the budget. It reads no further. */
export async function leadingIds(
  sql: Queries,
  ids: readonly string[],
  budget: number,
  weight: Fragment,
): Promise<string[]> {
  const rows = await sql<{ count: number }[]>`
    with recursive taken (count, weight) as (
      select 0, 0
      union all
      select count + 1, weight + coalesce((select ${weight} from artifacts a where a.id = (${ids}::uuid[])[count + 1]), 0)
      from taken where weight < ${budget} and count < ${ids.length}
    )
    select max(count) as count from taken`;
  return ids.slice(0, only(rows).count);
}

/**
 * A `limit` for one step of a walk along an index. A planner that sees the number, and takes a new folder to be small,
 * reads and sorts all of it for each step. One that cannot see it prefers the plan that starts fastest.
 */
export function stepLimit(sql: Queries, count: number): Fragment {
  return sql`limit (select ${count}::int)`;
}

/** A value as `jsonb`, to look up each row's part of it. Outside a subquery it would be parsed again for every row. */
export function parsedOnce(sql: Queries, value: object): Fragment {
  return sql`(select ${JSON.stringify(value)}::text::jsonb)`;
}
