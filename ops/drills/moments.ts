import type { Sql } from 'postgres';
import type { Machine } from './machine.js';
import type { Cluster } from './cluster.js';
import { until } from './until.js';

export const FAULT_TIMINGS = ['upload', 'verification', 'commit', 'download'] as const;
export type FaultTiming = (typeof FAULT_TIMINGS)[number];
export type VictimRole = 'gateway' | 'control' | 'job worker';

const LOOK_MS = 10;

/** A publication's COMMIT waits here for as long as the drill holds the lock of the gateway that sent it. */
const GATE = `
  create or replace function pass_gate() returns trigger language plpgsql as $$
    begin perform pg_advisory_xact_lock_shared(77, hashtext(old.gateway_id::text)); return null; end $$;
  create constraint trigger gate after update on segments deferrable initially deferred for each row
    when (old.state = 'writing' and new.state = 'stored') execute function pass_gate();`;

interface ActiveRequest {
  /** A gateway's name holds its address. */
  gateway: string;
  control: string | null;
}

function busyWith(sql: Sql, moment: FaultTiming): Promise<ActiveRequest[]> {
  // Gateways begin with the same control, and leave it together.
  const inUse = sql`(select host(client_addr) from pg_stat_activity where application_name = 'sluice writes' and query = 'commit' order by query_start desc limit 1)`;
  const living = sql`select id, report, report->>'name' as gateway from gateways where seen_at > clock_timestamp() - interval '2 s'`;
  switch (moment) {
    case 'upload':
      return sql<ActiveRequest[]>`
        select gateway, ${inUse} as control from (${living}) g
        where exists (select from segments where state = 'writing' and gateway_id = g.id and greatest(size, reserved_bytes) > 1024)`;
    case 'download':
      return sql<ActiveRequest[]>`
        select gateway, ${inUse} as control from gateways, lateral (select report->>'name' as gateway) n
        where seen_at > clock_timestamp() - interval '50 ms'
          and report->'streams' @? '$[*] ? (@.direction == "download" && @.bytes > 0 && @.size - @.bytes > 1000000)'`;
    case 'verification':
      return sql<ActiveRequest[]>`
        select gateway, ${inUse} as control from (${living}) g join jobs j on j.gateway_id = g.id
        where j.state = 'running' and j.kind = 'verify-upload'`;
    case 'commit':
      return sql<ActiveRequest[]>`
        select gateway, host(a.client_addr) as control from (${living}) g
        join pg_locks l on l.locktype = 'advisory' and not l.granted and l.objid::int = hashtext(g.id::text)
        join pg_stat_activity a on a.pid = l.pid`;
  }
}

/**
 * Waits until a machine in this role is in the middle of that work, and has `strike` hit it then. A worker moves no
 * client's bytes, so for uploads and downloads it is hit while a gateway does.
 */
export async function atMoment(
  cluster: Cluster,
  role: VictimRole,
  moment: FaultTiming,
  strike: (victim: Machine) => Promise<void>,
): Promise<{ victim: Machine; at: number }> {
  const { patroni, gateways, controls, worker } = cluster.parts;
  const isOn = (machine: Machine, { gateway }: ActiveRequest): boolean => gateway.includes(`//${machine.address}:`);
  function victimOf(sighted: ActiveRequest): Machine | undefined {
    if (role === 'control') return controls.find(({ address }) => address === sighted.control);
    if (role === 'gateway') return gateways.find((machine) => isOn(machine, sighted));
    return moment === 'upload' || moment === 'download' || isOn(worker, sighted) ? worker : undefined;
  }

  return patroni.asSuperuser((await patroni.whole()).primary, async (sql) => {
    if (moment === 'commit') {
      if ((await sql`select from pg_trigger where tgname = 'gate'`).length === 0) await sql.unsafe(GATE);
      const holders = (role === 'job worker' ? [worker] : gateways).map(({ address }) => `%//${address}:%`);
      await sql`select pg_advisory_lock(77, hashtext(id::text)) from gateways where report->>'name' like any(${holders}::text[])`;
    }
    const victim = await until(
      `a ${role} is busy with the ${moment}`,
      async () => (await busyWith(sql, moment)).map(victimOf).find(Boolean),
      LOOK_MS,
    );
    const at = performance.now();
    await strike(victim);
    return { victim, at };
  });
}
