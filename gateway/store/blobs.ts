import { subtle } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { damaged } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { KiB, MiB } from '../../shared/limits.js';
import { readSegments } from './segment-list.js';
import type { PlacedSegment } from './segments.js';
import type { BlobReader, Store } from './store.js';

export const SMALL_BLOB_BYTES = 256 * KiB;
const SMALL_CACHE_BYTES = 48 * MiB;
const CACHE_ENTRY_BYTES = 512;
const CACHED_SEGMENTS = 50_000;

/** Opens blobs. A blob never changes, so what is cached under its id cannot go stale. */
export class Blobs {
  readonly #small = new LRUCache<string, Buffer, StoredBlob>({
    maxSize: SMALL_CACHE_BYTES,
    sizeCalculation: (bytes) => bytes.length + CACHE_ENTRY_BYTES,
    ignoreFetchAbort: true,
    fetchMethod: (_id, _stale, { context }) => this.#readAndVerify(context),
  });

  readonly #lists = new LRUCache<string, PlacedSegment[], StoredBlob>({
    maxSize: CACHED_SEGMENTS,
    sizeCalculation: (segments) => segments.length + 1,
    ignoreFetchAbort: true,
    fetchMethod: (_id, _stale, { context }) => readSegments(this.store, context),
  });

  constructor(private readonly store: Store) {}

  async open(blob: StoredBlob): Promise<BlobReader> {
    const segments =
      blob.layout === 'list' ? this.#lists.forceFetch(blob.id, { context: blob }) : readSegments(this.store, blob);
    return this.store.read(await segments);
  }

  /** The bytes of a blob of up to `SMALL_BLOB_BYTES`, whose hash was checked as they entered the cache. */
  small(blob: StoredBlob): Buffer | Promise<Buffer> {
    return this.#small.get(blob.id) ?? this.#small.forceFetch(blob.id, { context: blob });
  }

  async #readAndVerify(blob: StoredBlob): Promise<Buffer> {
    const bytes = Buffer.allocUnsafeSlow(blob.size);
    const reader = await this.open(blob);
    await reader.read(bytes, 0).finally(() => reader.close());
    // Web Crypto hashes off the event loop.
    const sha256 = Buffer.from(await subtle.digest('SHA-256', bytes)).toString('hex');
    if (sha256 !== blob.sha256) throw damaged('they no longer have their SHA-256');
    return bytes;
  }
}
