import { constants, mkdir, open, opendir, stat, unlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import PQueue from 'p-queue';
import { codeOf, unlessMissing } from '../../../errors.js';
import { diskSpace } from '../../disk-space.js';
import { renameDurably, syncDirectory } from '../../files.js';
import {
  isSidecar,
  listedName,
  pathOfKey,
  pathOfSidecar,
  type PlacedSegment,
  SHARDS,
  type Sidecar,
  SIDECARS,
} from '../segments.js';
import { explainMissing } from '../stamp.js';
import type { BlobReader, Folder, ObjectFacts, Store, StoreLocation, Writer } from '../store.js';
import { explainStoreError, rethrowStoreError } from './errors.js';
import { LocalFolder } from './folder.js';
import { evict } from './page-cache.js';
import { isLocalDisk, OpenFile } from './open-file.js';
import { LocalReader } from './reader.js';
import { LocalWriter } from './writer.js';

const FREE_SPACE_FRESH_MS = 20;
/** Syncs that overlap share the file system's commit, and most threads stay free for transfers. */
const REMOVALS_AT_ONCE = 4;

/** A directory with one file for each key. */
export class LocalStore implements Store {
  readonly folder: Folder;
  openReads = 0;
  #isOnLocalDisk = false;
  #free: { at: number; bytes: Promise<number> } | undefined;

  constructor(
    readonly location: StoreLocation,
    private readonly directory: string,
  ) {
    this.folder = new LocalFolder(directory);
  }

  /** Writers never make directories, so one that finds its disk unmounted fails and does not fill the mount point. */
  async prepare(): Promise<void> {
    await Promise.all(SHARDS.map((shard) => mkdir(join(this.directory, shard), { recursive: true, mode: 0o700 })));
    await syncDirectory(this.directory);
    this.#isOnLocalDisk = await isLocalDisk(this.directory);
  }

  async create(key: string): Promise<Writer> {
    const path = this.#pathOf(key);
    return new LocalWriter(await open(path, 'wx', 0o600).catch(rethrowStoreError), path);
  }

  read(segments: readonly PlacedSegment[]): BlobReader {
    return new LocalReader((key, isRecent) => this.#open(key, isRecent), segments);
  }

  async readHead(key: string, most: number): Promise<Buffer> {
    const file = await this.#open(key);
    const head = Buffer.alloc(Math.min(file.size, most));
    await file.read(head, 0).finally(() => file.close());
    return head;
  }

  /** In place, which leaves no temporary file to sweep. Gateways that write one at once write the same bytes. */
  async writeSidecar(key: string, sidecar: Sidecar, bytes: Uint8Array): Promise<void> {
    const path = this.#pathOf(key, sidecar);
    const file = await open(path, constants.O_WRONLY | constants.O_CREAT, 0o600).catch(rethrowStoreError);
    const writer = new LocalWriter(file, path);
    try {
      await writer.write(bytes);
      await file.truncate(bytes.length).catch(rethrowStoreError);
      await writer.finish();
    } finally {
      await writer.close();
    }
  }

  async readSidecar(key: string, sidecar: Sidecar, start = 0, most = Infinity): Promise<Buffer> {
    const file = await unlessMissing(OpenFile.open(this.#pathOf(key, sidecar))).catch(rethrowStoreError);
    if (!file) return Buffer.alloc(0);
    try {
      const bytes = Buffer.alloc(Math.max(0, Math.min(most, file.size - start)));
      // It may be replaced by a shorter one meanwhile, which says nothing of the blob.
      return bytes.subarray(0, await file.readUpToEnd(bytes, start));
    } finally {
      await file.close();
    }
  }

  async inspect(key: string): Promise<ObjectFacts | undefined> {
    const found = await unlessMissing(stat(this.#pathOf(key))).catch(rethrowStoreError);
    return found && { size: found.size, tag: `${found.ino} ${found.ctimeMs}` };
  }

  move(from: string, to: string): Promise<void> {
    return renameDurably(this.#pathOf(from), this.#pathOf(to)).catch(rethrowStoreError);
  }

  async settle(keys: readonly string[]): Promise<void> {
    for (const key of keys) {
      const file = await this.#open(key);
      await file.sync().finally(() => file.close());
      await syncDirectory(dirname(this.#pathOf(key)));
    }
  }

  async uncache(key: string): Promise<void> {
    const file = await this.#open(key);
    await evict(file.fd, 0, file.size).finally(() => file.close());
  }

  async *list(most: number): AsyncGenerator<string[], void> {
    const names: string[] = [];
    for (const shard of SHARDS) {
      const entries = await opendir(join(this.directory, shard), { bufferSize: 1024 }).catch(rethrowStoreError);
      for await (const { name } of entries) {
        const path = `${shard}/${name}`;
        if (!isSidecar(path) && names.push(listedName(path)) === most) yield names.splice(0);
      }
    }
    yield names;
  }

  async remove(keys: readonly string[]): Promise<void> {
    const paths = keys.flatMap((key) => [...SIDECARS.map((sidecar) => this.#pathOf(key, sidecar)), this.#pathOf(key)]);
    const steps = new PQueue({ concurrency: REMOVALS_AT_ONCE });
    await steps.addAll(paths.map((path) => () => unlessMissing(unlink(path))));
    await steps.addAll([...new Set(paths.map((path) => dirname(path)))].map((shard) => () => syncDirectory(shard)));
  }

  /** Uploads that begin together share one reading. */
  freeBytes(): Promise<number> {
    if (!this.#free || performance.now() - this.#free.at > FREE_SPACE_FRESH_MS) {
      const reading = diskSpace(this.directory).catch(rethrowStoreError);
      this.#free = {
        at: performance.now(),
        bytes: reading.then(({ freeBytes }) => freeBytes),
      };
    }
    return this.#free.bytes;
  }

  async #open(key: string, isRecent = false): Promise<OpenFile> {
    const onClose = (): void => {
      this.openReads--;
    };
    try {
      const file = await OpenFile.open(this.#pathOf(key), { isOnLocalDisk: this.#isOnLocalDisk, isRecent, onClose });
      this.openReads++;
      return file;
    } catch (error) {
      throw codeOf(error) === 'ENOENT' ? await explainMissing(this, error) : explainStoreError(error);
    }
  }

  #pathOf(key: string, sidecar?: Sidecar): string {
    return `${this.directory}/${sidecar ? pathOfSidecar(key, sidecar) : pathOfKey(key)}`;
  }
}
