import { createHash } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import { damaged } from '../../errors.js';
import type { StoredBlob } from '../../internal/call.js';
import { MiB } from '../../limits.js';
import { blocksIn, CHECKSUM_BYTES, INDEX_PAGE_BYTES } from './block-index.js';
import { readSegments } from './segment-list.js';
import type { PlacedSegment } from './segments.js';
import type { Store } from './store.js';

const SMALL_CACHE_BYTES = 48 * MiB;
const CACHE_ENTRY_BYTES = 512;
const CACHED_SEGMENTS = 50_000;
const INDEX_CACHE_BYTES = 16 * MiB;

function sizeInCache(bytes: Buffer): number {
  return bytes.length + CACHE_ENTRY_BYTES;
}

/** What a gateway remembers of blobs. A blob never changes, so what is cached under its id cannot go stale. */
export class BlobCache {
  readonly #small = new LRUCache<string, Buffer, StoredBlob>({
    maxSize: SMALL_CACHE_BYTES,
    sizeCalculation: sizeInCache,
    ignoreFetchAbort: true,
    fetchMethod: (_id, _stale, { context }) => this.#readAndVerify(context),
  });

  readonly #lists = new LRUCache<string, PlacedSegment[], StoredBlob>({
    maxSize: CACHED_SEGMENTS,
    sizeCalculation: (segments) => segments.length + 1,
    ignoreFetchAbort: true,
    fetchMethod: (_id, _stale, { context }) => readSegments(this.store, context),
  });

  readonly #pages = new LRUCache<string, Buffer, { id: string; start: number }>({
    maxSize: INDEX_CACHE_BYTES,
    sizeCalculation: sizeInCache,
    ignoreFetchAbort: true,
    fetchMethod: (_key, _stale, { context }) =>
      this.store.readSidecar(context.id, 'blocks', context.start, INDEX_PAGE_BYTES),
  });

  constructor(private readonly store: Store) {}

  segments(blob: StoredBlob): Promise<PlacedSegment[]> {
    return blob.layout === 'list' ? this.#lists.forceFetch(blob.id, { context: blob }) : readSegments(this.store, blob);
  }

  /** The bytes of a blob that needs no block index, if they are in the cache. */
  cached(blob: StoredBlob): Buffer | undefined {
    return this.#small.get(blob.id);
  }

  /** The same, wherever they are. Their hash is checked as they enter the cache. */
  small(blob: StoredBlob): Promise<Buffer> {
    return this.#small.forceFetch(blob.id, { context: blob });
  }

  indexPage(id: string, start: number): Promise<Buffer> {
    return this.#pages.forceFetch(`${id} ${start}`, { context: { id, start } });
  }

  /** Throws unless the blob's index has these checksums for the blocks from `position` on. */
  async requireIndexed({ id }: StoredBlob, position: number, checksums: Uint8Array): Promise<void> {
    for (let at = blocksIn(position) * CHECKSUM_BYTES, rest = checksums; rest.length > 0;) {
      const start = at - (at % INDEX_PAGE_BYTES);
      const page = await this.indexPage(id, start);
      const expected = page.subarray(at - start, at - start + rest.length);
      if (expected.length === 0 || !expected.equals(rest.subarray(0, expected.length))) {
        this.#pages.delete(`${id} ${start}`);
        throw damaged('a block does not match its index');
      }
      [at, rest] = [at + expected.length, rest.subarray(expected.length)];
    }
  }

  /** For a blob that has just matched its SHA-256: what was read of it earlier may have been damaged. */
  refresh({ id }: StoredBlob, blockIndex: Uint8Array): void {
    this.#lists.delete(id);
    for (let start = 0; start < blockIndex.length; start += INDEX_PAGE_BYTES)
      this.#pages.set(`${id} ${start}`, Buffer.from(blockIndex.subarray(start, start + INDEX_PAGE_BYTES)));
  }

  async #readAndVerify(blob: StoredBlob): Promise<Buffer> {
    const bytes = Buffer.allocUnsafeSlow(blob.size);
    const reader = this.store.read(await this.segments(blob));
    await reader.read(bytes, 0).finally(() => reader.close());
    // This takes at most 0.12 ms. Web Crypto's thread would need a copy of the bytes first.
    if (createHash('sha256').update(bytes).digest('hex') !== blob.sha256)
      throw damaged('they no longer have their SHA-256');
    return bytes;
  }
}
