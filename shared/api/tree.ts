import { z } from 'zod';
import { Artifact, ARTIFACT, artifactById, AssetArtifact, AssetSelector, copyOutcome } from './catalog.js';
import {
  AssetPath,
  ChangeReason,
  Flag,
  FolderPath,
  Id,
  inRepository,
  noContent,
  pageOf,
  paging,
  plain,
  REPOSITORY,
  Time,
} from './fields.js';
import { Job } from './jobs.js';
import type { Operation } from './operation.js';

const inTree = { ...plain, params: inRepository, repeat: 'runs-again', status: 200 } as const;
const PathOrFolder = z.union([AssetPath, FolderPath], { error: 'must be an asset path, or a folder that ends in "/"' });

const Move = z.strictObject({ from: PathOrFolder, to: PathOrFolder });
const asJob = { ...inTree, method: 'POST', repeat: 'saved-result', status: 202, response: Job } as const;

const deletion = { deletedAt: Time, artifacts: z.int().describe('How many versions or revisions come back with it') };

export const Deletion = z
  .discriminatedUnion('kind', [
    z.object({ kind: z.literal('folder'), id: Id, path: z.string(), ...deletion }),
    z.object({
      kind: z.literal('artifact'),
      artifact: Artifact.describe('Of a file, the latest revision'),
      ...deletion,
    }),
  ])
  .meta({ id: 'Deletion' });
export type Deletion = z.output<typeof Deletion>;

export const treeOperations = {
  restoreRevision: {
    ...inTree,
    method: 'POST',
    path: `${REPOSITORY}/asset/restore`,
    summary:
      "Make an earlier revision's bytes and properties current, as a new revision. 200 if its bytes are current, and only the properties come back.",
    conditional: true,
    body: AssetSelector.required(),
    status: 201,
    response: AssetArtifact.extend(copyOutcome),
  },
  moveAssets: {
    ...inTree,
    method: 'POST',
    path: `${REPOSITORY}/assets/move`,
    summary: 'Move a file with its history, or a folder when both paths end in "/". Nothing is overwritten.',
    repeat: 'saved-result',
    body: Move,
    response: z.object({ moved: z.int().describe('Files') }),
  },
  moveAssetsAsync: {
    ...asJob,
    path: `${REPOSITORY}/assets/move-async`,
    summary: 'Begin to move a file or a folder, and answer with the job',
    body: Move,
  },
  deleteAsset: {
    ...inTree,
    ...noContent,
    method: 'DELETE',
    path: `${REPOSITORY}/asset`,
    summary: 'Delete all revisions of a path, or none if one is referenced',
    conditional: true,
    query: AssetSelector.pick({ path: true }),
  },
  deleteFolder: {
    ...inTree,
    ...noContent,
    method: 'DELETE',
    path: `${REPOSITORY}/assets`,
    summary: 'Delete all that lies in a folder, or nothing if some of it is referenced',
    query: z.strictObject({ prefix: FolderPath }),
  },
  deleteAssetsAsync: {
    ...asJob,
    path: `${REPOSITORY}/assets/delete-async`,
    summary: 'Begin to delete a file, or a folder when the path ends in "/", and answer with the job',
    conditional: true,
    body: z.strictObject({ path: PathOrFolder }),
  },
  deleteArtifact: {
    ...inTree,
    ...noContent,
    method: 'DELETE',
    path: ARTIFACT,
    summary: 'Delete one version or revision',
    params: artifactById,
    query: z.strictObject({
      force: Flag.optional().describe('Deletes a version even if a stage serves it'),
      reason: ChangeReason.optional(),
    }),
  },
  undeleteArtifact: {
    ...inTree,
    method: 'POST',
    path: `${ARTIFACT}/undelete`,
    summary: 'Bring back a deleted artifact, and the revisions of its path that were deleted with it',
    params: artifactById,
    response: Artifact,
  },
  undeleteArtifactAsync: {
    ...asJob,
    path: `${ARTIFACT}/undelete-async`,
    summary: 'Begin to bring back a deleted artifact and the revisions deleted with it, and answer with the job',
    params: artifactById,
  },
  undeleteFolderAsync: {
    ...asJob,
    path: `${REPOSITORY}/assets/undelete-async`,
    summary: 'Begin to bring back all that was deleted with a folder, and answer with the job. Nothing is overwritten.',
    body: z.strictObject({
      path: FolderPath,
      deletionId: Id.optional().describe("From the list of deletions. By default it is the folder's latest."),
      skipTaken: z
        .boolean()
        .optional()
        .describe('Leaves a file deleted if its path has been taken since, in place of answering 409'),
    }),
  },
  listDeletions: {
    ...inTree,
    method: 'GET',
    path: `${REPOSITORY}/deletions`,
    summary: 'List the deletions that can be undone, the latest first. A folder, or a file with its revisions, is one.',
    query: paging.extend({
      deletionId: Id.optional().describe("Lists the files of this folder's deletion, one by one"),
    }),
    response: pageOf(Deletion),
  },
  listDeleted: {
    ...inTree,
    method: 'GET',
    path: `${REPOSITORY}/deleted`,
    summary: 'List what can still be brought back, the latest deleted first',
    query: paging,
    response: pageOf(z.object({ artifact: Artifact, deletedAt: Time })),
  },
} as const satisfies Record<string, Operation>;
