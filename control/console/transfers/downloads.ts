import { type Artifact, type PackageEntry, SluiceIntegrityError } from 'sluice-store';
import { api, client, isVisitor } from '../session.js';
import { fileNameOf, saveAs } from '../ui/names.js';
import { allViews, isActive, own, type RunOptions, Transfer, type TransferTask } from './queue.js';
import { canStage, PartialDownload, removeStagedCopies } from './staging.js';
import { command } from './tabs.js';

/** The browser does not say when it has copied a file out, so the staged one stays this long. */
const KEEP_SAVED_MS = 3_600_000;
/** For them to close the files that they are writing. */
const OTHER_TABS_MS = 1000;

async function tokenFor({ repository, id }: Artifact, options: RunOptions): Promise<string> {
  const transfer = await api.createTransfer({ body: { action: 'download', repository, artifactId: id } }, options);
  return (await client.waitForAdmission(transfer, options)).token ?? '';
}

/** The browser fetches it by itself, and nobody checks the hash. */
async function downloadUnchecked(artifact: Artifact, options: RunOptions): Promise<void> {
  const query = isVisitor() ? '' : `?token=${await tokenFor(artifact, options)}`;
  const { repository, id } = artifact;
  saveAs(`${client.baseUrl}/api/v1/repositories/${repository}/artifacts/${id}/content${query}`, fileNameOf(artifact));
}

async function downloadVerified(artifact: Artifact, options: RunOptions): Promise<void> {
  // Another tab may have removed the journal since.
  const staging = await PartialDownload.open(artifact);
  const [{ repository, id }, size, prefix] = [artifact, Number(artifact.size), await staging.bytes()];
  // A whole copy needs no byte, but it may have been quarantined or its right withdrawn.
  if (size > 0 && prefix.size === size)
    await (await client.download(repository, id, { range: { start: 0, end: 0 }, signal: options.signal })).cancel();
  try {
    await staging.append(await client.downloadVerified(repository, artifact, { ...options, prefix }));
  } catch (error) {
    if (error instanceof SluiceIntegrityError) await staging.dropBytes();
    throw error;
  }
  await staging.markSaved();
  const bytes = await staging.bytes();
  if (bytes.size !== size) throw new Error('Another tab has removed the verified copy. Resume to fetch it again.');
  saveAs(URL.createObjectURL(bytes), fileNameOf(artifact));
}

function taskOf(artifact: Artifact, staging: PartialDownload | undefined): TransferTask {
  if (!staging) return { run: (options) => downloadUnchecked(artifact, options), discard: () => Promise.resolve() };
  // Two tabs must not work on one journal at once.
  const lock = `download ${artifact.id}`;
  return {
    run: (options) =>
      navigator.locks.request(lock, { signal: options.signal }, () => downloadVerified(artifact, options)),
    discard: () => navigator.locks.request(lock, { ifAvailable: true }, (held) => held && staging.remove()),
  };
}

function hold(artifact: Artifact, staging: PartialDownload | undefined, doneBytes = 0): Transfer {
  const shown = { id: artifact.id, name: fileNameOf(artifact), size: Number(artifact.size), doneBytes };
  return new Transfer(
    { ...shown, direction: 'download', state: 'paused', isUnchecked: !staging, startedAt: 0 },
    taskOf(artifact, staging),
  );
}

/** It is journalled before its turn comes, so that a reload keeps the whole queue. */
async function stage(artifact: Artifact): Promise<PartialDownload | undefined> {
  const { quota = 0, usage = 0 } = await navigator.storage.estimate();
  return Number(artifact.size) < quota - usage ? PartialDownload.open(artifact) : undefined;
}

export function download(artifact: Artifact): void {
  if (allViews().some((view) => view.id === artifact.id && isActive(view))) return;
  // A private window may have the interfaces, and still refuse them.
  void (canStage ? stage(artifact).catch(() => undefined) : Promise.resolve(undefined)).then((staging) =>
    (own.get(artifact.id) ?? hold(artifact, staging)).resume(),
  );
}

/** One file of a package. It is checked in the browser's own memory, and a reload forgets it. */
export function downloadEntry({ repository, id }: Artifact, { path, size }: PackageEntry): void {
  const name = path.split('/').at(-1) ?? path;
  let url = '';
  const task: TransferTask = {
    async run(options) {
      const bytes = await client.downloadVerified(repository, id, { ...options, entry: path });
      URL.revokeObjectURL(url);
      url = URL.createObjectURL(await new Response(bytes).blob());
      saveAs(url, name);
    },
    discard: () => Promise.resolve().then(() => URL.revokeObjectURL(url)),
  };
  const view = { id: `${id}/${path}`, direction: 'download', name, size: Number(size), doneBytes: 0 } as const;
  (own.get(view.id) ?? new Transfer({ ...view, state: 'paused', startedAt: 0 }, task)).resume();
}

/** For signing out: whoever uses this browser next could read the staged copies. */
export async function discardDownloads(): Promise<void> {
  const downloads = allViews().filter(({ direction }) => direction === 'download');
  const elsewhere = downloads.filter(({ id }) => !own.has(id));
  command('remove', elsewhere);
  await Promise.all([
    ...downloads.flatMap(({ id }) => own.get(id)?.remove() ?? []),
    new Promise((resolve) => setTimeout(resolve, elsewhere.length > 0 ? OTHER_TABS_MS : 0)),
  ]);
  if (canStage) await removeStagedCopies();
}

export async function restoreDownloads(): Promise<void> {
  if (!canStage) return;
  for await (const staging of PartialDownload.all()) {
    const [savedAt, { size }] = [await staging.savedAt(), await staging.bytes()];
    if (allViews().some(({ id }) => id === staging.artifact.id)) continue;
    if (savedAt === undefined) hold(staging.artifact, staging, size);
    else if (Date.now() - savedAt > KEEP_SAVED_MS) await staging.remove();
  }
}
