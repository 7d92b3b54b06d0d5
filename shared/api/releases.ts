import { z } from 'zod';
import { ARTIFACT, artifactById, AssetArtifact, copyOutcome, PackageArtifact, packageName, Status } from './catalog.js';
import {
  ChangeReason,
  Id,
  inRepository,
  Sha256,
  SingleLineText,
  noContent,
  pageOf,
  paging,
  plain,
  REPOSITORY,
  Text,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';
import { Stage } from './stages.js';

const consequences = {
  stages: z
    .array(Stage)
    .describe('The stages that hold it or a copy that was quarantined with it, as they are now. At most 1,000.'),
  copies: z
    .object({
      quarantined: z.int().describe('Where the caller may promote'),
      flagged: z.int().describe('Elsewhere. They are still served.'),
    })
    .optional()
    .describe('After a quarantine: the other artifacts that promotions and restores have given these bytes'),
};

export const StatusChange = z
  .discriminatedUnion('kind', [AssetArtifact.extend(consequences), PackageArtifact.extend(consequences)])
  .meta({ id: 'StatusChange' });
export type StatusChange = z.output<typeof StatusChange>;

export const Reference = z
  .object({ key: z.string(), artifactId: Id, note: z.string().nullable(), createdBy: z.string(), createdAt: Time })
  .meta({ id: 'Reference' });
export type Reference = z.output<typeof Reference>;

const onArtifact = { ...plain, params: artifactById, repeat: 'runs-again', status: 200 } as const;
const listing = { ...plain, method: 'GET', params: inRepository, repeat: 'runs-again', status: 200 } as const;
const ReferenceKey = SingleLineText.min(1).max(256);
const onReference = {
  ...onArtifact,
  path: `${ARTIFACT}/references/{key}`,
  params: artifactById.extend({ key: ReferenceKey }),
} as const;

export const releaseOperations = {
  setStatus: {
    ...onArtifact,
    method: 'PUT',
    path: `${ARTIFACT}/status`,
    summary: 'Approve, deprecate or quarantine an artifact; null clears its status',
    body: z.strictObject({
      status: Status.nullable(),
      reason: ChangeReason.optional().describe(
        'Shown with the artifact. That of a quarantine also goes to its copies.',
      ),
      force: z.boolean().optional().describe('Deprecates it even if a stage serves it'),
      from: z
        .strictObject({ status: Status.nullish(), statusReason: Text.optional(), flagged: z.boolean().optional() })
        .optional()
        .describe('What the caller saw. If that has changed, any status but a quarantine gets 412.'),
    }),
    response: StatusChange,
  },
  promoteArtifact: {
    ...onArtifact,
    method: 'POST',
    path: `${ARTIFACT}/promote`,
    summary: 'Publish it in another repository, with its properties and without copying bytes. 200 if it is there.',
    body: z.strictObject({
      repository: z.string(),
      replaces: Sha256.nullable()
        .optional()
        .describe('The SHA-256 that its name must have there, or null if the name must be free. Otherwise 412.'),
    }),
    status: 201,
    response: z.discriminatedUnion('kind', [AssetArtifact.extend(copyOutcome), PackageArtifact.extend(copyOutcome)]),
  },
  listDependants: {
    ...listing,
    path: `${REPOSITORY}/packages/dependants`,
    summary: 'List the versions in this repository that depend on a package; with version, those that accept it',
    query: paging.extend({ ...packageName, version: Text.optional() }),
    response: pageOf(z.object({ artifact: PackageArtifact, range: z.string().nullable() })),
  },
  addReference: {
    ...onReference,
    method: 'PUT',
    summary: 'Claim an artifact for an outside system, which blocks its deletion. 200 if the claim exists.',
    body: z.strictObject({ note: SingleLineText.max(500).optional() }),
    status: 201,
    response: Reference,
  },
  removeReference: { ...onReference, ...noContent, method: 'DELETE', summary: 'Drop a claim' },
  listReferences: {
    ...onArtifact,
    method: 'GET',
    path: `${ARTIFACT}/references`,
    summary: "List an artifact's references",
    query: paging,
    response: pageOf(Reference),
  },
  listRepositoryReferences: {
    ...listing,
    path: `${REPOSITORY}/references`,
    summary: "List a repository's references by key, for an outside system to reconcile",
    query: paging.extend({ prefix: Text.max(256).default('') }),
    response: pageOf(Reference),
  },
} as const satisfies Record<string, Operation>;
