import { randomUUID } from 'node:crypto';
import { MAX_MANIFEST_BYTES, MAX_STAGES_PER_VERSION, SPARED_IN_EACH_STAGE } from '../../../shared/limits.js';
import { type Context, type Entry, isFull, PAGE, pageFor, until } from '../entry.js';
import { addDownloads, newAccount, TRANSFERS, untilTransfersEnded } from '../principals.js';
import { largeMetadata, largestManifest, longLabels, randomText, times } from '../samples.js';
import {
  countLive,
  FILE,
  FOLDER,
  LIBRARY,
  MANY_FILES,
  newFile,
  newRepository,
  PACKAGE,
  publish,
  STAGE,
  VERSIONS,
  versions,
} from '../states.js';

const RETENTION = { versions: { keepLast: 1 } };

async function referencedFile(context: Context, count: number): Promise<{ repository: string; id: string }> {
  const file = await newFile(context);
  await context.api.addReference({ ...file, key: 'first', body: { note: randomText(500) } });
  await context.seed.copyRows(
    'artifact_references',
    { artifact_id: file.id },
    times(count - 1, () => ({ key: randomText(256) })),
  );
  return file;
}

export const RELEASES: Entry[] = [
  {
    operations: ['setStatus'],
    size: TRANSFERS,
    singleUse: true,
    async prepare(context, size) {
      const file = await newFile(context);
      const reader = await newAccount(context, [{ repository: file.repository, actions: ['read'] }]);
      await addDownloads(context, reader, file, size);
      return async () => {
        const { status } = await context.api.setStatus({ ...file, body: { status: 'quarantined' } });
        return status === 'quarantined' && untilTransfersEnded(context, reader);
      };
    },
  },
  {
    operations: ['setStatus', 'listRepositoryStages', 'getStage'],
    size: [MAX_STAGES_PER_VERSION, 'stages'],
    async prepare(context, limit) {
      const { api } = context;
      const repository = await newRepository(context);
      const id = await publish(context, repository, { ...PACKAGE, version: '1.0.0' });
      for (const stage of times(limit, (index) => `${STAGE}-${index}`))
        await api.stageVersion({ repository, id, stage });
      return async () => {
        const { stages } = await api.setStatus({
          repository,
          id,
          body: { status: 'quarantined', reason: randomText(500) },
        });
        await api.setStatus({ repository, id, body: { status: null } });
        const { serves } = await api.getStage({ repository, ...PACKAGE, stage: `${STAGE}-0` });
        return (
          stages.length === limit &&
          serves?.id === id &&
          isFull(await api.listRepositoryStages({ repository, limit }), limit)
        );
      };
    },
  },
  {
    scenario: { name: 'quarantine', title: 'Quarantines a file with 2,000 restored copies' },
    operations: ['setStatus'],
    size: [2000, 'copies'],
    singleUse: true,
    async prepare(context, size) {
      const file = await newFile(context);
      await context.seed.copyArtifact(
        file.id,
        times(size, (index) => ({ revision: index + 2, origin_id: file.id })),
      );
      return async () =>
        (await context.api.setStatus({ ...file, body: { status: 'quarantined' } })).copies?.quarantined === size;
    },
  },
  {
    scenario: { name: 'expire-folders', title: 'Expires 10,000 files in 1,000 folders' },
    operations: ['applyRetention', 'previewRetention'],
    size: MANY_FILES,
    singleUse: true,
    async prepare(context, size) {
      const { api } = context;
      const { repository, id } = await newFile(context, FILE);
      const paths = times(size, (index) => `${FOLDER}${Math.floor(index / 10)}/${index}`);
      await context.seed.copyArtifact(
        id,
        paths.map((path) => ({ path, lineage: randomUUID() })),
      );
      await api.updateRepository({
        repository,
        body: { retention: { scopes: [{ path: FOLDER, files: { keepLastFolders: 1 } }] } },
      });
      return async () => {
        const { count } = await api.previewRetention({ repository, limit: 1 });
        await until(context, async () => (await api.applyRetention({ repository })).done);
        return count === size - 10 && (await countLive(context, repository)) === 11;
      };
    },
  },
  {
    operations: ['promoteArtifact'],
    size: [MAX_MANIFEST_BYTES, 'bytes of manifest'],
    async prepare(context, size) {
      const { api } = context;
      const repository = await newRepository(context);
      const id = await publish(context, repository, largestManifest(size));
      await api.updateProperties({ repository, id, body: { labels: longLabels(), metadata: largeMetadata() } });
      return async () => {
        const body = { repository: await newRepository(context) };
        return (await api.promoteArtifact({ repository, id, body })).repository === body.repository;
      };
    },
  },
  {
    operations: ['rollBackStage', 'stageVersion', 'unstageVersion'],
    size: VERSIONS,
    async prepare(context, size) {
      const { api } = context;
      const { repository, ids, lastId: id } = await versions.get(context, size);
      const top = { repository, id, stage: STAGE };
      return async () => {
        await api.unstageVersion(top);
        await api.stageVersion(top);
        const served = await api.rollBackStage({ repository, body: { ...PACKAGE, stage: STAGE } });
        await api.stageVersion(top);
        return served.id === ids.at(-2);
      };
    },
  },
  {
    operations: ['listStages', 'listStageHistory'],
    size: VERSIONS,
    async prepare(context, size) {
      const { api } = context;
      const { repository } = await versions.get(context, size);
      const query = { repository, ...PACKAGE, limit: pageFor(size, VERSIONS) };
      return async () =>
        isFull(await api.listStages(query), query.limit) && isFull(await api.listStageHistory(query), query.limit);
    },
  },
  {
    operations: ['listDependants'],
    size: VERSIONS,
    async prepare(context, size) {
      const { api } = context;
      const { repository } = await versions.get(context, size);
      const query = { repository, ...LIBRARY, limit: pageFor(size, VERSIONS) };
      return async () =>
        isFull(await api.listDependants({ ...query, version: '1.2.0' }), query.limit) &&
        (await api.listDependants({ ...query, version: '2.0.0' })).items.length === 0;
    },
  },
  {
    operations: ['addReference', 'removeReference'],
    size: [10_000, 'references'],
    async prepare(context, size) {
      const { api } = context;
      const file = await referencedFile(context, size);
      return async () => {
        const key = randomText(256);
        const added = await api.addReference({ ...file, key, body: { note: randomText(500) } });
        await api.removeReference({ ...file, key });
        const left = await api.listRepositoryReferences({ repository: file.repository, prefix: key });
        return added.key === key && left.items.length === 0;
      };
    },
  },
  {
    operations: ['listReferences', 'listRepositoryReferences'],
    size: PAGE,
    async prepare(context, limit) {
      const { api } = context;
      const { repository, id } = await referencedFile(context, limit);
      return async () =>
        isFull(await api.listReferences({ repository, id, limit }), limit) &&
        isFull(await api.listRepositoryReferences({ repository, limit }), limit);
    },
  },
  {
    operations: ['previewRetention'],
    size: VERSIONS,
    async prepare(context, size) {
      const { repository } = await versions.get(context, size);
      const limit = pageFor(size, VERSIONS);
      return async () =>
        isFull(await context.api.previewRetention({ repository, limit, body: { retention: RETENTION } }), limit);
    },
  },
  {
    scenario: { name: 'retention', title: 'Runs retention on 20,000 versions of one package' },
    operations: ['applyRetention'],
    size: VERSIONS,
    singleUse: true,
    async prepare(context, size) {
      const { api } = context;
      const { repository } = await versions.take(context, size);
      await api.updateRepository({ repository, body: { retention: RETENTION } });
      return async () => {
        await until(context, async () => (await api.applyRetention({ repository })).done);
        // The only stable version stays too.
        return (await countLive(context, repository)) === SPARED_IN_EACH_STAGE + 1;
      };
    },
  },
];
