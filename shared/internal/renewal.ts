import { z } from 'zod';
import { Id } from '../api/fields.js';
import { Bytes, type InternalCall } from './call.js';

export const IDLE_RENEWAL_MS = 1000;

export const Renewal = z.object({
  /** Random for each process. */
  gateway: Id,
  sequence: z.int(),
  freeBytes: Bytes,
  /** The keys that it is writing, with the bytes written so far. A key that it no longer lists is abandoned. */
  writing: z.record(Id, Bytes),
});
export type Renewal = z.output<typeof Renewal>;

export const renew = {
  path: '/internal/renew',
  request: Renewal,
  response: z.object({}),
} as const satisfies InternalCall;

/** Which installation control serves. A gateway asks before it touches the store. */
export const identify = {
  path: '/internal/identify',
  request: z.object({}),
  response: z.object({ installation: Id }),
} as const satisfies InternalCall;
