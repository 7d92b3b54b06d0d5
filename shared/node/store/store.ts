import type { StoreAddress } from '../store-address.js';
import type { PlacedSegment, Sidecar } from './segments.js';

/** Enough to open the store again in a worker thread. */
export interface StoreLocation {
  address: StoreAddress;
  installationId: string;
}

/** Bytes that lie together in an open file. */
export interface Extent {
  fd: number;
  offset: number;
  length: number;
  /** Differs after any change to the file. One that has only just changed has none yet. */
  version: string | undefined;
  /** Reading them will not wait for a disk or a network, so it needs no thread. */
  isCached: boolean;
}

/** Reads across segments, and finds it when one is missing or has another length. Calls must not overlap. */
export interface BlobReader {
  readonly size: number;
  /** Fills all of `target`, or throws. A store that reads ahead stops at `end`. */
  read(target: Uint8Array, position: number, end?: number): Promise<void>;
  /**
   * Where segments are files: from `position` to the end of its segment. The descriptor is good until the next call.
   * `isRecent` says that these bytes have been read just now. A `target` is filled before the file's version is taken.
   */
  extentAt?(position: number, isRecent?: boolean, target?: Uint8Array): Promise<Extent>;
  close(): Promise<void>;
}

/** Writes one new object. Calls must not overlap, and after a failure only `close` may follow. */
export interface Writer {
  write(bytes: Uint8Array): Promise<void>;
  /** Makes the object durable. */
  finish(): Promise<void>;
  /** After this, nothing more reaches the store. */
  close(): Promise<void>;
}

export interface ObjectFacts {
  size: number;
  /** Changes when someone writes to the object. */
  tag: string;
}

/** Small files with names of our own choosing, each replaced as a whole. Only their owner may read them. */
export interface Folder {
  /** Names it in a message. */
  readonly name: string;
  read(name: string): Promise<Buffer | undefined>;
  write(name: string, text: string): Promise<void>;
  /** The files that lie directly in it and begin with `prefix`, sorted. */
  list(prefix: string): Promise<string[]>;
  /** Whether it holds nobody's data at any depth, apart from the files named. */
  isEmpty(apartFrom: readonly string[]): Promise<boolean>;
  remove(name: string): Promise<void>;
}

/** Objects that are written once, under random keys. */
export interface Store {
  readonly location: StoreLocation;
  /** Holds the stamp. */
  readonly folder: Folder;
  /** The files or answers that readers hold open. */
  readonly openReads: number;
  /** Needed once before the first write. */
  prepare(): Promise<void>;
  create(key: string): Promise<Writer>;
  read(segments: readonly PlacedSegment[]): BlobReader;
  /** The start of an object whose size nobody knows. */
  readHead(key: string, most: number): Promise<Buffer>;
  /** Durable, and in the place of any earlier one. A crash may leave a part, so its reader must check what it gets. */
  writeSidecar(key: string, sidecar: Sidecar, bytes: Uint8Array): Promise<void>;
  /** Up to `most` bytes from `start` on, or to its end. One that is not there gives none. */
  readSidecar(key: string, sidecar: Sidecar, start?: number, most?: number): Promise<Buffer>;
  inspect(key: string): Promise<ObjectFacts | undefined>;
  /** Moves an object's bytes to another key, durably. After a crash, each byte of that key is the old or the new one. */
  move(from: string, to: string): Promise<void>;
  /** Makes objects durable whose writer was killed before it could. */
  settle(keys: readonly string[]): Promise<void>;
  /** Says that nobody will read this object soon. */
  uncache(key: string): Promise<void>;
  /** The `listedName` of every object but the sidecars, `most` at a time. */
  list(most: number): AsyncGenerator<string[], void>;
  /** Removes objects durably, with their sidecars. One that is not there counts as removed. */
  remove(keys: readonly string[]): Promise<void>;
  freeBytes(): Promise<number>;
}
