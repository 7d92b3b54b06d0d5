import type { PendingQuery, Row } from 'postgres';
import { SluiceError } from '../../shared/errors.js';
import type { ProcessReport } from '../../shared/internal/process-report.js';
import type { Renewal } from '../../shared/internal/renewal.js';
import { UNKNOWN_FREE_BYTES } from '../../shared/limits.js';
import type { Queries } from './queries.js';

/** A longer gap between two renewals ends a gateway's unbroken run. */
const STEADY_GAP_SECONDS = 3;
const FORGET_AFTER_SECONDS = 600;
export const CONTROL_REPORT_MS = 2000;

/** A renewal that arrives after a later one changes nothing. */
export async function recordRenewal(
  sql: Queries,
  { gateway, sequence, freeBytes, writing, report }: Renewal,
): Promise<void> {
  await sql`
    insert into gateways as g (id, sequence, seen_at, steady_since, free_bytes, writing, report)
    values (${gateway}, ${sequence}, clock_timestamp(), clock_timestamp(), ${freeBytes}, ${JSON.stringify(writing)}::text::jsonb,
      ${JSON.stringify(report)}::text::jsonb)
    on conflict (id) do update set
      sequence = excluded.sequence, seen_at = excluded.seen_at, free_bytes = excluded.free_bytes, writing = excluded.writing,
      report = excluded.report,
      steady_since = case
        when excluded.seen_at - g.seen_at > make_interval(secs => ${STEADY_GAP_SECONDS}) then excluded.seen_at
        else g.steady_since end
    where excluded.sequence > g.sequence`;
}

/** Those that have renewed without a break for a while, up to now. */
export function steadyGateways(sql: Queries): PendingQuery<Row[]> {
  const gap = sql`make_interval(secs => ${STEADY_GAP_SECONDS})`;
  return sql`select from gateways where seen_at - steady_since > ${gap} and statement_timestamp() - seen_at < ${gap}`;
}

export async function countServingGateways(sql: Queries): Promise<number> {
  return (await sql`select from gateways where seen_at > now() - make_interval(secs => ${STEADY_GAP_SECONDS})`).length;
}

export interface ControlRow {
  name: string;
  seenAt: Date;
  silent: boolean;
  report: ProcessReport;
}

export async function recordControl(sql: Queries, name: string, report: ProcessReport): Promise<void> {
  await sql`
    insert into controls (name, seen_at, report) values (${name}, clock_timestamp(), ${JSON.stringify(report)}::text::json)
    on conflict (name) do update set seen_at = excluded.seen_at, report = excluded.report`;
}

export async function readControls(sql: Queries): Promise<ControlRow[]> {
  return sql<ControlRow[]>`
    select *, seen_at < now() - make_interval(secs => ${(3 * CONTROL_REPORT_MS) / 1000}) as silent from controls order by name`;
}

/** Control cannot see the store, and goes by the gateway that spoke last, of those that know. */
export async function reportedFreeBytes(sql: Queries): Promise<number> {
  const [latest] = await sql<{ freeBytes: number }[]>`
    select free_bytes from gateways
    order by free_bytes < ${UNKNOWN_FREE_BYTES} and seen_at > now() - make_interval(secs => ${STEADY_GAP_SECONDS}) desc, seen_at desc
    limit 1`;
  if (!latest)
    throw new SluiceError('store_unavailable', "No gateway has reported the store's free space. Try again shortly.");
  return latest.freeBytes;
}

export async function forgetSilentGateways(sql: Queries): Promise<void> {
  await sql`delete from gateways where seen_at < now() - make_interval(secs => ${FORGET_AFTER_SECONDS})`;
  await sql`delete from standby_leases where expires_at < now()`;
  await sql`delete from controls where seen_at < now() - make_interval(secs => ${FORGET_AFTER_SECONDS})`;
  await sql`delete from cut_streams where cut_at < now() - make_interval(secs => ${FORGET_AFTER_SECONDS})`;
}
