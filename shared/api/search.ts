import { z } from 'zod';
import { MAX_BULK_ARTIFACTS } from '../limits.js';
import { AssetArtifact, PackageArtifact, Status } from './catalog.js';
import {
  API,
  EditVersion,
  Flag,
  SingleLineText,
  Name,
  noContent,
  pageOf,
  paging,
  plain,
  repeatable,
  Sha256,
  Text,
  Time,
} from './fields.js';
import type { Operation } from './operation.js';
import { Label } from './properties.js';

const MAX_FILTERS = 16;

export const SearchQuery = z.strictObject({
  q: Text.max(200).optional().describe('Words that must all occur, also as part of a longer one'),
  label: repeatable(Label, MAX_FILTERS).optional().describe('Labels that must all be present, exactly'),
  metadata: repeatable(Text.max(1024).regex(/^[^=]+=/, 'must be KEY=VALUE'), MAX_FILTERS)
    .optional()
    .describe('KEY=VALUE, for a top-level value or an item of a top-level array'),
  claim: repeatable(Text.max(1024).regex(/^[^=]+=/, 'must be KEY=VALUE'), MAX_FILTERS)
    .optional()
    .describe('KEY=VALUE, for a claim of the OIDC token with which it was first published'),
  flagged: Flag.optional().describe('Whether another copy of its bytes was quarantined'),
  repository: repeatable(Text.max(64), MAX_FILTERS).optional().describe('Any of these'),
  kind: z.enum(['asset', 'package']).optional(),
  status: Status.optional(),
  stage: Name.optional(),
  sha256: Sha256.optional(),
  revisions: Flag.optional().describe(
    'Whether earlier revisions match. By default they do for label, metadata, claim, flagged, status and sha256.',
  ),
});
export type SearchQuery = z.output<typeof SearchQuery>;

/** An artifact in a list that may hold any revision of a file. */
export const ListedArtifact = z
  .discriminatedUnion('kind', [
    AssetArtifact.extend({ earlier: z.literal(true).optional().describe('Its path holds a later revision now') }),
    PackageArtifact,
  ])
  .meta({ id: 'ListedArtifact' });
export type ListedArtifact = z.output<typeof ListedArtifact>;

const Tally = z.array(z.object({ value: z.string(), count: z.int() }));

export const SearchCounts = z
  .object({
    total: z.int(),
    capped: z.boolean().describe('There are more matches than were counted'),
    repositories: Tally,
    kinds: Tally,
    statuses: Tally,
    labels: Tally,
  })
  .meta({ id: 'SearchCounts' });
export type SearchCounts = z.output<typeof SearchCounts>;

export const SavedSearch = z
  .object({ name: z.string(), query: z.record(z.string(), z.unknown()) })
  .meta({ id: 'SavedSearch' });

export const Collection = z
  .object({
    name: z.string(),
    description: z.string(),
    owner: z.string().nullable(),
    count: z.int().describe('Of the artifacts that the caller may list'),
    createdAt: Time,
    version: EditVersion,
  })
  .meta({ id: 'Collection' });
export type Collection = z.output<typeof Collection>;

const reading = { ...plain, method: 'GET', repeat: 'runs-again', status: 200 } as const;
const named = z.object({ name: Name });
const onSearch = { ...reading, path: `${API}/searches/{name}`, params: named, response: SavedSearch } as const;
const onCollection = { ...reading, path: `${API}/collections/{name}`, params: named, response: Collection } as const;
const onItem = {
  ...onCollection,
  ...noContent,
  path: `${API}/collections/{name}/artifacts/{id}`,
  params: named.extend({ id: z.string() }),
} as const;
const Description = SingleLineText.max(500);

export const searchOperations = {
  search: {
    ...reading,
    path: `${API}/search`,
    summary: 'Find artifacts that the caller may list, newest first. The first page has the counts.',
    public: true,
    query: paging.extend({
      ...SearchQuery.shape,
      saved: Name.optional().describe('A saved search, which the other fields override'),
    }),
    response: pageOf(ListedArtifact).extend({ counts: SearchCounts.optional() }),
  },
  listSavedSearches: {
    ...reading,
    path: `${API}/searches`,
    summary: "List the caller's saved searches",
    query: paging,
    response: pageOf(SavedSearch),
  },
  saveSearch: {
    ...onSearch,
    method: 'PUT',
    summary: 'Save a search for the caller',
    body: z.strictObject({ query: SearchQuery }),
  },
  deleteSavedSearch: { ...onSearch, ...noContent, method: 'DELETE', summary: 'Forget a saved search' },

  listCollections: {
    ...reading,
    path: `${API}/collections`,
    summary: "List the caller's collections, and those that hold something it may list",
    query: paging,
    response: pageOf(Collection),
  },
  createCollection: {
    ...plain,
    method: 'POST',
    path: `${API}/collections`,
    summary: 'Create a named set of artifacts from any repositories',
    repeat: 'saved-result',
    body: z.strictObject({
      name: Name,
      description: Description.default(''),
      artifactIds: z.array(z.string()).max(MAX_BULK_ARTIFACTS).default([]),
    }),
    status: 201,
    response: Collection,
  },
  getCollection: { ...onCollection, summary: 'Show a collection' },
  updateCollection: {
    ...onCollection,
    method: 'PATCH',
    summary: 'Describe a collection',
    conditional: true,
    body: z.strictObject({ description: Description }),
  },
  deleteCollection: {
    ...onCollection,
    ...noContent,
    method: 'DELETE',
    summary: 'Delete a collection. Its artifacts stay.',
    conditional: true,
  },
  listCollectionArtifacts: {
    ...onCollection,
    path: `${API}/collections/{name}/artifacts`,
    summary: 'List those of its artifacts that the caller may list',
    query: paging,
    response: pageOf(ListedArtifact),
  },
  addToCollection: { ...onItem, method: 'PUT', summary: 'Add an artifact to a collection' },
  removeFromCollection: { ...onItem, method: 'DELETE', summary: 'Take an artifact out of a collection' },
} as const satisfies Record<string, Operation>;
