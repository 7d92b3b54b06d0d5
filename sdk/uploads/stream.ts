import type { Part, Upload } from '../../shared/api/uploads.js';
import { MAX_PARTS, MiB } from '../../shared/limits.js';
import { SluiceClientError } from '../errors.js';
import { bytesSource } from '../source.js';
import { unlessAborted } from '../timers.js';
import { type HashedPart, hashPart, otherFile, otherSize, PartSender } from './parts.js';
import type { UploadRun, WholeFile } from './session.js';

/** For the parts of a stream, which are kept until they are accepted. Two are held however large they are. */
const BUFFERED_BYTES = 64 * MiB;

/** Bytes that can be read only once, cut into pieces of one size. */
export class StreamInput {
  readonly #chunks: AsyncIterator<unknown>;
  readonly #spare: ArrayBuffer[] = [];
  #rest: Uint8Array = new Uint8Array();
  #peeked: Uint8Array<ArrayBuffer> | undefined;

  constructor(chunks: AsyncIterable<Uint8Array>) {
    this.#chunks = chunks[Symbol.asyncIterator]();
  }

  /** The next `size` bytes. Fewer mean that the stream has ended. */
  async take(size: number, signal: AbortSignal): Promise<Uint8Array<ArrayBuffer>> {
    const piece = await this.peek(size, signal);
    this.#peeked = undefined;
    return piece;
  }

  async peek(size: number, signal: AbortSignal): Promise<Uint8Array<ArrayBuffer>> {
    signal.throwIfAborted();
    return (this.#peeked ??= await unlessAborted(this.#fill(size), signal));
  }

  recycle(piece: Uint8Array<ArrayBuffer>): void {
    this.#spare.push(piece.buffer);
  }

  /** Not awaited: it queues behind a read, which a silent stream never answers. */
  close(): void {
    this.#chunks.return?.().catch(() => undefined);
  }

  async #fill(size: number): Promise<Uint8Array<ArrayBuffer>> {
    const piece = new Uint8Array(this.#spare.pop() ?? new ArrayBuffer(size));
    for (let filled = 0; filled < size;) {
      if (this.#rest.length === 0) {
        const step = await this.#chunks.next();
        if (step.done) return piece.subarray(0, filled);
        if (!(step.value instanceof Uint8Array)) {
          throw new SluiceClientError('invalid_argument', 'A stream to upload must give bytes, not text or objects.');
        }
        this.#rest = step.value;
      }
      const taken = this.#rest.subarray(0, size - filled);
      piece.set(taken, filled);
      filled += taken.length;
      this.#rest = this.#rest.subarray(taken.length);
    }
    return piece;
  }
}

/** Sends what a session lacks of a stream. Each part is retried from memory. */
export async function sendStream(
  run: UploadRun,
  upload: Upload,
  accepted: Map<number, Part>,
  input: StreamInput,
): Promise<WholeFile> {
  const partSize = Number(upload.partSize);
  const declaredSize = upload.size === null ? undefined : Number(upload.size);
  const concurrency = Math.max(1, Math.min(run.concurrency, Math.floor(BUFFERED_BYTES / partSize) - 1));
  const sender = new PartSender(run, upload, declaredSize, concurrency);
  const whole = await run.connection.platform.createSha256();
  let size = 0;

  async function* missing(): AsyncGenerator<HashedPart> {
    for (let index = 0; size === index * partSize; index++) {
      const piece = await input.take(partSize, run.options.signal);
      size += piece.length;
      if (declaredSize !== undefined && size !== Math.min(declaredSize, (index + 1) * partSize)) {
        throw otherSize(`it does not have ${declaredSize} bytes`);
      }
      if (piece.length === 0) return;
      if (index === MAX_PARTS) throw otherSize(`it needs over ${MAX_PARTS} parts of ${partSize} bytes`);

      const source = bytesSource(piece);
      const sha256 = await hashPart(run, source, whole);
      const theirs = accepted.get(index);
      if (!theirs) {
        yield { index, source, sha256, release: () => input.recycle(piece) };
        continue;
      }
      if (theirs.sha256 !== sha256) throw otherFile(`part ${index}`);
      input.recycle(piece);
      sender.confirm(piece.length);
    }
  }

  await sender.sendAll(missing());
  const sha256 = whole.hex();
  if ([upload.sha256, run.options.sha256].some((said) => (said ?? sha256) !== sha256)) throw otherFile('its SHA-256');
  return { size, sha256 };
}
