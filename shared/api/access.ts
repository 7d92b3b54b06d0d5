import { z } from 'zod';
import { DEFAULT_KEY_OVERLAP_SECONDS, MAX_GRANTS, MAX_KEY_OVERLAP_SECONDS } from '../limits.js';
import { PRINCIPAL_CLASSES, TRAFFIC_CLASSES } from '../traffic.js';
import {
  API,
  Count,
  Decimal,
  EditVersion,
  Id,
  inRepository,
  Name,
  noContent,
  pageOf,
  paging,
  PathPrefix,
  plain,
  Rate,
  REPOSITORY,
  Sha256,
  Slots,
  Text,
  Time,
  Weight,
} from './fields.js';
import type { Operation } from './operation.js';

export const Action = z.enum([
  'list',
  'read',
  'upload',
  'overwrite',
  'delete',
  'annotate',
  'promote',
  'reference',
  'manage',
]);
export type Action = z.output<typeof Action>;

export const TrafficClass = z.enum(TRAFFIC_CLASSES);
export type TrafficClass = z.output<typeof TrafficClass>;

export const PrincipalClass = z.enum(PRINCIPAL_CLASSES);
export type PrincipalClass = z.output<typeof PrincipalClass>;

export const PrincipalKind = z.enum(['service', 'user']);

export const Grant = z
  .object({ repository: z.string(), actions: z.array(Action), pathPrefix: z.string().optional() })
  .meta({ id: 'Grant' });
export type Grant = z.output<typeof Grant>;

export const NewGrant = z.strictObject({
  repository: z.union([z.literal('*'), Name], { error: 'must be the name of a repository, or "*" for all' }),
  actions: z.array(Action).min(1),
  pathPrefix: PathPrefix.optional().describe(
    'Limits the grant to this asset path, or this package group or group/name, and what lies beneath it',
  ),
});

export const Principal = z
  .object({
    name: z.string(),
    kind: PrincipalKind,
    class: TrafficClass,
    admin: z.boolean(),
    disabled: z.boolean(),
    hasPassword: z.boolean(),
    grants: z.array(Grant).describe('Its own, without those of its groups'),
    groups: z.array(z.string()),
    rotatesOwnKeys: z.boolean(),
    sso: z
      .object({ issuer: z.string(), subject: z.string() })
      .optional()
      .describe('Of a person known by single sign-on'),
    weight: z.int(),
    downloadBytesPerSecond: Decimal.nullable(),
    uploadBytesPerSecond: Decimal.nullable(),
    maxDownloads: z.int().nullable(),
    maxUploads: z.int().nullable(),
    quotaBytes: Decimal.nullable(),
    usedBytes: Decimal,
    reservedBytes: Decimal,
    createdAt: Time,
    version: EditVersion,
  })
  .meta({ id: 'Principal' });
export type Principal = z.output<typeof Principal>;

export const PrincipalLimits = z.strictObject({
  weight: Weight.optional().describe('Its share against the other principals of its class'),
  downloadBytesPerSecond: Rate.nullable().optional().describe('Over all its keys, connections and gateways'),
  uploadBytesPerSecond: Rate.nullable().optional().describe('Over all its keys, connections and gateways'),
  maxDownloads: Slots.nullable().optional().describe('A hard limit, in place of maxDownloadsPerPrincipal'),
  maxUploads: Slots.nullable().optional().describe('A hard limit, in place of maxUploadsPerPrincipal'),
});

const settings = z.strictObject({
  class: PrincipalClass.optional(),
  admin: z.boolean().optional(),
  disabled: z.boolean().optional(),
  grants: z.array(NewGrant).max(MAX_GRANTS).optional(),
  rotatesOwnKeys: z.boolean().optional().describe('Lets each of its keys rotate itself, once'),
  ...PrincipalLimits.shape,
  quotaBytes: Count.nullable().optional(),
});

export const ApiKey = z
  .object({
    id: Id,
    principal: z.string(),
    name: z.string().nullable(),
    createdAt: Time,
    expiresAt: Time.nullable(),
    lastUsedAt: Time.nullable().describe('To the minute'),
    successorId: Id.optional().describe('The key that a rotation put in its place'),
  })
  .meta({ id: 'ApiKey' });
export type ApiKey = z.output<typeof ApiKey>;

const GrantsHere = z.object({
  principal: z.string(),
  grants: z.array(Grant.omit({ repository: true })),
  version: EditVersion.describe("The principal's version. For one that has no grants here, If-Match may also name 0."),
});
export const NewGrantsHere = z.strictObject({ grants: z.array(NewGrant.omit({ repository: true })).max(MAX_GRANTS) });

export const Explanation = z
  .object({
    allowed: z.boolean(),
    reasons: z.array(z.string()).describe('Sentences for a person. The first decides.'),
    grants: z
      .array(Grant.extend({ principal: z.string().optional(), group: z.string().optional() }))
      .describe('Those that give the right, each with the principal or the group that holds it'),
  })
  .meta({ id: 'Explanation' });
export type Explanation = z.output<typeof Explanation>;

