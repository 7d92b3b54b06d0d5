// An artifact's bytes as they come over the link. None is given out before it has matched the main site's block index.
import { hash } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { byteOperations } from '../../shared/api/bytes.js';
import { NO_CREDENTIAL } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { siteBlocks } from '../../shared/internal/sites.js';
import { MAX_CHUNK_INDEX_BYTES } from '../../shared/limits.js';
import {
  blocksIn,
  CHECKSUM_BYTES,
  checksumsOf,
  INDEX_BLOCK_BYTES,
  INDEX_PAGE_BYTES,
  needsBlockIndex,
  startOfBlock,
} from '../../shared/node/store/block-index.js';
import { CLASS_HEADER } from '../../shared/traffic.js';
import type { ByteRange } from '../downloads/range.js';
import { type Link, type LinkUser, PREFETCH } from './link.js';
import { type Origin, originUnreachable, refusalIn } from './origin.js';

/** The head may wait for a slot, or for an index. */
const SILENCE_MS = { head: 45_000, body: 15_000 };
const RETRY_MS = { first: 100, longest: 3000 };
const PAGE_COVERS = (INDEX_PAGE_BYTES / CHECKSUM_BYTES) * INDEX_BLOCK_BYTES;

/** An artifact, and the content that it stands for. */
export interface Source {
  repository: string;
  id: string;
  sha256: string;
  size: number;
}

export interface RemoteParts {
  origin: Origin;
  downlink: Link;
}

export interface Fetcher {
  /** The site's key for a fill, and the client's own credential for what streams through. */
  credential: string;
  userOf: () => LinkUser;
  signal: AbortSignal;
  /** Waits until it may open a connection, and gives the function to call when that has closed. */
  takeTurn?: () => Promise<() => void>;
}

interface Page {
  firstKey: string;
  checksums: Buffer;
}

/** Whether the same request may succeed later. */
export function isPassing(error: unknown): error is SluiceError {
  return error instanceof SluiceError && [429, 503].includes(error.status) && error.reason !== 'site_refused';
}

export async function pauseAfter(failures: number, signal: AbortSignal): Promise<void> {
  await sleep(Math.min(RETRY_MS.first * 2 ** failures, RETRY_MS.longest), undefined, { signal }).catch(() => undefined);
}

/** The end of the block in which a range ends. A small blob is checked only as a whole. */
export function coveringBlocks({ start, end }: ByteRange, size: number): ByteRange {
  if (!needsBlockIndex(size)) return { start: 0, end: size };
  return { start: startOfBlock(start), end: Math.min(size, blocksIn(end) * INDEX_BLOCK_BYTES) };
}

/** Gives `length` bytes in whole blocks, of which the last may be short. It keeps no chunk, so their source may reuse them. */
export async function* inBlocks(
  chunks: AsyncIterable<Buffer>,
  length: number,
  blockBytes: number,
): AsyncGenerator<Buffer, void> {
  let [left, filled] = [length, 0];
  let block: Buffer | undefined;
  for await (const chunk of chunks) {
    for (let rest = chunk.subarray(0, left - filled); rest.length > 0;) {
      const whole = filled > 0 ? 0 : rest.length === left ? left : rest.length - (rest.length % blockBytes);
      if (whole > 0) {
        yield rest.subarray(0, whole);
        [rest, left] = [rest.subarray(whole), left - whole];
        continue;
      }
      block ??= Buffer.allocUnsafeSlow(Math.min(blockBytes, left));
      const wanted = Math.min(block.length, left);
      const copied = rest.copy(block, filled, 0, wanted - filled);
      [rest, filled] = [rest.subarray(copied), filled + copied];
      if (filled < wanted) break;
      yield block.subarray(0, filled);
      [left, filled] = [left - filled, 0];
    }
  }
}

export class RemoteBlob {
  #page: { number: number; reading: Promise<Page> } | undefined;

  constructor(
    private readonly parts: RemoteParts,
    private readonly source: Source,
    private readonly fetcher: Fetcher,
  ) {}

