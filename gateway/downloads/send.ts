import { setImmediate as nextTurn } from 'node:timers/promises';
import { KiB, MiB, STALLED_READER_MS } from '../../shared/limits.js';
import { INDEX_BLOCK_BYTES } from '../../shared/node/store/block-index.js';
import type { Extent } from '../../shared/node/store/store.js';
import type { CheckedBlob } from '../blobs/open.js';
import type { Exchange } from '../http/exchange.js';
import type { SocketQueues } from '../streams/socket-queues.js';
import type { Stream } from '../streams/stream.js';
import { type BlockBuffers, type BufferPool, LARGE_BUFFER_BYTES } from '../workers/buffers.js';
import type { ByteRange } from './range.js';
import { ReaderSpeed, SLOW_WRITE_MS } from './reader-speed.js';
import { isPlain, type Sendfile } from './sendfile.js';

const SENDFILE_BYTES = 4 * MiB;
/** A large buffer is filled only with this many buffers' allowance in sight, so that other streams seldom take it first. */
const BUFFERS_AHEAD = 2;
/** A reader that stops in the middle of a large buffer keeps it, and enough of them could keep all. */
const BUFFERS_LEFT_FOR_UPLOADS = 16;
/** All that a stream holds while it waits in a crowd. With a block each, 10,000 slow readers would hold 625 MiB. */
const SLICE_BYTES = 8 * KiB;

function endsQuickly(writing: Promise<void>): Promise<boolean> {
  return new Promise((resolve) => {
    const timer = setTimeout(resolve, SLOW_WRITE_MS, false);
    const onEnd = (): void => {
      clearTimeout(timer);
      resolve(true);
    };
    writing.then(onEnd, onEnd);
  });
}

/** Resolves once the socket has let go of the bytes, because it took them or because it closed. */
function write({ res }: Exchange, bytes: Buffer): Promise<boolean> {
  return new Promise((resolve) => {
    const onClose = (): void => resolve(false);
    res.on('close', onClose).write(bytes, (error) => {
      res.off('close', onClose);
      resolve(!error);
    });
  });
}

/** What a gateway sends with. It has no `sendfile` where the system offers none. */
export interface SendTools {
  buffers: BufferPool;
  blockBuffers: BlockBuffers;
  queues: SocketQueues;
  sendfile: Sendfile | undefined;
}

/** One response's body on its way. Each step takes the cheapest way that its reader and its allowance permit. */
class Sender {
  readonly #speed: ReaderSpeed;
  #position: number;
  #wasSlow = false;
  /** Allowance that was taken for `sendfile`, and has not been used yet. A slow write forfeits it. */
  #paid = 0;
  /** A write through the response comes first, to flush the head. One also waits for room when `sendfile` found none. */
  #needsWrite = true;
  #sentNothing = false;
  #sending: Promise<void> | undefined;

  constructor(
    private readonly stream: Stream,
    private readonly source: CheckedBlob,
    private readonly range: ByteRange,
    private readonly tools: SendTools,
    private readonly begin: () => void,
  ) {
    this.#position = range.start;
    this.#speed = ReaderSpeed.of(stream.exchange.req.socket, tools.queues);
  }

