import { createHash, type Hash } from 'node:crypto';
import type { MessagePort } from 'node:worker_threads';
import { damaged } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { MiB } from '../../shared/limits.js';
import { ChunkIndexer } from '../../shared/node/delta/chunk-index.js';
import { BlockIndexer } from '../../shared/node/store/block-index.js';
import { CACHED_BYTES } from '../../shared/node/store/local/page-cache.js';
import { writePagedSidecar } from '../../shared/node/store/paged-sidecar.js';
import { type PlacedSegment, placeSegments, type Segment, sizeOf } from '../../shared/node/store/segments.js';
import type { Store } from '../../shared/node/store/store.js';
import { lengthOf, MemoryBudget } from './memory-budget.js';
import { inboxOf, type ReadTask, resultOf, storeOfThread, type TaskResult } from './task.js';
import { Throttle } from './throttle.js';

/** A further segment, or the end. */
export type NextSegment = Segment | 'finish' | 'abort';

export interface IncrementalTask extends Omit<ReadTask, 'segments'> {
  /** Where the segments come from, one by one. */
  arrivals: MessagePort;
}

export interface ChunkTask extends ReadTask {
  blob: StoredBlob;
}

/** Both come from one reading, so the index is right if the SHA-256 is. */
export interface Hashed {
  sha256: string;
  blockIndex: Uint8Array;
}

/** Asking for each MiB would keep a read from overlapping with the hashing of the one before. */
const ASK_AHEAD_BYTES = 16 * MiB;

const BYTES_PER_TASK = 2 * MiB;
const budget = new MemoryBudget({ long: 24 * BYTES_PER_TASK, short: 32 * BYTES_PER_TASK });

class Hasher {
  readonly #hash: Hash = createHash('sha256');
  #indexer: BlockIndexer | undefined;
  #buffers: [Buffer, Buffer] | undefined;

  constructor(
    private readonly store: Store,
    private readonly throttle: Throttle,
    private readonly chunkIndexer?: ChunkIndexer,
  ) {}

  async add(segments: readonly PlacedSegment[]): Promise<void> {
    if (segments[0]) this.#indexer ??= new BlockIndexer(segments[0].key);
    const reader = this.store.read(segments);
    const length = Math.min(MiB, reader.size);
    if (!this.#buffers || this.#buffers[0].length < length)
      this.#buffers = [Buffer.allocUnsafeSlow(length), Buffer.allocUnsafeSlow(length)];
    let [filling, spare] = this.#buffers;
    let filled = spare.subarray(0, 0);
    try {
      for (let position = 0; position < reader.size; position += filled.length) {
        const next = filling.subarray(0, Math.min(length, reader.size - position));
        await this.throttle.take(next.length, Math.min(ASK_AHEAD_BYTES, reader.size - position));
        const reading = reader.read(next, position);
        // The read must have reached the disk's queue before hashing takes the thread.
        await Promise.resolve();
        this.#update(filled);
        await reading;
        [filled, filling, spare] = [next, spare, filling];
      }
      this.#update(filled);
    } finally {
      await reader.close();
    }
  }

  digest(): Hashed {
    return { sha256: this.#hash.digest('hex'), blockIndex: this.#indexer?.digest() ?? new Uint8Array() };
  }

  #update(bytes: Buffer): void {
    this.#hash.update(bytes);
    this.#indexer?.update(bytes);
    this.chunkIndexer?.update(bytes);
  }
}

async function hashBlob({ location, segments, port }: ReadTask): Promise<Hashed> {
  const throttle = new Throttle(port);
  const hasher = new Hasher(await storeOfThread(location), throttle);
  await budget.run(lengthOf(sizeOf(segments)), BYTES_PER_TASK, throttle.signal, () => hasher.add(segments));
  return hasher.digest();
}

async function indexChunks({ location, segments, port, blob }: ChunkTask): Promise<void> {
  const [throttle, store] = [new Throttle(port), await storeOfThread(location)];
  await budget.run(lengthOf(blob.size), 2 * BYTES_PER_TASK, throttle.signal, async () => {
    const indexer = new ChunkIndexer();
    const hasher = new Hasher(store, throttle, indexer);
    await hasher.add(segments);
    if (hasher.digest().sha256 !== blob.sha256) throw damaged('they no longer have their SHA-256');
    // The sweeper may have removed the blob while it was read, and will not come again.
    if (await store.inspect(blob.id)) await writePagedSidecar(store, blob, 'chunks', indexer.digest());
  });
}

/** It mostly waits for the next segment, so it stays outside the budget. The gateway runs only a few. */
async function hashArrivals({ location, port, arrivals }: IncrementalTask): Promise<Hashed> {
  const throttle = new Throttle(port);
  const next = inboxOf<NextSegment>(arrivals, 'abort');
  const store = await storeOfThread(location);
  const hasher = new Hasher(store, throttle);
  for (let segment = await next(), size = 0; segment !== 'finish'; segment = await next()) {
    if (segment === 'abort') throw new Error('The task was given up');
    await hasher.add(placeSegments([segment]));
    size += segment.size;
    if (size > CACHED_BYTES) await store.uncache(segment.key);
  }
  return hasher.digest();
}

export function hashTask(task: ReadTask): Promise<TaskResult<Hashed>> {
  return resultOf(hashBlob(task));
}

export function incrementalHashTask(task: IncrementalTask): Promise<TaskResult<Hashed>> {
  return resultOf(hashArrivals(task));
}

export function chunkIndexTask(task: ChunkTask): Promise<TaskResult<void>> {
  return resultOf(indexChunks(task));
}
