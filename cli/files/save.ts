import { stat } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';
import type { SluiceClient } from '../../sdk/node/client.js';
import { discardAbandoned } from '../../sdk/node/downloads/staging.js';
import type { Artifact } from '../../shared/api/catalog.js';
import { unlessMissing } from '../../shared/errors.js';
import { formatIdentity, isDefaultName } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { CliError, usageError } from '../exit.js';
import type { Context } from '../run.js';
import type { Result } from '../terminal/print.js';
import { checkLocalName } from './local-names.js';
import { isStdout, isStream, writeStream } from './streams.js';

export interface SaveOptions {
  /** A file, a folder to put it in, or a stream such as "-". */
  out: string | undefined;
  force: boolean | undefined;
  /** The server chose the version, so the same command may have begun to download another. */
  isChosen?: boolean;
}

export function describeArtifact(artifact: Artifact): string {
  return artifact.kind === 'asset' ? `${artifact.repository}/${artifact.path}` : formatIdentity(artifact);
}

/** Downloads go by id, which a promoter may use in spite of a quarantine. Asking by name must not do so unawares. */
export function refuseQuarantined(artifact: Artifact): void {
  if (artifact.status !== 'quarantined') return;
  const advice = `Only someone who may promote can fetch it, as ${artifact.repository}:${artifact.id}.`;
  throw new CliError('quarantined', `${describeArtifact(artifact)} is quarantined. ${advice}`);
}

function fileNameOf(artifact: Artifact): string {
  const name = artifact.kind === 'asset' ? artifact.path : `${artifact.name}-${artifact.version}.upack`;
  return checkLocalName(name.slice(name.lastIndexOf('/') + 1));
}

async function pathFor(artifact: Artifact, out = '.'): Promise<string> {
  if (out === '') throw usageError('The name to save under is empty.');
  const isFolder = out.endsWith('/') || out.endsWith(sep) || (await unlessMissing(stat(out)))?.isDirectory();
  return isFolder ? join(out, fileNameOf(artifact)) : out;
}

/** Downloads one artifact, for `get` and `fetch`. */
export async function save(
  context: Context,
  client: SluiceClient,
  artifact: Artifact,
  { out, force, isChosen }: SaveOptions,
): Promise<Result> {
  if (out && (await isStream(out))) {
    // A bar would be drawn across the text on a terminal that shows both.
    const options = isStdout(out) && process.stdout.isTTY ? context.patiently : await context.transfer();
    await writeStream(out, client.downloadChunks(artifact.repository, artifact, options));
    return undefined;
  }

  const file = await pathFor(artifact, out);
  const options = { ...(await context.transfer()), force };
  const { downloaded, resumedFrom } = await client.downloadFile(artifact.repository, artifact, file, options);
  if (isChosen && file !== out && artifact.kind === 'package')
    await discardAbandoned(dirname(file), (name) => name !== basename(file) && isDefaultName(name, artifact));
  const resumed = resumedFrom > 0 ? `, continued from ${formatBytes(resumedFrom)}` : '';
  const line = downloaded
    ? `Saved ${describeArtifact(artifact)} as ${file} (${formatBytes(artifact.size)}${resumed}, SHA-256 checked)`
    : `${file} already holds ${describeArtifact(artifact)}`;
  return { value: { ...artifact, file, downloaded, resumedFrom: String(resumedFrom) }, lines: [line] };
}
