import type { CheckedBlob } from '../blobs/open.js';
import { coveringBlocks, isPassing, pauseAfter, type RemoteBlob } from './remote-blob.js';

const NOTHING = { start: 0, bytes: Buffer.alloc(0) };

/** A blob that is read in order over the link, with no copy kept. It goes on through cuts for as long as its reader's patience. */
export class StreamedBlob implements Pick<CheckedBlob, 'read'> {
  /** A sender may ask for the same bytes again. */
  #held: { start: number; bytes: Buffer } = NOTHING;
  #open: { blocks: AsyncGenerator<Buffer, void>; position: number } | undefined;
  #closing = new AbortController();

  constructor(
    private readonly connect: (signal: AbortSignal) => RemoteBlob,
    private readonly extent: { size: number; end: number },
    private readonly wait: (work: Promise<void>) => Promise<void>,
    private readonly patienceMs: () => number,
  ) {}

  async read(buffer: Buffer, position: number): Promise<Buffer> {
    while (position < this.#held.start || position >= this.#held.start + this.#held.bytes.length)
      await this.wait(this.#fetch(position));
    const { start, bytes } = this.#held;
    return buffer.subarray(0, bytes.copy(buffer, 0, position - start, this.extent.end - start));
  }

  close(): void {
    if (!this.#open) return;
    this.#closing.abort();
    this.#open.blocks.return().catch(() => undefined);
    [this.#open, this.#closing] = [undefined, new AbortController()];
  }

  async #fetch(position: number): Promise<void> {
    const { signal } = this.#closing;
    const range = coveringBlocks({ start: position, end: this.extent.end }, this.extent.size);
    const since = performance.now();
    this.#held = NOTHING;
    for (let failures = 0; ; failures++) {
      const open = (this.#open ??= { blocks: this.connect(signal).blocks(range), position: range.start });
      try {
        const { value } = await open.blocks.next();
        if (!value) throw new RangeError(`The blob has no byte ${position}`);
        this.#held = { start: open.position, bytes: value };
        open.position += value.length;
        return;
      } catch (error) {
        if (!isPassing(error) || performance.now() - since > this.patienceMs()) throw error;
        await pauseAfter(failures, signal);
        signal.throwIfAborted();
        this.#open = undefined;
      }
    }
  }
}
