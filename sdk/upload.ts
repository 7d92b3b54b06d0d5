import type { z } from 'zod';
import { byteOperations } from '../shared/api/bytes.js';
import { AssetArtifact, PackageArtifact } from '../shared/api/catalog.js';
import { assetPathProblem } from '../shared/asset-path.js';
import type { Connection } from './connection.js';
import { SluiceClientError, SluiceIntegrityError } from './errors.js';
import { hashSource } from './hashing.js';
import type { TransferOptions } from './options.js';
import { readAnswer } from './replies.js';
import type { Source } from './source.js';
import { pathOf } from './urls.js';

export interface PutOptions extends TransferOptions {
  /** Publish only while the name's current bytes have this ETag, `"sha256:<hex>"`. Never retried. */
  ifMatch?: string | undefined;
  /** Publish only while nothing has the name. Never retried. */
  ifAbsent?: boolean | undefined;
}

/** `created` is false when the name already held the same bytes. */
export type Published<Artifact> = Artifact & { created: boolean };

export interface Destination<Artifact> {
  path: string;
  answer: z.ZodType<Artifact>;
}

export function assetDestination(repository: string, path: string): Destination<AssetArtifact> {
  const problem = assetPathProblem(path.normalize('NFC'));
  if (problem !== undefined) throw new SluiceClientError('invalid_argument', `The asset path ${problem}.`);
  return { path: pathOf(byteOperations.uploadAsset.path, { repository, path }), answer: AssetArtifact };
}

export function packageDestination(repository: string): Destination<PackageArtifact> {
  return { path: pathOf(byteOperations.uploadPackage.path, { repository }), answer: PackageArtifact };
}

/**
 * Publishes `source` with one PUT. Its checksum goes ahead of it, so the server publishes nothing else. A stream cannot
 * be read twice: it is hashed as it goes out, compared afterwards, and never sent again.
 */
export async function putWhole<Artifact extends { sha256: string }>(
  connection: Connection,
  destination: Destination<Artifact>,
  source: Source,
  options: PutOptions,
): Promise<Published<Artifact>> {
  const { platform } = connection;
  const { signal, onProgress, ifMatch, ifAbsent } = options;
  const budget = connection.budget(options);
  const checksum = source.size === undefined ? undefined : (await hashSource(platform, source, options)).hex();

  async function put(): Promise<Published<Artifact>> {
    const sent = await platform.createSha256();
    let doneBytes = 0;
    async function* chunks(): AsyncGenerator<Uint8Array> {
      for await (const chunk of source.chunks()) {
        if (checksum === undefined) sent.update(chunk);
        yield chunk;
        doneBytes += chunk.length;
        onProgress?.({ phase: 'sending', doneBytes, totalBytes: source.size });
      }
    }

    const headers = {
      'content-type': 'application/octet-stream',
      'x-checksum-sha256': checksum,
      'if-match': ifMatch,
      'if-none-match': ifAbsent ? '*' : undefined,
    };
    const { path, answer } = destination;
    const reply = await connection.send({ method: 'PUT', path, headers, body: { ...source, chunks }, signal });
    const artifact = await readAnswer(reply, answer);
    if (artifact.sha256 !== (checksum ?? sent.hex())) {
      const message =
        'The server published other bytes than were sent. Upload them again, and check any proxy in between.';
      throw new SluiceIntegrityError('sha256_mismatch', message);
    }
    if (source.size !== undefined && doneBytes < source.size) {
      onProgress?.({ phase: 'sending', doneBytes: source.size, totalBytes: source.size });
    }
    return { ...artifact, created: reply.status === 201 };
  }

  // After a lost answer, a condition would fail against this very upload.
  return checksum === undefined || ifMatch !== undefined || ifAbsent ? put() : budget.run(put);
}
