import { byteOperations } from '../../shared/api/bytes.js';
import { Artifact } from '../../shared/api/catalog.js';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { KiB } from '../../shared/limits.js';
import { hashSource } from '../hashing.js';
import { readAnswer } from '../replies.js';
import { observed, type Source } from '../source.js';
import { pathOf, type Values } from '../urls.js';
import { blameSource } from './parts.js';
import { type Published, published, type UploadRun } from './session.js';

/** A session takes no condition, so with one a file of any size is one PUT, which is never retried. */
export interface Conditions {
  /** Publish only while the name's current bytes have this ETag, `"sha256:<hex>"`. */
  ifMatch?: string | undefined;
  /** Publish only while nothing has the name. */
  ifAbsent?: boolean | undefined;
}

/** They go to a new artifact only: one that the name holds already keeps its own. */
export interface InitialProperties {
  labels?: string[] | undefined;
  metadata?: Record<string, unknown> | undefined;
}

/** With the longest path it stays within the 8 KiB that proxies commonly allow a request line. */
const MAX_QUERY_LENGTH = 4 * KiB;

function queryOf({ labels, metadata }: InitialProperties): Values {
  return { label: labels, metadata: metadata && JSON.stringify(metadata) };
}

export function fitsQuery(properties: InitialProperties): boolean {
  return pathOf('', queryOf(properties)).length <= MAX_QUERY_LENGTH;
}

export function isConditional({ ifMatch, ifAbsent }: Conditions): boolean {
  return ifMatch !== undefined || ifAbsent === true;
}

export async function hashOf({ connection, options }: UploadRun, source: Source): Promise<string> {
  return options.sha256 ?? (await hashSource(connection.platform, source, options)).hex();
}

/** Publishes `source` with one PUT. Its checksum goes ahead of it, so the server publishes nothing else. */
export async function putWhole(
  run: UploadRun,
  target: UploadTarget,
  source: Source,
  options: Conditions & InitialProperties,
): Promise<Published> {
  const { connection, repository } = run;
  const { signal, onProgress } = run.options;
  const { size } = source;
  const sha256 = await hashOf(run, source);
  const report = (doneBytes: number, pendingBytes: number): void =>
    onProgress?.({ phase: 'sending', doneBytes, pendingBytes, totalBytes: size });
  const path =
    target.kind === 'asset'
      ? pathOf(byteOperations.uploadAsset.path, { repository, path: target.path, ...queryOf(options) })
      : pathOf(byteOperations.uploadPackage.path, { repository, ...queryOf(options) });
  const headers = {
    'content-type': 'application/octet-stream',
    'x-checksum-sha256': sha256,
    'if-match': options.ifMatch,
    'if-none-match': options.ifAbsent ? '*' : undefined,
  };
  const body = observed(source, (bytes) => report(0, bytes));

  async function attempt(): Promise<Published> {
    try {
      const reply = await connection.send({ method: 'PUT', path, headers, body, signal });
      return published(await readAnswer(reply, Artifact), reply.status === 201, { size, sha256 });
    } catch (error) {
      await blameSource(run, error, source, sha256);
      throw error;
    }
  }

  await run.options.pace?.(size);
  // After a lost answer, a condition would fail against this very upload.
  const artifact = await (isConditional(options) ? attempt() : run.budget.run(attempt));
  report(size, 0);
  return artifact;
}
