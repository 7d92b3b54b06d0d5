// One download at a site. Its bytes come from the cache, from a fill as they arrive, or through the link with no copy
// kept. It moves from one to another as things change, and all three give only checked bytes.
import { damaged, isDamage, SluiceError } from '../../shared/errors.js';
import type { Located } from '../../shared/internal/lookup.js';
import type { Logger } from '../../shared/node/log.js';
import { type CheckedBlob, type Look, openBlob, type OpenOptions, type ReaderParts } from '../blobs/open.js';
import type { ByteRange } from '../downloads/range.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { blobOf, type Cache, type Entry, type Facts } from './cache.js';
import { CacheFailure, type Fill } from './fill.js';
import { factsOf, type Fills } from './fills.js';
import type { LinkUser } from './link.js';
import type { Reader } from './readers.js';
import { RemoteBlob, type RemoteParts } from './remote-blob.js';
import type { Standing } from './standing.js';
import { StreamedBlob } from './streamed-blob.js';

/** A client that has nothing yet is better off with an error than with a long wait. */
const FIRST_PATIENCE_MS = 3000;
/** How long it waits for a fill that works, but has not got to it. */
const FIRST_WAIT_MS = 30_000;
/** How often a download goes back to the cache after a failure there. Then it streams through. */
const MAX_REOPENINGS = 2;

export interface ContentParts extends RemoteParts {
  blobs: Cache;
  fills: Fills;
  reading: Omit<ReaderParts, 'verifier'>;
  standing: Standing;
  log: Logger;
}

type Wait = NonNullable<OpenOptions['waitFor']>;

function isCacheFault(error: unknown): boolean {
  return isDamage(error) || (error instanceof SluiceError && error.reason === 'store_unavailable');
}

export class SiteDownload implements Reader {
  readonly source: Facts;
  readonly user: LinkUser;
  /** Whether it needs no fetch of its own. Known once it has begun to read. */
  isHit: boolean | undefined;
  /** Undefined until it has chosen, and null once it streams through. */
  #entry: Entry | null | undefined;
  #fill: Fill | undefined;
  #reopenings = 0;
  /** Of the file from which the kernel was told to send. */
  #sentVersion: string | undefined;
  #hasEnded = false;

  constructor(
    private readonly parts: ContentParts,
    private readonly exchange: Exchange,
    { artifact, pass }: Located,
  ) {
    this.source = factsOf(artifact);
    this.user = parts.standing.linkUserOf(pass);
    if (artifact.status === 'quarantined' || !parts.standing.reads(artifact.repository)) this.#entry = null;
  }

