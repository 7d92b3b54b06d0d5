// A fill brings one entry of the cache to its whole. Its pass fetches the missing blocks in order, as a delta where it
// has a base. A reader that is far ahead of that gets a run of its own, into the same file.
import { createHash } from 'node:crypto';
import { constants, type FileHandle, open } from 'node:fs/promises';
import { damaged, SluiceError } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { assemble } from '../../shared/node/delta/assemble.js';
import { Base } from '../../shared/node/delta/base.js';
import { MAX_SECTION_BYTES } from '../../shared/node/delta/chunk-index.js';
import type { FairQueue } from '../../shared/node/fair-queue.js';
import {
  blocksIn,
  CHECKSUM_BYTES,
  checksumsOf,
  INDEX_BLOCK_BYTES,
  needsBlockIndex,
} from '../../shared/node/store/block-index.js';
import { PagedSidecar, writePagedSidecar } from '../../shared/node/store/paged-sidecar.js';
import type { ByteRange } from '../downloads/range.js';
import { blobOf, type Cache, type Entry } from './cache.js';
import { type LinkUser, PREFETCH } from './link.js';
import { type Reader, Readers } from './readers.js';
import { coveringBlocks, isPassing, pauseAfter, RemoteBlob, type RemoteParts, type Source } from './remote-blob.js';

/** A reader waits for a run that is this close behind it, or that will have got there within this time. */
const NEAR = { bytes: 4 * MiB, seconds: 5 };
/** Readers wait so long for a delta to begin, since its base must be read first. */
const DELTA_START_MS = 20_000;
const WAKE_MS = 1000;
const HASHED_AT_ONCE = 4 * INDEX_BLOCK_BYTES;

export interface FillParts extends RemoteParts {
  cache: Cache;
  /** For a connection over the link, by user. */
  connections: FairQueue<string>;
  /** For a delta, which keeps its index and its base's chunks in memory. */
  deltas: FairQueue<string>;
}

interface Run {
  /** None for the pass. */
  readonly reader: Reader | undefined;
  position: number;
  end: number;
  /** Where and when it began to move. */
  from: { position: number; at: number } | undefined;
  expectedUntil: number;
  attempt: AbortController;
  /** In whose turn it has its connection. */
  turnOf: string | undefined;
}

/** The cache's own disk has failed. The bytes can still be streamed through. */
export class CacheFailure extends Error {
  override readonly name = 'CacheFailure';
}

function onDisk<Value>(work: Promise<Value>): Promise<Value> {
  return work.catch((cause: unknown) => {
    throw new CacheFailure('The cache cannot use its disk', { cause });
  });
}

export class Fill {
  /** Resolves when the entry is whole. */
  readonly done: Promise<void>;
  /** Why it is not moving, while it keeps trying. */
  trouble: { error: SluiceError; since: number } | undefined;
  movedAt = performance.now();
  readonly #readers = new Readers();
  readonly #runs = new Set<Run>();
  readonly #ending = new AbortController();
  readonly #checksums: Buffer;
  readonly #files: Promise<{ data: FileHandle; blocks: FileHandle }>;
  readonly #hash = createHash('sha256');
  #hashedBytes = 0;
  #waiters: (() => void)[] = [];
  #chunkIndex: Promise<boolean> | undefined;

  /** It takes over the caller's holds on the entry and on the base. */
  constructor(
    private readonly parts: FillParts,
    readonly entry: Entry,
    readonly source: Source,
    private base: Entry | undefined,
  ) {
    this.#checksums = Buffer.alloc(blocksIn(entry.size) * CHECKSUM_BYTES);
    this.#files = onDisk(this.#openFiles());
    this.done = this.#fill();
  }

  /** Its readers have left, and it has bytes to fetch. */
  get isDeserted(): boolean {
    return this.#readers.isEmpty && this.entry.storedBytes < this.entry.size;
  }

  get hasEnded(): boolean {
    return this.#ending.signal.aborted;
  }

