import type { Stats } from 'node:fs';
import { lstat, mkdir, open, rename, rm, stat } from 'node:fs/promises';
import { dirname } from 'node:path';
import { unlessMissing } from '../../../shared/errors.js';
import { syncDirectory } from '../../../shared/node/files.js';
import { type FolderLock, lockFolder } from '../../../shared/node/lock.js';
import type { Download, EntryOption } from '../../downloads/download.js';
import { SluiceClientError, SluiceIntegrityError } from '../../errors.js';
import type { TransferOptions } from '../../options.js';
import { fileSource } from '../files/source.js';
import { appendDurably } from './append.js';
import { Delta } from './delta.js';
import { discard, savedStart, type Staging, stagingOf, startAfresh } from './staging.js';

export interface FileDownloadOptions extends TransferOptions, EntryOption {
  /** Replace a regular file that holds other bytes. Its permissions are kept. */
  force?: boolean | undefined;
  /** An older copy, whose bytes need not be fetched again. Default: the file that is replaced. `false` fetches all. */
  base?: string | false | undefined;
}

export interface DownloadedFile {
  /** False when the file already held the right bytes. */
  downloaded: boolean;
  /** How many bytes an earlier run had saved. */
  resumedFrom: number;
  /** How many bytes came from the older copy. */
  reusedBytes: number;
}

const UP_TO_DATE: DownloadedFile = Object.freeze({ downloaded: false, resumedFrom: 0, reusedBytes: 0 });

async function isComplete(download: Download, out: string): Promise<boolean> {
  const seen = await unlessMissing(stat(out));
  return seen?.isFile() === true && (await download.matches(fileSource(out, seen)));
}

/** Gives the file that taking the name `out` would replace, or throws if that is not allowed. */
async function replaceable(out: string, force: boolean): Promise<Stats | undefined> {
  const seen = await unlessMissing(lstat(out));
  if (!seen || (seen.isFile() && force)) return seen;
  if (seen.isFile()) throw new SluiceClientError('file_exists', `${out} already exists with other content.`);
  const kind = seen.isDirectory() ? 'a folder' : seen.isSymbolicLink() ? 'a link' : 'a device or pipe';
  throw new SluiceClientError('not_a_file', `${out} is ${kind}, and only a regular file is ever replaced.`);
}

/** Brings the part file to the whole, checked and synced artifact, and gives the offset at which it went on. */
async function fill(
  download: Download,
  staging: Staging,
  replaced: Stats | undefined,
  delta: Delta | undefined,
): Promise<number> {
  const start = await savedStart(staging, download.target);
  if (!start) await startAfresh(staging, download.target);
  const mode = replaced && replaced.mode & 0o777;
  const part = await open(staging.part, start ? 'a' : 'ax', mode && mode | 0o600);
  try {
    await appendDurably(part, download.chunks(start, delta && ((offset) => delta.remainder(offset))));
    if (mode !== undefined) await part.chmod(mode);
    return start?.size ?? 0;
  } catch (error) {
    // Bytes that failed a check would fail the next run too.
    if (error instanceof SluiceIntegrityError || (await part.stat()).size === 0) await discard(staging);
    throw error;
  } finally {
    await part.close();
  }
}

/** The hash covers the bytes that this process wrote. If a lock was taken from a live holder, the file may have others. */
async function requireSoleWriter(lock: FolderLock, { part }: Staging, size: number): Promise<void> {
  if ((await unlessMissing(stat(part)))?.size === size && (await lock.isHeld())) return;
  throw new SluiceClientError('file_locked', `Another process took over ${part}. Try again once it has ended.`);
}

/** Downloads beside `out`, and gives the file that name only once it is checked and on the disk. */
export async function downloadToFile(
  download: Download,
  out: string,
  { force = false, base = out }: FileDownloadOptions,
): Promise<DownloadedFile> {
  const delta = base === false ? undefined : new Delta(download, base);
  const staging = stagingOf(out);
  // What is there is judged before the lock, which a read-only folder would not allow.
  const found = await unlessMissing(lstat(out));
  if (found && (await isComplete(download, out))) return UP_TO_DATE;
  if (found) await replaceable(out, force);

  await mkdir(dirname(out), { recursive: true });
  const lock = await lockFolder(staging.lock, (holder) => {
    const message = `${holder} is downloading to the same file. Wait for it or, if it is gone, remove ${staging.lock}.`;
    return new SluiceClientError('file_locked', message);
  });
  let resumedFrom: number;
  try {
    // The lock's last holder may have finished this very download.
    if (!found && (await isComplete(download, out))) return UP_TO_DATE;
    resumedFrom = await fill(download, staging, await replaceable(out, force), delta);
    // A download can take hours, in which someone else may have taken the name.
    await replaceable(out, force);
    await requireSoleWriter(lock, staging, download.target.size);
    await rename(staging.part, out);
    await rm(staging.checkpoint, { force: true });
  } finally {
    await lock.release();
  }
  await syncDirectory(dirname(out));
  return { downloaded: true, resumedFrom, reusedBytes: delta?.reusedBytes ?? 0 };
}
