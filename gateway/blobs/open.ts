import { damaged, isDamage, SluiceError } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { KiB, MiB } from '../../shared/limits.js';
import { checksumsOf, INDEX_BLOCK_BYTES, needsBlockIndex, startOfBlock } from '../../shared/node/store/block-index.js';
import type { BlobCache } from '../../shared/node/store/cache.js';
import { type PlacedSegment, segmentAt } from '../../shared/node/store/segments.js';
import type { BlobReader, Extent, Store } from '../../shared/node/store/store.js';
import { type Checked, type CheckedSpans, type Span, spanAt, spansFrom } from './spans.js';
import type { Verifier } from './verifier.js';

const AHEAD_BYTES = 16 * MiB;
/** A range makes the gateway read a span only if it wants this share of it. */
const WANTED_SHARE = 1 / 4;
/** What goes through the response between calls of `sendfile`. */
const PIECE_BYTES = KiB;
/** Bytes that were read so lately are taken to be in the page cache. */
const RECENT_MS = 5000;

export interface ReaderParts {
  store: Store;
  cache: BlobCache;
  spans: CheckedSpans;
  verifier: Pick<Verifier, 'recheck'>;
}

export interface OpenOptions {
  /** In whose turn the whole blob is hashed, should a check fail. */
  principalId: number;
  /** Where the caller will stop reading. */
  end?: number;
  /** Waits for that hashing, which may take minutes. A caller that gives up rejects, and the hashing goes on. */
  waitFor?: (recheck: Promise<void>) => Promise<void>;
}

/** A sender's question for bytes that have been checked in their file. */
export interface Look {
  position: number;
  /** Whether to check them now, if nobody has. */
  mayCheck: boolean;
  /** Whether the sender goes through them without long waits. */
  isPrompt: boolean;
}

/** A stored blob that gives no byte unchecked. Calls must not overlap. */
export interface CheckedBlob {
  /** Bytes from `position` on, as a part of `buffer`, which holds a whole number of blocks. */
  read(buffer: Buffer, position: number): Promise<Buffer>;
  /** Of a small blob: all its bytes. They are the cache's, so whoever must wait should `read` instead. */
  whole?(): Promise<Buffer> | Buffer;
  /** Of a large blob: where checked bytes lie in a file. */
  extentAt?(look: Look): Promise<Extent | undefined>;
  /** A copy of the first few of such bytes. */
  pieceAt?(look: Look): Promise<Buffer | undefined>;
  /** Whether a reader may let go of bytes and read them again, at little cost. */
  readonly isCheapToReread: boolean;
  /** It opens again at the next call. */
  close?(): Promise<void>;
}

interface OpenSegments {
  segments: readonly PlacedSegment[];
  reader: BlobReader;
}

function changedWhileSent(): SluiceError {
  return damaged('a file in the store changed while it was sent');
}

/** Tries `read` again if the blob turns out to be sound. `recheck` throws if it is not. */
async function withRecheck<Value>(read: () => Promise<Value>, recheck: () => Promise<void>): Promise<Value> {
  try {
    return await read();
  } catch (error) {
    if (!isDamage(error)) throw error;
  }
  await recheck();
  return read().catch((cause: unknown) => {
    if (!isDamage(cause)) throw cause;
    const message = 'The store gives other bytes from one reading to the next. An admin must check it.';
    throw new SluiceError('store_failed', message, { cause });
  });
}

/** A blob that is small enough to be checked whole, by its SHA-256, as it enters the cache. */
class CachedBlob implements CheckedBlob {
  readonly isCheapToReread = true;

  constructor(
    private readonly cache: BlobCache,
    private readonly blob: StoredBlob,
    private readonly end: number,
    private readonly recheck: () => Promise<void>,
  ) {}

  whole(): Promise<Buffer> | Buffer {
    const { cache, blob } = this;
    return cache.cached(blob) ?? withRecheck(() => cache.small(blob), this.recheck);
  }

  async read(buffer: Buffer, position: number): Promise<Buffer> {
    return buffer.subarray(0, (await this.whole()).copy(buffer, 0, position, this.end));
  }
}

/** A blob whose blocks are checked against its block index as they are read. */
class IndexedBlob implements CheckedBlob {
  #open: OpenSegments | undefined;
  /** The files that `sendfile` has sent from. The kernel queues their own pages, so a change also reaches bytes that have "left". */
  readonly #sentVersions = new Map<PlacedSegment, string>();
  /** Up to here the file's version proves nothing, and asking again would only repeat the check. */
  #unprovenUntil = 0;
  #checkedAheadOf = 0;
  /** The span that it is reading from the start. Only when it has got to the end does that span count as read. */
  #passing: { checked: Checked; end: number; since: number } | undefined;

  constructor(
    private readonly parts: ReaderParts,
    private readonly blob: StoredBlob,
    private readonly end: number,
    private readonly recheck: () => Promise<void>,
  ) {}

  get isCheapToReread(): boolean {
    return this.parts.store.location.address.kind !== 's3';
  }

