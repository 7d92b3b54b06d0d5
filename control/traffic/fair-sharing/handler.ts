import { inBothDirections } from '../../../shared/internal/budget.js';
import {
  type FairLimits,
  reportTraffic,
  TRAFFIC_REPORT_MS,
  type TrafficReport,
} from '../../../shared/internal/fair-sharing.js';
import { SerialBatcher } from '../../../shared/node/batcher.js';
import { DIRECTIONS } from '../../../shared/traffic.js';
import { type Database, type GatewayHandler, gatewayHandler, only, type Queries } from '../../platform/index.js';
import { readPolicy } from '../bandwidth/queries.js';
import { answerReports, type FairSharing, newFairSharing, sharesFairly } from './reports.js';

/** A batch costs in proportion to the whole cluster, however few it answers. */
const BATCH_GAP_MS = 100;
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
  const batches = new SerialBatcher((reports: TrafficReport[]) => answerBatch(database, reports), {
    gapMs: BATCH_GAP_MS,
  });
  return gatewayHandler(reportTraffic, async (report) => (await batches.add(report)).get(report) ?? NO_LIMITS);
}
