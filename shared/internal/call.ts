import { z } from 'zod';
import { type Failure, isReason, type Reason } from '../errors.js';

/** A question from a gateway to control, posted as JSON with the cluster secret. */
export interface InternalCall {
  readonly path: `/internal/${string}`;
  readonly request: z.ZodType;
  readonly response: z.ZodType;
}

export const CLUSTER_SECRET_HEADER = 'x-sluice-cluster-secret';
/** The installation whose store the gateway has open. Control refuses a gateway of another. */
export const INSTALLATION_HEADER = 'x-sluice-installation';
/** It rises with a release whose gateways and controls cannot work with those of the release before. */
export const PROTOCOL = '2';
export const PROTOCOL_HEADER = 'x-sluice-protocol';
export const MAX_BATCH_ITEMS = 256;

export const Bytes = z.int().nonnegative();

export const FailureBody = z.object({
  reason: z.custom<Reason>(isReason),
  message: z.string(),
  details: z.record(z.string(), z.unknown()).optional(),
});

/** One item of a batch's reply. Each succeeds or fails alone. */
export type Answer<Value> = { value: Value } | { failure: Failure };

export function batchOf<Item extends z.ZodType>(item: Item): z.ZodArray<Item> {
  return z.array(item).max(MAX_BATCH_ITEMS);
}

export function answersOf<Value>(value: z.ZodType<Value>): z.ZodType<Answer<Value>[]> {
  return z.array(z.union([z.object({ value }), z.object({ failure: FailureBody })]));
}

/** The client on whose behalf a gateway asks. */
export const Client = z.object({ credential: z.string(), address: z.string(), requestId: z.string() });
export type Client = z.output<typeof Client>;

/**
 * Where a blob's bytes are. Its id is a key in the store: of the only segment, or of the list of its segments.
 * So a gateway needs nothing more from control to read it.
 */
export const StoredBlob = z.object({
  id: z.string(),
  size: Bytes,
  sha256: z.string(),
  layout: z.enum(['single', 'list']),
});
export type StoredBlob = z.output<typeof StoredBlob>;
