import { KiB, MiB, STALLED_READER_MS } from '../../shared/limits.js';
import type { BlockPool } from '../buffers.js';
import type { Exchange } from '../http/exchange.js';
import type { BlobReader } from '../store/blob-reader.js';
import type { ByteRange } from './range.js';

const SMALL_BUFFER_BYTES = 64 * KiB;
/** A stream borrows blocks once this much has gone out with no slow write: more than a socket's buffer swallows. */
const FAST_AFTER_BYTES = 4 * MiB;
const SLOW_WRITE_MS = 100;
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
 * hand. A fast stream reads into one block while the other goes out; a slow one reuses a small buffer of its own.
 */
export async function send(
  exchange: Exchange,
  reader: BlobReader,
  { start, end }: ByteRange,
  blocks: BlockPool,
  begin: () => void,
): Promise<void> {
  const small = Buffer.allocUnsafeSlow(Math.min(SMALL_BUFFER_BYTES, end - start));
  let quickBytes = 0;
  let sending: Promise<void> | undefined;

  async function pass(bytes: Buffer, block: Buffer | undefined): Promise<void> {
    const startedAt = performance.now();
    if (!exchange.gone && (await write(exchange, bytes))) exchange.sent += bytes.length;
    quickBytes = performance.now() - startedAt < SLOW_WRITE_MS ? quickBytes + bytes.length : 0;
    if (block) blocks.giveBack(block);
  }

  // Node counts a write that is partly taken as activity, so only a reader that takes nothing times out.
  exchange.res.setTimeout(STALLED_READER_MS, () => exchange.res.destroy());
  for (let position = start; position < end && !exchange.gone;) {
    const block = quickBytes >= FAST_AFTER_BYTES ? blocks.borrow(BLOCKS_LEFT_FOR_UPLOADS) : undefined;
    const bytes = (block ?? small).subarray(0, end - position);
    try {
      await reader.read(bytes, position);
    } catch (error) {
      if (block) blocks.giveBack(block);
      throw error;
    }
    if (position === start) begin();
    if (block && sending && !(await endsQuickly(sending))) {
      // What was read ahead is read again later, so that no block waits on a slow reader.
      blocks.giveBack(block);
      await sending;
      continue;
    }
    position += bytes.length;
    await sending;
    sending = pass(bytes, block);
    if (!block) await sending;
  }
  await sending;
  exchange.res.end();
}
