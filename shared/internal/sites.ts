// The calls of a site's gateway. It posts them to the main address with its key, and a gateway there answers them or
// hands them to control.
import { z } from 'zod';
import { Artifact } from '../api/catalog.js';
import { Decimal, Id, SingleLineText, Time } from '../api/fields.js';
import { DeliveryState } from '../api/sites.js';
import { SluiceError } from '../errors.js';
import { MAX_PROBLEM_LENGTH, MAX_REQUESTED_PREFETCHES } from '../limits.js';
import { TRAFFIC_CLASSES } from '../traffic.js';
import { answersOf, batchOf, Bytes, FailureBody, type InternalCall } from './call.js';
import { checkCredentials } from './credentials.js';
import { Located, Question } from './lookup.js';
import { ProcessReport } from './process-report.js';
import { Trust } from './renewal.js';

export interface SiteCall extends Omit<InternalCall, 'path'> {
  readonly path: `/site/${string}`;
}

/** A site sends these with a client's request that it passes on. Without a good key, the others count for nothing. */
export const VIA_SITE = {
  key: 'x-site-key',
  address: 'x-site-client',
  origin: 'x-site-origin',
  requestId: 'x-site-request-id',
} as const;
/** Of a heartbeat's streams, completed transfers and downloads. */
export const MAX_HEARTBEAT_ITEMS = 1000;
export const MAX_JUDGED_KEYS = 50;
/** The list of what a site should hold comes in so many buckets, and only those that have changed are sent. */
export const WANTED_BUCKETS = 64;

export function sitePrincipal(name: string): string {
  return `site:${name}`;
}

export function siteRefused(): SluiceError {
  const message =
    'The main site does not accept the key of this site. Use the main address, or ask an admin to run "sluice site rotate".';
  return new SluiceError('site_refused', message);
}

/** Shows that a client gave this site its credential: a transfer token itself, or the seal of a lookup's answer. */
const Proof = z.string().max(8192);

export const SiteLocated = Located.extend({ proof: Proof });
export type SiteLocated = z.output<typeof SiteLocated>;

export const siteLookup = {
  path: '/site/lookup',
  request: batchOf(z.unknown()),
  response: answersOf(SiteLocated),
} as const satisfies SiteCall;

export const siteCheck = { ...checkCredentials, path: '/site/check' } as const satisfies SiteCall;

/** One page of an artifact's block index, and the key that its checksums cover. */
export const siteBlocks = {
  path: '/site/blocks',
  request: Question.extend({ page: Bytes }),
  response: z.object({ firstKey: z.string(), checksums: z.base64() }),
} as const satisfies SiteCall;

export const SiteConfig = z.object({
  name: z.string(),
  repositories: z.array(z.string()).nullable(),
  bytesPerSecond: z.number().nullable(),
  offlineSeconds: z.int(),
  fairSharing: z.boolean(),
  classWeights: z.record(z.enum(TRAFFIC_CLASSES), z.number()),
  /** The principals whose weight is not 1. */
  weights: z.array(z.tuple([z.int(), z.number()])),
  /** Changes with its rules and with the requests for a prefetch. */
  wantedVersion: z.string(),
});
export type SiteConfig = z.output<typeof SiteConfig>;

export const SiteCounters = z.object({
  countedSince: Time,
  hits: Bytes,
  misses: Bytes,
  servedBytes: Bytes,
  linkBytes: Bytes,
});
export type SiteCounters = z.output<typeof SiteCounters>;

const Problem = SingleLineText.max(MAX_PROBLEM_LENGTH).nullable();

export const SiteReport = SiteCounters.extend({
  lagSeconds: Bytes,
  pendingArtifacts: Bytes,
  pendingBytes: Bytes,
  cachedBytes: Bytes,
  cacheSize: Bytes,
  downloads: Bytes,
  linkBytesPerSecond: Bytes,
  problem: Problem,
  process: ProcessReport.optional(),
});
export type SiteReport = z.output<typeof SiteReport>;

