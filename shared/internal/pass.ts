import { z } from 'zod';
import { TRAFFIC_CLASSES } from '../traffic.js';

/** Who is behind an authorised request, as far as a gateway needs to know. */
export const Pass = z.object({
  principal: z.string(),
  principalId: z.int(),
  class: z.enum(TRAFFIC_CLASSES),
  /** Its own hard limit, which a gateway must keep by itself in an outage. */
  maxDownloads: z.int().optional(),
  /** The API key that was sent, or that issued the token. */
  keyId: z.string(),
  transferId: z.string().optional(),
  /** The key that signed the token. */
  signingKeyId: z.string().optional(),
});
export type Pass = z.output<typeof Pass>;

/** All that control needs to tell who is behind a pass now. */
export type PassIds = Pick<Pass, 'keyId' | 'transferId' | 'signingKeyId'>;
