import { LRUCache } from 'lru-cache';
import PQueue from 'p-queue';
import type { StoredBlob } from '../../shared/internal/call.js';
import { MiB } from '../../shared/limits.js';
import { INDEX_BLOCK_BYTES, startOfBlock } from '../../shared/node/store/block-index.js';
import type { BlobCache } from '../../shared/node/store/cache.js';
import { type PlacedSegment, segmentAt, sizeOf } from '../../shared/node/store/segments.js';
import type { Workers } from '../workers/workers.js';

const SPAN_BYTES = 8 * MiB;
const TRUSTED_MS = 60_000;
/** A minute of 10 GiB/s. */
const REMEMBERED_SPANS = 80_000;
const CHECKS_AT_ONCE = 8;

/** A run of whole blocks in one segment's file, which is checked as one. */
export interface Span {
  segment: PlacedSegment;
  start: number;
  end: number;
}

/** A span that has matched its index, in this version of its file. */
export interface Checked {
  version: string;
  /** When the last reading of all of it began. */
  readAt: number;
}

interface Check {
  blob: StoredBlob;
  span: Span;
}

/** None holds a block that lies across two segments. */
export function spanAt(segments: readonly PlacedSegment[], position: number): Span | undefined {
  const segment = segmentAt(segments, position);
  const [first, last] = [position - (position % SPAN_BYTES), segment.start + segment.size];
  const start = Math.max(first, startOfBlock(segment.start + INDEX_BLOCK_BYTES - 1));
  const end = Math.min(first + SPAN_BYTES, last === sizeOf(segments) ? last : startOfBlock(last));
  return start <= position && position < end ? { segment, start, end } : undefined;
}

export function* spansFrom(segments: readonly PlacedSegment[], start: number, end: number): Generator<Span> {
  for (let position = start; position < end;) {
    const span = spanAt(segments, position);
    if (span) yield span;
    position = span?.end ?? startOfBlock(position) + INDEX_BLOCK_BYTES;
  }
}

function keyOf({ segment, start }: Span): string {
  return `${segment.key} ${start}`;
}

/**
 * The spans that matched their block index within the last minute, each with the version of the file in which it did.
 * `sendfile` never shows us its bytes, so it sends only these. All downloads share them, and the checks under way.
 */
export class CheckedSpans {
  readonly #queue = new PQueue({ concurrency: CHECKS_AT_ONCE });
  readonly #checked = new LRUCache<string, Checked, Check>({
    maxSize: REMEMBERED_SPANS,
    sizeCalculation: () => 1,
    ttl: TRUSTED_MS,
    ignoreFetchAbort: true,
    fetchMethod: (_key, _stale, { context }) => this.#queue.add(() => this.#check(context)),
  });

  constructor(
    private readonly cache: BlobCache,
    private readonly workers: Workers,
  ) {}

  /** Without reading anything. */
  known(span: Span): Checked | undefined {
    return this.#checked.get(keyOf(span));
  }

  /** Throws if a block does not match. A file that has only just changed has no version yet. */
  check(blob: StoredBlob, span: Span): Promise<Checked | undefined> {
    return this.#checked.fetch(keyOf(span), { context: { blob, span } });
  }

  /** For a file that has changed. */
  forget(segments: readonly PlacedSegment[], segment: PlacedSegment): void {
    for (const span of spansFrom(segments, segment.start, segment.start + segment.size))
      this.#checked.delete(keyOf(span));
  }

  async #check({ blob, span: { segment, start, end } }: Check): Promise<Checked | undefined> {
    const firstKey = segmentAt(await this.cache.segments(blob), 0).key;
    const { checksums, version } = await this.workers.checksum({ firstKey, start, segment, length: end - start });
    await this.cache.requireIndexed(blob, start, checksums);
    return version === undefined ? undefined : { version, readAt: performance.now() };
  }
}
