import { z } from 'zod';
import { Id } from '../api/fields.js';
import { DIRECTIONS, TRAFFIC_CLASSES } from '../traffic.js';
import { Bytes, type InternalCall } from './call.js';

/** Control counts a report's slots for more than twice as long. */
export const BLOCK_LIFE_MS = 2000;

/** A gateway's requests of one party, or of one transfer or session. Times are durations, never clock readings. */
export const SlotGroup = z.object({
  direction: z.enum(DIRECTIONS),
  principalId: z.int(),
  class: z.enum(TRAFFIC_CLASSES),
  /** The transfer or session whose slot they share. */
  ticketId: Id.optional(),
  /** With the unused slots of its block, which it may take without asking. */
  running: z.int(),
  /** The size of the block that it would like. */
  wantedBlock: z.int(),
  waiting: z.int(),
  /** By the longest waiter. */
  waitedMs: z.number(),
  sinceTurnMs: z.number().nullable(),
  /** Since the last report. */
  movedBytes: Bytes,
});
export type SlotGroup = z.output<typeof SlotGroup>;

export const SlotVerdict = z.object({
  /** So many of the longest waiters may start. */
  admitted: z.int(),
  /** So many of the newest find the queue full. */
  refused: z.int(),
  waitSeconds: z.int(),
  /** So many of its requests may run at once without asking, until the next answer or for `BLOCK_LIFE_MS`. */
  block: z.int(),
});
export type SlotVerdict = z.output<typeof SlotVerdict>;

/** States all that a gateway runs and has waiting, so a lost message or an emptied table is mended by the next. */
export const reportSlots = {
  path: '/internal/slots',
  request: z.object({ gateway: Id, sequence: z.int(), groups: z.array(SlotGroup) }),
  response: z.array(SlotVerdict),
} as const satisfies InternalCall;