  /** Holds the content's entry if that is whole. */
  get whole(): Entry | undefined {
    const found = this.#entry === undefined ? this.parts.blobs.peek(this.source.sha256) : this.#entry;
    if (!found?.isWhole) return undefined;
    this.isHit ??= true;
    return (this.#entry ??= this.parts.blobs.take(found));
  }

  /** Holds the content's entry, and has it filled. */
  enter(damagedCopy?: Entry): { entry: Entry; fill: Fill | undefined } | undefined {
    const { blobs, fills } = this.parts;
    if (this.#entry === undefined) {
      const known = blobs.peek(this.source.sha256);
      this.isHit ??= known !== undefined && (known.isWhole || fills.of(known) !== undefined);
      const entry = fills.open(this.source, this.user, damagedCopy);
      this.#entry = entry ? blobs.take(entry) : null;
      this.#fill = entry && fills.of(entry);
      this.#fill?.join(this);
    }
    this.isHit ??= false;
    return this.#entry ? { entry: this.#entry, fill: this.#fill } : undefined;
  }

  end(): void {
    this.#hasEnded = true;
    this.#leave();
    this.#entry = null;
  }

  readonly open = (
    _: unknown,
    { principalId, end = this.source.size, waitFor = (work) => work }: OpenOptions,
  ): CheckedBlob => {
    const verifier = { recheck: () => Promise.reject(damaged("the site's copy does not match its index")) };
    // It goes at its client's pace, so it takes that client's slot at the main site, and none that a fill needs.
    const { credential } = this.exchange;
    const connect = (signal: AbortSignal): RemoteBlob =>
      new RemoteBlob(this.parts, this.source, { credential, userOf: () => this.user, signal });
    const through = new StreamedBlob(connect, { size: this.source.size, end }, waitFor, () => this.#patienceMs);
    let cached: { entry: Entry; blob: CheckedBlob } | undefined;

    /** Gives nothing unless the entry is whole and sound. */
    const fromCache = async <Value>(
      read: (blob: CheckedBlob) => Promise<Value> | undefined,
    ): Promise<Value | undefined> => {
      const entry = this.whole;
      if (!entry) return undefined;
      if (cached?.entry !== entry)
        cached = { entry, blob: openBlob({ ...this.parts.reading, verifier }, blobOf(entry), { principalId, end }) };
      try {
        return await read(cached.blob);
      } catch (error) {
        if (!isCacheFault(error)) throw error;
        await cached.blob.close?.();
        await this.#replace(entry);
        return undefined;
      }
    };
    const read = async (buffer: Buffer, start: number): Promise<Buffer> => {
      for (;;) {
        const held = this.enter();
        if (!held) return through.read(buffer, start);
        const bytes = await (held.fill && !held.entry.isWhole
          ? this.#fromFill(held.fill, buffer, { start, end }, waitFor)
          : fromCache((blob) => blob.read(buffer, start)));
        if (bytes) return bytes;
      }
    };
    const extentAt = async (look: Look): ReturnType<NonNullable<CheckedBlob['extentAt']>> => {
      const extent = await fromCache((blob) => blob.extentAt?.(look));
      this.#sentVersion ??= extent?.version;
      return extent;
    };
    const isWhole = (): boolean => this.#entry?.isWhole === true;
    return {
      read,
      extentAt,
      pieceAt: (look) => fromCache((blob) => blob.pieceAt?.(look)),
      get isCheapToReread() {
        return isWhole();
      },
      async close() {
        through.close();
        await cached?.blob.close?.();
      },
    };
  };

  #leave(): void {
    this.#fill?.leave(this);
    if (this.#entry) this.parts.blobs.release(this.#entry);
    [this.#entry, this.#fill] = [undefined, undefined];
  }

  /** Lets go of its entry, and takes the one that has the content now. */
  #reopen(damagedCopy?: Entry): void {
    const { blobs } = this.parts;
    if (this.#hasEnded) throw new ClientGone();
    if (damagedCopy) blobs.take(damagedCopy);
    this.#leave();
    if (++this.#reopenings > MAX_REOPENINGS) this.#entry = null;
    this.enter(damagedCopy);
    if (damagedCopy) blobs.release(damagedCopy);
  }

  /** The kernel queues a file's own pages, so a response is cut if its file has changed since it began to send from it. */
  async #replace(entry: Entry): Promise<void> {
    const { blobs, log } = this.parts;
    if (!entry.isDropped)
      log.warn({ artifactId: this.source.id }, 'a cached file is damaged or gone, and is fetched again');
    blobs.drop(entry);
    const reader = blobs.store.read([{ key: entry.key, size: entry.size, start: 0 }]);
    const extent = await reader.extentAt?.(0).catch(() => undefined);
    await reader.close();
    const hasChanged = this.#sentVersion !== undefined && this.#sentVersion !== extent?.version;
    this.#sentVersion = undefined;
    this.#reopen(extent && entry);
    if (hasChanged) throw damaged("the site's copy changed while it was sent");
  }

  get #patienceMs(): number {
    return this.exchange.res.headersSent ? this.parts.standing.outageGraceMs : FIRST_PATIENCE_MS;
  }

  async #fromFill(fill: Fill, buffer: Buffer, range: ByteRange, wait: Wait): Promise<Buffer | undefined> {
    try {
      const bytes = await fill.read(buffer, range);
      if (bytes) return bytes;
      const { outage } = this.parts.standing;
      const trouble = fill.trouble ?? (outage && { error: outage, since: fill.movedAt });
      if (trouble && performance.now() - Math.max(trouble.since, this.exchange.startedAt) > this.#patienceMs)
        throw trouble.error;
      if (!this.exchange.res.headersSent && performance.now() - this.exchange.startedAt > FIRST_WAIT_MS)
        throw new SluiceError('overloaded', 'This file waits for the link to the main site. Try again shortly.');
      await wait(fill.waitFor(this, range));
    } catch (error) {
      // That may concern the site's key, or another artifact with these bytes, and not this client.
      const wasRefused = fill.hasEnded && error instanceof SluiceError && error.status < 500;
      if (!(error instanceof CacheFailure) && !wasRefused) throw error;
      await fill.done.catch(() => undefined);
      this.#reopen();
    }
    return undefined;
  }
}