  join(reader: Reader): void {
    this.#readers.add(reader);
    // The main site, too, has put what began as a prefetch behind all else.
    for (const run of this.#runs) if (run.turnOf === PREFETCH.key) run.attempt.abort();
  }

  leave(reader: Reader): void {
    this.#readers.delete(reader);
    for (const run of this.#runs) if (run.reader === reader) this.#endRun(run);
  }

  stop(reason: unknown): void {
    this.#ending.abort(reason);
    for (const run of this.#runs) this.#endRun(run);
    this.#wake();
  }

  /** Gives checked bytes from `start` on, as a part of `buffer`. It gives none if they have not come, or if it has ended. */
  async read(buffer: Buffer, { start, end }: ByteRange): Promise<Buffer | undefined> {
    const { data } = await this.#files;
    const first = Math.floor(start / INDEX_BLOCK_BYTES);
    const last = this.#nextBlock(first, false, Math.min(first + buffer.length / INDEX_BLOCK_BYTES, blocksIn(end)));
    if (last === first || this.hasEnded) return undefined;
    const position = first * INDEX_BLOCK_BYTES;
    const bytes = buffer.subarray(0, Math.min(last * INDEX_BLOCK_BYTES, this.entry.size) - position);
    await onDisk(data.read(bytes, 0, bytes.length, position)).catch((error: unknown) => {
      this.stop(error);
      throw error;
    });
    return this.#forgetWrong(first, checksumsOf(this.entry.key, position, bytes))
      ? undefined
      : bytes.subarray(start - position, end - position);
  }

  /** Sees to it that these bytes are on their way, and resolves when something has happened. Throws why it has ended. */
  async waitFor(reader: Reader, range: ByteRange): Promise<void> {
    if (this.hasEnded) return this.done;
    const { start, end } = coveringBlocks(range, this.entry.size);
    const block = start / INDEX_BLOCK_BYTES;
    if (this.#has(Math.floor(range.start / INDEX_BLOCK_BYTES))) return;
    if (![...this.#runs].some((run) => this.#willReach(run, start, reader))) {
      const gapEnd = this.#nextBlock(block, true) * INDEX_BLOCK_BYTES;
      void this.#runAhead(
        this.#addRun(reader, { start, end: needsBlockIndex(this.entry.size) ? Math.min(end, gapEnd) : end }),
      );
    }
    await new Promise<void>((resolve) => this.#waiters.push(resolve));
  }

  /** Fetches the chunk index once, for its own delta and for those of its clients. Says whether there is one. */
  storeChunkIndex(): Promise<boolean> {
    const { cache } = this.parts;
    const fetch = async (): Promise<boolean> => {
      await this.#files;
      if (await PagedSidecar.open(cache.store, blobOf(this.entry), 'chunks').catch(() => undefined)) return true;
      const index = await this.#connect(this.#ending.signal).chunkIndex();
      if (index) await onDisk(writePagedSidecar(cache.store, blobOf(this.entry), 'chunks', index));
      return index !== undefined;
    };
    return (this.#chunkIndex ??= fetch().catch((error: unknown) => {
      this.#chunkIndex = undefined;
      throw error;
    }));
  }

  #connect(signal: AbortSignal, run?: Run): RemoteBlob {
    const { origin, connections } = this.parts;
    const userOf = (): LinkUser => run?.reader?.user ?? this.#readers.user;
    const takeTurn = async (): Promise<() => void> => {
      const { key, end } = await this.#readers.takeTurn(connections, signal, run?.reader);
      if (run) run.turnOf = key;
      return () => {
        if (run) run.turnOf = undefined;
        end();
      };
    };
    const fetcher = { credential: origin.key, userOf, signal, takeTurn };
    return new RemoteBlob(this.parts, run?.reader?.source ?? this.source, fetcher);
  }

  /** A user that has left gets its turn back once it needs it. Reconnecting costs the bytes that are under way. */
  #returnTurns(): void {
    for (const { turnOf, attempt } of this.#runs)
      if (turnOf !== undefined && !this.#readers.hasUser(turnOf) && this.parts.connections.hasWaiting(turnOf))
        attempt.abort();
  }

  #has(block: number): boolean {
    const at = block * CHECKSUM_BYTES;
    return this.#checksums.readInt32LE(at) !== 0 || this.#checksums.readInt32LE(at + 4) !== 0;
  }

  /** The first from `from` on that is present, or that is missing. */
  #nextBlock(from: number, isPresent: boolean, limit = blocksIn(this.entry.size)): number {
    let block = from;
    while (block < limit && this.#has(block) !== isPresent) block++;
    return block;
  }

  /** Takes the blocks for missing that the disk has not kept as they were written. Says whether there were any. */
  #forgetWrong(first: number, found: Uint8Array): boolean {
    const expected = this.#checksums.subarray(first * CHECKSUM_BYTES, first * CHECKSUM_BYTES + found.length);
    if (expected.equals(found)) return false;
    for (let at = 0; at < found.length; at += CHECKSUM_BYTES)
      if (expected.compare(found, at, at + CHECKSUM_BYTES, at, at + CHECKSUM_BYTES) !== 0)
        expected.fill(0, at, at + CHECKSUM_BYTES);
    return true;
  }

  #willReach({ reader, turnOf, position, end, from, expectedUntil }: Run, wanted: number, { user }: Reader): boolean {
    const waitsForOther = reader !== undefined && reader.user.key !== user.key && turnOf === undefined;
    if (wanted < position || wanted >= end || waitsForOther) return false;
    const now = performance.now();
    const rate = from ? ((position - from.position) * 1000) / (now - from.at + 1) : 0;
    return now < expectedUntil || wanted - position <= Math.max(NEAR.bytes, NEAR.seconds * rate);
  }