  /** The bytes of rising ranges, one after another, and not yet checked. */
  readonly ranges = (ranges: readonly ByteRange[]): AsyncGenerator<Buffer, void> =>
    this.#get(
      byteOperations.downloadRanges.path,
      `?bytes=${ranges.map(({ start, end }) => `${start}-${end - 1}`).join('_')}`,
    );

  /** Gives nothing if the main site has none. */
  async chunkIndex(): Promise<Buffer | undefined> {
    const pieces: Buffer[] = [];
    let size = 0;
    try {
      for await (const piece of this.#get(byteOperations.downloadChunkIndex.path)) {
        if ((size += piece.length) > MAX_CHUNK_INDEX_BYTES) return undefined;
        pieces.push(piece);
      }
      return Buffer.concat(pieces);
    } catch (error) {
      if (error instanceof SluiceError && error.reason === 'no_chunk_index') return undefined;
      throw error;
    }
  }

  /** Gives a range of whole blocks, some at a time, each good until the next. `unchecked` has that range's bytes. */
  async *blocks(
    range: ByteRange,
    unchecked: AsyncIterable<Buffer> = this.ranges([range]),
  ): AsyncGenerator<Buffer, void> {
    const isIndexed = needsBlockIndex(this.source.size);
    // It comes while the first bytes do.
    if (isIndexed) this.#pageAt(range.start).catch(() => undefined);
    let position = range.start;
    for await (const blocks of inBlocks(unchecked, range.end - range.start, isIndexed ? INDEX_BLOCK_BYTES : Infinity)) {
      if (!(isIndexed ? await this.#matchIndex(position, blocks) : hash('sha256', blocks) === this.source.sha256))
        throw new SluiceError('origin_unreachable', 'The link to the main site gave wrong bytes. Try again shortly.');
      yield blocks;
      position += blocks.length;
    }
    if (position < range.end) throw originUnreachable();
  }

  async #matchIndex(start: number, blocks: Buffer): Promise<boolean> {
    for (let position = start, rest = blocks; rest.length > 0;) {
      const { firstKey, checksums } = await this.#pageAt(position);
      const inPage = rest.subarray(0, PAGE_COVERS - (position % PAGE_COVERS));
      const [found, at] = [checksumsOf(firstKey, position, inPage), blocksIn(position % PAGE_COVERS) * CHECKSUM_BYTES];
      if (!found.equals(checksums.subarray(at, at + found.length))) return false;
      [position, rest] = [position + inPage.length, rest.subarray(inPage.length)];
    }
    return true;
  }

  #pageAt(position: number): Promise<Page> {
    const [{ origin }, { repository, id }] = [this.parts, this.source];
    const page = Math.floor(position / PAGE_COVERS);
    if (this.#page?.number !== page) {
      const ask = (credential: string): Promise<{ firstKey: string; checksums: string }> =>
        origin.call(siteBlocks, { credential, repository, selector: { by: 'id', id }, page }, SILENCE_MS.head);
      // A token's end cuts no running download.
      const reading = ask(this.fetcher.credential).catch((error: unknown) => {
        if (error instanceof SluiceError && error.reason === 'token_expired') return ask(origin.key);
        throw error;
      });
      this.#page = {
        number: page,
        reading: reading.then(({ firstKey, checksums }) => ({ firstKey, checksums: Buffer.from(checksums, 'base64') })),
      };
    }
    return this.#page.reading;
  }

  async *#get(route: string, query = ''): AsyncGenerator<Buffer, void> {
    const { parts, source } = this;
    const { credential, userOf, signal, takeTurn } = this.fetcher;
    const endTurn = await takeTurn?.();
    try {
      const answer = await parts.origin.request({
        method: 'GET',
        path: route.replace('{repository}', source.repository).replace('{id}', source.id) + query,
        headers: {
          authorization: credential === NO_CREDENTIAL ? undefined : `Bearer ${credential}`,
          [CLASS_HEADER]: userOf() === PREFETCH ? 'background' : undefined,
        },
        headersTimeout: SILENCE_MS.head,
        bodyTimeout: SILENCE_MS.body,
        signal,
      });
      if (answer.statusCode !== 200) throw await refusalIn(answer);
      // With a client's own credential, that client's limits at the main site may be what keeps it waiting.
      yield* parts.downlink.carry(answer.body, userOf, credential === parts.origin.key);
    } catch (error) {
      throw error instanceof SluiceError ? error : originUnreachable(error);
    } finally {
      endTurn?.();
    }
  }
}
