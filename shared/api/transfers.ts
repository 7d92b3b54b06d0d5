import { z } from 'zod';
import { DEFAULT_TOKEN_SECONDS, MAX_TOKEN_SECONDS } from '../limits.js';
import { DIRECTIONS } from '../traffic.js';
import { TRANSFER_STATES } from '../transfer-rules.js';
import { PrincipalClass, TrafficClass } from './access.js';
import { Artifact, PackageSelector } from './catalog.js';
import { API, AssetPath, Count, Decimal, Id, noContent, plain, Problem, Time, waiting } from './fields.js';
import type { Operation } from './operation.js';
import { UploadTarget } from './uploads.js';

const Lifetime = Count.pipe(z.int().min(1).max(MAX_TOKEN_SECONDS));

const common = {
  repository: z.string(),
  ttlSeconds: Lifetime.default(DEFAULT_TOKEN_SECONDS),
  class: PrincipalClass.optional().describe("The caller's own class, or one of no more weight"),
};

export const NewTransfer = z.discriminatedUnion('action', [
  z
    .strictObject({
      ...common,
      action: z.literal('download'),
      artifactId: z.string().optional(),
      path: AssetPath.optional(),
      package: PackageSelector.optional(),
      atSite: z.boolean().optional().describe("Its bytes will come from a site's gateway, so it takes no slot here"),
    })
    .refine((body) => [body.artifactId, body.path, body.package].filter((given) => given !== undefined).length === 1, {
      error: 'Give exactly one of artifactId, path and package',
    }),
  z.strictObject({
    ...common,
    action: z.literal('upload'),
    target: UploadTarget.refine(
      (target) => target.kind === 'asset' || target.name !== undefined,
      "must give the package's name",
    ),
    maxSize: Count,
  }),
]);

export const Transfer = z
  .object({
    id: Id,
    state: z.enum(TRANSFER_STATES),
    statusUrl: z.string(),
    action: z.enum(DIRECTIONS),
    repository: z.string(),
    principal: z.string(),
    class: TrafficClass,
    createdAt: Time,
    artifact: Artifact.optional().describe('What it downloads, or has published'),
    target: UploadTarget.optional(),
    maxSize: Decimal.optional(),
    uploadId: Id.optional().describe('Its latest upload session'),
    transferredBytes: Decimal,
    position: z.int().optional().describe('While it is queued: its place, from 1'),
    etaSeconds: z.int().optional().describe('While it is queued: an estimate of the wait'),
    url: z.string().optional().describe("Takes the token's GET or PUT"),
    token: z.string().optional().describe('Shown to its issuer only'),
    expiresAt: Time.optional(),
    error: Problem.optional().describe('Why it was refused at admission, or revoked'),
  })
  .meta({ id: 'Transfer' });
export type Transfer = z.output<typeof Transfer>;

const TRANSFER = `${API}/transfers/{id}`;
const onTransfer = {
  ...plain,
  params: z.object({ id: z.string() }),
  repeat: 'runs-again',
  status: 200,
  response: Transfer,
} as const;

export const transferOperations = {
  createTransfer: {
    ...plain,
    method: 'POST',
    path: `${API}/transfers`,
    summary: 'Ask to move one object. The transfer gets its token when it is admitted: at once, if a slot is free.',
    repeat: 'saved-result',
    body: NewTransfer,
    status: 201,
    response: Transfer,
  },
  getTransfer: {
    ...onTransfer,
    method: 'GET',
    path: TRANSFER,
    summary: 'Show a transfer. With waitSeconds, wait for it to leave the queue.',
    takesToken: true,
    query: waiting,
  },
  pauseTransfer: {
    ...onTransfer,
    method: 'POST',
    path: `${TRANSFER}/pause`,
    summary: 'Stop its streams and free its slot, keeping its progress',
    takesToken: true,
  },
  resumeTransfer: {
    ...onTransfer,
    method: 'POST',
    path: `${TRANSFER}/resume`,
    summary: 'Queue a paused transfer again',
    takesToken: true,
  },
  renewTransfer: {
    ...onTransfer,
    method: 'POST',
    path: `${TRANSFER}/renew`,
    summary: 'Get a new token for the same transfer and upload session',
    repeat: 'saved-result',
    body: z.strictObject({ ttlSeconds: Lifetime.optional() }),
  },
  cancelTransfer: {
    ...onTransfer,
    ...noContent,
    method: 'DELETE',
    path: TRANSFER,
    summary: 'Cancel a transfer, and revoke its tokens',
    takesToken: true,
  },
} as const satisfies Record<string, Operation>;

/** Answered with server-sent events, each holding a `response`. */
export const eventOperations = {
  watchTransfer: {
    ...onTransfer,
    method: 'GET',
    path: `${TRANSFER}/events`,
    summary: 'Follow a transfer until it is neither queued nor paused',
    takesToken: true,
  },
} as const satisfies Record<string, Operation>;
