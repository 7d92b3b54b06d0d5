// The large states that entries share. Each lies in a scratch repository of its own.
import { randomUUID } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { NewProperties } from '../../shared/api/properties.js';
import { versionKey } from '../../shared/packages/version.js';
import type { Context } from './entry.js';
import { largeMetadata, LONG, longLabels, packageOf, randomText, sha256Of, times, uniqueName } from './samples.js';
import type { Testbed } from './testbed.js';

export const FOLDER_FILES = [100_000, 'files'] as const;
export const MANY_FILES = [10_000, 'files'] as const;
export const DISTINCT_FILES = [5000, 'files with blobs of their own'] as const;
export const ANNOTATED_FILES = [1000, 'files with all their labels and metadata'] as const;
export const REVISIONS = [20_000, 'revisions'] as const;
export const VERSIONS = [20_000, 'versions'] as const;

export const FOLDER = 'builds/';
export const FILE = `${FOLDER}app.zip`;
export const PACKAGE = { group: 'apps', name: 'shop' };
export const LIBRARY = { group: 'apps', name: 'library' };
export const STAGE = 'prod';

/** A repository, and its artifacts in the order of their publication. */
export interface Artifacts {
  repository: string;
  /** Where its files lie: in `FOLDER`, until an entry moves them. */
  folder: string;
  ids: string[];
  firstId: string;
  lastId: string;
}

/** Built once for each size. */
export class SharedState<State> {
  readonly #built = new WeakMap<Testbed['seed'], Map<number, Promise<State>>>();

  constructor(private readonly build: (testbed: Testbed, size: number) => Promise<State>) {}

  /** For an entry that leaves the state as it found it. */
  get(testbed: Testbed, size: number): Promise<State> {
    const built = this.#built.get(testbed.seed) ?? new Map<number, Promise<State>>();
    const state = built.get(size) ?? this.build(testbed, size);
    this.#built.set(testbed.seed, built.set(size, state));
    state.catch(() => built.delete(size));
    return state;
  }

  /** For an entry that spoils it. The next one gets a new state. */
  take(testbed: Testbed, size: number): Promise<State> {
    const state = this.get(testbed, size);
    this.#built.get(testbed.seed)?.delete(size);
    return state;
  }
}

export async function newRepository({ api }: Testbed): Promise<string> {
  return (await api.createRepository({ body: { name: uniqueName('scratch'), scratch: true } })).name;
}

/** For large files, so that one disk holds a whole run. */
export async function purgedAfterwards(context: Context): Promise<string> {
  const repository = await newRepository(context);
  context.afterwards(() => context.api.deleteRepository({ repository, purge: true }));
  return repository;
}

/** A repository with one file, whose content has the length of a storage key. */
export async function newFile(
  testbed: Testbed,
  path = FILE,
  properties: NewProperties = {},
): Promise<{ repository: string; id: string }> {
  const repository = await newRepository(testbed);
  const { id } = await testbed.admin.put(repository, path, new Blob([randomUUID()]));
  if (Object.keys(properties).length > 0) await testbed.api.updateProperties({ repository, id, body: properties });
  return { repository, id };
}

export async function publish({ admin }: Testbed, repository: string, manifest: object): Promise<string> {
  return (await admin.publish(repository, new Blob([packageOf(manifest)]))).id;
}

function artifactsOf(repository: string, firstId: string, copies: string[]): Artifacts {
  return { repository, folder: FOLDER, ids: [firstId, ...copies], firstId, lastId: copies.at(-1) ?? firstId };
}

/** All of them share one blob. */
export async function newFiles(
  testbed: Testbed,
  size: number,
  properties?: NewProperties,
  stem = FILE,
): Promise<Artifacts> {
  const { repository, id } = await newFile(testbed, stem, properties);
  const changes = times(size - 1, (index) => ({ path: `${stem}.${index}`, lineage: randomUUID() }));
  return artifactsOf(repository, id, await testbed.seed.copyArtifact(id, changes));
}

export const files = new SharedState(newFiles);

export const annotatedFiles = new SharedState((testbed, size) =>
  newFiles(testbed, size, { labels: longLabels(), metadata: largeMetadata() }, FOLDER + randomText(LONG)),
);

export const revisions = new SharedState(async (testbed, size) => {
  const { repository, id } = await newFile(testbed);
  const changes = times(size - 1, (index) => ({ revision: index + 2 }));
  return artifactsOf(repository, id, await testbed.seed.copyArtifact(id, changes));
});

/** 1.0.0 and the prereleases above it. All depend on `LIBRARY`, and were put into `STAGE` one after another. */
export const versions = new SharedState(async (testbed, size) => {
  const { api, seed } = testbed;
  const repository = await newRepository(testbed);
  const dependencies = [`${LIBRARY.group}/${LIBRARY.name}:[1.0.0,2.0.0)`];
  const id = await publish(testbed, repository, { ...PACKAGE, version: '1.0.0', dependencies });
  await api.stageVersion({ repository, id, stage: STAGE });
  const names = times(size - 1, (index) => `1.0.1-build.${index}`);
  const copies = await seed.copyArtifact(
    id,
    names.map((version) => ({ version, version_key: versionKey(version), prerelease: true })),
  );
  const staged = copies.map((copy, index) => ({ artifact_id: copy, version: names[index] ?? '' }));
  const top = staged.pop();
  await seed.copyRows('stages', { artifact_id: id }, staged);
  await seed.copyRows('stage_history', { artifact_id: id }, staged);
  if (top) await api.stageVersion({ repository, id: top.artifact_id, stage: STAGE });
  return artifactsOf(repository, id, copies);
});

/** Where the store keeps a key's bytes. Its folder is made. */
export function placeInStore({ blobs }: Testbed, key: string): string {
  const path = join(blobs, key.slice(0, 2), key);
  mkdirSync(dirname(path), { recursive: true });
  return path;
}

/** Each has a blob of its own in the store, which holds its key. */
export const distinctFiles = new SharedState(async (testbed, size) => {
  const { seed, sql } = testbed;
  const { repository, id } = await newFile(testbed);
  const [{ blob } = { blob: '' }] = await sql<
    { blob: string }[]
  >`select blob_id as blob from artifacts where id = ${id}`;
  const keys = times(size - 1, () => randomUUID());
  await seed.copyRows(
    'blobs',
    { id: blob },
    keys.map((key) => ({ id: key, sha256: sha256Of(key) })),
  );
  await seed.copyRows(
    'segments',
    { key: blob },
    keys.map((key) => ({ key, blob_id: key })),
  );
  for (const key of keys) writeFileSync(placeInStore(testbed, key), key);
  const changes = keys.map((key) => ({ path: FOLDER + key, lineage: key, blob_id: key }));
  return artifactsOf(repository, id, await seed.copyArtifact(id, changes));
});

export async function countLive({ sql }: Testbed, repository: string, prefix = ''): Promise<number> {
  const [row] = await sql<{ count: number }[]>`
    select count(*)::int from artifacts
    where repository_id = (select id from repositories where name = ${repository}) and deleted_at is null and starts_with(guard_key, ${prefix})`;
  return row?.count ?? NaN;
}
