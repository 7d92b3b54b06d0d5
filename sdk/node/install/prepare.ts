import { chmod, lstat, mkdir, readdir, rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { unlessMissing } from '../../../shared/errors.js';
import { formatIdentity, identityProblem, packageKey } from '../../../shared/packages/identity.js';
import type { ArtifactRef } from '../../downloads/download.js';
import { SluiceClientError } from '../../errors.js';
import type { TransferOptions } from '../../options.js';
import type { DownloadedFile, FileDownloadOptions } from '../downloads/download-file.js';
import { discard, stagingOf } from '../downloads/staging.js';
import { explainFullDisk, isDiskFull, removeTree, requireSpace } from './disk.js';
import { driftOf, writingList } from './drift.js';
import { extract } from './extract.js';
import type { InstallFolder, Installed } from './folder.js';

/** A package version to install. */
export type Wanted = Omit<Installed, 'folder' | 'abandoned' | 'quarantined'> & { size: string };

export interface Downloader {
  downloadFile(
    repository: string,
    artifact: ArtifactRef,
    out: string,
    options: FileDownloadOptions,
  ): Promise<DownloadedFile>;
}

export interface PrepareOptions extends TransferOptions {
  /** Compare the running version with its file list, and replace it with a fresh copy if it differs. */
  repair?: boolean | undefined;
  /** `false` fetches every byte, although an earlier package is here. */
  delta?: boolean | undefined;
}

export interface Prepared {
  installed: Installed;
  /** How many bytes of the package were here already. */
  reusedBytes: number;
}

/** Its name and hash become a path, so a server's word is not enough. */
function requireSound({ version, sha256 }: Wanted): void {
  if (identityProblem('version', version) === undefined && /^[0-9a-f]{64}$/.test(sha256)) return;
  throw new SluiceClientError('invalid_argument', 'The version to install needs a valid version and SHA-256.');
}

export async function isIntact(folder: InstallFolder, name: string, signal: AbortSignal | undefined): Promise<boolean> {
  try {
    const drift = driftOf(folder.pathOf(name), folder.listOf(name), signal);
    const { done = false } = await drift.next();
    await drift.return();
    return done;
  } catch {
    signal?.throwIfAborted();
    return false;
  }
}

/** A folder that has this version already. The running one is taken as it is, since its program may write there. */
async function findKept(folder: InstallFolder, wanted: Wanted, options: PrepareOptions): Promise<string | undefined> {
  const { versions, pending } = await folder.read();
  const [running, all] = [await folder.running(), pending ? [pending, ...versions] : versions];
  const other = all.find((each) => packageKey(each) !== packageKey(wanted));
  if (other) {
    const message = `${folder.root} holds ${formatIdentity({ ...other, version: undefined })}. Install each package to a folder of its own.`;
    throw new SluiceClientError('folder_in_use', message);
  }
  for (const { folder: name, sha256 } of all) {
    if (sha256 !== wanted.sha256 || !(await unlessMissing(lstat(folder.pathOf(name))))) continue;
    if ((name === running && !options.repair) || (await isIntact(folder, name, options.signal))) return name;
  }
  return undefined;
}

/** Leaves the package as the only one in the folder. The one before it serves as the base. */
async function download(
  server: Downloader,
  { packages }: InstallFolder,
  wanted: Wanted,
  options: PrepareOptions,
): Promise<{ file: string; reusedBytes: number }> {
  const [file, size] = [join(packages, `${wanted.sha256}.upack`), Number(wanted.size)];
  const removeAllBut = async (kept: string | undefined): Promise<void> => {
    for (const name of await readdir(packages))
      if (name !== kept && !name.startsWith(basename(file))) await rm(join(packages, name), { recursive: true });
  };
  const names = await readdir(packages);
  const older = names.find((name) => name === basename(file)) ?? names.find((name) => name.endsWith('.upack'));
  await removeAllBut(older);
  const staging = stagingOf(file);
  const saved = (await unlessMissing(lstat(staging.part))) ?? (await unlessMissing(lstat(file)));
  await requireSpace(packages, { bytes: size - (saved?.size ?? 0), files: 1 });

  const base = options.delta !== false && older !== undefined && join(packages, older);
  const { downloaded, reusedBytes } = await server
    .downloadFile(wanted.repository, wanted, file, { ...options, base, force: true })
    .catch(async (error: unknown) => {
      if (isDiskFull(error)) await discard(staging);
      throw error;
    });
  await removeAllBut(undefined);
  return { file, reusedBytes: downloaded ? reusedBytes : size };
}

/** Gives a whole, synced folder of the wanted version. It changes nothing that is running. */
export async function prepare(
  server: Downloader,
  folder: InstallFolder,
  wanted: Wanted,
  options: PrepareOptions,
): Promise<Prepared> {
  requireSound(wanted);
  const { repository, group, name, version, id, sha256, staging } = wanted;
  const facts = { repository, group, name, version, id, sha256, staging };
  await removeTree(folder.unpacking);
  // What cannot be removed now is named after the switch.
  await folder.prune().catch(() => undefined);
  const kept = await findKept(folder, wanted, options);
  if (kept !== undefined) return { installed: { ...facts, folder: kept }, reusedBytes: Number(wanted.size) };

  try {
    const { file, reusedBytes } = await download(server, folder, wanted, options);
    const fresh = await folder.unusedName(wanted);
    const onProgress = (doneBytes: number, totalBytes: number): void =>
      options.onProgress?.({ phase: 'unpacking', doneBytes, totalBytes });
    await mkdir(folder.unpacking);
    await chmod(folder.unpacking, 0o755);
    await writingList(folder.listOf(fresh), (onExtracted) =>
      extract(file, folder.unpacking, { signal: options.signal, onProgress, onExtracted }),
    );
    await folder.adopt(fresh);
    return { installed: { ...facts, folder: fresh }, reusedBytes };
  } catch (error) {
    await folder.prune().catch(() => undefined);
    throw explainFullDisk(error, folder.root);
  }
}
