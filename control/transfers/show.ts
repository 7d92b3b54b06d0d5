import { API } from '../../shared/api/fields.js';
import type { Transfer } from '../../shared/api/transfers.js';
import { encodeAssetPath } from '../../shared/asset-path.js';
import { type ArtifactRow, blobOf, findArtifact, showArtifact } from '../catalog/index.js';
import { type Caller, signToken, type TransferRow } from '../identity/index.js';
import { only, type Queries, showProblem } from '../platform/index.js';
import { placeInQueue } from '../traffic/index.js';

function routeOf({ target, artifactId }: TransferRow): string {
  if (!target) return `artifacts/${artifactId ?? ''}/content`;
  return target.kind === 'asset' ? `raw/${encodeAssetPath(target.path)}` : 'packages/content';
}

async function tokenFor(
  sql: Queries,
  transfer: TransferRow,
  expiresAt: Date,
  artifact: ArtifactRow | undefined,
): Promise<string> {
  const { id: transferId, principal, principalId, keyId } = transfer;
  return signToken(sql, {
    exp: expiresAt.getTime() / 1000,
    pass: { principal, principalId, class: transfer.class, keyId, transferId },
    download:
      artifact && transfer.direction === 'download'
        ? { artifact: showArtifact({ ...artifact, labels: [], statusReason: null }), blob: blobOf(artifact) }
        : undefined,
  });
}

export async function showTransfer(
  sql: Queries,
  transfer: TransferRow,
  { caller, origin }: { caller: Caller; origin: string },
): Promise<Transfer> {
  const { id, repository, artifactId, target, tokenExpiresAt } = transfer;
  const [artifact, progress, place] = await Promise.all([
    artifactId === null ? undefined : findArtifact(sql, transfer.repositoryId, artifactId),
    sql<{ moved: number | null; uploadId: string | null }[]>`
      select (select moved_bytes from holds where id = ${id}) as moved,
        (select id from uploads where transfer_id = ${id} order by position desc limit 1) as upload_id`.then(only),
    transfer.state === 'queued' ? placeInQueue(sql, transfer) : undefined,
  ]);
  const isAdmitted = transfer.state === 'admitted' || transfer.state === 'completed';
  const isUsable = isAdmitted && tokenExpiresAt !== null && tokenExpiresAt.getTime() > Date.now();
  // A token must not fetch its own renewal, nor a key a token that would outlive that key's revocation.
  const isIssuer = caller.keyId === transfer.keyId && !caller.transfer;
  const moved =
    transfer.state === 'completed' && artifact ? artifact.size : Math.min(progress.moved ?? 0, transfer.size);

  return {
    id,
    state: transfer.state === 'admitted' && !isUsable ? 'expired' : transfer.state,
    statusUrl: `${origin}${API}/transfers/${id}`,
    action: transfer.direction,
    repository,
    principal: transfer.principal,
    class: transfer.class,
    createdAt: transfer.createdAt.toISOString(),
    artifact: artifact && showArtifact(artifact),
    ...(target && { target, maxSize: String(transfer.size), uploadId: progress.uploadId ?? undefined }),
    transferredBytes: String(moved),
    ...place,
    url: isAdmitted ? `${origin}${API}/repositories/${repository}/${routeOf(transfer)}` : undefined,
    token: isUsable && isIssuer ? await tokenFor(sql, transfer, tokenExpiresAt, artifact) : undefined,
    expiresAt: tokenExpiresAt?.toISOString(),
    error: showProblem(transfer.failure),
  };
}
