import { inBothDirections } from '../../shared/internal/budget.js';
import {
  FAIR_LIMIT_LIFE_MS,
  type FairLimits,
  reportTraffic,
  TRAFFIC_REPORT_MS,
  type TrafficReport,
} from '../../shared/internal/fair-sharing.js';
import { SerialBatcher } from '../../shared/node/batcher.js';
import { DIRECTIONS } from '../../shared/traffic.js';
import { type Database, type GatewayHandler, gatewayHandler, only, type Queries } from '../platform/index.js';
import { readPolicy } from './bandwidth/queries.js';
import { answerReports, type FairSharing, newFairSharing, sharesFairly } from '../../shared/fair-sharing/reports.js';

/** A batch costs in proportion to the whole cluster, however few it answers. So a large cluster gets fewer batches. */
const BATCH_GAP = { leastMs: 100, ofDuration: 5, mostMs: FAIR_LIMIT_LIFE_MS / 3 };
const NO_LIMITS: FairLimits = { limits: inBothDirections(() => []), reportInMs: TRAFFIC_REPORT_MS.alone };

/** Holds the row's lock until the transaction ends. A crash of the database empties the table. */
async function lockState(sql: Queries): Promise<{ state: FairSharing; now: number }> {
  const { state, now } = only(
    await sql<{ state: FairSharing | null; now: Date }[]>`
      insert into fair_sharing default values on conflict (singleton) do update set singleton = true
      returning state, clock_timestamp() as now`,
  );
  return { state: state ?? newFairSharing(), now: +now };
}

async function answerBatch({ leases }: Database, reports: TrafficReport[]): Promise<Map<TrafficReport, FairLimits>> {
  const policy = await readPolicy(leases);
  if (!DIRECTIONS.some((direction) => sharesFairly(policy, direction))) return new Map();
  const answers = await leases.begin(async (sql) => {
    const { state, now } = await lockState(sql);
    const answers = answerReports(state, policy, reports, now);
    await sql`update fair_sharing set state = ${JSON.stringify(state)}::text::json`;
    return answers;
  });
  return new Map(reports.map((report, index) => [report, answers[index] ?? NO_LIMITS]));
}

/** Hears what each gateway moves, and tells it whom to hold back. */
export function trafficHandler(database: Database): GatewayHandler {
  const limits = { gapMs: BATCH_GAP.leastMs };
  const batches = new SerialBatcher(async (reports: TrafficReport[]) => {
    const startedAt = performance.now();
    const answers = await answerBatch(database, reports);
    const gapMs = BATCH_GAP.ofDuration * (performance.now() - startedAt);
    limits.gapMs = Math.min(BATCH_GAP.mostMs, Math.max(BATCH_GAP.leastMs, gapMs));
    return answers;
  }, limits);
  return gatewayHandler(reportTraffic, async (report) => (await batches.add(report)).get(report) ?? NO_LIMITS);
}
