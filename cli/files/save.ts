import { readdir, stat } from 'node:fs/promises';
import { basename, dirname, join, sep } from 'node:path';
import { type Command, Option } from 'commander';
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

export interface SaveFlags {
  force?: boolean;
  base?: string;
  delta?: boolean;
  entry?: string;
}

export interface SaveOptions extends SaveFlags {
  /** A file, a folder to put it in, or a stream such as "-". */
  out: string | undefined;
  /** The server chose the version, so the same command may have begun to download another. */
  isChosen?: boolean;
}

export function withSaveFlags(command: Command): Command {
  return command
    .option('-f, --force', 'replace a file that holds other bytes')
    .addOption(
      new Option('--base <file>', 'an older copy, whose bytes need not be fetched again').conflicts(['delta', 'entry']),
    )
    .option('--no-delta', 'fetch every byte, although an older copy is here')
    .option('--entry <path>', 'take only this file of the package');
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

function fileNameOf(artifact: Artifact, entry: string | undefined): string {
  const name = entry ?? (artifact.kind === 'asset' ? artifact.path : `${artifact.name}-${artifact.version}.upack`);
  return checkLocalName(name.slice(name.lastIndexOf('/') + 1));
}

async function pathFor(artifact: Artifact, { out = '.', entry }: SaveOptions): Promise<string> {
  if (out === '') throw usageError('The name to save under is empty.');
  const isFolder = out.endsWith('/') || out.endsWith(sep) || (await unlessMissing(stat(out)))?.isDirectory();
  return isFolder ? join(out, fileNameOf(artifact, entry)) : out;
}

/** The file that is replaced, or else the version of the package that was last saved beside it under its own name. */
async function baseFor(artifact: Artifact, file: string, { base, delta }: SaveFlags): Promise<string | false> {
  if (delta === false) return false;
  if (base !== undefined) {
    if ((await stat(base)).isFile()) return base;
    throw usageError(`--base takes an older copy of the file, and ${base} is not a regular file.`);
  }
  if (artifact.kind === 'asset' || (await unlessMissing(stat(file)))) return file;
  let newest = { file, time: -Infinity };
  for (const name of await readdir(dirname(file)).catch(() => [])) {
    const other = join(dirname(file), name);
    const seen = isDefaultName(name, artifact) ? await stat(other).catch(() => undefined) : undefined;
    if (seen && seen.mtimeMs > newest.time) newest = { file: other, time: seen.mtimeMs };
  }
  return newest.file;
}

/** Downloads one artifact, for `get` and `fetch`. */
export async function save(
  context: Context,
  client: SluiceClient,
  artifact: Artifact,
  how: SaveOptions,
): Promise<Result> {
  const { out, force, entry, isChosen } = how;
  if (out && (await isStream(out))) {
    // A bar would be drawn across the text on a terminal that shows both.
    const options = isStdout(out) && process.stdout.isTTY ? context.patiently : await context.transfer();
    await writeStream(out, client.downloadChunks(artifact.repository, artifact, { ...options, entry }));
    return undefined;
  }

  const file = await pathFor(artifact, how);
  const options = { ...(await context.transfer()), force, entry, base: await baseFor(artifact, file, how) };
  const { downloaded, resumedFrom, reusedBytes } = await client.downloadFile(
    artifact.repository,
    artifact,
    file,
    options,
  );
  if (isChosen && file !== out && artifact.kind === 'package')
    await discardAbandoned(dirname(file), (name) => name !== basename(file) && isDefaultName(name, artifact));
  const resumed = resumedFrom > 0 ? `, continued from ${formatBytes(resumedFrom)}` : '';
  const reused = reusedBytes > 0 ? `, ${formatBytes(reusedBytes)} of it from the older copy` : '';
  const what = (entry === undefined ? '' : `${entry} of `) + describeArtifact(artifact);
  const size = formatBytes(entry === undefined ? artifact.size : (await stat(file)).size);
  const line = downloaded
    ? `Saved ${what} as ${file} (${size}${resumed}${reused}, SHA-256 checked)`
    : `${file} already holds ${what}`;
  const counts = { resumedFrom: String(resumedFrom), reusedBytes: String(reusedBytes) };
  return { value: { ...artifact, entry, file, downloaded, ...counts }, lines: [line] };
}
