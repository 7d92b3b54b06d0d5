import { createHash } from 'node:crypto';
import type { LiveLimits } from '../../../shared/api/admin.js';
import { atFloor, inBothDirections, paceOf } from '../../../shared/internal/budget.js';
import type { Direction } from '../../../shared/traffic.js';
import { only, type Queries, withDefaults } from '../../platform/index.js';
import { type LedgerEntry, FLOOR_RESERVED_MS, type Ledger, RATE_RESERVED_MS } from './ledger.js';
import { type Policy, type PrincipalPolicy, shapesNothing } from '../../../shared/fair-sharing/policy.js';

interface PolicyRow {
  limits: Partial<LiveLimits>;
  classWeights: Policy['classWeights'];
  principals: [id: number, weight: number, download: number | null, upload: number | null][] | null;
}

export async function readPolicy(sql: Queries): Promise<Policy> {
  const row = only(
    await sql<PolicyRow[]>`
      select limits,
        (select json_object_agg(name, weight) from classes) as class_weights,
        (select json_agg(array[id, weight, download_bytes_per_second, upload_bytes_per_second] order by id)
          from principals
          where weight <> 1 or download_bytes_per_second is not null or upload_bytes_per_second is not null) as principals
      from installation`,
  );
  const limits = withDefaults(row.limits);
  const principals = new Map<number, PrincipalPolicy>();
  for (const [id, weight, download, upload] of row.principals ?? []) {
    principals.set(id, { weight, download: download ?? Infinity, upload: upload ?? Infinity });
  }
  const ids = inBothDirections((direction) =>
    [...principals].filter(([, ceilings]) => ceilings[direction] < Infinity).map(([id]) => id),
  );
  return {
    caps: {
      download: limits.downloadBytesPerSecond ?? Infinity,
      upload: limits.uploadBytesPerSecond ?? Infinity,
      total: limits.totalBytesPerSecond ?? Infinity,
      gateway: limits.gatewayBytesPerSecond ?? Infinity,
    },
    fairSharing: limits.fairSharing,
    classWeights: row.classWeights,
    principals,
    limited: { ...ids, version: createHash('sha256').update(JSON.stringify(ids)).digest('base64url') },
  };
}

/** Replaces a lost ledger. The sooner it begins, the sooner it is trusted. */
export async function ensureLedger(sql: Queries): Promise<void> {
  await sql`insert into bandwidth_ledger select where not exists (select from bandwidth_ledger) on conflict do nothing`;
}

/** Holds the ledger's lock until the transaction ends. The entries and the time are read once it has the lock. */
export async function lockLedger(sql: Queries): Promise<{ ledger: Ledger; now: number }> {
  await ensureLedger(sql);
  const { since } = only(await sql<{ since: Date }[]>`select since from bandwidth_ledger for update`);
  const [rows, clock] = await Promise.all([
    sql<(Omit<LedgerEntry, 'renewedAt'> & { gatewayId: string; renewedAt: Date })[]>`select * from bandwidth_leases`,
    sql<{ now: Date }[]>`select clock_timestamp() as now`,
  ]);
  const entries = rows.map(({ gatewayId, ...row }) => [gatewayId, { ...row, renewedAt: +row.renewedAt }] as const);
  return { ledger: { since: +since, entries: new Map(entries) }, now: +only(clock).now };
}

export async function storeEntries(sql: Queries, entries: [string, LedgerEntry][]): Promise<void> {
  const rows = entries.map(([gateway, entry]) => ({ ...entry, gateway, renewed: new Date(entry.renewedAt) }));
  await sql`
    insert into bandwidth_leases (gateway_id, sequence, renewed_at, demand, held, granted)
    select * from json_to_recordset(${JSON.stringify(rows)}::text::json)
      as given (gateway uuid, sequence bigint, renewed timestamptz, demand json, held json, granted json)
    on conflict (gateway_id) do update set
      sequence = excluded.sequence, renewed_at = excluded.renewed_at, demand = excluded.demand, held = excluded.held,
      granted = excluded.granted`;
}

export async function forgetLapsedLeases(sql: Queries): Promise<void> {
  await sql`
    delete from bandwidth_leases where gateway_id in (
      select gateway_id from bandwidth_leases
      where renewed_at < now() - make_interval(secs => ${FLOOR_RESERVED_MS / 1000}) for update skip locked)`;
}

/** The bytes a second that a gateway may move now; null in a direction that is not capped. */
export type LeasedRates = Record<Direction, number | null>;

/** By gateway id. */
export async function readLeasedRates(sql: Queries): Promise<Map<string, LeasedRates>> {
  if (shapesNothing(await readPolicy(sql))) return new Map();
  const rows = await sql<{ gatewayId: string; granted: LedgerEntry['granted']; lapsed: boolean }[]>`
    select gateway_id, granted, renewed_at < now() - make_interval(secs => ${RATE_RESERVED_MS / 1000}) as lapsed
    from bandwidth_leases where renewed_at > now() - make_interval(secs => ${FLOOR_RESERVED_MS / 1000})`;
  return new Map(
    rows.map(({ gatewayId, granted, lapsed }) => [
      gatewayId,
      inBothDirections((direction) => {
        const { rate } = paceOf(lapsed ? atFloor(granted) : granted, direction);
        return rate < Infinity ? Math.round(rate) : null;
      }),
    ]),
  );
}
