import { availableParallelism } from 'node:os';
import type { MessagePort } from 'node:worker_threads';
import type { StoredBlob } from '../../shared/internal/call.js';
import type { CheckedPackage } from '../../shared/node/archive/check.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import { type PlacedSegment, sizeOf } from '../../shared/node/store/segments.js';
import type { StoreLocation } from '../../shared/node/store/store.js';
import { HOUSEKEEPING } from '../../shared/traffic.js';
import type { Flow } from '../shaping/flow.js';
import type { Shaper } from '../shaping/shaper.js';
import type * as ArchiveTasks from './archive-task.js';
import type { Blocks, Checksums } from './checksum-task.js';
import type * as HashTasks from './hash-task.js';
import { lengthOf } from './memory-budget.js';
import { WorkerPool } from './pool.js';
import { type ThrottleOptions, withThrottle } from './throttle.js';
import type * as WriteTasks from './write-task.js';

const MAX_WRITER_THREADS = 4;

/** On whose behalf a blob is read. */
export interface Requester {
  principalId: number;
  signal?: AbortSignal | undefined;
}

export interface HashOptions extends Requester, ThrottleOptions {
  /** For reading that belongs to a download, which has paid for these bytes already. */
  unshaped?: boolean;
}

/** Lets so many of a principal's tasks of one kind through at a time. */
function perPrincipal(perKey: number): FairQueue<string> {
  return new FairQueue({ concurrency: Infinity, perKey });
}

/**
 * Hashing and archive checks, off the event loop. Each has its own threads, so a long check stalls no upload.
 *
 * A task that reads a blob first waits behind its principal's other tasks of its kind and length, and then in its
 * thread for memory. So only a few of a principal's tasks are ever ahead of another's, and no short task waits for a
 * long one.
 */
export class Workers {
  /** Also checks downloads' blocks. Both tasks work a MiB at a time, so they can share threads, of which one is always ready. */
  readonly #writers: WorkerPool<typeof WriteTasks>;
  readonly #hashers: WorkerPool<typeof HashTasks>;
  readonly #archives: WorkerPool<typeof ArchiveTasks>;
  readonly #paying = perPrincipal(8);
  readonly #hashing = perPrincipal(4);
  readonly #checking = perPrincipal(2);

  constructor(
    private readonly location: StoreLocation,
    private readonly shaper: Shaper,
    onError: (error: unknown) => void,
  ) {
    const maxThreads = Math.min(MAX_WRITER_THREADS, Math.ceil(availableParallelism() / 2));
    this.#writers = new WorkerPool('./write-task.js', { minThreads: 1, maxThreads }, onError);
    // The check of a package that it has just hashed may need the thread's 10 MiB.
    this.#hashers = new WorkerPool('./hash-task.js', { minThreads: 0, maxThreads: 1, idleTimeout: 1000 }, onError);
    this.#archives = new WorkerPool('./archive-task.js', { minThreads: 0, maxThreads: 1 }, onError);
  }

  /** Gives nothing when the body was aborted. */
  write(
    key: string | undefined,
    body: WriteTasks.WriteTask['body'],
    options: WriteTasks.WriteOptions,
  ): Promise<WriteTasks.Written | undefined> {
    const task = { ...options, location: this.location, key, body };
    return this.#writers.run('writeTask', task, body instanceof Uint8Array ? [] : [body]);
  }

  checksum(blocks: Blocks): Promise<Checksums> {
    return this.#writers.run('checksumTask', { location: this.location, blocks });
  }

  /** A short blob's bandwidth is paid for ahead, and a long one's as it is read. */
  async hash(segments: readonly PlacedSegment[], options: HashOptions): Promise<HashTasks.Hashed> {
    const { principalId, signal, unshaped = false } = options;
    const length = lengthOf(sizeOf(segments));
    if (!unshaped && length === 'short') await this.#payAhead(sizeOf(segments), options);
    const paysAsItReads = !unshaped && length === 'long';
    const hash = (): Promise<HashTasks.Hashed> =>
      withThrottle(paysAsItReads ? this.#flow() : undefined, options, (port) =>
        this.#hashers.run('hashTask', { location: this.location, segments, port }, [port]),
      );
    return this.#hashing.run(`${principalId} ${paysAsItReads ? 'shaped' : length}`, hash, signal);
  }

  /** The same for segments that come through a port, one by one. */
  hashIncrementally(arrivals: MessagePort, signal: AbortSignal): Promise<HashTasks.Hashed> {
    return withThrottle(this.#flow(), { signal }, (port) =>
      this.#hashers.run('incrementalHashTask', { location: this.location, port, arrivals }, [port, arrivals]),
    );
  }

  /** Stores a blob's chunk index. This reading is not shaped, since every delta of the blob waits for it. */
  indexChunks(segments: readonly PlacedSegment[], blob: StoredBlob): Promise<void> {
    return withThrottle(undefined, {}, (port) =>
      this.#hashers.run('chunkIndexTask', { location: this.location, segments, port, blob }, [port]),
    );
  }

  /** Its reading is not shaped: the check of the content pays for the whole file. */
  checkRecords(segments: readonly PlacedSegment[], requester: Requester): Promise<CheckedPackage> {
    return this.#checkArchive('records', segments, requester, (task) =>
      this.#archives.run('recordsTask', task, [task.port]),
    );
  }

  hasEntryIndex(
    segments: readonly PlacedSegment[],
    blob: ArchiveTasks.ContentTask['blob'],
    requester: Requester,
  ): Promise<boolean> {
    return this.#checkArchive('records', segments, requester, (task) =>
      this.#archives.run('entryIndexTask', { ...task, blob }, [task.port]),
    );
  }

  /** Afterwards the blob has its entry index. Its bandwidth is paid for ahead, so it holds no memory while a cap binds. */
  async checkContent(
    segments: readonly PlacedSegment[],
    check: Pick<ArchiveTasks.ContentTask, 'blob' | 'contentBytes'>,
    requester: Requester,
  ): Promise<void> {
    await this.#payAhead(sizeOf(segments), requester);
    const length = lengthOf(Math.max(check.contentBytes ?? Infinity, sizeOf(segments)));
    await this.#checkArchive(length, segments, requester, (task) =>
      this.#archives.run('contentTask', { ...task, ...check }, [task.port]),
    );
  }

  async close(): Promise<void> {
    await Promise.all([this.#writers.close(), this.#hashers.close(), this.#archives.close()]);
  }

  /** Reading the store for Sluice's own ends counts as a download in the background class. */
  #flow(): Flow {
    return this.shaper.flow('download', HOUSEKEEPING);
  }

  #payAhead(bytes: number, { principalId, signal }: Requester): Promise<void> {
    const pay = async (): Promise<void> => {
      signal?.throwIfAborted();
      const flow = this.#flow();
      const stop = (): void => flow.close(new Error('The task was given up'));
      signal?.addEventListener('abort', stop);
      try {
        await flow.takeAll(bytes);
      } finally {
        signal?.removeEventListener('abort', stop);
        signal?.throwIfAborted();
      }
    };
    return this.#paying.run(`${principalId} ${lengthOf(bytes)}`, pay, signal);
  }

  #checkArchive<Value>(
    kind: string,
    segments: readonly PlacedSegment[],
    { principalId, signal }: Requester,
    run: (task: ArchiveTasks.ArchiveTask) => Promise<Value>,
  ): Promise<Value> {
    const check = (): Promise<Value> =>
      withThrottle(undefined, { signal }, (port) => run({ location: this.location, segments, port, principalId }));
    return this.#checking.run(`${principalId} ${kind}`, check, signal);
  }
}
