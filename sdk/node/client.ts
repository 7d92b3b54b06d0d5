import type { AssetArtifact, PackageArtifact } from '../../shared/api/catalog.js';
import { BaseClient } from '../client.js';
import { Connection } from '../connection.js';
import { type ArtifactRef, Download } from '../download.js';
import type { ClientOptions, TokenSource, TransferOptions } from '../options.js';
import type { Source } from '../source.js';
import { assetDestination, packageDestination, type Published, type PutOptions, putWhole } from '../upload.js';
import { type DownloadedFile, downloadToFile, type FileDownloadOptions } from './download-file.js';
import { sourceAt, streamSource } from './files.js';
import { nodePlatform } from './platform.js';

export interface NodeClientOptions extends ClientOptions {
  /** A PEM file of authorities to trust besides the public ones. Default: `SLUICE_CA_FILE`. */
  caFile?: string | undefined;
}

/** A file's path, or a stream. A stream cannot be read twice, so its upload is never retried. */
export type FileInput = string | AsyncIterable<Uint8Array>;

async function sourceOf(file: FileInput): Promise<Source> {
  return typeof file === 'string' ? sourceAt(file) : streamSource(file);
}

export class SluiceClient extends BaseClient {
  constructor(baseUrl: string | URL, token: TokenSource, options: NodeClientOptions = {}) {
    const platform = nodePlatform(options.caFile ?? process.env.SLUICE_CA_FILE?.trim());
    super(new Connection(baseUrl, token, options, platform));
  }

  /** `put` for a local file or a stream. */
  async putFile(
    repository: string,
    path: string,
    file: FileInput,
    options: PutOptions = {},
  ): Promise<Published<AssetArtifact>> {
    return putWhole(this.connection, assetDestination(repository, path), await sourceOf(file), options);
  }

  /** `publish` for a local file or a stream. */
  async publishFile(
    repository: string,
    file: FileInput,
    options: PutOptions = {},
  ): Promise<Published<PackageArtifact>> {
    return putWhole(this.connection, packageDestination(repository), await sourceOf(file), options);
  }

  /**
   * Downloads an artifact to the path `out`, which only ever names checked and synced bytes. After a failure or an
   * abort, the same call continues from what was saved beside it.
   */
  async downloadFile(
    repository: string,
    artifact: ArtifactRef,
    out: string,
    options: FileDownloadOptions = {},
  ): Promise<DownloadedFile> {
    const download = await Download.prepare(this.connection, repository, artifact, options);
    return downloadToFile(download, out, options.force ?? false);
  }

  /** `downloadVerified` as plain chunks, for `pipeline` or `for await`, without the cost of a web stream. */
  async *downloadChunks(
    repository: string,
    artifact: ArtifactRef,
    options: TransferOptions = {},
  ): AsyncGenerator<Uint8Array, void> {
    const download = await Download.prepare(this.connection, repository, artifact, options);
    yield* download.chunks(undefined);
  }
}
