import { z } from 'zod';
import { Artifact, AssetSelector, PackageSelector } from '../api/catalog.js';
import { answersOf, batchOf, type InternalCall, StoredBlob } from './call.js';
import { Pass } from './pass.js';

export const Selector = z.discriminatedUnion('by', [
  AssetSelector.extend({ by: z.literal('path') }),
  PackageSelector.extend({ by: z.literal('package') }),
  z.object({ by: z.literal('id'), id: z.string() }),
]);
export type Selector = z.output<typeof Selector>;

/** May this credential read this name, and which blob is it? */
export const Question = z.object({ credential: z.string(), repository: z.string(), selector: Selector });
export type Question = z.output<typeof Question>;

export const Located = z.object({
  artifact: Artifact,
  blob: StoredBlob,
  pass: Pass,
  /** In seconds since 1970: the date of a name that may have had other bytes. */
  modified: z.int().optional(),
});
export type Located = z.output<typeof Located>;

/** The question would hold up its batch. The gateway asks it again, with `slowLookup`. */
const Deferred = z.object({ deferredFor: z.int().describe("The principal's id") });
export type Deferred = z.output<typeof Deferred>;

export const lookup = {
  path: '/internal/lookup',
  request: batchOf(z.unknown()),
  response: answersOf(z.union([Located, Deferred])),
} as const satisfies InternalCall;

/** One principal's deferred questions, which only that principal waits for. */
export const slowLookup = {
  path: '/internal/slow-lookup',
  request: z.object({ principalId: z.int(), questions: batchOf(Question) }),
  response: answersOf(Located),
} as const satisfies InternalCall;
