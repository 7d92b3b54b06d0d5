import type { Verdict } from '../fairness/fairness.js';
import type { Percentiles } from '../load/client-stats.js';
import type { Bounds, Cell } from '../matrix.js';
import type { Bottleneck } from '../sizing/bottleneck.js';
import type { Capacity, Needs, Plan } from '../sizing/model.js';
import type { SitePlan } from '../sizing/sites.js';

/** A figure that could not be seen is null. */
export interface Measured extends Cell {
  seconds: number;
  operations: number;
  bytes: number;
  bytesPerSecond: number;
  operationsPerSecond: number;
  /** Of downloads, from the first attempt. */
  firstByteMs: Percentiles | null;
  durationMs: Percentiles | null;
  classes: { name: string; firstByteMs: Percentiles | null; meanSlotWaitMs: number | null }[];
  refusals: number;
  retries: number;
  /** `gateway` is the mean of the gateways seen. */
  cores: { generator: number; gateway: number | null; control: number | null; database: number | null };
  cpuSecondsPerGiB: { gateway: number | null; servers: number | null };
  /** A gateway's peak, and how much it grew in this cell for each of its clients. */
  memory: Capacity['memory'];
  eventLoopDelayP99Ms: number | null;
  bottleneck: Bottleneck;
}

export interface LeftOut {
  name: string;
  reason: string;
  failed: boolean;
}

export interface Sizing {
  needs: Needs;
  /** The needs that the operator did not give. */
  assumed: string[];
  /** The cells from which the capacity was taken. */
  basis: { download: Measured; upload: Measured | null };
  capacity: Capacity;
  plan: Plan;
  sitePlan: SitePlan | null;
  extrapolated: string[];
}

export interface Report {
  startedAt: string;
  seconds: number;
  profile: string;
  bounds: Bounds;
  target: {
    kind: 'throwaway' | 'installation';
    url: string;
    gateways: number;
    sharesMachine: boolean;
    inMemory: boolean;
  };
  generator: { cores: number; memoryBytes: number; system: string; node: string; peakMemoryBytes: number };
  cells: Measured[];
  fairness: Verdict[];
  leftOut: LeftOut[];
  /** Null when no download was measured. */
  sizing: Sizing | null;
}
