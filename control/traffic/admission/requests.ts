import { reportSlots, type SlotGroup, type SlotVerdict } from '../../../shared/internal/slots.js';
import { SLOT_IDLE_SECONDS } from '../../../shared/limits.js';
import { DIRECTIONS } from '../../../shared/traffic.js';
import { type GatewayHandler, gatewayHandler, type Queries } from '../../platform/index.js';
import { excessRequests, planBlocks, planAdmission } from './plan.js';
import { readPool, readSlotSettings, withSlotsLocked } from './slot-pool.js';

const NO_VERDICT: SlotVerdict = { admitted: 0, refused: 0, waitSeconds: 0, block: 0 };

function isAsking({ waiting, wantedBlock }: SlotGroup): boolean {
  return waiting + wantedBlock > 0;
}

async function judge(sql: Queries, gateway: string, all: readonly SlotGroup[]): Promise<Map<SlotGroup, SlotVerdict>> {
  const verdicts = new Map<SlotGroup, SlotVerdict>();
  if (!all.some(isAsking)) return verdicts;
  const settings = await readSlotSettings(sql);
  const { limits, classes } = settings;

  for (const direction of DIRECTIONS) {
    const groups = all.filter((group) => group.direction === direction);
    if (!groups.some(isAsking)) continue;
    const pool = await readPool(sql, direction, settings, { gateway, groups });
    const plan = planAdmission(pool);
    const blocks = planBlocks(pool, plan, groups);
    // A full queue sheds from the lightest class first, and there from the longest backlog.
    let excess = excessRequests(pool, plan, limits.maxQueued);
    for (const group of groups.toSorted(
      (a, b) => classes[a.class].weight - classes[b.class].weight || b.waiting - a.waiting,
    )) {
      const admitted = plan.connections.get(group) ?? 0;
      const refused = Math.max(0, Math.min(excess, group.waiting - admitted));
      excess -= refused;
      const waitSeconds = classes[group.class].admissionWaitSeconds ?? limits.admissionWaitSeconds;
      verdicts.set(group, { admitted, refused, waitSeconds, block: blocks.get(group) ?? 0 });
    }
  }
  return verdicts;
}

function afterVerdict(group: SlotGroup, { admitted, refused, block }: SlotVerdict): SlotGroup {
  const sinceTurnMs = admitted > 0 ? 0 : group.sinceTurnMs;
  return {
    ...group,
    running: Math.max(block, group.running + admitted),
    waiting: group.waiting - admitted - refused,
    sinceTurnMs,
  };
}

async function touchTickets(sql: Queries, groups: readonly SlotGroup[]): Promise<void> {
  const used = groups.filter((group) => group.ticketId !== undefined && group.running + group.movedBytes > 0);
  if (used.length === 0) return;
  await sql`
    insert into holds (id, direction, class, principal_id, granted_at, expires_at, moved_bytes)
    select "ticketId", min(direction), min(class), min("principalId"), statement_timestamp(),
      statement_timestamp() + make_interval(secs => ${SLOT_IDLE_SECONDS}), sum("movedBytes")
    from json_to_recordset(${JSON.stringify(used)}::text::json)
      as g ("ticketId" uuid, direction text, class text, "principalId" integer, "movedBytes" bigint)
    group by "ticketId"
    on conflict (id) do update set expires_at = excluded.expires_at, moved_bytes = holds.moved_bytes + excluded.moved_bytes`;
}

/** Admits requests that wait on an open connection. */
export const slotsHandler: GatewayHandler = gatewayHandler(reportSlots, ({ gateway, sequence, groups }, database) =>
  withSlotsLocked(database, async (sql) => {
    const verdicts = await judge(sql, gateway, groups);
    const after = groups.map((group) => afterVerdict(group, verdicts.get(group) ?? NO_VERDICT));
    // A report that a later one has overtaken changes nothing, and nobody waits for its answer.
    const { count } = await sql`
      insert into slot_reports as r (gateway_id, sequence, seen_at, groups)
      values (${gateway}, ${sequence}, statement_timestamp(), ${JSON.stringify(after)}::text::jsonb)
      on conflict (gateway_id) do update set sequence = excluded.sequence, seen_at = excluded.seen_at, groups = excluded.groups
      where excluded.sequence > r.sequence`;
    if (count > 0) await touchTickets(sql, after);
    return groups.map((group) => verdicts.get(group) ?? NO_VERDICT);
  }),
);
