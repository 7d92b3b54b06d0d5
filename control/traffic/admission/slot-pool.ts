import type { PendingQuery, Row } from 'postgres';
import type { LiveLimits } from '../../../shared/api/admin.js';
import type { SlotGroup } from '../../../shared/internal/slots.js';
import { SLOTLESS_BYTES } from '../../../shared/limits.js';
import { byClass, type Direction } from '../../../shared/traffic.js';
import { type Classes, type Database, type Queries, readClasses, readLimits } from '../../platform/index.js';
import type { SlotPool, Ticket } from './plan.js';
import type { Backlog } from './turns.js';

const SLOTS_LOCK = 0x51_0175;
/** A gateway reports each second while it has streams, and many times a second while it has waiters. */
const RUNNING_STALE_MS = 5000;
const WAITING_STALE_MS = 1000;

export interface SlotSettings {
  limits: LiveLimits;
  classes: Classes;
}

/** One decision about slots at a time, across all replicas. The lock is advisory, so it waits for no standby. */
export async function withSlotsLocked<Result>(
  database: Database,
  work: (sql: Queries) => Promise<Result>,
): Promise<Result> {
  const { result } = await database.leases.begin(async (sql) => {
    const [, result] = await Promise.all([sql`select pg_advisory_xact_lock(${SLOTS_LOCK})`.execute(), work(sql)]);
    return { result };
  });
  return result;
}

export async function readSlotSettings(sql: Queries): Promise<SlotSettings> {
  const [limits, classes] = await Promise.all([readLimits(sql), readClasses(sql)]);
  return { limits, classes };
}

function millisecondsSince(sql: Queries, time: PendingQuery<Row[]>): PendingQuery<Row[]> {
  return sql`(extract(epoch from statement_timestamp() - ${time}) * 1000)::float8`;
}

/** Whether the queued claimant `c` has been given a slot that it has yet to take up. */
export function hasBeenGranted(sql: Queries): PendingQuery<Row[]> {
  return sql`exists (select from holds h where h.id = c.id and h.granted_at >= c.queued_at and h.expires_at > statement_timestamp())`;
}

export async function queuedBacklogs(sql: Queries, direction: Direction): Promise<Backlog[]> {
  return sql<Backlog[]>`
    select class, principal_id, count(*) as wanted, ${millisecondsSince(sql, sql`min(queued_at)`)} as waited_ms
    from claimants c where state = 'queued' and direction = ${direction} and not ${hasBeenGranted(sql)}
    group by class, principal_id`;
}

/**
 * A ticket ends with its claimant's state, so a logged transaction never has to write here. One with no claimant belongs
 * to a transaction that has not committed yet.
 */
async function recentTickets(sql: Queries, direction: Direction): Promise<Ticket[]> {
  return sql<Ticket[]>`
    select h.id, h.class, h.principal_id, ${millisecondsSince(sql, sql`h.granted_at`)} as since_turn_ms,
      coalesce((
        select (active or state = 'queued' and h.granted_at >= queued_at)
          and coalesce(size > ${SLOTLESS_BYTES}, true) and (direction = 'upload' or h.moved_bytes < size)
        from claimants where id = h.id), true) as live
    from holds h where h.direction = ${direction} and h.expires_at > statement_timestamp()`;
}

async function reportedGroups(sql: Queries, direction: Direction, exceptGateway: string | null): Promise<SlotGroup[]> {
  const reports = await sql<{ groups: SlotGroup[]; ageMs: number }[]>`
    select groups, ${millisecondsSince(sql, sql`seen_at`)} as age_ms from slot_reports
    where seen_at > statement_timestamp() - make_interval(secs => ${RUNNING_STALE_MS / 1000})
      and gateway_id is distinct from ${exceptGateway}::uuid`;
  return reports.flatMap(({ groups, ageMs }) =>
    groups
      .filter((group) => group.direction === direction)
      .map((group) => ({
        ...group,
        wantedBlock: 0,
        waiting: ageMs > WAITING_STALE_MS ? 0 : group.waiting,
        waitedMs: group.waitedMs + ageMs,
        sinceTurnMs: group.sinceTurnMs === null ? null : group.sinceTurnMs + ageMs,
      })),
  );
}

/** Reads a direction's pool, with what the asker brings in place of anything that it reported before. */
export async function readPool(
  sql: Queries,
  direction: Direction,
  { limits, classes }: SlotSettings,
  own: { gateway?: string; groups?: readonly SlotGroup[]; newcomer?: Backlog } = {},
): Promise<SlotPool> {
  const [reported, tickets, waiting] = await Promise.all([
    reportedGroups(sql, direction, own.gateway ?? null),
    recentTickets(sql, direction),
    queuedBacklogs(sql, direction),
  ]);
  const groups = [...(own.groups ?? []), ...reported];
  const queued = own.newcomer ? [...waiting, own.newcomer] : waiting;
  const column = sql(direction === 'download' ? 'max_downloads' : 'max_uploads');
  const wanting = [...groups.filter((group) => group.waiting + group.wantedBlock > 0), ...queued].map(
    (party) => party.principalId,
  );
  const hard = await sql<{ id: number; most: number }[]>`
    select id, ${column} as most from principals where id = any(${wanting}::int[]) and ${column} is not null`;

  const rules = {
    slots: direction === 'download' ? limits.maxDownloads : limits.maxUploads,
    perPrincipal: direction === 'download' ? limits.maxDownloadsPerPrincipal : limits.maxUploadsPerPrincipal,
    hardLimits: new Map(hard.map(({ id, most }) => [id, most])),
    weights: byClass((name) => classes[name].weight),
  };
  return { groups, tickets, queued, rules };
}

export async function forgetOldSlots(sql: Queries): Promise<void> {
  await sql`delete from slot_reports where seen_at < now() - interval '10 minutes'`;
  await sql`delete from holds where expires_at < now() - interval '1 day'`;
}
