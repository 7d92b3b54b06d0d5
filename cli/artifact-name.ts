import { SluiceHttpError } from '../sdk/errors.js';
import type { SluiceClient } from '../sdk/node/client.js';
import type { Artifact, PackageArtifact } from '../shared/api/catalog.js';
import { Id } from '../shared/api/fields.js';
import { formatIdentity } from '../shared/packages/identity.js';
import { versionKey } from '../shared/packages/version.js';
import { type PackageSpec, parseLocation, parsePackageSpec, parseRepository } from './arguments.js';
import { CliError, usageError } from './exit.js';
import type { Context } from './run.js';

export const ARTIFACT_HELP = `
An artifact is REPO/PATH for a file's current revision, REPO:[GROUP/]NAME@VERSION for a package, or REPO:ID.`;

export interface PackageInRepository {
  repository: string;
  group: string;
  name: string;
}

export type ArtifactName = { repository: string } & ({ path: string } | { id: string } | PackageSpec);

/** A repository's name holds neither ":" nor "/", so the first of these tells what follows. */
function splitAtColon(text: string): { repository: string; rest: string } | undefined {
  const [, repository, rest] = /^([^/:]+):(.*)$/s.exec(text) ?? [];
  return repository === undefined || rest === undefined ? undefined : { repository: parseRepository(repository), rest };
}

export function isPathName(text: string): boolean {
  return splitAtColon(text) === undefined;
}

/** A version must be exact unless it may be `chosen`: "latest" can change between a look and a command. */
export function parseArtifactName(text: string, { chosen = false } = {}): ArtifactName {
  const named = splitAtColon(text);
  if (!named) {
    const { repository, path, isFolder } = parseLocation(text);
    if (isFolder) throw usageError(`${text} is not one artifact. ${ARTIFACT_HELP.trim()}`);
    return { repository, path };
  }
  const { repository, rest } = named;
  if (Id.safeParse(rest).success) return { repository, id: rest.toLowerCase() };
  const spec = parsePackageSpec(rest);
  if (chosen || spec.version !== undefined) return { repository, ...spec };
  throw usageError(`Give an exact version, as in ${repository}:${formatIdentity(spec)}@1.4.0.`);
}

/** Reads `REPO:[GROUP/]NAME`. */
export function parsePackageName(text: string): PackageInRepository {
  const named = splitAtColon(text);
  if (!named || named.rest.includes('@')) throw usageError('Name the package as REPO:[GROUP/]NAME, with no version.');
  return { repository: named.repository, ...parsePackageSpec(named.rest) };
}

export function nameOf(artifact: Artifact): string {
  return artifact.repository + (artifact.kind === 'asset' ? `/${artifact.path}` : `:${formatIdentity(artifact)}`);
}

export function titleOf(artifact: Artifact): string {
  return nameOf(artifact) + (artifact.kind === 'asset' ? ` (revision ${artifact.revision})` : '');
}

export function statusOf({
  status,
  corrupt,
  flagged,
  earlier,
}: Pick<PackageArtifact, 'status' | 'corrupt' | 'flagged'> & { earlier?: true | undefined }): string {
  return [status, corrupt && 'corrupt', flagged && 'flagged', earlier && 'earlier'].filter(Boolean).join(',') || '-';
}

/** The parameters of an operation on one artifact. */
export function at({ repository, id }: Artifact): { repository: string; id: string } {
  return { repository, id };
}

function isMissing(error: unknown): boolean {
  return error instanceof SluiceHttpError && error.reason === 'artifact_not_found';
}

/** Runs `ask` for a package. If it has no such version, and no build was named, it asks for that version's highest build. */
export async function orAnyBuild<Wanted extends PackageSpec, Result>(
  wanted: Wanted,
  ask: (wanted: Wanted) => Promise<Result>,
): Promise<Result> {
  try {
    return await ask(wanted);
  } catch (error) {
    const { version } = wanted;
    if (!isMissing(error) || version === undefined || version.includes('+')) throw error;
    return ask({ ...wanted, version: undefined, range: `[${version}]` }).catch((second: unknown) => {
      throw isMissing(second) ? error : second;
    });
  }
}

/** What is about to be changed must be named in full, so a build is taken only if it may be `chosen`. */
export async function findArtifact(
  client: SluiceClient,
  name: ArtifactName,
  signal: AbortSignal,
  { chosen = false } = {},
): Promise<Artifact> {
  if ('id' in name) return client.api.getArtifact(name, { signal });
  if ('path' in name) return client.api.getAsset(name, { signal });
  try {
    return await orAnyBuild(name, async (wanted) => {
      const found = await client.api.resolvePackage(wanted, { signal });
      if (chosen || wanted === name) return found;
      throw new CliError(
        'not_found',
        `There is no such version without a build. Name it in full, as in ${nameOf(found)}.`,
      );
    });
  } catch (error) {
    // A quarantined version does not resolve, but it is listed, and must be named to be released.
    const { version, ...rest } = name;
    if (!(error instanceof SluiceHttpError && error.reason === 'quarantined') || version === undefined) throw error;
    for await (const each of client.all.listVersions(rest, { signal })) {
      if (versionKey(each.version) === versionKey(version)) return each;
    }
    throw error;
  }
}

export async function openArtifact(
  context: Context,
  text: string,
  how?: { chosen: boolean },
): Promise<{ client: SluiceClient; artifact: Artifact; options: { signal: AbortSignal } }> {
  const name = parseArtifactName(text, how);
  const { signal } = context;
  const client = await context.connect();
  return { client, artifact: await findArtifact(client, name, signal, how), options: { signal } };
}

/** Finds them all before the caller changes any. */
export async function findArtifacts(client: SluiceClient, texts: string[], signal: AbortSignal): Promise<Artifact[]> {
  const found: Artifact[] = [];
  for (const name of texts.map((text) => parseArtifactName(text))) found.push(await findArtifact(client, name, signal));
  return found;
}
