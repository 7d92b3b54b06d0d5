import { z } from 'zod';
import { MAX_ASSET_PATH_BYTES } from '../limits.js';
import {
  AssetPath,
  Count,
  Decimal,
  Flag,
  Id,
  inRepository,
  JsonObject,
  Name,
  pageOf,
  paging,
  plain,
  REPOSITORY,
  Text,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';

export const Status = z.enum(['approved', 'deprecated', 'quarantined']);
export type Status = z.output<typeof Status>;

const published = {
  id: Id,
  repository: z.string(),
  size: Decimal,
  sha256: z.string(),
  createdAt: Time,
  status: Status.nullish().describe('Absent or null when it has none'),
  statusReason: z.string().optional(),
  flagged: z.literal(true).optional().describe('Another copy of its bytes was quarantined. This one is still served.'),
  labels: z.array(z.string()).optional().describe('Absent when it has none'),
};

export const AssetArtifact = z
  .object({ ...published, kind: z.literal('asset'), path: z.string(), revision: z.int() })
  .meta({ id: 'AssetArtifact' });
export type AssetArtifact = z.output<typeof AssetArtifact>;

export const PackageArtifact = z
  .object({
    ...published,
    kind: z.literal('package'),
    group: z.string(),
    name: z.string(),
    version: z.string(),
    corrupt: z.literal(true).optional().describe('Its content failed the check, so it is served only when named'),
  })
  .meta({ id: 'PackageArtifact' });
export type PackageArtifact = z.output<typeof PackageArtifact>;

export const Artifact = z.discriminatedUnion('kind', [AssetArtifact, PackageArtifact]).meta({ id: 'Artifact' });
export type Artifact = z.output<typeof Artifact>;

/** What a promotion or a restore adds to the artifact in its answer. */
export const copyOutcome = {
  outcome: z
    .enum(['created', 'replaced', 'annotated', 'unchanged'])
    .describe(
      'replaced: the name had other bytes. annotated: it had these, and a restore brought back their properties.',
    ),
};
export type CopyOutcome = z.output<typeof copyOutcome.outcome>;

const Publication = z.object({
  repository: z.string().nullable().describe('Null if the caller holds no right in it'),
  by: z.string(),
  time: Time,
});

export const Provenance = z
  .object({
    first: Publication.describe('The upload of its bytes'),
    claims: z
      .record(z.string(), z.string())
      .optional()
      .describe('Of the OIDC token with which that uploader signed in'),
    promotions: z.array(Publication).describe('Oldest first'),
  })
  .meta({ id: 'Provenance' });
export type Provenance = z.output<typeof Provenance>;

export const QuarantineFlag = z.object({ by: z.string(), time: Time, reason: z.string().optional() });
export type QuarantineFlag = z.output<typeof QuarantineFlag>;

const details = {
  status: Status.nullable(),
  labels: z.array(z.string()),
  metadata: JsonObject,
  publishedBy: z.string(),
  provenance: Provenance,
  flag: QuarantineFlag.optional().describe('The quarantine of another copy. Setting a status removes it.'),
  damaged: z.boolean().describe('Its bytes are not served until the same ones are uploaded again'),
  deleting: z
    .boolean()
    .optional()
    .describe('A job will delete it. The same bytes, uploaded again, make a new revision that stays'),
  copiedFrom: Artifact.optional().describe('What it was promoted or restored from'),
};

const Dependency = z.object({
  text: z.string(),
  group: z.string().optional(),
  name: z.string().optional(),
  range: z.string().optional(),
});

export const ContentCheck = z
  .object({
    state: z.enum(['pending', 'passed', 'failed']),
    problem: z.string().optional().describe('Why it failed'),
  })
  .describe("The check of each entry's size and CRC");
export type ContentCheck = z.output<typeof ContentCheck>;

export const ArtifactDetails = z
  .discriminatedUnion('kind', [
    AssetArtifact.extend(details),
    PackageArtifact.extend({
      ...details,
      manifest: JsonObject.describe('A number that JSON parsers would round is given as a string'),
      stages: z.array(z.string()),
      servedBy: z.array(z.string()).describe('Those of its stages that serve it'),
      dependencies: z.array(Dependency),
      contentCheck: ContentCheck,
    }),
  ])
  .meta({ id: 'ArtifactDetails' });
export type ArtifactDetails = z.output<typeof ArtifactDetails>;

/** In a listing with a delimiter: all the paths that begin with `path`, which ends in the delimiter. */
export const Folder = z.object({ kind: z.literal('folder'), path: z.string() }).meta({ id: 'Folder' });
export type Folder = z.output<typeof Folder>;

export const Package = z
  .object({
    group: z.string(),
    name: z.string(),
    latest: z.string().nullable().describe('The highest stable version that is served, if there is one'),
  })
  .meta({ id: 'Package' });
export type Package = z.output<typeof Package>;

export const AssetSelector = z.strictObject({
  path: AssetPath,
  revision: Count.pipe(
    z
      .int()
      .min(1)
      .max(2 ** 31 - 1),
  ).optional(),
});

export const packageName = { group: Text.default(''), name: Text };

export const PackageSelector = z.strictObject({
  ...packageName,
  version: Text.optional().describe('Exactly this version'),
  range: Text.optional().describe("The highest version in this range: npm's syntax, or an interval such as [1.0,2.0)"),
  stage: Name.optional().describe('The topmost matching version of this stage'),
  prerelease: Flag.optional().describe('Whether prereleases may be chosen'),
});
export type PackageSelector = z.output<typeof PackageSelector>;

export const ARTIFACT = `${REPOSITORY}/artifacts/{id}`;
export const artifactById = inRepository.extend({ id: z.string() });

const reading = {
  ...plain,
  method: 'GET',
  repeat: 'runs-again',
  params: inRepository,
  status: 200,
  public: true,
} as const;

export const catalogOperations = {
  listAssets: {
    ...reading,
    path: `${REPOSITORY}/assets`,
    summary: 'List the current revisions of assets, in the byte order of their paths',
    query: paging.extend({
      prefix: Text.max(MAX_ASSET_PATH_BYTES).normalize('NFC').default(''),
      delimiter: z.enum(['/', '']).default('').describe('With "/", deeper paths are rolled up into folders'),
    }),
    response: pageOf(z.discriminatedUnion('kind', [AssetArtifact, Folder])),
  },
  listInventory: {
    ...reading,
    path: `${REPOSITORY}/inventory`,
    summary: 'List every current revision and every version with its metadata, oldest first. A page may be short.',
    query: paging,
    response: pageOf(
      z.object({
        artifact: Artifact,
        metadata: JsonObject,
        stages: z.array(z.string()),
        damaged: details.damaged,
        deleting: details.deleting,
      }),
    ),
  },
  getAsset: {
    ...reading,
    precedesDownload: true,
    path: `${REPOSITORY}/asset`,
    summary: "Show an asset's current revision, or an earlier one",
    query: AssetSelector,
    response: AssetArtifact,
  },
  listRevisions: {
    ...reading,
    path: `${REPOSITORY}/asset/history`,
    summary: "List an asset's revisions, newest first",
    query: paging.extend({ path: AssetPath }),
    response: pageOf(AssetArtifact),
  },
  listPackages: {
    ...reading,
    path: `${REPOSITORY}/packages`,
    summary: 'List packages by group and name',
    query: paging,
    response: pageOf(Package),
  },
  listVersions: {
    ...reading,
    path: `${REPOSITORY}/packages/versions`,
    summary: "List a package's versions from the highest down",
    query: paging.extend(packageName),
    response: pageOf(
      PackageArtifact.extend({ servedBy: z.array(z.string()).describe('The stages that serve it, up to 20') }),
    ),
  },
  resolvePackage: {
    ...reading,
    precedesDownload: true,
    path: `${REPOSITORY}/packages/resolve`,
    summary: 'Choose a version; with no condition, the highest stable one',
    query: PackageSelector,
    response: PackageArtifact,
  },
  getArtifact: {
    ...reading,
    precedesDownload: true,
    path: ARTIFACT,
    summary:
      'Show an artifact with its properties and origin; for a package also its manifest, stages and dependencies',
    takesToken: true,
    params: artifactById,
    response: ArtifactDetails,
  },
} as const satisfies Record<string, Operation>;
