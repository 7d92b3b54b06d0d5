import type { SluiceClient } from '../../sdk/node/client.js';
import type { Artifact } from '../../shared/api/catalog.js';
import type { UploadTarget } from '../../shared/api/uploads.js';
import { packageKey } from '../../shared/packages/identity.js';
import { precedenceKey, versionKey } from '../../shared/packages/version.js';
import type { PackageSpec } from '../arguments.js';
import { CliError, usageError } from '../exit.js';
import { describeArtifact } from '../files/save.js';
import type { Context } from '../run.js';
import type { UploadDestination } from '../uploads/job.js';

/** What the client's download token is for, or undefined with an API key. It asks no server, so it works in an outage. */
export async function artifactOfToken(client: SluiceClient): Promise<Artifact | undefined> {
  const scope = await client.tokenScope();
  if (scope && !scope.artifact) throw new CliError('forbidden', 'This token is for an upload, not a download.');
  return scope?.artifact;
}

/** The token's artifact is never saved as though it were the one that the command names. */
export function notThisToken(artifact: Artifact, advice = 'Name that, or leave the name out.'): CliError {
  const which = artifact.kind === 'asset' ? `, revision ${artifact.revision}` : ` in ${artifact.repository}`;
  return new CliError('forbidden', `This token downloads only ${describeArtifact(artifact)}${which}. ${advice}`);
}

export async function isPackage(artifact: Artifact, wanted: PackageSpec & { repository: string }): Promise<boolean> {
  if (artifact.kind !== 'package' || artifact.repository !== wanted.repository) return false;
  if (packageKey(artifact) !== packageKey(wanted)) return false;
  const keyOf = wanted.version?.includes('+') ? versionKey : precedenceKey;
  if (wanted.version !== undefined) return keyOf(wanted.version) === keyOf(artifact.version);
  if (wanted.range === undefined) return true;
  const { parseRange } = await import('../../shared/packages/range.js');
  return parseRange(wanted.range).matches(artifact.version, true);
}

/** Where the client's upload token publishes. With an API key the command lacks its target, and `usage` says so. */
export async function targetOfToken(
  context: Context,
  kind: UploadTarget['kind'],
  usage: string,
): Promise<UploadDestination> {
  const client = await context.connect();
  const scope = await client.tokenScope();
  if (!scope) throw usageError(usage);
  const { repository, target } = await client.api.getTransfer({ id: scope.transferId }, context.patiently);
  if (!target) throw new CliError('forbidden', 'This token is for a download, not an upload.');
  if (target.kind === kind) return { repository, target };
  throw usageError(`This token is for "sluice ${target.kind === 'asset' ? 'put' : 'publish'}".`);
}
