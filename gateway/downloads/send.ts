import { KiB, MiB, STALLED_READER_MS } from '../../shared/limits.js';
import { BLOCK_BYTES, type BlockPool } from '../buffers.js';
import type { Exchange } from '../http/exchange.js';
import type { BlobReader } from '../store/blob-reader.js';
import type { Stream } from '../streams/stream.js';
import type { ByteRange } from './range.js';

const SMALL_BUFFER_BYTES = 64 * KiB;
/** A stream borrows blocks once this much has gone out with no slow write: more than a socket's buffer swallows. */
const FAST_AFTER_BYTES = 4 * MiB;
const SLOW_WRITE_MS = 100;
/** A block is filled only with this many blocks' allowance in sight, so that other streams seldom take it first. */
const BLOCKS_AHEAD = 2;
/** A reader that stops in the middle of a block keeps it, and enough of them could keep all. */
const BLOCKS_LEFT_FOR_UPLOADS = 16;

function endsQuickly(writing: Promise<void>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, SLOW_WRITE_MS, false);
    void writing.then(() => {
      clearTimeout(timer);
      resolve(true);
    });
  });
}

/** Resolves once the socket has let go of the bytes, because it took them or because it closed. */
function write({ res }: Exchange, bytes: Buffer): Promise<boolean> {
  return new Promise((resolve) => {
    const onClose = (): void => resolve(false);
    res.once('close', onClose).write(bytes, (error) => {
      res.off('close', onClose);
      resolve(!error);
    });
  });
}

/**
 * Sends a range of a blob as the response's body. `begin` writes the head, and runs only once the first bytes are in
 * hand and allowed. A fast stream reads into one block while the other goes out. One that is slow, or that waits for
 * its allowance, reuses a small buffer of its own.
 */
export async function send(
  { exchange, flow }: Stream,
  reader: Pick<BlobReader, 'read'>,
  { start, end }: ByteRange,
  blocks: BlockPool,
  begin: () => void,
): Promise<void> {
  const small = Buffer.allocUnsafeSlow(Math.min(SMALL_BUFFER_BYTES, end - start));
  let position = start;
  let quickBytes = 0;
  let sending: Promise<void> | undefined;

  async function pass(bytes: Buffer): Promise<void> {
    const startedAt = performance.now();
    if (!exchange.gone && (await write(exchange, bytes))) exchange.sent += bytes.length;
    quickBytes = performance.now() - startedAt < SLOW_WRITE_MS ? quickBytes + bytes.length : 0;
  }

  async function sendSmall(): Promise<void> {
    let bytes = small.subarray(0, end - position);
    await reader.read(bytes, position);
    await sending;
    while (bytes.length > 0 && !exchange.gone) {
      const allowed = await flow.take(bytes.length);
      if (position === start) begin();
      position += allowed;
      await pass(bytes.subarray(0, allowed));
      bytes = bytes.subarray(allowed);
    }
  }

  /** A block waits neither for a slow reader nor for allowance: what was read ahead is then read again later. */
  async function sendBlock(block: Buffer): Promise<void> {
    const bytes = block.subarray(0, end - position);
    let isGoing = false;
    try {
      await reader.read(bytes, position);
      isGoing = (!sending || (await endsQuickly(sending))) && flow.takeNow(bytes.length);
    } finally {
      if (!isGoing) blocks.giveBack(block);
    }
    if (!isGoing) return sending;
    position += bytes.length;
    sending = pass(bytes).then(() => blocks.giveBack(block));
  }

  // Node counts a write that is partly taken as activity, so only a reader that takes nothing times out.
  exchange.res.setTimeout(STALLED_READER_MS, () => {
    if (!flow.isWaiting) exchange.res.destroy();
  });
  while (position < end && !exchange.gone) {
    const isFast = quickBytes >= FAST_AFTER_BYTES && flow.allows(BLOCKS_AHEAD * BLOCK_BYTES);
    const block = isFast ? blocks.borrow(BLOCKS_LEFT_FOR_UPLOADS) : undefined;
    await (block ? sendBlock(block) : sendSmall());
  }
  await sending;
  exchange.res.end();
}

/** The same for a blob in the cache. A stream that must wait copies as it goes, and so keeps no evicted blob alive. */
export async function sendCached(
  stream: Stream,
  cached: () => Promise<Buffer> | Buffer,
  range: ByteRange,
  blocks: BlockPool,
  begin: () => void,
): Promise<void> {
  const bytes = (await cached()).subarray(range.start, range.end);
  if (!stream.flow.takeNow(bytes.length)) {
    const read = async (target: Uint8Array, position: number): Promise<void> => {
      (await cached()).copy(target, 0, position);
    };
    return send(stream, { read }, range, blocks, begin);
  }
  begin();
  stream.exchange.res.end(bytes);
  stream.exchange.sent = bytes.length;
}
