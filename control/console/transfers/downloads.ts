import { type Artifact, type PackageEntry, SluiceIntegrityError } from 'sluice-store';
import { api, client } from '../session.js';
import { fileNameOf } from '../ui/names.js';
import { TabTransfer, transfers, type TransferTask } from './queue.js';
import { canStage, PartialDownload, removeStagedCopies } from './staging.js';

/** The browser does not say when it has copied a file out, so the staged one stays this long. */
const KEEP_SAVED_MS = 3_600_000;

type Options = Parameters<NonNullable<TransferTask['run']>>[0];

const artifactIds = new WeakMap<TabTransfer, string>();

function handToBrowser(href: string, fileName: string): void {
  Object.assign(document.createElement('a'), { href, download: fileName }).click();
}

async function save(staging: PartialDownload): Promise<void> {
  const bytes = await staging.bytes();
  if (bytes.size !== Number(staging.artifact.size) || (await staging.savedAt()) === undefined)
    throw new Error('Another tab has removed the verified copy. Resume to fetch it again.');
  handToBrowser(URL.createObjectURL(bytes), fileNameOf(staging.artifact));
}

/** The browser fetches it by itself, and nobody checks the hash. */
async function downloadByToken(artifact: Artifact, { signal }: Options): Promise<void> {
  const { repository, id } = artifact;
  const transfer = await api.createTransfer({ body: { action: 'download', repository, artifactId: id } }, { signal });
  const { token = '' } = await client.waitForAdmission(transfer, { signal });
  handToBrowser(
    `${client.baseUrl}/api/v1/repositories/${repository}/artifacts/${id}/content?token=${token}`,
    fileNameOf(artifact),
  );
}

async function downloadVerified(artifact: Artifact, options: Options): Promise<void> {
  // Another tab may have removed the journal since.
  const staging = await PartialDownload.open(artifact);
  try {
    await staging.append(
      await client.downloadVerified(artifact.repository, artifact, { ...options, prefix: await staging.bytes() }),
    );
  } catch (error) {
    if (error instanceof SluiceIntegrityError) await staging.dropBytes();
    throw error;
  }
  await staging.markSaved();
  await save(staging);
}

function workOf(artifact: Artifact, staging: PartialDownload | undefined): TransferTask {
  const work = { direction: 'download', name: fileNameOf(artifact), size: Number(artifact.size) } as const;
  if (!staging)
    return { ...work, run: (options) => downloadByToken(artifact, options), discard: () => Promise.resolve() };
  // Two tabs must not work on one journal at once.
  const lock = `download ${artifact.id}`;
  return {
    ...work,
    run: (options) =>
      navigator.locks.request(lock, { signal: options.signal }, () => downloadVerified(artifact, options)),
    save: () => navigator.locks.request(lock, () => save(staging)),
    discard: () => navigator.locks.request(lock, { ifAvailable: true }, (held) => held && staging.remove()),
  };
}

function add(artifact: Artifact, staging: PartialDownload | undefined, doneBytes = 0): TabTransfer {
  const known = transfers.value.find((each) => artifactIds.get(each) === artifact.id);
  const transfer = known ?? new TabTransfer(workOf(artifact, staging), doneBytes);
  artifactIds.set(transfer, artifact.id);
  return transfer;
}

/** It is journalled before its turn comes, so that a reload keeps the whole queue. */
async function stage(artifact: Artifact): Promise<PartialDownload | undefined> {
  const { quota = 0, usage = 0 } = await navigator.storage.estimate();
  return Number(artifact.size) < quota - usage ? PartialDownload.open(artifact) : undefined;
}

export function download(artifact: Artifact): void {
  // A private window may have the interfaces, and still refuse them.
  void (canStage ? stage(artifact).catch(() => undefined) : Promise.resolve(undefined)).then((staging) =>
    add(artifact, staging).resume(),
  );
}

/** One file of a package. It is checked in the browser's own memory, and a reload forgets it. */
export function downloadEntry({ repository, id }: Artifact, { path, size }: PackageEntry): void {
  const name = path.split('/').at(-1) ?? path;
  let url = '';
  new TabTransfer({
    direction: 'download',
    name,
    size: Number(size),
    async run(options) {
      const bytes = await client.downloadVerified(repository, id, { ...options, entry: path });
      url = URL.createObjectURL(await new Response(bytes).blob());
      handToBrowser(url, name);
    },
    save: () => Promise.resolve().then(() => handToBrowser(url, name)),
    discard: () => Promise.resolve().then(() => URL.revokeObjectURL(url)),
  }).resume();
}

/** For signing out: whoever uses this browser next could read the staged copies. */
export async function discardDownloads(): Promise<void> {
  await Promise.all(transfers.value.filter((each) => artifactIds.has(each)).map((each) => each.remove()));
  if (canStage) await removeStagedCopies();
}

export async function restoreDownloads(): Promise<void> {
  if (!canStage) return;
  for await (const staging of PartialDownload.all()) {
    const savedAt = await staging.savedAt();
    if (savedAt === undefined) add(staging.artifact, staging, (await staging.bytes()).size);
    else if (Date.now() - savedAt > KEEP_SAVED_MS) await staging.remove();
  }
}
