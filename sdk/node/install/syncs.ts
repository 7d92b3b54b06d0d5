import { execFile } from 'node:child_process';
import { closeSync, fsync } from 'node:fs';
import { statfs } from 'node:fs/promises';
import { release } from 'node:os';
import { promisify } from 'node:util';
import { MiB } from '../../../shared/limits.js';
import { Tasks } from './tasks.js';

const OPEN_FILES = 128;
/** For fewer, syncing each costs little, and does not wait for what other programs have written. */
const MANY_FILES = 200;
/** Syncing along the way keeps the last sync short. */
const SYNC_EVERY_BYTES = 64 * MiB;
/** ext4, XFS, Btrfs and overlayfs, on which `syncfs` does all that `fsync` does. It does not on FUSE, for one. */
const WHOLLY_SYNCED = [0xef53, 0x58465342, 0x9123683e, 0x794c7630];

const syncFile = promisify(fsync);

/** Makes a new tree durable. */
export interface Syncs {
  /** Takes over a descriptor, through which so many bytes have been written. */
  add(fd: number, bytes: number): Promise<void> | undefined;
  /** All is durable once this has resolved. It must also be called after a failure. */
  finish(): Promise<void>;
}

function eachFile(): Syncs {
  const tasks = new Tasks(OPEN_FILES);
  return { add: (fd) => tasks.add(syncFile(fd).finally(() => closeSync(fd))), finish: () => tasks.finish() };
}

/** Node has no `syncfs`. */
async function syncFileSystem(path: string): Promise<void> {
  await promisify(execFile)('sync', ['-f', path]);
}

/** For 24,000 files this takes 0.3 s, where syncing each takes 2.7 s. */
function wholeFileSystem(root: string): Syncs {
  const tasks = new Tasks(2);
  let unsynced = 0;
  return {
    add(fd, bytes) {
      closeSync(fd);
      if ((unsynced += bytes) < SYNC_EVERY_BYTES) return undefined;
      unsynced = 0;
      return tasks.add(syncFileSystem(root));
    },
    finish: () => tasks.finish().then(() => syncFileSystem(root)),
  };
}

/** Before Linux 5.8, `syncfs` did not report a failed write. */
export async function syncsFor(root: string, files: number): Promise<Syncs> {
  const [major = 0, minor = 0] = release().split('.').map(Number);
  const isFit =
    process.platform === 'linux' && major * 100 + minor >= 508 && WHOLLY_SYNCED.includes((await statfs(root)).type);
  if (files < MANY_FILES || !isFit) return eachFile();
  return syncFileSystem('/dev/null').then(() => wholeFileSystem(root), eachFile);
}
