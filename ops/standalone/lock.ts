import { spawnSync } from 'node:child_process';
import { closeSync, constants, openSync } from 'node:fs';
import { codeOf } from '../../shared/errors.js';

/** macOS locks as it opens. Node has no names for these flags. */
const DARWIN_LOCK_FLAGS = { shared: 0x10, exclusive: 0x20 };

/**
 * Opens a file under a kernel lock, which lasts until the descriptor is closed or this process ends in any way.
 * Returns undefined if another process holds a conflicting lock. Only an exclusive lock creates the file.
 */
export function openLocked(path: string, kind: 'shared' | 'exclusive'): number | undefined {
  const flags = kind === 'shared' ? constants.O_RDONLY : constants.O_RDWR | constants.O_CREAT;
  if (process.platform === 'darwin') {
    try {
      return openSync(path, flags | DARWIN_LOCK_FLAGS[kind] | constants.O_NONBLOCK, 0o600);
    } catch (error) {
      if (codeOf(error) === 'EAGAIN') return undefined;
      throw error;
    }
  }

  // The lock belongs to the open file, so it stays ours after the program that took it has exited.
  const descriptor = openSync(path, flags, 0o600);
  const { status, error, stderr } = spawnSync('flock', [kind === 'shared' ? '-s' : '-x', '-n', '3'], {
    stdio: ['ignore', 'ignore', 'pipe', descriptor],
    encoding: 'utf8',
  });
  if (status === 0) return descriptor;
  closeSync(descriptor);
  if (status === 1 && stderr === '') return undefined;
  throw new Error(`Cannot lock ${path} with flock (from util-linux): ${error?.message ?? stderr.trim()}`);
}
