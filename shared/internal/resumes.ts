import { z } from 'zod';
import { KiB } from '../limits.js';
import { answersOf, batchOf, Bytes, type InternalCall } from './call.js';

/** A client that closes cleanly may still have lost this much: in a pipe, or on its way through the network. */
export const UNCERTAIN_TAIL_BYTES = 512 * KiB;

/** One response to a download by name. `key` stands for the client's address and the name, and `sha256` for its bytes now. */
export const NamedDownload = z.object({
  principalId: z.int(),
  key: z.string(),
  sha256: z.string(),
  size: Bytes,
  responseId: z.uuid(),
});
export type NamedDownload = z.output<typeof NamedDownload>;

export const DownloadStep = z.discriminatedUnion('step', [
  NamedDownload.extend({ step: z.literal('start') }),
  NamedDownload.extend({ step: z.literal('resume'), offset: Bytes }),
  NamedDownload.extend({ step: z.literal('received') }),
]);
export type DownloadStep = z.output<typeof DownloadStep>;

/** Each answer says whether the step may go ahead. Only a `resume` can be refused. */
export const trackDownloads = {
  path: '/internal/named-downloads',
  request: batchOf(DownloadStep),
  response: answersOf(z.boolean()),
} as const satisfies InternalCall;
