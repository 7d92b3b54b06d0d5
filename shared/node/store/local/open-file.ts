import fs, { type Stats } from 'node:fs';
import { promisify } from 'node:util';
import { damaged } from '../../../errors.js';
import { explainStoreError } from './errors.js';

const [open, fstat, read, fsync, close] = [
  promisify(fs.open),
  promisify(fs.fstat),
  promisify(fs.read),
  promisify(fs.fsync),
  promisify(fs.close),
];

/** Linux's numbers for ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. */
const LOCAL_FILE_SYSTEMS = new Set([0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0xf2f52010, 0x01021994, 0x794c7630]);

export async function isLocalDisk(directory: string): Promise<boolean> {
  return process.platform === 'linux' && LOCAL_FILE_SYSTEMS.has((await fs.promises.statfs(directory)).type);
}

/** Two changes within one tick of the file system's clock leave the same change time. Some count whole seconds. */
function versionOf({ ino, size, ctimeMs }: Stats, now: number): string | undefined {
  const tickMs = ctimeMs % 1000 === 0 ? 2000 : 20;
  return now - ctimeMs > tickMs ? `${ino} ${size} ${ctimeMs}` : undefined;
}

/**
 * A file that is open for reading. A local disk answers from memory for an open file, and for bytes that have been
 * read just now. Such calls are made on the event loop: each takes about 4 µs, far less than a trip to a thread.
 * A network's file system may hang at any call, so there all go through threads.
 */
export class OpenFile {
  size = 0;

  private constructor(
    readonly fd: number,
    readonly isOnLocalDisk: boolean,
    private readonly onClose: () => void,
  ) {}

  /** It rejects with the system's own error. */
  static async open(
    path: string,
    { isOnLocalDisk = false, isRecent = false, onClose = (): void => undefined } = {},
  ): Promise<OpenFile> {
    const fd = isOnLocalDisk && isRecent ? fs.openSync(path, 'r') : await open(path, 'r');
    const file = new OpenFile(fd, isOnLocalDisk, onClose);
    try {
      file.size = (await file.#stat()).size;
      return file;
    } catch (error) {
      await close(fd);
      throw error;
    }
  }

  /** Fills all of `target`. */
  async read(target: Uint8Array, position: number, isRecent = false): Promise<void> {
    if ((await this.readUpToEnd(target, position, isRecent)) < target.length)
      throw damaged('a file in the store was cut short');
  }

  /** Gives the number of bytes read. */
  async readUpToEnd(target: Uint8Array, position: number, isRecent = false): Promise<number> {
    for (let done = 0; done < target.length;) {
      const where = [target, done, target.length - done, position + done] as const;
      let count: number;
      try {
        count =
          isRecent && this.isOnLocalDisk ? fs.readSync(this.fd, ...where) : (await read(this.fd, ...where)).bytesRead;
      } catch (error) {
        throw explainStoreError(error);
      }
      if (count === 0) return done;
      done += count;
    }
    return target.length;
  }

  async version(): Promise<string | undefined> {
    const askedAt = Date.now();
    try {
      return versionOf(await this.#stat(), askedAt);
    } catch (error) {
      throw explainStoreError(error);
    }
  }

  sync(): Promise<void> {
    return fsync(this.fd);
  }

  async close(): Promise<void> {
    try {
      // Closing a file that has been removed frees its blocks, which may take seconds.
      if (this.isOnLocalDisk && fs.fstatSync(this.fd).nlink > 0) fs.closeSync(this.fd);
      else await close(this.fd);
    } finally {
      this.onClose();
    }
  }

  #stat(): Stats | Promise<Stats> {
    return this.isOnLocalDisk ? fs.fstatSync(this.fd) : fstat(this.fd);
  }
}
