import type { AssetArtifact, PackageArtifact } from '../shared/api/catalog.js';
import { type Api, createApi, createListings, type Listings } from './api.js';
import type { Connection } from './connection.js';
import type { ByteRange } from './download-checks.js';
import { type ArtifactRef, Download, openOnce } from './download.js';
import type { TransferOptions } from './options.js';
import { blobSource, streamOf } from './source.js';
import { onAbort } from './timers.js';
import { assetDestination, packageDestination, type Published, type PutOptions, putWhole } from './upload.js';

export interface DownloadOptions {
  range?: ByteRange | undefined;
  signal?: AbortSignal | undefined;
}

export interface VerifiedDownloadOptions extends TransferOptions {
  /** The start of the file, saved earlier. It is hashed again, and the stream yields only the rest. */
  prefix?: Blob | undefined;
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

  /** Stores `file` as the current revision of `path`, with one checked PUT that is retried from its start. */
  async put(repository: string, path: string, file: Blob, options: PutOptions = {}): Promise<Published<AssetArtifact>> {
    return putWhole(this.connection, assetDestination(repository, path), blobSource(file), options);
  }

  /** Publishes a UPack package under the identity in its manifest, in the manner of `put`. */
  async publish(repository: string, file: Blob, options: PutOptions = {}): Promise<Published<PackageArtifact>> {
    return putWhole(this.connection, packageDestination(repository), blobSource(file), options);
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
    const controller = new AbortController();
    const stopListening = onAbort(options.signal, () => controller.abort(options.signal?.reason));
    const { connection } = this;
    async function* chunks(): AsyncGenerator<Uint8Array, void> {
      try {
        const download = await Download.prepare(connection, repository, artifact, {
          ...options,
          signal: controller.signal,
        });
        yield* download.chunks(prefix && blobSource(prefix));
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
