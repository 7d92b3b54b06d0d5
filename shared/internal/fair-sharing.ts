import { z } from 'zod';
import { Id } from '../api/fields.js';
import { DIRECTIONS, TRAFFIC_CLASSES } from '../traffic.js';
import type { InternalCall } from './call.js';

/** A gateway reports more often while its traffic competes with another party's. */
export const TRAFFIC_REPORT_MS = { competing: 250, alone: 750 };
/** A report's rates cover this long. */
export const TRAFFIC_WINDOW_MS = 1000;
/** A limit that is not renewed ends, so an outage of control holds nobody back. */
export const FAIR_LIMIT_LIFE_MS = 1500;

const party = { principalId: z.int(), class: z.enum(TRAFFIC_CLASSES) };

export const PartyTraffic = z.object({
  ...party,
  /** The bytes a second that crossed the network. */
  rate: z.number().nonnegative(),
  /** How much faster that was than the gateway's own reading or writing, since its last report. */
  bufferRate: z.number(),
  /** The part of the time in which it had a large stream running. */
  busyPart: z.number().nonnegative(),
  streams: z.int(),
});
export type PartyTraffic = z.output<typeof PartyTraffic>;

export const TrafficReport = z.object({ gateway: Id, traffic: z.record(z.enum(DIRECTIONS), z.array(PartyTraffic)) });
export type TrafficReport = z.output<typeof TrafficReport>;

/** The rate to which a gateway holds a party back, so that others get their share. */
export const FairLimit = z.object({ ...party, rate: z.number().positive() });
export type FairLimit = z.output<typeof FairLimit>;

export const FairLimits = z.object({
  limits: z.record(z.enum(DIRECTIONS), z.array(FairLimit)),
  reportInMs: z.number(),
});
export type FairLimits = z.output<typeof FairLimits>;

export const reportTraffic = {
  path: '/internal/traffic',
  request: TrafficReport,
  response: FairLimits,
} as const satisfies InternalCall;
