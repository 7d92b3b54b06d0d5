import { LRUCache } from 'lru-cache';
import { isDamage, messageOf, SluiceError } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import { PagedSidecar, UnusableIndex } from '../../shared/node/store/paged-sidecar.js';
import type { StoreWatch } from '../../shared/node/store/watch.js';
import { lengthOf } from '../workers/memory-budget.js';
import type { Verifier, VerifierParts } from './verifier.js';

/** Below the 30 s after which proxies commonly give up on a silent answer. */
const WAIT_MS = 20_000;
/** A build reads the whole blob, so one that has failed is not tried for each request. */
const FAILURE_MS = 5 * 60_000;

function pending(): SluiceError {
  return new SluiceError('index_pending', 'Sluice is reading this artifact to build its index. Try again shortly.');
}

/** Builds a blob's chunk index or entry index when a request finds that it has no usable one. */
export class IndexBuilder {
  readonly #turns = new FairQueue<string>({ concurrency: Infinity, perKey: 1 });
  readonly #running = new Map<string, Promise<void>>();
  readonly #failures = new LRUCache<string, SluiceError>({ max: 10_000, ttl: FAILURE_MS });

  constructor(
    private readonly parts: Omit<VerifierParts, 'control' | 'storeWatch'> & { storeWatch: Pick<StoreWatch, 'require'> },
    private readonly verifier: Pick<Verifier, 'recheck'>,
  ) {}

  openChunkIndex(blob: StoredBlob, principalId: number): Promise<PagedSidecar> {
    return withRebuild(
      () => PagedSidecar.open(this.parts.store, blob, 'chunks'),
      () => this.buildChunkIndex(blob, principalId),
    );
  }

  /** A client can do without this index, so only damage to the blob is an error for it. */
  buildChunkIndex(blob: StoredBlob, principalId: number): Promise<void> {
    const { cache, workers, storeWatch, log } = this.parts;
    return this.#build(`chunks ${blob.id}`, blob, principalId, async () => {
      if (await this.#hasChunkIndex(blob)) return;
      try {
        storeWatch.require();
        await workers.indexChunks(await cache.segments(blob), blob);
      } catch (error) {
        if (isDamage(error)) await this.verifier.recheck(blob, principalId);
        log.warn({ blob: blob.id, cause: messageOf(error) }, 'a chunk index could not be built');
        throw new SluiceError('no_chunk_index', 'Sluice could not store a chunk index. Download the whole file.');
      }
    });
  }

  /** Runs `read`, which reads the entry index, and again if that had to be built first. */
  withEntryIndex<Value>(blob: StoredBlob, principalId: number, read: () => Promise<Value>): Promise<Value> {
    const { cache, workers } = this.parts;
    return withRebuild(read, () =>
      this.#build(`entries ${blob.id}`, blob, principalId, async () => {
        const segments = await cache.segments(blob);
        if (await workers.hasEntryIndex(segments, blob, { principalId })) return;
        // Damage to the store must not be reported as the package's own fault.
        await this.verifier.recheck(blob, principalId);
        await workers.checkContent(segments, { blob }, { principalId });
      }),
    );
  }

  async #hasChunkIndex(blob: StoredBlob): Promise<boolean> {
    try {
      const index = await PagedSidecar.open(this.parts.store, blob, 'chunks');
      for (let position = 0; position < index.length;) position += (await index.bytesFrom(position)).length;
      return true;
    } catch (error) {
      if (error instanceof UnusableIndex) return false;
      throw error;
    }
  }

  /** A build that has started goes on after its requests have stopped waiting. Others join it only once it has started. */
  async #build(key: string, blob: StoredBlob, principalId: number, work: () => Promise<void>): Promise<void> {
    const start = async (): Promise<void> => {
      const failure = this.#failures.get(key);
      if (failure) throw failure;
      const running = this.#running.get(key) ?? work().finally(() => this.#running.delete(key));
      this.#running.set(key, running);
      await running.catch((error: unknown) => {
        if (error instanceof SluiceError && error.status !== 503 && !isDamage(error)) this.#failures.set(key, error);
        throw error;
      });
    };
    const signal = AbortSignal.timeout(WAIT_MS);
    await new Promise<void>((resolve, reject) => {
      signal.addEventListener('abort', () => reject(pending()));
      const turn = `${principalId} ${lengthOf(blob.size)}`;
      (this.#running.has(key) ? start() : this.#turns.run(turn, start, signal)).then(resolve, reject);
    });
  }
}

async function withRebuild<Value>(read: () => Promise<Value>, build: () => Promise<void>): Promise<Value> {
  try {
    return await read();
  } catch (error) {
    if (!(error instanceof UnusableIndex)) throw error;
  }
  await build();
  return read().catch((error: unknown) => {
    // Another gateway may be writing it just now.
    throw error instanceof UnusableIndex ? pending() : error;
  });
}
