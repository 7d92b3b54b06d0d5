import { KiB, MiB, STALLED_READER_MS } from '../../shared/limits.js';
import type { BlockPool } from '../buffers.js';
import type { Exchange } from '../http/exchange.js';
import type { BlobReader } from '../store/blob-reader.js';
import type { ByteRange } from './range.js';

const SMALL_BUFFER_BYTES = 64 * KiB;
/** A stream borrows blocks once this much has gone out with no slow write: more than a socket's buffer swallows. */
const FAST_AFTER_BYTES = 4 * MiB;
const SLOW_WRITE_MS = 100;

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
    const block = quickBytes >= FAST_AFTER_BYTES ? blocks.borrow() : undefined;
    const bytes = (block ?? small).subarray(0, end - position);
    try {
      await reader.read(bytes, position);
    } catch (error) {
      if (block) blocks.giveBack(block);
      throw error;
    }
    if (position === start) begin();
    position += bytes.length;
    await sending;
    sending = pass(bytes, block);
    if (!block) await sending;
  }
  await sending;
  exchange.res.end();
}
