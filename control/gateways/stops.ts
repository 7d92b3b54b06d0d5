import { type Failure, SluiceError } from '../../shared/errors.js';
import type { StreamReport } from '../../shared/internal/renewal.js';
import { invalidToken } from '../../shared/node/tokens.js';
import { isRevoked, isWaiting } from '../../shared/transfer-rules.js';
import type { Queries } from '../database/database.js';
import { findTransfers, transferWaits } from '../transfers/transfers.js';

async function idsOf(query: PromiseLike<{ id: string }[]>): Promise<Set<string>> {
  return new Set((await query).map((row) => row.id));
}

/** The running streams that have lost their leave to go on. */
export async function streamsToStop(
  sql: Queries,
  streams: readonly StreamReport[],
): Promise<{ id: string; failure: Failure }[]> {
  if (streams.length === 0) return [];
  const distinct = (pick: (stream: StreamReport) => string | undefined): string[] => [
    ...new Set(streams.flatMap((stream) => pick(stream) ?? [])),
  ];
  const [validKeys, transferRows, endedUploads, quarantined, cut] = await Promise.all([
    idsOf(sql<{ id: string }[]>`
      select k.id from api_keys k join principals p on p.id = k.principal_id
      where k.id = any(${distinct((stream) => stream.pass.keyId)}::uuid[]) and not p.disabled`),
    findTransfers(
      sql,
      distinct((stream) => stream.pass.transferId),
    ),
    idsOf(sql<{ id: string }[]>`
      select id from uploads where id = any(${distinct((stream) => stream.uploadId)}::uuid[]) and ended and state <> 'available'`),
    idsOf(sql<{ id: string }[]>`
      select id from artifacts where id = any(${distinct((stream) => stream.artifactId)}::uuid[]) and status = 'quarantined'`),
    idsOf(sql<{ id: string }[]>`select id from cut_streams`),
  ]);
  const transfers = new Map(transferRows.map((row) => [row.id, row]));

  function causeFor({ id, pass, uploadId, artifactId, inspecting }: StreamReport): SluiceError | undefined {
    if (!validKeys.has(pass.keyId))
      return new SluiceError('credential_invalid', 'The API key was revoked, or its principal disabled.');
    if (quarantined.has(artifactId ?? '') && !inspecting)
      return new SluiceError('quarantined', 'The artifact was quarantined.');
    if (cut.has(id)) return new SluiceError('transfer_ended', 'An admin cancelled this request.');
    if (pass.transferId !== undefined) {
      const transfer = transfers.get(pass.transferId);
      if (!transfer || isRevoked(transfer.state)) return invalidToken();
      if (isWaiting(transfer.state)) return transferWaits(transfer);
    }
    return uploadId !== undefined && endedUploads.has(uploadId)
      ? new SluiceError('upload_ended', 'This upload has ended.')
      : undefined;
  }

  return streams.flatMap((stream) => {
    const cause = causeFor(stream);
    return cause ? { id: stream.id, failure: cause.toFailure() } : [];
  });
}

export async function keysGivenUp(sql: Queries, writing: Readonly<Record<string, number>>): Promise<string[]> {
  // A key with no bytes yet may not have its row yet either.
  const begun = Object.entries(writing).flatMap(([key, bytes]) => (bytes > 0 ? key : []));
  if (begun.length === 0) return [];
  const kept = await idsOf(
    sql<{ id: string }[]>`select key as id from segments where key = any(${begun}::uuid[]) and state <> 'deleting'`,
  );
  return begun.filter((key) => !kept.has(key));
}
