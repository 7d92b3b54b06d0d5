import { access, type FileHandle, mkdir, open, opendir, rm, statfs } from 'node:fs/promises';
import { join } from 'node:path';
import PQueue from 'p-queue';
import { codeOf, damaged } from '../../shared/errors.js';
import { explainStoreError, rethrowStoreError, storeUnavailable } from './errors.js';
import { LocalWriter } from './local-writer.js';
import { readStamp, syncDirectory } from './stamp.js';

const KEY = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
const FREE_SPACE_FRESH_MS = 20;
/** Syncs that overlap share the file system's commit, and most threads stay free for transfers. */
const REMOVALS_AT_ONCE = 4;
const SHARDS = Array.from({ length: 256 }, (_, shard) => shard.toString(16).padStart(2, '0'));

export function isKey(name: string): boolean {
  return KEY.test(name);
}

/** Enough to open the store again in a worker thread. */
export interface StoreLocation {
  directory: string;
  installationId: string;
}

export class LocalReader {
  constructor(
    private readonly file: FileHandle,
    readonly size: number,
    private readonly onClose: () => void,
  ) {}

  get fd(): number {
    return this.file.fd;
  }

  /** Fills all of `target`. */
  async read(target: Uint8Array, position: number): Promise<void> {
    for (let done = 0; done < target.length;) {
      const { bytesRead } = await this.file
        .read(target, done, target.length - done, position + done)
        .catch(rethrowStoreError);
      if (bytesRead === 0) throw damaged('a file in the store was cut short');
      done += bytesRead;
    }
  }

  close(): Promise<void> {
    return this.file.close().finally(this.onClose);
  }
}

/** A directory of objects that are written once, each in the subdirectory named by its key's first two digits. */
export class LocalStore {
  /** Objects that are open for reading. */
  openFiles = 0;
  #free: { at: number; bytes: Promise<number> } | undefined;

  constructor(readonly location: StoreLocation) {}

  /** Says why this is not the installation's store, as when its disk is not mounted. */
  async problem(): Promise<string | undefined> {
    const { directory, installationId } = this.location;
    const stamp = await readStamp(directory);
    if (stamp === installationId) return undefined;
    return stamp === undefined
      ? `${directory} is not a Sluice store: it has no stamp. Mount its disk, or run "sluice init" for a new installation.`
      : `The store ${directory} belongs to the installation ${stamp}, and the database to ${installationId}.`;
  }

  /** Writers never make directories, so one that finds its disk unmounted fails and does not fill the mount point. */
  async prepare(): Promise<void> {
    const { directory } = this.location;
    await Promise.all(SHARDS.map((shard) => mkdir(join(directory, shard), { recursive: true, mode: 0o700 })));
    await syncDirectory(directory);
  }

  async create(key: string): Promise<LocalWriter> {
    const file = await open(this.#pathOf(key), 'wx', 0o600).catch(rethrowStoreError);
    return new LocalWriter(file, this.#shardOf(key));
  }

  async open(key: string): Promise<LocalReader> {
    let file: FileHandle | undefined;
    try {
      file = await open(this.#pathOf(key), 'r');
      const { size } = await file.stat();
      this.openFiles++;
      return new LocalReader(file, size, () => this.openFiles--);
    } catch (error) {
      await file?.close();
      if (codeOf(error) !== 'ENOENT') throw explainStoreError(error);
      throw (await this.problem()) === undefined
        ? damaged('a file is missing from the store', error)
        : storeUnavailable(error);
    }
  }

  async has(key: string): Promise<boolean> {
    return access(this.#pathOf(key)).then(
      () => true,
      () => false,
    );
  }

  /** The names of all objects, `most` at a time. One that is not where its key belongs comes with its folder. */
  async *list(most: number): AsyncGenerator<string[], void> {
    const names: string[] = [];
    for (const shard of SHARDS) {
      for await (const { name } of await opendir(join(this.location.directory, shard), { bufferSize: 1024 }).catch(
        rethrowStoreError,
      )) {
        if (names.push(isKey(name) && name.startsWith(shard) ? name : `${shard}/${name}`) === most)
          yield names.splice(0);
      }
    }
    yield names;
  }

  /** Removes objects durably. One that is not there counts as removed. */
  async remove(keys: readonly string[]): Promise<void> {
    const steps = new PQueue({ concurrency: REMOVALS_AT_ONCE });
    await steps.addAll(keys.map((key) => () => rm(this.#pathOf(key), { force: true })));
    await steps.addAll([...new Set(keys.map((key) => this.#shardOf(key)))].map((shard) => () => syncDirectory(shard)));
  }

  /** Uploads that begin together share one reading. */
  freeBytes(): Promise<number> {
    if (!this.#free || performance.now() - this.#free.at > FREE_SPACE_FRESH_MS) {
      const reading = statfs(this.location.directory).catch(rethrowStoreError);
      this.#free = {
        at: performance.now(),
        bytes: reading.then(({ bavail, bsize }) => Math.min(bavail * bsize, Number.MAX_SAFE_INTEGER)),
      };
    }
    return this.#free.bytes;
  }

  #shardOf(key: string): string {
    if (!KEY.test(key)) throw new Error(`Not a storage key: ${key}`);
    return `${this.location.directory}/${key.slice(0, 2)}`;
  }

  #pathOf(key: string): string {
    return `${this.#shardOf(key)}/${key}`;
  }
}