  #wake(): void {
    const waiters = this.#waiters;
    this.#waiters = [];
    for (const wake of waiters) wake();
  }

  #addRun(reader: Reader | undefined, { start, end }: ByteRange): Run {
    const expectedUntil = !reader && this.base ? performance.now() + DELTA_START_MS : 0;
    const run = {
      reader,
      position: start,
      end,
      from: undefined,
      expectedUntil,
      attempt: new AbortController(),
      turnOf: undefined,
    };
    this.#runs.add(run);
    return run;
  }

  #endRun(run: Run): void {
    this.#runs.delete(run);
    run.attempt.abort();
  }

  async #openFiles(): Promise<{ data: FileHandle; blocks: FileHandle }> {
    const { cache } = this.parts;
    const openFile = (suffix: string): Promise<FileHandle> =>
      open(cache.pathOf(this.entry, suffix), constants.O_RDWR | constants.O_CREAT, 0o600);
    await cache.save(this.entry);
    const data = await openFile('');
    try {
      await data.truncate(this.entry.size);
      (await cache.store.readSidecar(this.entry.key, 'blocks', 0, this.#checksums.length)).copy(this.#checksums);
      return { data, blocks: await openFile('.blocks') };
    } catch (error) {
      await data.close();
      throw error;
    }
  }

  async #fill(): Promise<void> {
    const { cache } = this.parts;
    const timer = setInterval(() => {
      this.#returnTurns();
      this.#wake();
    }, WAKE_MS);
    // Readers that come before the files are open wait for the pass.
    let pass = this.#addRun(undefined, { start: 0, end: this.entry.size });
    try {
      await this.#files;
      do {
        for (let block; (block = this.#nextBlock(0, false)) < blocksIn(this.entry.size);) {
          this.#ending.signal.throwIfAborted();
          const gap = {
            start: block * INDEX_BLOCK_BYTES,
            end: this.base ? Infinity : this.#nextBlock(block, true) * INDEX_BLOCK_BYTES,
          };
          const range = coveringBlocks(gap, this.entry.size);
          for (const run of this.#runs) if (run === pass || run.position === range.start) this.#endRun(run);
          await this.#run((pass = this.#addRun(undefined, range)));
        }
      } while (!(await this.#finish()));
    } finally {
      clearInterval(timer);
      this.stop(new Error('The fill has ended'));
      await this.#files.then(({ data, blocks }) => Promise.all([data.close(), blocks.close()])).catch(() => undefined);
      this.#letGoOfBase();
      cache.release(this.entry);
    }
  }

  /** A thread of its own would cost 20 MiB. */
  #addToHash(position: number, bytes: Buffer): void {
    if (position > this.#hashedBytes || position + bytes.length <= this.#hashedBytes) return;
    this.#hash.update(bytes.subarray(this.#hashedBytes - position));
    this.#hashedBytes = position + bytes.length;
  }

  #letGoOfBase(): void {
    if (this.base) this.parts.cache.release(this.base);
    this.base = undefined;
  }

  /** Hashes what did not come in order, and says whether the entry is whole. */
  async #finish(): Promise<boolean> {
    const { entry, parts } = this;
    const { data, blocks } = await this.#files;
    for (let buffer: Buffer | undefined; this.#hashedBytes < entry.size;) {
      const start = this.#hashedBytes;
      const bytes = await this.read((buffer ??= Buffer.allocUnsafeSlow(HASHED_AT_ONCE)), { start, end: entry.size });
      this.#ending.signal.throwIfAborted();
      if (!bytes) return false;
      this.#addToHash(start, bytes);
    }
    if (this.#hash.digest('hex') !== entry.sha256)
      throw damaged("they match the main site's block index, and not their SHA-256");
    if (needsBlockIndex(entry.size)) await onDisk(Promise.all([data.datasync(), blocks.datasync()]));
    await onDisk(parts.cache.save({ ...entry, isWhole: true }));
    return (entry.isWhole = true);
  }

  /** What ends it for good ends the fill, so that its reader hears of it. */
  async #runAhead(run: Run): Promise<void> {
    await this.#run(run).catch((error: unknown) => this.stop(error));
    this.#endRun(run);
    this.#wake();
  }

  /** Goes on through cuts and wrong bytes, until it has got to its end or to a block that another run has fetched. */
  async #run(run: Run): Promise<void> {
    for (let failures = 0; this.#runs.has(run);) {
      const { signal } = (run.attempt = new AbortController());
      const start = run.position;
      try {
        const remote = this.#connect(signal, run);
        if (!run.reader && this.base) await this.#fetchDelta(run, remote, this.base);
        else await this.#store(run, remote.blocks({ start, end: run.end }), false);
        return;
      } catch (error) {
        if (signal.aborted) continue;
        if (!isPassing(error)) throw error;
        if (error.reason !== 'index_pending') this.trouble = { error, since: this.trouble?.since ?? performance.now() };
        failures = run.position > start ? 0 : failures + 1;
        await pauseAfter(failures, signal);
      }
    }
    this.#ending.signal.throwIfAborted();
  }

  /** Without a usable index or base it fetches nothing, and the pass goes on without them. */
  async #fetchDelta(run: Run, remote: RemoteBlob, { key }: Entry): Promise<void> {
    const { cache, deltas } = this.parts;
    const { signal } = run.attempt;
    const turn = await this.#readers.takeTurn(deltas, signal);
    let base: Base | undefined;
    try {
      const index = (await this.storeChunkIndex()) ? await this.#readChunkIndex() : undefined;
      base = index && (await Base.scan(cache.pathOf({ key }), index, this.entry.size, { signal }));
      if (index && base)
        await this.#store(
          run,
          remote.blocks({ start: run.position, end: run.end }, assembled(index, base, run.position, remote)),
          true,
        );
      this.#letGoOfBase();
    } finally {
      turn.end();
      await base?.close();
    }
  }

  async #readChunkIndex(): Promise<Buffer | undefined> {
    try {
      const index = await PagedSidecar.open(this.parts.cache.store, blobOf(this.entry), 'chunks');
      const pages: Buffer[] = [];
      for (let position = 0; position < index.length; position += pages.at(-1)?.length ?? 0)
        pages.push(await index.bytesFrom(position));
      return Buffer.concat(pages);
    } catch {
      return undefined;
    }
  }

  async #store(run: Run, source: AsyncIterable<Buffer>, passesOverPresent: boolean): Promise<void> {
    const { data, blocks } = await this.#files;
    for await (const bytes of source) {
      run.attempt.signal.throwIfAborted();
      const block = run.position / INDEX_BLOCK_BYTES;
      const wasPresent = this.#has(block + blocksIn(bytes.length) - 1) && this.#has(block);
      if (wasPresent && !passesOverPresent && needsBlockIndex(this.entry.size)) return;
      const checksums = checksumsOf(this.entry.key, run.position, bytes);
      await onDisk(writeAt(data, bytes, run.position).then(() => writeAt(blocks, checksums, block * CHECKSUM_BYTES)));
      this.#addToHash(run.position, bytes);
      checksums.copy(this.#checksums, block * CHECKSUM_BYTES);
      if (!wasPresent)
        this.parts.cache.noteStored(this.entry, Math.min(bytes.length, this.entry.size - this.entry.storedBytes));
      this.movedAt = performance.now();
      if (!run.from) {
        run.from = { position: run.position, at: this.movedAt };
        run.expectedUntil = Math.min(run.expectedUntil, this.movedAt + WAKE_MS);
      }
      run.position += bytes.length;
      this.trouble = undefined;
      this.#wake();
    }
  }
}

/** All sections go through one buffer. With one each, the garbage reached 30 MiB. */
async function* assembled(index: Buffer, base: Base, offset: number, remote: RemoteBlob): AsyncGenerator<Buffer, void> {
  const buffer = Buffer.allocUnsafeSlow(MAX_SECTION_BYTES);
  for await (const { bytes } of assemble(index, base, offset, remote.ranges, (length) => buffer.subarray(0, length)))
    yield bytes;
}

async function writeAt(file: FileHandle, bytes: Buffer, position: number): Promise<void> {
  for (let done = 0; done < bytes.length;)
    done += (await file.write(bytes, done, bytes.length - done, position + done)).bytesWritten;
}
