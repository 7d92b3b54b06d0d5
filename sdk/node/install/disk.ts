import { chmodSync, readdirSync, rmdirSync, unlinkSync } from 'node:fs';
import { lstat, unlink } from 'node:fs/promises';
import { sep } from 'node:path';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { codeOf, unlessMissing } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import { decodeName } from '../../../shared/node/archive/records.js';
import { diskSpace } from '../../../shared/node/disk-space.js';
import { formatBytes } from '../../../shared/sizes.js';
import { SluiceClientError } from '../../errors.js';

/** What an install leaves free, so that it can still record its state and switch back. */
const SPARE_BYTES = MiB;
const REMOVALS_PER_TURN = 100;

/** A name in a legacy code page keeps its bytes, as `unzip` leaves it. `decodeName` has made them lone surrogates. */
export function onDisk(folder: string, path: string): string | Buffer {
  if (path.isWellFormed()) return folder + sep + path;
  return Buffer.concat([Buffer.from(folder + sep), Buffer.from(path, 'latin1')]);
}

function childrenOf(root: string, folder: string): { path: string; isFolder: boolean }[] {
  return readdirSync(onDisk(root, folder), { withFileTypes: true, encoding: 'latin1' }).map((entry) => ({
    path: (folder && `${folder}/`) + decodeName(Buffer.from(entry.name, 'latin1')),
    isFolder: entry.isDirectory(),
  }));
}

/** Every path beneath a folder. It follows no link. */
export function* walk(root: string, folder = ''): Generator<string> {
  for (const { path, isFolder } of childrenOf(root, folder)) {
    yield path;
    if (isFolder) yield* walk(root, path);
  }
}

/** Node's `rm` fails in a folder that a package has made read-only, and took 300 MiB to remove 200,000 files all at once. */
export async function removeTree(root: string): Promise<void> {
  let removed = 0;
  async function remove(folder: string): Promise<void> {
    chmodSync(onDisk(root, folder), 0o700);
    for (const { path, isFolder } of childrenOf(root, folder)) {
      if (isFolder) await remove(path);
      else unlinkSync(onDisk(root, path));
      if (++removed % REMOVALS_PER_TURN === 0) await nextTurn();
    }
    rmdirSync(onDisk(root, folder));
  }
  const seen = await unlessMissing(lstat(root));
  if (seen) await (seen.isDirectory() ? remove('') : unlink(root));
}

/** Each file is counted with a block more than its bytes. */
export async function requireSpace(folder: string, { bytes, files }: { bytes: number; files: number }): Promise<void> {
  const { freeBytes: free, blockBytes, freeFiles } = await diskSpace(folder);
  const needed = bytes + files * Math.min(blockBytes, 4096) + SPARE_BYTES;
  const lack =
    needed > free
      ? `${formatBytes(needed)}, and its disk has ${formatBytes(free)} free`
      : files > freeFiles && `${files} files, and its disk has room for ${freeFiles} more`;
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
