import { z } from 'zod';
import { ARTIFACT, artifactById, AssetSelector, PackageSelector } from './catalog.js';
import { Count, inRepository, REPOSITORY } from './fields.js';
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
}

const raw = { path: `${REPOSITORY}/raw/{path}`, params: inRepository.extend({ path: z.string() }) };
const assetContent = { path: `${REPOSITORY}/asset/content`, params: inRepository };
const packageContent = { path: `${REPOSITORY}/packages/content`, params: inRepository };
const noQuery = z.strictObject({});

export const byteOperations = {
  downloadRaw: {
    ...raw,
    method: 'GET',
    summary: 'Download an asset. The path may hold "/".',
    query: AssetSelector.omit({ path: true }),
  },
  uploadRaw: { ...raw, method: 'PUT', summary: 'Publish an asset. The path may hold "/".', query: PropertiesQuery },
  downloadAsset: { ...assetContent, method: 'GET', summary: 'Download an asset', query: AssetSelector },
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
    query: PackageSelector,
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
    query: noQuery,
  },
} as const satisfies Record<string, ByteOperation>;
