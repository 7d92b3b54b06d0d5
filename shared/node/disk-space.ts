import { execFile } from 'node:child_process';
import { statfs } from 'node:fs/promises';
import { promisify } from 'node:util';

/** What Linux calls FUSE and virtiofs. There the size of a block for reading is not the one in which space is counted. */
const FUSE = 0x65_73_55_46;

/** By path, and by what else tells two mounts at that path apart. */
const countingUnits = new Map<string, number>();

export interface DiskSpace {
  freeBytes: number;
  blockBytes: number;
  /** Infinite on a disk that counts no inodes. */
  freeFiles: number;
}

/** Node 20 leaves `frsize` out of its answer. */
async function countingUnit(path: string, bsize: number): Promise<number> {
  const mount = `${bsize} ${path}`;
  const unit =
    countingUnits.get(mount) ?? Number((await promisify(execFile)('stat', ['-f', '-c', '%S', '--', path])).stdout);
  countingUnits.set(mount, unit);
  return unit;
}

export async function diskSpace(path: string): Promise<DiskSpace> {
  const { type, bsize, bavail, files, ffree } = await statfs(path);
  const blockBytes = type === FUSE ? await countingUnit(path, bsize) : bsize;
  return {
    freeBytes: Math.min(bavail * blockBytes, Number.MAX_SAFE_INTEGER),
    blockBytes,
    freeFiles: files > 0 ? ffree : Infinity,
  };
}
