// sluice-cache        marks the folder as a cache, which may be emptied at any time
// 3f/KEY              a blob, which is sparse until it is whole. Its key is random, so one that is fetched again gets another.
// 3f/KEY.blocks       its block index, with zeros for the blocks that it lacks
// 3f/KEY.json         what it is. The file's time is that of its last use.
//
// Every read is checked against the block index, so no order of writes can make a crash give a wrong byte.
import { randomUUID } from 'node:crypto';
import { mkdir, readdir, rename, rm, stat, utimes, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import PQueue from 'p-queue';
import { z } from 'zod';
import { messageOf, unlessMissing } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { KiB, MiB } from '../../shared/limits.js';
import { LEAST_DELTA_BYTES } from '../../shared/node/delta/assemble.js';
import { type FolderLock, lockFolder } from '../../shared/node/lock.js';
import { diskSpace } from '../../shared/node/disk-space.js';
import type { Logger } from '../../shared/node/log.js';
import { LocalStore } from '../../shared/node/store/local/store.js';
import { isKey, pathOfKey, SHARDS, SIDECARS } from '../../shared/node/store/segments.js';
import { SettingsError } from '../../shared/node/variables.js';
import { readSaved } from './saved.js';

const MARK_FILE = 'sluice-cache';
/** Each takes about 500 bytes of memory. */
const MAX_ENTRIES = 100_000;
/** Of the room that the cache and the disk's free space have together. */
const DEFAULT_PART = 0.8;
const SPARE_BYTES = 4 * MiB;
const USE_PRECISION_MS = 60_000;

const Facts = z.object({
  sha256: z.string(),
  size: z.int(),
  /** An artifact that has these bytes. */
  repository: z.string(),
  id: z.string(),
  /** Equal for the versions of one thing. */
  lineage: z.string(),
});
export type Facts = z.output<typeof Facts>;
const SavedEntry = Facts.extend({ isWhole: z.boolean() });

export interface Entry extends z.output<typeof SavedEntry> {
  key: string;
  /** How much of it is on the disk. */
  storedBytes: number;
  usedAt: number;
  /** The downloads and fills that hold it. Its files outlast them. */
  users: number;
  isDropped: boolean;
}

/** With its indexes, and with the rest of each file's last block. */
function roomFor(size: number): number {
  return size + Math.ceil(size / 256) + 12 * KiB;
}

export function blobOf({ key, size, sha256 }: Entry): StoredBlob {
  return { id: key, size, sha256, layout: 'single' };
}

/** Blobs on a disk, by SHA-256. It keeps to its size by evicting those that were used least recently. */
export class Cache {
  readonly store: LocalStore;
  /** By the entries, at their full sizes. */
  takenBytes = 0;
  size = 0;
  /** Whether an entry must stay although nobody holds it. */
  isSpared: (sha256: string) => boolean = () => false;
  /** The least recently used first. */
  readonly #entries = new Map<string, Entry>();
  #storedBytes = 0;
  #lock: FolderLock | undefined;
  /** The files of new entries wait for this, so that the disk has the room of evicted ones. */
  #removing = Promise.resolve();

  constructor(
    readonly directory: string,
    private readonly givenSize: number | undefined,
    private readonly log: Logger,
  ) {
    this.store = new LocalStore(
      { address: { kind: 'local', directory, name: directory }, installationId: '' },
      directory,
    );
  }

  pathOf({ key }: Pick<Entry, 'key'>, suffix = ''): string {
    return `${this.directory}/${pathOfKey(key)}${suffix}`;
  }

  async open(): Promise<void> {
    await this.#prepare();
    const found: Entry[] = [];
    await new PQueue({ concurrency: 8 }).addAll(SHARDS.map((shard) => () => this.#loadShard(shard, found)));
    for (const entry of found.sort((a, b) => a.usedAt - b.usedAt)) {
      const twin = this.#entries.get(entry.sha256);
      if (twin) this.drop(twin);
      this.#enter(entry);
    }
    await this.#measure();
  }

  /** Starts afresh if the folder was deleted, and follows the disk's free space. Says whether it has started afresh. */
  async check(): Promise<boolean> {
    const isGone = !(await unlessMissing(stat(join(this.directory, MARK_FILE))));
    if (isGone) {
      this.log.warn('the cache has been deleted, and starts afresh');
      for (const entry of this.#entries.values()) this.drop(entry);
      await this.#lock?.release();
      await mkdir(this.directory, { recursive: true, mode: 0o700 });
      await this.#claim();
    } else await this.#restoreShards();
    await this.#measure();
    this.#makeRoom(0, true);
    return isGone;
  }

  async close(): Promise<void> {
    await this.#removing;
    await this.#lock?.release();
  }

  peek(sha256: string): Entry | undefined {
    return this.#entries.get(sha256);
  }

  unfinished(): Entry[] {
    return [...this.#entries.values()].filter(({ isWhole }) => !isWhole);
  }

  /** The most recently used entry of a lineage that is worth a delta. */
  baseFor({ lineage, size }: Facts): Entry | undefined {
    if (size < LEAST_DELTA_BYTES) return undefined;
    let base: Entry | undefined;
    for (const entry of this.#entries.values())
      if (entry.lineage === lineage && entry.isWhole && entry.size >= LEAST_DELTA_BYTES) base = entry;
    return base;
  }

  /** Holds it until `release`. */
  take(entry: Entry, { isUse = true } = {}): Entry {
    entry.users++;
    if (!isUse || entry.isDropped) return entry;
    this.#entries.delete(entry.sha256);
    this.#entries.set(entry.sha256, entry);
    if (Date.now() - entry.usedAt > USE_PRECISION_MS) {
      entry.usedAt = Date.now();
      utimes(this.pathOf(entry, '.json'), new Date(), new Date()).catch(() => undefined);
    }
    return entry;
  }

  release(entry: Entry): void {
    if (--entry.users === 0 && entry.isDropped) this.#remove(entry);
  }

  /** Gives nothing, and evicts nothing, if it cannot make room. */
  add({ sha256, size, repository, id, lineage }: Facts): Entry | undefined {
    if (!this.#makeRoom(roomFor(size), false)) return undefined;
    const state = { isWhole: false, storedBytes: 0, usedAt: Date.now(), users: 0, isDropped: false };
    return this.#enter({ key: randomUUID(), sha256, size, repository, id, lineage, ...state });
  }

  noteStored(entry: Entry, bytes: number): void {
    entry.storedBytes += bytes;
    this.#storedBytes += bytes;
  }

  async save(entry: Entry): Promise<void> {
    await this.#removing;
    const path = this.pathOf(entry, '.json');
    await writeFile(`${path}.new`, JSON.stringify(SavedEntry.parse(entry)), { mode: 0o600 });
    await rename(`${path}.new`, path);
  }

  /** Nobody finds it from now on. */
  drop(entry: Entry): void {
    if (entry.isDropped) return;
    entry.isDropped = true;
    this.#entries.delete(entry.sha256);
    if (entry.users === 0) this.#remove(entry);
  }

  #enter(entry: Entry): Entry {
    this.#entries.set(entry.sha256, entry);
    this.takenBytes += roomFor(entry.size);
    this.#storedBytes += entry.storedBytes;
    return entry;
  }

  #remove(entry: Entry): void {
    this.takenBytes -= roomFor(entry.size);
    this.#removing = this.#removing
      .then(async () => {
        for (const suffix of ['.json', '.json.new', '', ...SIDECARS.map((sidecar) => `.${sidecar}`)])
          await rm(this.pathOf(entry, suffix), { force: true });
      })
      .catch((error: unknown) => this.log.warn({ cause: messageOf(error) }, 'a file of the cache could not be removed'))
      .finally(() => (this.#storedBytes -= entry.storedBytes));
  }

  #makeRoom(bytes: number, evenInPart: boolean): boolean {
    const evicted: Entry[] = [];
    let excess = this.takenBytes + bytes - this.size;
    const fits = (): boolean => excess <= 0 && this.#entries.size - evicted.length + Math.sign(bytes) <= MAX_ENTRIES;
    for (const entry of bytes > this.size ? [] : this.#entries.values()) {
      if (fits()) break;
      if (entry.users > 0 || this.isSpared(entry.sha256)) continue;
      evicted.push(entry);
      excess -= roomFor(entry.size);
    }
    const hasRoom = fits();
    if (hasRoom || evenInPart) for (const entry of evicted) this.drop(entry);
    return hasRoom;
  }

  async #measure(): Promise<void> {
    const { freeBytes } = await diskSpace(this.directory);
    const room = this.#storedBytes + freeBytes;
    this.size = Math.max(0, Math.floor(Math.min(this.givenSize ?? DEFAULT_PART * room, room - SPARE_BYTES)));
  }

  /** It removes what it does not know, so it takes no folder that holds anything else. */
  async #prepare(): Promise<void> {
    if ((await unlessMissing(stat(this.directory)))?.isDirectory() === false)
      throw new SettingsError(`${this.directory} is a file. Give --cache a folder of its own.`);
    await mkdir(this.directory, { recursive: true, mode: 0o700 });
    const names = (await readdir(this.directory)).filter((name) => name !== 'lost+found');
    if (names.length > 0 && !names.includes(MARK_FILE))
      throw new SettingsError(
        `${this.directory} is not empty, and is no cache of a site. Give --cache a folder of its own.`,
      );
    await this.#claim();
  }

  async #claim(): Promise<void> {
    // It is empty, so that it fits on a disk that is full.
    await writeFile(join(this.directory, MARK_FILE), '');
    this.#lock = await lockFolder(
      join(this.directory, 'lock'),
      (holder) => new SettingsError(`${holder} uses the cache ${this.directory}.`),
    );
    await this.store.prepare();
  }

  /** For a deletion that has spared the mark, or was still under way when it was written again. */
  async #restoreShards(): Promise<void> {
    const names = new Set(await readdir(this.directory));
    const missing = new Set(SHARDS.filter((shard) => !names.has(shard)));
    if (missing.size === 0) return;
    for (const entry of this.#entries.values()) if (missing.has(entry.key.slice(0, 2))) this.drop(entry);
    await this.store.prepare();
  }

  async #loadShard(shard: string, found: Entry[]): Promise<void> {
    const folder = join(this.directory, shard);
    const names = await readdir(folder);
    const kept = new Set<string>();
    for (const key of names.filter((name) => isKey(name) && name.startsWith(shard))) {
      const path = join(folder, key);
      const saved = await readSaved(`${path}.json`, SavedEntry);
      if (!saved) continue;
      const [{ mtimeMs }, { size, blocks }] = await Promise.all([stat(`${path}.json`), stat(path)]);
      if (size !== saved.size) continue;
      found.push({
        ...saved,
        key,
        storedBytes: Math.min(size, 512 * blocks),
        usedAt: mtimeMs,
        users: 0,
        isDropped: false,
      });
      kept.add(key);
    }
    for (const name of names)
      if (!kept.has(name.replace(/\.\w+$/, ''))) await rm(join(folder, name), { recursive: true });
  }
}
