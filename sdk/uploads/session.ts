import type { Artifact } from '../../shared/api/catalog.js';
import type { Operation, ResponseOf } from '../../shared/api/operation.js';
import { type Part, type Upload, uploadOperations } from '../../shared/api/uploads.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_PAGE_SIZE } from '../../shared/limits.js';
import { refusal, SluiceIntegrityError } from '../errors.js';
import { callOnce, type CallOptions, POLL_PAUSE_MS, POLL_SECONDS } from '../http/api.js';
import type { Connection } from '../http/connection.js';
import type { RetryBudget } from '../http/retry-budget.js';
import type { UrlValues } from '../http/urls.js';
import { type TransferOptions, within } from '../options.js';
import { onAbort, sleep } from '../timers.js';

const DEFAULT_CONCURRENCY = 4;
/** The connections that one session's slot covers. */
export const MAX_CONCURRENCY = 8;

const OPEN_STATES: readonly string[] = ['queued', 'reserved', 'uploading'];

export interface ResumeOptions extends TransferOptions {
  /** Parts on their way at once. 1 to 8. Default: up to 4, and fewer on a slow link. */
  concurrency?: number | undefined;
  /** The whole file's SHA-256, if you have it: that saves computing it. The server still checks it. */
  sha256?: string | undefined;
}

interface PublishOutcome {
  /** False when the name already held the same bytes. */
  created: boolean;
  /** True when the name held a damaged copy of them, which this upload has replaced. */
  repaired: boolean;
}

export type Published<Kind = Artifact> = Kind & PublishOutcome;

export interface WholeFile {
  size: number;
  sha256: string;
}

/** One upload from its first request to its last: one budget, and one signal that stops all its requests. */
export class UploadRun {
  readonly budget: RetryBudget;
  readonly concurrency: number;
  /** The caller's, but with the run's own signal. */
  readonly options: ResumeOptions & { signal: AbortSignal };
  readonly #controller = new AbortController();

  private constructor(
    readonly connection: Connection,
    readonly repository: string,
    options: ResumeOptions,
  ) {
    this.options = { ...options, sha256: options.sha256?.toLowerCase(), signal: this.#controller.signal };
    this.concurrency = within('concurrency', options.concurrency ?? DEFAULT_CONCURRENCY, 1, MAX_CONCURRENCY);
    this.budget = connection.budget(this.options);
  }

  static async perform<Value>(
    connection: Connection,
    repository: string,
    options: ResumeOptions,
    work: (run: UploadRun) => Promise<Value>,
  ): Promise<Value> {
    const run = new UploadRun(connection, repository, options);
    const stopListening = onAbort(options.signal, () => run.fail(options.signal?.reason));
    return work(run).finally(stopListening);
  }

  /** Ends every request and wait. The first reason wins. */
  fail(reason: unknown): void {
    this.#controller.abort(reason);
  }

  call<O extends Operation>(operation: O, input: UrlValues, given: CallOptions = {}): Promise<ResponseOf<O>> {
    const { connection, repository } = this;
    const options = { ...given, signal: this.options.signal };
    return this.budget.run(() => callOnce(connection, operation, { repository, ...input }, options));
  }
}

/** Throws if the session has ended with nothing to show. */
export function requireUsable({ state, error, artifact }: Upload): void {
  if (state === 'failed' && error) throw refusal(error);
  if (state === 'failed' || state === 'cancelled' || state === 'expired') {
    throw refusal(new SluiceError('upload_ended', `This upload is ${state}. Start a new one.`, { details: { state } }));
  }
  if (state === 'available' && !artifact) {
    throw refusal(new SluiceError('artifact_not_found', 'This upload was published, and its artifact is deleted.'));
  }
}

export async function acceptedParts(run: UploadRun, { id }: Upload): Promise<Map<number, Part>> {
  const parts = new Map<number, Part>();
  for (let after: string | null | undefined; after !== null;) {
    const page = await run.call(uploadOperations.listParts, { id, after, limit: MAX_PAGE_SIZE });
    for (const part of page.items) parts.set(part.index, part);
    after = page.next;
  }
  return parts;
}

export function published(artifact: Artifact, outcome: Pick<Upload, keyof PublishOutcome>, sent: WholeFile): Published {
  const { created = true, repaired = false } = outcome;
  if (artifact.sha256 === sent.sha256 && artifact.size === String(sent.size)) return { ...artifact, created, repaired };
  const message = 'The server published other bytes than were sent. Upload them again, and check any proxy in between.';
  throw new SluiceIntegrityError('sha256_mismatch', message);
}

/** Has the parts verified, and waits until that stops. A state that this version does not know is waited out too. */
export async function finish(run: UploadRun, upload: Upload, file: WholeFile): Promise<Published> {
  const { id } = upload;
  run.options.onProgress?.({ phase: 'verifying', doneBytes: file.size, totalBytes: file.size });
  if (upload.artifact) return published(upload.artifact, upload, file);

  await run.call(uploadOperations.completeUploadAsync, { id, body: file });
  for (;;) {
    const now = await run.call(uploadOperations.getUpload, { id, waitSeconds: POLL_SECONDS });
    requireUsable(now);
    if (now.artifact) return published(now.artifact, now, file);
    if (now.error) throw refusal(now.error);
    // Another sender's part clears the error that reopened a session.
    if (OPEN_STATES.includes(now.state))
      throw refusal(new SluiceError('parts_incomplete', 'The upload needs parts again.'));
    await sleep(POLL_PAUSE_MS, run.options.signal);
  }
}