  async run(): Promise<void> {
    const { exchange, flow } = this.stream;
    const sendfile = isPlain(exchange.req.socket) ? this.tools.sendfile : undefined;
    if (this.#left === 0) this.begin();
    while (this.#left > 0 && !exchange.gone) {
      // The kernel's bytes must not overtake a buffer that is still going out.
      if (sendfile && this.#sending) await this.#sending;
      const isAllowed = this.#paid > 0 || flow.allows(Math.min(this.#left, BUFFERS_AHEAD * LARGE_BUFFER_BYTES));
      if (sendfile && (isAllowed || this.#speed.isFast) && (await this.#sendFromFile(sendfile))) continue;

      const isWorthBorrowing = this.#speed.isFast && isAllowed && this.#paid === 0 && this.#left > INDEX_BLOCK_BYTES;
      const buffer =
        isWorthBorrowing && this.#hasBegun ? this.tools.buffers.borrow(BUFFERS_LEFT_FOR_UPLOADS) : undefined;
      if (buffer) await this.#sendLarge(buffer);
      else if (this.tools.blockBuffers.areScarce && this.source.isCheapToReread) await this.#sendSlices();
      else await this.#sendBlock();
    }
    await this.#sending;
  }

  get #left(): number {
    return this.range.end - this.#position;
  }

  get #hasBegun(): boolean {
    return this.#position > this.range.start;
  }

  async #pass(bytes: Buffer): Promise<void> {
    const { exchange } = this.stream;
    if (!this.#hasBegun) this.begin();
    const startedAt = performance.now();
    this.#position += bytes.length;
    this.#needsWrite = false;
    if (!exchange.gone && (await write(exchange, bytes))) exchange.sent += bytes.length;
    if (performance.now() - startedAt < SLOW_WRITE_MS) {
      this.#speed.wentQuickly(bytes.length);
    } else {
      [this.#paid, this.#wasSlow] = [0, true];
      this.#speed.wentSlowly();
    }
  }

  async #passAsAllowed(bytes: Buffer): Promise<void> {
    const { exchange, flow } = this.stream;
    for (let rest = bytes; rest.length > 0 && !exchange.gone;) {
      const paid = Math.min(this.#paid, rest.length);
      this.#paid -= paid;
      const allowed = paid > 0 ? paid : await flow.take(rest.length);
      await this.#pass(rest.subarray(0, allowed));
      rest = rest.subarray(allowed);
    }
  }

  /** For a stream that is slow, or that waits for its allowance: it holds nothing but one block. */
  async #sendBlock(): Promise<void> {
    await this.#sending;
    await this.tools.blockBuffers.lend(async (buffer) =>
      this.#passAsAllowed(await this.source.read(buffer, this.#position)),
    );
  }

  /** Sends copied slices of a block until one must wait. The block and the file are let go for that wait. */
  async #sendSlices(): Promise<void> {
    await this.#sending;
    const [waiting] = await this.tools.blockBuffers.lend(async (buffer) => {
      const block = await this.source.read(buffer, this.#position);
      for (let start = 0; start < block.length; start += SLICE_BYTES) {
        const passing = this.#passAsAllowed(Buffer.from(block.subarray(start, start + SLICE_BYTES)));
        if (await Promise.race([passing, nextTurn(true)])) return [passing];
      }
      return [];
    });
    if (waiting) await Promise.all([waiting, this.source.close?.()]);
  }

  /** Reads into one large buffer while the other goes out. It waits neither for a slow reader nor for allowance. */
  async #sendLarge(buffer: Buffer): Promise<void> {
    const { buffers } = this.tools;
    let bytes: Buffer;
    let isGoing = false;
    try {
      bytes = await this.source.read(buffer, this.#position);
      isGoing = (!this.#sending || (await endsQuickly(this.#sending))) && this.stream.flow.takeNow(bytes.length);
    } finally {
      if (!isGoing) buffers.giveBack(buffer);
    }
    if (!isGoing) return this.#sending;
    this.#sending = this.#pass(bytes).then(() => buffers.giveBack(buffer));
  }

  /** Takes one step with bytes that have been checked in their file, and says whether there were any. */
  async #sendFromFile(sendfile: Sendfile): Promise<boolean> {
    const { source } = this;
    // Whatever keeps `sendfile` from sending anything, a whole block through a buffer will meet it too.
    if (this.#sentNothing) return (this.#sentNothing = false);
    // A check would delay the first byte, and would lapse before a slow reader had used it.
    const isPrompt = this.#speed.isFast || !this.#wasSlow;
    const look = { position: this.#position, mayCheck: isPrompt && this.#hasBegun, isPrompt };
    const extent = this.#needsWrite ? undefined : await source.extentAt?.(look);
    if (extent) {
      await this.#sendExtent(sendfile, extent);
      return true;
    }
    const piece = await source.pieceAt?.(look);
    if (!piece) return false;
    const waitsForRoom = this.#hasBegun && piece.length < this.#left;
    const passing = this.#passAsAllowed(piece);
    // An open file for each slow reader would double a crowd's descriptors.
    if (waitsForRoom && !(await endsQuickly(passing))) await source.close?.();
    await passing;
    return true;
  }

  async #sendExtent(sendfile: Sendfile, extent: Extent): Promise<void> {
    const { exchange, flow } = this.stream;
    let length = Math.min(SENDFILE_BYTES, extent.length);
    if (this.#paid > 0) {
      length = Math.min(length, this.#paid);
    } else if (!flow.allows(Infinity)) {
      const allowed = flow.take(flow.allows(BUFFERS_AHEAD * length) ? length : Math.min(length, LARGE_BUFFER_BYTES));
      this.#paid = length = await allowed;
      // The file may have changed during the wait.
      if (typeof allowed !== 'number') return;
    }
    const sent = await sendfile(exchange.req.socket, { ...extent, length });
    this.#position += sent;
    this.#speed.wentQuickly(sent);
    this.#paid = Math.max(0, this.#paid - sent);
    this.#needsWrite = sent < length;
    this.#sentNothing = sent === 0;
    exchange.sent += sent;
    if (this.#left <= INDEX_BLOCK_BYTES) return;
    // Node has not seen these bytes, and would take the connection for idle.
    if (!this.#needsWrite) exchange.res.setTimeout(STALLED_READER_MS);
    // A reader that keeps up would never let another request have the event loop.
    await nextTurn();
  }
}

async function sendInSteps(
  stream: Stream,
  source: CheckedBlob,
  range: ByteRange,
  tools: SendTools,
  begin: () => void,
): Promise<void> {
  const { res } = stream.exchange;
  // Node counts a write that is partly taken as activity, so only a reader that takes nothing times out.
  res.setTimeout(STALLED_READER_MS, () => {
    if (!stream.flow.isWaiting) res.destroy();
  });
  try {
    await new Sender(stream, source, range, tools, begin).run();
    res.end();
  } finally {
    await source.close?.();
  }
}

/**
 * Sends a range of a blob as the response's body, and closes the blob. `begin` writes the head, once the first bytes are
 * in hand and allowed. A small blob that must wait is copied step by step, so that no stream keeps an evicted one alive.
 */
export async function send(
  stream: Stream,
  source: CheckedBlob,
  range: ByteRange,
  tools: SendTools,
  begin: () => void,
): Promise<void> {
  const bytes = source.whole && (await source.whole()).subarray(range.start, range.end);
  if (!bytes || !stream.flow.takeNow(bytes.length)) return sendInSteps(stream, source, range, tools, begin);
  begin();
  // A batch's heads are all built first, and then its writes follow one another, which is 7% faster.
  await Promise.resolve();
  stream.exchange.res.end(bytes);
  stream.exchange.sent = bytes.length;
}
