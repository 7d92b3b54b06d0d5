import { z } from 'zod';
import { Id } from '../api/fields.js';
import { StoreState } from '../api/monitor.js';
import { DIRECTIONS } from '../traffic.js';
import { Bytes, FailureBody, type InternalCall } from './call.js';
import { Pass } from './pass.js';
import { ProcessReport } from './process-report.js';

export const IDLE_RENEWAL_MS = 1000;

/** One running or waiting request that carries bytes. */
export const StreamReport = z.object({
  id: Id,
  direction: z.enum(DIRECTIONS),
  pass: Pass,
  repository: z.string(),
  object: z.string(),
  size: Bytes.optional(),
  uploadId: Id.optional(),
  /** What a whole PUT writes to. */
  key: Id.optional(),
  artifactId: Id.optional(),
  blobId: Id.optional(),
  /** It began after its artifact was quarantined, for someone who may look at that. */
  inspecting: z.boolean().optional(),
  waiting: z.boolean(),
  heldBack: z.boolean().optional(),
  bytes: Bytes,
  bytesPerSecond: Bytes,
  ageMs: z.int(),
});
export type StreamReport = z.output<typeof StreamReport>;

export const GatewayReport = z.object({
  name: z.string(),
  draining: z.boolean(),
  process: ProcessReport.optional(),
  /** How many controls it has been told of. */
  controls: z.int().optional(),
  store: StoreState.optional(),
  bytesPerSecond: z.record(z.enum(DIRECTIONS), Bytes),
  heldTo: z.record(z.enum(DIRECTIONS), Bytes.nullable()).optional(),
  streams: z.array(StreamReport),
});
export type GatewayReport = z.output<typeof GatewayReport>;

export const Renewal = z.object({
  /** Random for each process. */
  gateway: Id,
  sequence: z.int(),
  freeBytes: Bytes,
  /** The keys that it is writing, with the bytes written so far. A key that it no longer lists is abandoned. */
  writing: z.record(Id, Bytes),
  report: GatewayReport,
  trustVersion: z.int().optional(),
});
export type Renewal = z.output<typeof Renewal>;

export const PublicKey = z.object({ id: z.string(), pem: z.string() });
export type PublicKey = z.output<typeof PublicKey>;

/** What a gateway must know of a site, to believe its word on a client and to send clients there. */
export const TrustedSite = z.object({
  name: z.string(),
  url: z.string().nullable(),
  networks: z.array(z.string()),
  /** Each key's SHA-256 in hex, and its end in milliseconds since 1970. */
  keys: z.array(z.object({ hash: z.string(), expiresAt: z.number().nullable() })),
});
export type TrustedSite = z.output<typeof TrustedSite>;

/** All that a gateway needs to judge a download token without control. */
export const Trust = z.object({
  version: z.int(),
  publicKeys: z.array(PublicKey),
  /** The transfers whose tokens have not expired, and must not be honoured. */
  barred: z.array(z.string()),
  /** The principals that have too many of those to list. None of their tokens may be honoured. */
  barredPrincipals: z.array(z.int()).optional(),
});
export type Trust = z.output<typeof Trust>;

/** The limits on downloads, and the number of gateways that divide them among themselves while control is out of reach. */
export const OutageSlots = z.object({ total: z.int(), perPrincipal: z.int(), gateways: z.int() });
export type OutageSlots = z.output<typeof OutageSlots>;

export const renew = {
  path: '/internal/renew',
  request: Renewal,
  response: z.object({
    stop: z.array(z.object({ id: z.string(), failure: FailureBody })),
    /** Keys that it is still writing, and that can no longer be committed. */
    givenUp: z.array(z.string()),
    outageSlots: OutageSlots,
    /** Only when the gateway's version is not the current one. */
    trust: Trust.extend({ sites: z.array(TrustedSite).default([]) }).optional(),
  }),
} as const satisfies InternalCall;

/** A gateway that stops takes itself off the list. */
export const leave = {
  path: '/internal/leave',
  request: z.object({ gateway: Id }),
  response: z.object({}),
} as const satisfies InternalCall;

/** Which installation control serves. A gateway asks before it touches the store. */
export const identify = {
  path: '/internal/identify',
  request: z.object({}),
  response: z.object({ installation: Id, protocol: z.string().optional() }),
} as const satisfies InternalCall;