const NewKey = ApiKey.extend({ secret: z.string() });

const PRINCIPAL = `${API}/principals/{name}`;
const byName = z.object({ name: z.string() });

export const accessOperations = {
  getCaller: {
    ...plain,
    method: 'GET',
    path: `${API}/auth/me`,
    summary: 'Show the caller and its rights',
    repeat: 'runs-again',
    status: 200,
    response: Principal.extend({
      effectiveGrants: z.array(Grant).describe("Its own, its groups' and the public ones"),
    }),
  },
  listPrincipals: {
    ...plain,
    method: 'GET',
    path: `${API}/principals`,
    summary: 'List principals',
    repeat: 'runs-again',
    query: paging,
    status: 200,
    response: pageOf(Principal),
  },
  createPrincipal: {
    ...plain,
    method: 'POST',
    path: `${API}/principals`,
    summary: 'Create a user or a service account',
    repeat: 'saved-result',
    body: settings.extend({ name: Name, kind: PrincipalKind }),
    status: 201,
    response: Principal,
  },
  getPrincipal: {
    ...plain,
    method: 'GET',
    path: PRINCIPAL,
    summary: 'Show a principal',
    repeat: 'runs-again',
    params: byName,
    status: 200,
    response: Principal,
  },
  updatePrincipal: {
    ...plain,
    method: 'PATCH',
    path: PRINCIPAL,
    summary: 'Change a principal. `grants` replaces all of its grants.',
    repeat: 'runs-again',
    conditional: true,
    params: byName,
    body: settings,
    status: 200,
    response: Principal,
  },
  deletePrincipal: {
    ...plain,
    ...noContent,
    method: 'DELETE',
    path: PRINCIPAL,
    summary: 'Delete a principal and its keys. What it published stays.',
    repeat: 'runs-again',
    conditional: true,
    params: byName,
  },
  explainRight: {
    ...plain,
    method: 'GET',
    path: `${PRINCIPAL}/explanation`,
    summary: 'Explain why a principal may or may not do something',
    repeat: 'runs-again',
    params: byName,
    query: z.strictObject({
      action: Action,
      repository: Name,
      path: PathPrefix.optional().describe('A file or a folder. Without it or a package, the whole repository.'),
      package: PathPrefix.optional().describe("A package's group/name"),
      stage: Name.optional().describe('With the action promote: also the group that this stage requires'),
    }),
    status: 200,
    response: Explanation,
  },
  listKeys: {
    ...plain,
    method: 'GET',
    path: `${PRINCIPAL}/keys`,
    summary: "List a principal's API keys",
    repeat: 'runs-again',
    params: byName,
    query: paging,
    status: 200,
    response: pageOf(ApiKey),
  },
  createKey: {
    ...plain,
    method: 'POST',
    path: `${PRINCIPAL}/keys`,
    summary: 'Create an API key. Only this answer holds its secret.',
    repeat: 'saved-result',
    params: byName,
    body: z.strictObject({
      name: Text.max(100).optional(),
      expiresAt: z.iso.datetime({ offset: true }).nullable().optional(),
    }),
    status: 201,
    response: NewKey,
  },
  importKey: {
    ...plain,
    method: 'POST',
    path: `${PRINCIPAL}/keys/import`,
    summary: 'Accept a key that agents have already, by the SHA-256 of its secret. 200 if this principal has it.',
    repeat: 'runs-again',
    params: byName,
    body: z.strictObject({ name: Text.max(100).optional(), secretHash: Sha256 }),
    status: 201,
    response: ApiKey,
  },
  rotateKey: {
    ...plain,
    method: 'POST',
    path: `${API}/keys/{id}/rotate`,
    summary:
      'Create a key in the place of another, which works on for overlapSeconds. The id "self" is the caller\'s key.',
    repeat: 'saved-result',
    params: z.object({ id: z.string() }),
    body: z.strictObject({
      overlapSeconds: Count.pipe(z.int().max(MAX_KEY_OVERLAP_SECONDS)).default(DEFAULT_KEY_OVERLAP_SECONDS),
    }),
    status: 201,
    response: NewKey,
  },
  listGrants: {
    ...plain,
    method: 'GET',
    path: `${REPOSITORY}/grants`,
    summary: 'List the grants that name this repository',
    repeat: 'runs-again',
    params: inRepository,
    query: paging,
    status: 200,
    response: pageOf(GrantsHere),
  },
  setGrants: {
    ...plain,
    method: 'PUT',
    path: `${REPOSITORY}/grants/{name}`,
    summary: "Replace a principal's grants in this repository, with no more than the caller holds",
    repeat: 'runs-again',
    conditional: true,
    params: inRepository.extend(byName.shape),
    body: NewGrantsHere,
    status: 200,
    response: GrantsHere,
  },
  deleteKey: {
    ...plain,
    ...noContent,
    method: 'DELETE',
    path: `${API}/keys/{id}`,
    summary: 'Revoke an API key',
    repeat: 'runs-again',
    params: z.object({ id: z.string() }),
  },
} as const satisfies Record<string, Operation>;
