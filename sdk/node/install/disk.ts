import { chmod, readdir, rm, statfs } from 'node:fs/promises';
import { sep } from 'node:path';
import { codeOf } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import { decodeName } from '../../../shared/node/archive/records.js';
import { formatBytes } from '../../../shared/sizes.js';
import { SluiceClientError } from '../../errors.js';

/** What an install leaves free, so that it can still record its state and switch back. */
const SPARE_BYTES = MiB;

/** A name in a legacy code page keeps its bytes, as `unzip` leaves it. `decodeName` has made them lone surrogates. */
export function onDisk(folder: string, path: string): string | Buffer {
  if (path.isWellFormed()) return folder + sep + path;
  return Buffer.concat([Buffer.from(folder + sep), Buffer.from(path, 'latin1')]);
}

/** Everything beneath a folder, each folder before its contents. It follows no link. */
export async function* walk(root: string, folder = ''): AsyncGenerator<{ path: string; isFolder: boolean }> {
  for (const entry of await readdir(onDisk(root, folder), { withFileTypes: true, encoding: 'latin1' })) {
    const path = (folder && `${folder}/`) + decodeName(Buffer.from(entry.name, 'latin1'));
    yield { path, isFolder: entry.isDirectory() };
    if (entry.isDirectory()) yield* walk(root, path);
  }
}

/** Also removes the contents of folders that a package has made read-only. */
export async function removeTree(root: string): Promise<void> {
  try {
    await rm(root, { recursive: true, force: true });
  } catch (error) {
    if (codeOf(error) !== 'EACCES') throw error;
    for await (const { path, isFolder } of walk(root)) if (isFolder) await chmod(onDisk(root, path), 0o700);
    await rm(root, { recursive: true, force: true });
  }
}

/** Each file is counted with a block more than its bytes. A disk that counts no inodes reports none. */
export async function requireSpace(folder: string, { bytes, files }: { bytes: number; files: number }): Promise<void> {
  const disk = await statfs(folder);
  const [needed, free] = [bytes + files * Math.min(disk.bsize, 4096) + SPARE_BYTES, disk.bavail * disk.bsize];
  const lack =
    needed > free
      ? `${formatBytes(needed)}, and its disk has ${formatBytes(free)} free`
      : disk.files > 0 && files > disk.ffree && `${files} files, and its disk has room for ${disk.ffree} more`;
  if (lack) throw new SluiceClientError('no_space', `The package needs ${lack}. Make room in ${folder}.`);
}

export function isDiskFull(error: unknown): boolean {
  return ['ENOSPC', 'EDQUOT'].includes(codeOf(error) ?? '');
}

/** A failed write names no path of its own. */
export function explainFullDisk(error: unknown, folder: string): unknown {
  return isDiskFull(error)
    ? new SluiceClientError('no_space', `The disk of ${folder} is full. Make room there.`)
    : error;
}
