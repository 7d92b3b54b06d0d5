/**
 * Keeps processes from changing the same files. `openLocked` is exact, and is for a local disk on Linux or macOS.
 * Windows, network shares and S3 have no such lock, so there each contender writes a lock file and then calls `findRival`.
 *
 * No library does either. proper-lockfile and its kind judge a holder by a file's age alone, so they wait for a killed
 * one and rob one that is suspended. Those that reach the kernel are native addons.
 */
import { spawnSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { closeSync, constants, openSync } from 'node:fs';
import { mkdir, readdir, readFile, rm, rmdir, stat, writeFile } from 'node:fs/promises';
import { hostname } from 'node:os';
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { codeOf, unlessMissing } from '../errors.js';

/** macOS locks as it opens. Node has no names for these flags. */
const DARWIN_LOCK_FLAGS = { shared: 0x10, exclusive: 0x20 };

const ROUNDS = 5;
const MAX_PAUSE_MS = 40;
/** Nothing shows whether a process on another host lives, as in a container that was made anew, so it must renew its file. */
const RENEWAL_MS = 10_000;
const LAPSE_MS = 120_000;
const STARTED = String(Math.round(performance.timeOrigin));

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

/** What a lock file says of the process that wrote it. */
export interface LockHolder {
  pid: number;
  host: string;
  /** Tells this process from an earlier one with its id, which is the rule in a restarted container. */
  started?: string;
  /** When the lock lapses unless it is renewed. */
  until?: string;
}

/** The lock files of one place. Their formats are fixed, since other releases must read them. */
export interface LockFiles {
  /** This machine, as those files name it. */
  host: string;
  /** All but the caller's own. One without a holder is damaged, or void. */
  others(): AsyncIterable<{ name: string; holder: LockHolder | undefined }>;
  remove(name: string): Promise<void>;
}

function isGone({ pid, host, started, until }: LockHolder, ownHost: string): boolean {
  if (until !== undefined && Date.parse(until) < Date.now()) return true;
  if (host !== ownHost) return false;
  if (pid === process.pid) return (started ?? STARTED) !== STARTED;
  try {
    process.kill(pid, 0);
    return false;
  } catch (error) {
    return codeOf(error) === 'ESRCH';
  }
}

/**
 * Finds a live holder, and removes the files of dead ones. The caller has written a file under a name of its own, and
 * has the lock if there is no rival. So two that clear a dead holder's file at once cannot both win.
 */
export async function findRival(files: LockFiles): Promise<LockHolder | undefined> {
  for await (const { name, holder } of files.others()) {
    if (holder && !isGone(holder, files.host)) return holder;
    await files.remove(name);
  }
  return undefined;
}

/** After a power loss, another process may well have a dead holder's id. Only Linux names its boots. */
async function bootId(): Promise<string> {
  return (await readFile('/proc/sys/kernel/random/boot_id', 'utf8').catch(() => '')).slice(0, 8);
}

export interface FolderLock {
  /** False once its file was removed: by hand, from another host while it was suspended, or from a container with this host name. */
  isHeld: () => Promise<boolean>;
  release: () => Promise<void>;
}

/** Takes the lock that is the folder `directory`. Otherwise it throws what `refusal` makes of words such as "Process 7". */
export async function lockFolder(directory: string, refusal: (holder: string) => Error): Promise<FolderLock> {
  const host = encodeURIComponent(hostname());
  const boot = await bootId();
  const own = `${process.pid}-${STARTED}-${boot}_${randomBytes(6).toString('hex')}@${host}`;
  let renewals: NodeJS.Timeout | undefined;
  /** Both times are the disk's own, so the hosts' clocks do not matter. */
  async function hasLapsed(name: string): Promise<boolean> {
    const [ours, theirs] = await Promise.all([own, name].map((each) => unlessMissing(stat(join(directory, each)))));
    return !theirs || (ours !== undefined && ours.mtimeMs - theirs.mtimeMs > LAPSE_MS);
  }
  const files: LockFiles = {
    host,
    async *others() {
      for (const name of await readdir(directory)) {
        const [, pid, started = '', itsBoot, itsHost = ''] = /^(\d+)-(\d+)-(?:(\w+)_)?\w+@(.*)$/.exec(name) ?? [];
        if (pid === undefined || name === own) continue;
        const isFromEarlierBoot = itsHost === host && itsBoot !== undefined && boot !== '' && itsBoot !== boot;
        const isVoid = isFromEarlierBoot || (itsHost !== host && (await hasLapsed(name)));
        yield { name, holder: isVoid ? undefined : { pid: Number(pid), started, host: itsHost } };
      }
    },
    remove: (name) => rm(join(directory, name), { force: true }),
  };
  const lock: FolderLock = {
    isHeld: async () => (await unlessMissing(stat(join(directory, own)))) !== undefined,
    async release() {
      clearInterval(renewals);
      await files.remove(own);
      // This fails, rightly, while another contender's file is in it.
      await rmdir(directory).catch(() => undefined);
    },
  };

  for (let round = 1; ; round++) {
    try {
      await mkdir(directory, { recursive: true });
      await writeFile(join(directory, own), '');
    } catch (error) {
      // The folder is gone again if its last holder has just let go.
      if (codeOf(error) === 'ENOENT' && round < ROUNDS) continue;
      throw error;
    }
    const rival = await findRival(files);
    if (!rival) {
      const renew = (): void => void writeFile(join(directory, own), '\n', { flag: 'r+' }).catch(() => undefined);
      renewals = setInterval(renew, RENEWAL_MS).unref();
      return lock;
    }
    await lock.release();
    if (round >= ROUNDS) throw refusal(`Process ${rival.pid}${rival.host === host ? '' : ` on ${rival.host}`}`);
    // Two that came at once have both stepped back.
    await setTimeout(Math.random() * MAX_PAUSE_MS);
  }
}
