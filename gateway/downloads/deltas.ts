// The two requests of a delta: for an artifact's chunk index, and for the ranges that the client's older copy lacks.
import { SluiceError } from '../../shared/errors.js';
import { UnusableIndex } from '../../shared/node/store/paged-sidecar.js';
import type { CheckedBlob } from '../blobs/open.js';
import type { Exchange } from '../http/exchange.js';
import { bodyHeaders } from './headers.js';
import { type ByteRange, outsideFile } from './range.js';
import { type ById, type DownloadParts, locate, openLocated, sendBody } from './serve.js';

export async function downloadChunkIndex(
  gateway: DownloadParts,
  exchange: Exchange,
  { repository, id }: ById,
): Promise<void> {
  const located = await locate(gateway, exchange, repository, { by: 'id', id });
  const { blob, pass } = located;
  const index = await gateway.indexes.openChunkIndex(blob, pass.principalId);
  const size = index.length;
  if (size === 0)
    throw new SluiceError('no_chunk_index', 'This artifact is empty or has too many chunks. Download the whole file.');

  async function read(buffer: Buffer, position: number): Promise<Buffer> {
    try {
      return buffer.subarray(0, (await index.bytesFrom(position)).copy(buffer));
    } catch (error) {
      if (!(error instanceof UnusableIndex)) throw error;
      await gateway.indexes.buildChunkIndex(blob, pass.principalId);
      throw new SluiceError('index_pending', 'The chunk index was damaged, and has been built again. Ask again.');
    }
  }
  const begin = (): void => exchange.writeHead(200, bodyHeaders(size));
  const source = { read, isCheapToReread: false };
  return sendBody(gateway, exchange, located, { source, range: { start: 0, end: size }, size, begin });
}

/** Ranges of a blob, as if they lay together. Reading never goes back to an earlier range. */
class JoinedRanges implements CheckedBlob {
  readonly isCheapToReread = false;
  #index = 0;
  /** The bytes of the ranges before that one. */
  #before = 0;
  #open: CheckedBlob | undefined;

  /** Each range is opened by itself, so that a store which reads ahead stops at its end. */
  constructor(
    private readonly ranges: readonly ByteRange[],
    private readonly open: (end: number) => CheckedBlob,
  ) {}

  async read(buffer: Buffer, position: number): Promise<Buffer> {
    for (let range; (range = this.ranges[this.#index]); this.#index++) {
      const at = range.start + position - this.#before;
      if (at < range.end) return (this.#open ??= this.open(range.end)).read(buffer, at);
      await this.close();
      this.#before += range.end - range.start;
    }
    throw new RangeError(`The ranges have no byte ${position}`);
  }

  async close(): Promise<void> {
    const open = this.#open;
    this.#open = undefined;
    await open?.close?.();
  }
}

export async function downloadRanges(
  gateway: DownloadParts,
  exchange: Exchange,
  { repository, id }: ById,
  { bytes: ranges }: { bytes: readonly ByteRange[] },
): Promise<void> {
  const located = await locate(gateway, exchange, repository, { by: 'id', id });
  const { size } = located.blob;
  const last = ranges.at(-1);
  if (!last || last.end > size) throw outsideFile(size);
  const length = ranges.reduce((sum, { start, end }) => sum + end - start, 0);
  const open = (end: number): CheckedBlob => openLocated(gateway, exchange, located, end);
  const bytes =
    ranges.length === 1
      ? { source: open(last.end), range: last }
      : { source: new JoinedRanges(ranges, open), range: { start: 0, end: length } };
  const begin = (): void => exchange.writeHead(200, bodyHeaders(length));
  return sendBody(gateway, exchange, located, { ...bytes, size, begin, completes: last.end === size });
}
