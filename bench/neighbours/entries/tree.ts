import type { Job } from '../../../sdk/node/index.js';
import { type Context, type Entry, isFull, type OperationId, type Workload } from '../entry.js';
import { addDownloads, newAccount, TRANSFERS, untilTransfersEnded } from '../principals.js';
import { randomText, times, uniqueName } from '../samples.js';
import {
  ANNOTATED_FILES,
  annotatedFiles,
  type Artifacts,
  countLive,
  FILE,
  files,
  FOLDER,
  FOLDER_FILES,
  MANY_FILES,
  newFile,
  newFiles,
  REVISIONS,
  revisions,
} from '../states.js';

const FILE_NAME = FILE.slice(FOLDER.length);
/** 61 KB. */
const METADATA = Object.fromEntries(times(4, (index) => [`key${index}`, randomText(15_250)]));

async function awaitJob({ admin, signal }: Context, started: Promise<Job>): Promise<void> {
  await admin.waitForJob(await started, { signal });
}

/** Brings back a file with all its revisions, which leaves the state as it was. */
function undeletion(
  operation: OperationId,
  undelete: (context: Context, artifact: { repository: string; id: string }) => Promise<unknown>,
): Entry {
  return {
    operations: [operation],
    size: REVISIONS,
    singleUse: true,
    async prepare(context, size) {
      const { repository, folder, lastId: id } = await revisions.get(context, size);
      await context.api.deleteAsset({ repository, path: folder + FILE_NAME });
      return async () => {
        await undelete(context, { repository, id });
        return (await countLive(context, repository)) >= size;
      };
    },
  };
}

/** Each run moves the state's folder, or one file in it, to a new folder. */
function move(context: Context, state: Artifacts, { file = '', asJob = false } = {}): Workload {
  const { api } = context;
  const { repository } = state;
  return async () => {
    const folder = `${randomText(8)}/`;
    const request = { repository, body: { from: state.folder + file, to: folder + file } };
    await (asJob ? awaitJob(context, api.moveAssetsAsync(request)) : api.moveAssets(request));
    state.folder = folder;
    return (await countLive(context, repository, folder)) >= state.ids.length;
  };
}

export const TREE: Entry[] = [
  {
    operations: ['restoreRevision'],
    size: REVISIONS,
    async prepare(context, size) {
      const { admin, api } = context;
      const { repository } = await revisions.get(context, size);
      return async () => {
        const other = await admin.put(repository, FILE, new Blob([uniqueName('other')]));
        const restored = await api.restoreRevision({ repository, body: { path: FILE, revision: 1 } });
        return restored.sha256 !== other.sha256 && restored.revision > size;
      };
    },
  },
  {
    operations: ['deleteArtifact'],
    size: TRANSFERS,
    singleUse: true,
    async prepare(context, size) {
      const file = await newFile(context);
      const reader = await newAccount(context, [{ repository: file.repository, actions: ['read'] }]);
      await addDownloads(context, reader, file, size);
      return async () => {
        await context.api.deleteArtifact(file);
        return untilTransfersEnded(context, reader);
      };
    },
  },
  {
    scenario: { name: 'move-metadata', title: 'Moves 10,000 files with 61 KB of metadata each' },
    operations: ['moveAssets'],
    size: MANY_FILES,
    prepare: async (context, size) => move(context, await newFiles(context, size, { metadata: METADATA })),
  },
  {
    scenario: { name: 'move-folder', title: 'Moves a folder of 100,000 files' },
    operations: ['moveAssetsAsync'],
    size: FOLDER_FILES,
    prepare: async (context, size) => move(context, await files.get(context, size), { asJob: true }),
  },
  {
    scenario: { name: 'delete-folder', title: 'Deletes that folder' },
    operations: ['deleteAssetsAsync'],
    size: FOLDER_FILES,
    singleUse: true,
    async prepare(context, size) {
      const { repository, folder } = await files.take(context, size);
      return async () => {
        await awaitJob(context, context.api.deleteAssetsAsync({ repository, body: { path: folder } }));
        return (await countLive(context, repository)) === 0;
      };
    },
  },
  {
    operations: ['undeleteFolderAsync', 'listDeletions'],
    size: FOLDER_FILES,
    singleUse: true,
    async prepare(context, size) {
      const { api } = context;
      const { repository, folder: path } = await files.take(context, size);
      await api.deleteFolder({ repository, prefix: path });
      return async () => {
        const { items } = await api.listDeletions({ repository });
        await awaitJob(context, api.undeleteFolderAsync({ repository, body: { path } }));
        return items.length === 1 && (await countLive(context, repository)) >= size;
      };
    },
  },
  undeletion('undeleteArtifact', ({ api }, artifact) => api.undeleteArtifact(artifact)),
  undeletion('undeleteArtifactAsync', (context, artifact) =>
    awaitJob(context, context.api.undeleteArtifactAsync(artifact)),
  ),
  {
    scenario: { name: 'move-revisions', title: 'Moves a file with 20,000 revisions' },
    operations: ['moveAssets'],
    size: REVISIONS,
    prepare: async (context, size) => move(context, await revisions.get(context, size), { file: FILE_NAME }),
  },
  {
    scenario: { name: 'delete-revisions', title: 'Deletes that file' },
    operations: ['deleteAsset'],
    size: REVISIONS,
    singleUse: true,
    async prepare(context, size) {
      const { repository, folder } = await revisions.take(context, size);
      return async () => {
        await context.api.deleteAsset({ repository, path: folder + FILE_NAME });
        return (await countLive(context, repository)) === 0;
      };
    },
  },
  {
    operations: ['cancelJob'],
    singleUse: true,
    async prepare(context) {
      const { api } = context;
      const { repository, folder } = await files.take(context, MANY_FILES[0]);
      return async () => {
        const { id } = await api.deleteAssetsAsync({ repository, body: { path: folder } });
        return (await api.cancelJob({ id })).state === 'cancelled' && (await countLive(context, repository)) > 0;
      };
    },
  },
  {
    operations: ['moveAssets'],
    size: ANNOTATED_FILES,
    prepare: async (context, size) => move(context, await annotatedFiles.get(context, size)),
  },
  {
    operations: ['deleteFolder', 'listDeleted'],
    size: ANNOTATED_FILES,
    singleUse: true,
    async prepare(context, limit) {
      const { api } = context;
      const { repository, folder } = await annotatedFiles.take(context, limit);
      return async () => {
        await api.deleteFolder({ repository, prefix: folder });
        return isFull(await api.listDeleted({ repository, limit }), limit);
      };
    },
  },
];
