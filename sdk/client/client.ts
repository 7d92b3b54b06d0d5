import { z } from 'zod';
import type { PackageEntry } from '../../shared/api/bytes.js';
import type { Artifact, AssetArtifact, PackageArtifact } from '../../shared/api/catalog.js';
import type { Job } from '../../shared/api/jobs.js';
import type { RolloutStatus } from '../../shared/api/rollouts.js';
import type { Prefetch } from '../../shared/api/sites.js';
import type { Transfer } from '../../shared/api/transfers.js';
import type { Part, Upload, UploadDescriptor } from '../../shared/api/uploads.js';
import type { ByteRange } from '../downloads/checks.js';
import { type ArtifactRef, Download, type EntryOption, openOnce } from '../downloads/download.js';
import { listEntries } from '../downloads/entries.js';
import { type Api, createApi, createListings, type Listings } from '../http/api.js';
import type { Connection } from '../http/connection.js';
import { readAnswer } from '../http/replies.js';
import type { RetryOptions, TransferOptions } from '../options.js';
import { blobSource, type ByteSource, streamOf } from '../source.js';
import { onAbort } from '../timers.js';
import { type AdmissionOptions, waitForAdmission } from '../transfers/admission.js';
import { watchTransfer } from '../transfers/events.js';
import { scopeOfToken, type TokenScope } from '../transfers/token.js';
import { assetTarget, put, type PutOptions } from '../uploads/put.js';
import { resume } from '../uploads/resume.js';
import type { Published, ResumeOptions } from '../uploads/session.js';
import type { PublishConditions } from '../uploads/whole.js';
import { type FeedStep, followEvents, type FollowOptions } from './feed.js';
import { type JobOptions, waitForJob } from './jobs.js';
import { prefetch, type PrefetchOptions } from './prefetches.js';
import { type RolloutOptions, type StageRef, waitForRollout } from './rollouts.js';

interface SignalOption {
  signal?: AbortSignal | undefined;
}

/** The whole file's size and SHA-256, unless the session was created with them. */
export type CompleteOptions = SignalOption & Pick<UploadDescriptor, 'size' | 'sha256'>;

export interface DownloadOptions extends SignalOption {
  range?: ByteRange | undefined;
}

export interface VerifiedDownloadOptions extends TransferOptions, EntryOption {
  /** The start of the file, saved earlier. It is hashed again, and the stream yields only the rest. */
  prefix?: Blob | undefined;
}

function optionsOf<Options extends SignalOption>(given: AbortSignal | Options | undefined): Options | SignalOption {
  return given instanceof AbortSignal ? { signal: given } : (given ?? {});
}

/** What a client can do on every platform. */
export class BaseClient {
  /** Every JSON operation, by its id in the OpenAPI document. Each makes one call. */
  readonly api: Api;
  /** Every listing, as an iterator over the items of all its pages. */
  readonly all: Listings;

  protected constructor(protected readonly connection: Connection) {
    this.api = createApi(connection);
    this.all = createListings(connection);
  }

  /** The server's address, with no trailing slash. */
  get baseUrl(): string {
    return this.connection.baseUrl;
  }

  protected sourceOf(blob: Blob): ByteSource | Promise<ByteSource> {
    return blobSource(blob);
  }

  /** Rejects unless the gateway has just reached control, the database and its store. */
  async checkReady(options?: AbortSignal | SignalOption): Promise<void> {
    const reply = await this.connection.send({
      method: 'GET',
      path: '/health/ready',
      signal: optionsOf(options).signal,
    });
    await readAnswer(reply, z.object({ status: z.string() }));
  }

  /** What this client's transfer token is for, or undefined if it has an API key. It makes no request. */
  async tokenScope(): Promise<TokenScope | undefined> {
    return scopeOfToken(await this.connection.token());
  }

  /** Polls while a transfer is queued or paused, and rejects if it fails or is cancelled. An abort leaves it queued. */
  waitForAdmission(transfer: Transfer | string, options: AdmissionOptions = {}): Promise<Transfer> {
    return waitForAdmission(this.connection, transfer, options);
  }

  /** Polls until a job has succeeded, with retries, and rejects if it fails or is cancelled. An abort leaves it running. */
  waitForJob(job: Job | string, options: JobOptions = {}): Promise<Job> {
    return waitForJob(this.connection, job, options);
  }

  /** Polls until a stage's hosts run its newest version, or that has failed or been withdrawn. Look at the `outcome`. */
  waitForRollout(repository: string, stage: StageRef, options: RolloutOptions = {}): Promise<RolloutStatus> {
    return waitForRollout(this.connection, { ...stage, repository }, options);
  }

  /** Has the sites fetch an artifact ahead, and waits until all have it or one has failed. Look at `ready`. */
  prefetch(repository: string, id: string, options: PrefetchOptions = {}): Promise<Prefetch> {
    return prefetch(this.connection, { repository, id }, options);
  }