  read(buffer: Buffer, position: number): Promise<Buffer> {
    return this.#attempt(async ({ segments, reader }) => {
      const start = startOfBlock(position);
      const limit = Math.min(startOfBlock(this.end + INDEX_BLOCK_BYTES - 1), this.blob.size);
      const bytes = buffer.subarray(0, limit - start);
      if (start + bytes.length === limit) await this.#confirmSent(reader);
      await reader.read(bytes, start, limit);
      // A MiB takes 0.12 ms here. Handing it to a thread cost a download over HTTPS a third of its speed.
      const checksums = checksumsOf(segmentAt(segments, 0).key, start, bytes);
      await this.parts.cache.requireIndexed(this.blob, start, checksums);
      return bytes.subarray(position - start, this.end - start);
    });
  }

  /** The last bytes are left to `pieceAt`, so that no response ends before its files are known to have stayed the same. */
  async extentAt(look: Look): Promise<Extent | undefined> {
    const most = this.end - PIECE_BYTES - look.position;
    if (most <= 0) return undefined;
    return this.#attempt(async (open) => {
      const found = await this.#trusted(open, look);
      return found && { ...found.extent, length: Math.min(found.extent.length, most) };
    });
  }

  pieceAt(look: Look): Promise<Buffer | undefined> {
    return this.#attempt(async (open) => {
      const { piece } = (await this.#trusted(open, look, Math.min(PIECE_BYTES, this.end - look.position))) ?? {};
      const isLast = piece?.length === this.end - look.position;
      if (isLast && this.#sentVersions.size > 1) await this.#confirmSent(open.reader);
      return piece;
    });
  }

  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.reader.close();
  }

  #attempt<Value>(step: (open: OpenSegments) => Promise<Value>): Promise<Value> {
    return withRecheck(
      async () => step((this.#open ??= await this.#openSegments())),
      async () => {
        this.#sentVersions.clear();
        await this.close();
        await this.recheck();
      },
    );
  }

  async #openSegments(): Promise<OpenSegments> {
    const segments = await this.parts.cache.segments(this.blob);
    return { segments, reader: this.parts.store.read(segments) };
  }

  async #confirmSent(reader: BlobReader): Promise<void> {
    for (const [segment, version] of this.#sentVersions)
      if ((await reader.extentAt?.(segment.start))?.version !== version) throw changedWhileSent();
  }

  /** The rest of a checked span, if its file is still the same. A piece of it is read before that look at the file. */
  async #trusted(
    { segments, reader }: OpenSegments,
    { position, mayCheck, isPrompt }: Look,
    pieceBytes = 0,
  ): Promise<{ extent: Extent; piece: Buffer | undefined } | undefined> {
    const passing = this.#passing;
    if (passing && position >= passing.end - PIECE_BYTES) {
      passing.checked.readAt = Math.max(passing.checked.readAt, passing.since);
      this.#passing = undefined;
    }
    const span = position < this.#unprovenUntil ? undefined : spanAt(segments, position);
    if (!span || !reader.extentAt) return undefined;
    let checked = this.parts.spans.known(span);
    const isLastSpan = span.end >= this.end;
    if (mayCheck && (!checked || (!isLastSpan && this.#checkedAheadOf !== span.end)))
      checked = await this.#checkAhead(segments, span, position);
    if (!checked) {
      if (mayCheck) this.#unprovenUntil = span.end;
      return undefined;
    }

    const now = performance.now();
    const isRecent = isPrompt && now - checked.readAt < RECENT_MS;
    if (position === span.start) this.#passing = { checked, end: span.end, since: now };
    const piece = pieceBytes > 0 ? Buffer.allocUnsafe(Math.min(pieceBytes, span.end - position)) : undefined;
    const extent = await reader.extentAt(position, isRecent, piece);
    if ((this.#sentVersions.get(span.segment) ?? extent.version) !== extent.version) throw changedWhileSent();
    if (extent.version !== checked.version) {
      this.parts.spans.forget(segments, span.segment);
      this.#unprovenUntil = span.end;
      // Another file may have taken its name.
      await this.close();
      return undefined;
    }
    this.#sentVersions.set(span.segment, checked.version);
    extent.length = span.end - position;
    return { extent, piece };
  }

  #checkAhead(segments: readonly PlacedSegment[], span: Span, position: number): Promise<Checked | undefined> {
    const { spans } = this.parts;
    const check = (each: Span): Promise<Checked | undefined> =>
      Math.min(each.end, this.end) - Math.max(each.start, position) >= WANTED_SHARE * (each.end - each.start)
        ? spans.check(this.blob, each)
        : Promise.resolve(spans.known(each));
    this.#checkedAheadOf = span.end;
    const checked = check(span);
    // The download meets a failure again when it gets there.
    for (const next of spansFrom(segments, span.end, Math.min(span.end + AHEAD_BYTES, this.end)))
      check(next).catch(() => undefined);
    return checked;
  }
}

/** Opens a stored blob for reading. Nothing is read yet, so damage shows at the first call that meets it. */
export function openBlob(
  parts: ReaderParts,
  blob: StoredBlob,
  { principalId, end = blob.size, waitFor }: OpenOptions,
): CheckedBlob {
  const recheck = (): Promise<void> => {
    const running = parts.verifier.recheck(blob, principalId);
    return waitFor ? waitFor(running) : running;
  };
  return needsBlockIndex(blob.size)
    ? new IndexedBlob(parts, blob, end, recheck)
    : new CachedBlob(parts.cache, blob, end, recheck);
}