export const Delivery = z.object({ id: Id, state: DeliveryState, doneBytes: Bytes, problem: Problem });
export type Delivery = z.output<typeof Delivery>;

export const SiteStream = z.object({
  proof: Proof,
  repository: z.string(),
  artifactId: Id,
  inspecting: z.boolean().optional(),
});
export type SiteStream = z.output<typeof SiteStream>;

/** What an event concerns. Without a key, it is the whole repository. */
export const Touched = z.object({
  repository: z.string(),
  key: z.string().nullable(),
  artifactId: z.string().nullable(),
});
export type Touched = z.output<typeof Touched>;

export const siteHeartbeat = {
  path: '/site/heartbeat',
  request: z.object({
    gateway: Id,
    configTag: z.string().optional(),
    trustVersion: z.int().optional(),
    feedPosition: z.int().optional(),
    streams: z.array(SiteStream).max(MAX_HEARTBEAT_ITEMS),
    /** The transfers whose bytes it has all sent. */
    completed: z.array(Proof).max(MAX_HEARTBEAT_ITEMS),
    /** What it served while it was cut off. */
    downloaded: z.array(Id).max(MAX_HEARTBEAT_ITEMS),
    report: SiteReport,
    /** Of the requested prefetches. Left out while control has these. */
    deliveries: z.array(Delivery).max(MAX_REQUESTED_PREFETCHES.perSite).optional(),
  }),
  response: z.object({
    configTag: z.string(),
    config: SiteConfig.optional(),
    trust: Trust.optional(),
    /** By their place in the request. */
    stop: z.array(z.object({ index: z.int(), failure: FailureBody })),
    feedPosition: z.int(),
    /** Since the site's position. Null if that is too much to list. */
    touched: z.array(Touched).nullable(),
    isWantedStale: z.boolean(),
    /** Changes when anyone may have lost a right or a key. */
    accessTag: z.string(),
    hasDeliveries: z.boolean(),
  }),
} as const satisfies SiteCall;

export const WantedArtifact = z.object({
  artifact: Artifact,
  isRequested: z.boolean(),
  /** It is the current revision beneath a prefetched path. */
  isCurrent: z.boolean(),
  /** The prefetched stages that serve it or roll it out. */
  stages: z.array(z.object({ stage: z.string(), staging: Decimal, isRollout: z.boolean() })),
  /** The latest date of those names. */
  modified: z.int().optional(),
});
export type WantedArtifact = z.output<typeof WantedArtifact>;

/** `staged` has the SHA-256 of each other version that a stage serves. */
export const WantedBucket = z.object({
  tag: z.string(),
  prefetch: z.array(WantedArtifact),
  staged: z.array(z.string()),
});
export type WantedBucket = z.output<typeof WantedBucket>;

export const siteWanted = {
  path: '/site/wanted',
  request: z.object({ tags: z.array(z.string()).max(WANTED_BUCKETS) }),
  response: z.object({ buckets: z.array(WantedBucket.nullable()).length(WANTED_BUCKETS), hasMore: z.boolean() }),
} as const satisfies SiteCall;

/** Where a key may read among the site's repositories. A null repository is each of them. */
export const KeyRights = z.object({
  grants: z.array(z.object({ repository: z.string().nullable(), pathPrefix: z.string().nullable() })),
  expiresAt: z.number().nullable(),
});
export type KeyRights = z.output<typeof KeyRights>;

/** Gives null for a key that no longer works. */
export const siteKeys = {
  path: '/site/keys',
  request: z.array(Proof).max(MAX_JUDGED_KEYS),
  response: z.array(KeyRights.nullable()),
} as const satisfies SiteCall;

/** A site's call as control gets it from a gateway. */
export function handedOn<C extends SiteCall>(
  call: C,
): {
  path: InternalCall['path'];
  request: z.ZodObject<{ siteKey: z.ZodString; request: C['request'] }>;
  response: C['response'];
} {
  const request = z.object({ siteKey: z.string(), request: call.request });
  return { path: `/internal${call.path}`, request, response: call.response };
}