  /** A transfer's server-sent events, up to the first that is neither queued nor paused. It reconnects after a cut. */
  watchTransfer(id: string, options: RetryOptions = {}): AsyncGenerator<Transfer, void> {
    return watchTransfer(this.connection, id, options);
  }

  /** Follows the change feed without end, by long polling with retries. The first step comes at once, even if empty. */
  followEvents(options: FollowOptions = {}): AsyncGenerator<FeedStep, void> {
    return followEvents(this.connection, options);
  }

  /** Stores `file` as the current revision of `path`: with one checked PUT up to 8 MiB, and in parts beyond that. */
  async put(repository: string, path: string, file: Blob, options: PutOptions = {}): Promise<Published<AssetArtifact>> {
    return put(this.connection, repository, assetTarget(path), await this.sourceOf(file), options);
  }

  /** Publishes a UPack package under the identity in its manifest, in the manner of `put`. */
  async publish(repository: string, file: Blob, options: PutOptions = {}): Promise<Published<PackageArtifact>> {
    return put(this.connection, repository, { kind: 'package' }, await this.sourceOf(file), options);
  }

  /**
   * Opens an upload session, and retries. The same key and descriptor give the same session for 7 days. A condition is
   * checked now, and again when the file is published.
   */
  async create(
    repository: string,
    idempotencyKey: string,
    descriptor: UploadDescriptor,
    options?: AbortSignal | (RetryOptions & PublishConditions),
  ): Promise<Upload> {
    return this.api.createUpload(
      { repository, body: descriptor },
      { ...optionsOf(options), idempotencyKey, retry: true },
    );
  }

  /**
   * Brings a session to its publication, from whatever state it is in. It checks the accepted parts against `file`,
   * sends the rest in parallel, and waits for the server's check. No failure or abort deletes the session.
   */
  async resume(repository: string, uploadId: string, file: Blob, options: ResumeOptions = {}): Promise<Published> {
    return resume(this.connection, repository, uploadId, await this.sourceOf(file), options);
  }

  async status(repository: string, uploadId: string, options?: AbortSignal | SignalOption): Promise<Upload> {
    return this.api.getUpload({ repository, id: uploadId }, optionsOf(options));
  }

  /** All the accepted parts, in order. */
  async parts(repository: string, uploadId: string, options?: AbortSignal | SignalOption): Promise<Part[]> {
    const parts: Part[] = [];
    for await (const part of this.all.listParts({ repository, id: uploadId }, optionsOf(options))) parts.push(part);
    return parts;
  }

  /** Has the parts verified and published, in one request that may take 30 minutes. It is safe to repeat. */
  async complete(repository: string, uploadId: string, options?: AbortSignal | CompleteOptions): Promise<Artifact> {
    const { size, sha256, signal }: CompleteOptions = optionsOf(options);
    return this.api.completeUpload({ repository, id: uploadId, body: { size, sha256 } }, { signal });
  }

  /** Ends an unfinished session, and frees its space. */
  async cancel(repository: string, uploadId: string, options?: AbortSignal | SignalOption): Promise<void> {
    await this.api.cancelUpload({ repository, id: uploadId }, optionsOf(options));
  }

  /** A package's files, folders and links, in the archive's order. It retries. */
  listEntries(repository: string, artifactId: string, options: RetryOptions = {}): AsyncGenerator<PackageEntry, void> {
    return listEntries(this.connection, { repository, id: artifactId }, options);
  }

  /** Makes one request for an artifact's bytes or a range of them. Their hash is not checked. */
  async download(
    repository: string,
    artifactId: string,
    { range, signal }: DownloadOptions = {},
  ): Promise<ReadableStream<Uint8Array>> {
    const reply = await openOnce(this.connection, { repository, id: artifactId }, { range, signal });
    return streamOf(reply.body, () => reply.close());
  }

  /**
   * Streams an artifact, continuing after a cut. The stream closes only if the SHA-256 is right, so trust no byte of it
   * until then. Resolves once the first bytes are here, so a refusal rejects the call itself.
   */
  async downloadVerified(
    repository: string,
    artifact: ArtifactRef,
    { prefix, ...options }: VerifiedDownloadOptions = {},
  ): Promise<ReadableStream<Uint8Array>> {
    const start = prefix && (await this.sourceOf(prefix));
    const controller = new AbortController();
    const stopListening = onAbort(options.signal, () => controller.abort(options.signal?.reason));
    const { connection } = this;
    async function* chunks(): AsyncGenerator<Uint8Array, void> {
      try {
        const download = await Download.prepare(connection, repository, artifact, {
          ...options,
          signal: controller.signal,
        });
        yield* download.chunks(start);
      } finally {
        stopListening();
      }
    }

    const rest = chunks();
    const first = await rest.next();
    async function* whole(): AsyncGenerator<Uint8Array, void> {
      if (!first.done) yield first.value;
      yield* rest;
    }
    return streamOf(whole(), () => {
      stopListening();
      controller.abort();
    });
  }
}
