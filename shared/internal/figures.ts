import { z } from 'zod';
import { JobState } from '../api/jobs.js';
import { DIRECTIONS, TRAFFIC_CLASSES } from '../traffic.js';
import type { InternalCall } from './call.js';
import { SiteReport } from './sites.js';

/** The state of the whole installation, for metrics. */
export const Figures = z.object({
  usedBytes: z.number(),
  damagedBlobs: z.int(),
  unremovableObjects: z.int().default(0),
  keptBytes: z.number().default(0),
  failingWebhooks: z.int(),
  /** Since the snapshot of the last complete backup. */
  backupAgeSeconds: z.number().nullable(),
  reservedBytes: z.number(),
  /** Null while no gateway reports. */
  freeBytes: z.number().nullable(),
  /** Of the database: its synchronous standbys, how many it needs, and how far the slowest of all is behind. */
  replication: z
    .object({ standbys: z.int(), standbysNeeded: z.int(), streaming: z.int(), lagBytes: z.number() })
    .optional(),
  /** The gateways have been told of `expected` controls. */
  controls: z.object({ up: z.int(), expected: z.int() }),
  /** Of all the roles' certificates, the one that ends first. */
  certificateExpiresAt: z.int().optional(),
  gateways: z.object({ up: z.int(), silent: z.int() }),
  bytesPerSecond: z.record(z.enum(DIRECTIONS), z.number()),
  queued: z.array(z.object({ direction: z.enum(DIRECTIONS), class: z.enum(TRAFFIC_CLASSES), count: z.int() })),
  jobs: z.array(z.object({ state: JobState, count: z.int(), oldestSeconds: z.number() })),
  sites: z.array(z.object({ name: z.string(), isUp: z.boolean(), report: SiteReport.nullable() })).default([]),
  /** The answering control's own metrics, in Prometheus's text format. */
  controlMetrics: z.string(),
});
export type Figures = z.output<typeof Figures>;

/** Answered only if the credential is an API key. */
export const readFigures = {
  path: '/internal/figures',
  request: z.object({ credential: z.string() }),
  response: z.object({ principal: z.string(), figures: Figures }),
} as const satisfies InternalCall;
