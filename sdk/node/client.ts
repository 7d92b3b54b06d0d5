import { stat } from 'node:fs/promises';
import type { AssetArtifact, PackageArtifact } from '../../shared/api/catalog.js';
import { BaseClient } from '../client/client.js';
import type { StageRef } from '../client/rollouts.js';
import { type ArtifactRef, Download, type EntryOption } from '../downloads/download.js';
import { SluiceClientError } from '../errors.js';
import { Connection } from '../http/connection.js';
import type { ClientOptions, TokenSource, TransferOptions } from '../options.js';
import { hashSource } from '../platform.js';
import type { ByteSource } from '../source.js';
import { assetTarget, put, type PutOptions } from '../uploads/put.js';
import { resume } from '../uploads/resume.js';
import type { Published, ResumeOptions } from '../uploads/session.js';
import { type Checkup, diagnose } from './diagnose.js';
import { type DownloadedFile, downloadToFile, type FileDownloadOptions } from './downloads/download-file.js';
import { type FileInput, wholeBlobSource, withInput } from './files/input.js';
import { fileSource } from './files/source.js';
import { install, type InstallOptions, type InstallResult } from './install/install.js';
import { watch, type WatchOptions } from './install/watch.js';
import { nodePlatform } from './platform.js';

export interface NodeClientOptions extends ClientOptions {
  /** A PEM file of authorities to trust besides the public ones. Default: `SLUICE_CA_FILE`. */
  caFile?: string | undefined;
}

export class SluiceClient extends BaseClient {
  readonly #caFile: string | undefined;

  constructor(baseUrl: string | URL, token: TokenSource, options: NodeClientOptions = {}) {
    const caFile = options.caFile ?? process.env.SLUICE_CA_FILE?.trim();
    super(new Connection(baseUrl, token, options, nodePlatform(caFile)));
    this.#caFile = caFile;
  }

  /** Checks the installation and the way to it, with an admin's key. A server that is down is a concern, and no error. */
  diagnose({ signal }: { signal?: AbortSignal | undefined } = {}): Promise<Checkup> {
    return diagnose(this, this.connection, this.#caFile, signal);
  }

  protected override sourceOf(blob: Blob): Promise<ByteSource> {
    return wholeBlobSource(blob);
  }

  /** `put` for a local file or a stream. */
  async putFile(
    repository: string,
    path: string,
    file: FileInput,
    options: PutOptions = {},
  ): Promise<Published<AssetArtifact>> {
    const target = assetTarget(path);
    return withInput(file, (input) => put(this.connection, repository, target, input, options));
  }

  /** `publish` for a local file or a stream. */
  async publishFile(
    repository: string,
    file: FileInput,
    options: PutOptions = {},
  ): Promise<Published<PackageArtifact>> {
    return withInput(file, (input) => put(this.connection, repository, { kind: 'package' }, input, options));
  }

  /** `resume` for a local file, or for a stream that gives the file from its first byte. */
  async resumeFile(
    repository: string,
    uploadId: string,
    file: FileInput,
    options: ResumeOptions = {},
  ): Promise<Published> {
    return withInput(file, (input) => resume(this.connection, repository, uploadId, input, options));
  }

  /** A local file's SHA-256, in hex. */
  async hashFile(path: string, options: TransferOptions = {}): Promise<string> {
    const seen = await stat(path);
    if (!seen.isFile()) throw new SluiceClientError('invalid_argument', `${path} is not a regular file.`);
    return (await hashSource(this.connection.platform, fileSource(path, seen), options)).hex();
  }

  /**
   * Downloads an artifact to the path `out`, which only ever names checked and synced bytes. After a failure or an
   * abort, the same call continues from what was saved beside it. It fetches only what an older copy lacks.
   */
  async downloadFile(
    repository: string,
    artifact: ArtifactRef,
    out: string,
    options: FileDownloadOptions = {},
  ): Promise<DownloadedFile> {
    const download = await Download.prepare(this.connection, repository, artifact, options);
    return downloadToFile(download, out, options);
  }

  /**
   * Installs a package version, or the one that a stage gives this host, and points `to/current` at it in one step.
   * After a failure or a crash, `current` is wholly old or wholly new, and the same call finishes the job.
   */
  install(
    repository: string,
    what: PackageArtifact | StageRef,
    to: string,
    options: InstallOptions = {},
  ): Promise<InstallResult> {
    return install(this, repository, what, to, options);
  }

  /** Installs each version that a stage gives this host, and rides out outages. It resolves when the signal is aborted. */
  watch(repository: string, stage: StageRef, to: string, options: WatchOptions = {}): Promise<void> {
    return watch(this, repository, stage, to, options);
  }

  /** `downloadVerified` as plain chunks, for `pipeline` or `for await`, without the cost of a web stream. */
  async *downloadChunks(
    repository: string,
    artifact: ArtifactRef,
    options: TransferOptions & EntryOption = {},
  ): AsyncGenerator<Uint8Array, void> {
    const download = await Download.prepare(this.connection, repository, artifact, options);
    yield* download.chunks(undefined);
  }
}
