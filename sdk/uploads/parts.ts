import PQueue from 'p-queue';
import { byteOperations } from '../../shared/api/bytes.js';
import { noContent } from '../../shared/api/fields.js';
import type { Upload } from '../../shared/api/uploads.js';
import { SluiceClientError, SluiceHttpError, SluiceNetworkError } from '../errors.js';
import { readAnswer, requireNoContent } from '../http/replies.js';
import { pathOf } from '../http/urls.js';
import { hashSource, type Sha256 } from '../platform.js';
import { type ByteSource, fileChanged, observed, type RequestBody } from '../source.js';
import type { UploadRun } from './session.js';
import { SendWindow } from './window.js';

export interface HashedPart {
  index: number;
  source: ByteSource;
  sha256: string;
  /** Called once its bytes are needed no more. */
  release?: (() => void) | undefined;
}

/** Gives a part's hash, and feeds the whole file's with the same read. */
export async function hashPart(run: UploadRun, source: RequestBody, whole: Sha256 | undefined): Promise<string> {
  const hash = await run.connection.platform.createSha256();
  for await (const chunk of source.chunks()) {
    run.options.signal.throwIfAborted();
    hash.update(chunk);
    whole?.update(chunk);
  }
  return hash.hex();
}

export function otherFile(evidence: string): SluiceClientError {
  const message = `The file is not the one that this upload began with: ${evidence} differs. Start a new upload.`;
  return new SluiceClientError('file_changed', message);
}

export function otherSize(problem: string): SluiceClientError {
  return new SluiceClientError('size_mismatch', `The file's size does not fit this upload: ${problem}.`);
}

/** Throws `file_changed` if that is what lies behind a failure to send `source`. */
export async function blameSource(run: UploadRun, error: unknown, source: ByteSource, sha256: string): Promise<void> {
  const hashOf = async (range: ByteSource): Promise<string> =>
    (await hashSource(run.connection.platform, range, { signal: run.options.signal })).hex();
  // A browser reports a changed file as a failed request, and gives the cause only to a reader.
  if (error instanceof SluiceNetworkError) await hashOf(source.slice(0, 1));
  const isRefused = error instanceof SluiceHttpError && error.reason === 'sha256_mismatch';
  if (isRefused && (await hashOf(source)) !== sha256) throw fileChanged();
}

/** Sends the parts of one session side by side. The first failure stops them all. */
export class PartSender {
  readonly #queue: PQueue;
  readonly #pendingBytes = new Map<number, number>();
  readonly #window: SendWindow;
  #doneBytes = 0;
  /** Until the session has a slot, every body that goes out is refused. */
  #hasSlot: boolean;

  constructor(
    private readonly run: UploadRun,
    private readonly upload: Upload,
    private readonly totalBytes: number | undefined,
    private readonly concurrency = run.concurrency,
  ) {
    this.#hasSlot = upload.state !== 'queued';
    this.#window = new SendWindow(Number(upload.partSize), performance.now());
    this.#queue = new PQueue({ concurrency: this.#partsAtOnce });
  }

  /** A caller that has chosen a number gets it, however slow the link is. */
  get #partsAtOnce(): number {
    if (!this.#hasSlot) return 1;
    return Math.min(this.concurrency, this.run.options.concurrency ?? this.#window.parts);
  }

  /** Counts bytes that the server has. */
  confirm(bytes: number): void {
    this.#doneBytes += bytes;
    this.#report();
  }

  /** Takes the next of `parts` only once the last is on its way, so a part is sent while it is still in memory. */
  async sendAll(parts: AsyncIterable<HashedPart>): Promise<void> {
    const fail = (error: unknown): void => this.run.fail(error);
    try {
      for await (const part of parts) {
        await this.run.options.pace?.(part.source.size);
        const send = (): Promise<void> => this.run.budget.run(() => this.#send(part));
        void this.#queue.add(() => send().catch(fail).finally(part.release));
        await this.#queue.onSizeLessThan(1);
      }
    } catch (error) {
      fail(error);
    }
    await this.#queue.onIdle();
    this.run.options.signal.throwIfAborted();
  }

  async #send({ index, source, sha256 }: HashedPart): Promise<void> {
    const { connection, repository, options } = this.run;
    try {
      const reply = await connection.send({
        method: 'PUT',
        path: pathOf(byteOperations.uploadPart.path, { repository, id: this.upload.id, index }),
        headers: { 'content-type': 'application/octet-stream', 'x-checksum-sha256': sha256 },
        body: observed(source, (bytes) => this.#sent(index, bytes)),
        signal: options.signal,
      });
      await readAnswer(requireNoContent(reply), noContent.response);
      this.#hasSlot = true;
      // `fetch` shows no progress before this.
      this.#count(index, source.size);
    } catch (error) {
      if (error instanceof SluiceHttpError && error.code === 'busy')
        [this.#hasSlot, this.#queue.concurrency] = [false, 1];
      await blameSource(this.run, error, source, sha256);
      throw error;
    } finally {
      this.#pendingBytes.delete(index);
    }
    this.confirm(source.size);
  }

  #sent(index: number, bytes: number): void {
    this.#count(index, bytes);
    this.#report();
  }

  #count(index: number, bytes: number): void {
    this.#window.add(Math.max(0, bytes - (this.#pendingBytes.get(index) ?? 0)), performance.now());
    this.#pendingBytes.set(index, bytes);
    this.#queue.concurrency = this.#partsAtOnce;
  }

  #report(): void {
    const pendingBytes = [...this.#pendingBytes.values()].reduce((sum, bytes) => sum + bytes, 0);
    const { totalBytes } = this;
    this.run.options.onProgress?.({ phase: 'sending', doneBytes: this.#doneBytes, pendingBytes, totalBytes });
  }
}
