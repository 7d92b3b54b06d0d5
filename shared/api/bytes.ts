import { z } from 'zod';
import { MAX_RANGES } from '../limits.js';
import { ARTIFACT, artifactById, AssetSelector, PackageSelector } from './catalog.js';
import { Count, Decimal, inRepository, pageOf, paging, REPOSITORY, SingleLineText, Text } from './fields.js';
import { PropertiesQuery } from './properties.js';
import { UPLOAD, uploadById } from './uploads.js';

/** A route that carries bytes. Gateways serve these themselves. */
export interface ByteOperation {
  /** `GET` stands for HEAD as well. */
  readonly method: 'GET' | 'PUT';
  readonly path: string;
  readonly summary: string;
  readonly params: z.ZodObject;
  readonly query: z.ZodObject;
  /** Of one that answers with JSON. */
  readonly response?: z.ZodType;
  /** Whether it gives something other than an artifact's own bytes, and so ignores `Range`. */
  readonly derived?: true;
}

export const PackageEntry = z
  .object({
    path: z.string().describe("Within the archive, so that of the package's content begins with package/"),
    type: z.enum(['file', 'folder', 'link']),
    size: Decimal,
    mode: z.string().nullable().describe('The Unix permissions in octal, or null if the packer gave none'),
    sha256: z.string().nullable().describe('Null for a folder, and for an entry that is neither stored nor deflated'),
  })
  .meta({ id: 'PackageEntry' });
export type PackageEntry = z.output<typeof PackageEntry>;

const Ranges = z
  .string()
  .regex(/^\d{1,15}-\d{1,15}(_\d{1,15}-\d{1,15})*$/, 'must be ranges such as 0-99_200-299')
  .transform((text) =>
    text.split('_').map((range) => ({ start: parseInt(range), end: Number(range.split('-')[1]) + 1 })),
  )
  .refine((ranges) => ranges.length <= MAX_RANGES, `must have at most ${MAX_RANGES} ranges`)
  .refine(
    (ranges) => ranges.every(({ start, end }, index) => start < end && start >= (ranges[index - 1]?.end ?? 0)),
    'must have ranges that rise, and do not overlap',
  );

const asChecksum = {
  sha256sum: SingleLineText.max(1024)
    .optional()
    .describe("Gives the file's hash as a line for sha256sum -c, with this file name or, if it is empty, its own"),
};

const raw = { path: `${REPOSITORY}/raw/{path}`, params: inRepository.extend({ path: z.string() }) };
const assetContent = { path: `${REPOSITORY}/asset/content`, params: inRepository };
const packageContent = { path: `${REPOSITORY}/packages/content`, params: inRepository };
const noQuery = z.strictObject({});
const ofArtifact = { method: 'GET', params: artifactById, query: noQuery, derived: true } as const;

export const byteOperations = {
  downloadRaw: {
    ...raw,
    method: 'GET',
    summary: 'Download an asset. The path may hold "/".',
    query: AssetSelector.omit({ path: true }).extend(asChecksum),
  },
  uploadRaw: { ...raw, method: 'PUT', summary: 'Publish an asset. The path may hold "/".', query: PropertiesQuery },
  downloadAsset: {
    ...assetContent,
    method: 'GET',
    summary: 'Download an asset',
    query: AssetSelector.extend(asChecksum),
  },
  uploadAsset: {
    ...assetContent,
    method: 'PUT',
    summary: 'Publish an asset',
    query: PropertiesQuery.extend({ path: AssetSelector.shape.path }),
  },
  downloadPackage: {
    ...packageContent,
    method: 'GET',
    summary: 'Download a package; with no condition, its highest stable version',
    query: PackageSelector.extend(asChecksum),
  },
  uploadPackage: {
    ...packageContent,
    method: 'PUT',
    summary: 'Publish a package under the identity in its manifest',
    query: PropertiesQuery,
  },
  uploadPart: {
    method: 'PUT',
    path: `${UPLOAD}/parts/{index}`,
    summary: 'Send one part of an upload. Parts count from 0, and may come in any order and in parallel.',
    params: uploadById.extend({ index: Count }),
    query: noQuery,
  },
  downloadArtifact: {
    method: 'GET',
    path: `${ARTIFACT}/content`,
    summary: 'Download an artifact by id. These bytes never change.',
    params: artifactById,
    query: noQuery.extend(asChecksum),
  },
  downloadChunkIndex: {
    ...ofArtifact,
    path: `${ARTIFACT}/chunks`,
    summary: "Download the index of an artifact's chunks, which tells what an older copy lacks",
  },
  downloadRanges: {
    ...ofArtifact,
    path: `${ARTIFACT}/ranges`,
    summary: 'Download several ranges of an artifact, one after another with nothing between them',
    query: z.strictObject({ bytes: Ranges }),
  },
  listEntries: {
    ...ofArtifact,
    path: `${ARTIFACT}/entries`,
    summary: "List a package's files, folders and links, in the archive's order. A page may be short.",
    query: paging,
    response: pageOf(PackageEntry),
  },
  downloadEntry: {
    ...ofArtifact,
    path: `${ARTIFACT}/entries/content`,
    summary: 'Download one file of a package, unpacked',
    query: z.strictObject({ path: Text.describe('As it is listed, or without its leading package/') }),
  },
} as const satisfies Record<string, ByteOperation>;
