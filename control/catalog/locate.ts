import type { Action } from '../../shared/api/access.js';
import type { PackageSelector } from '../../shared/api/catalog.js';
import { SluiceError } from '../../shared/errors.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { type Guarded, type Holder, holds, objectOf, requireRight } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { openRepository, type RepositoryRow } from '../repositories/repositories.js';
import { type ArtifactRow, type AssetRow, findArtifact, nameOfRow, type VersionRow } from './artifacts.js';
import { findAsset } from './assets.js';
import { checkPackageName, type PackageName, resolveVersion } from './packages.js';

/** Someone who wants one artifact of a repository, and the actions of which any one entitles them. */
export interface Seeker {
  caller: Holder;
  repository: RepositoryRow;
  actions: readonly [Action, ...Action[]];
}

/** Whoever may download an artifact, or decide on it, may also see its record. */
export const SEE = ['list', 'read', 'promote'] as const;

interface Asking<Params> {
  caller: Holder;
  params: Params & { repository: string };
}

export async function seekerOf(
  sql: Queries,
  { caller, params }: Asking<unknown>,
  actions: Seeker['actions'],
): Promise<Seeker> {
  return { caller, repository: await openRepository(sql, caller, params.repository), actions };
}

export function quarantined(row: ArtifactRow): SluiceError {
  return new SluiceError(
    'quarantined',
    `${nameOfRow(row)} is quarantined. Only someone who may promote can fetch it, by its id.`,
  );
}

function notFound({ repository }: Seeker, what: string): SluiceError {
  return new SluiceError('artifact_not_found', `${repository.name} has no ${what}.`);
}

/** An object in which the caller holds no right at all looks just like one that does not exist. */
export function guard(seeker: Seeker, object: Guarded, what: string): void {
  const { caller, repository, actions } = seeker;
  if (!holds(caller, repository.id, 'any', object)) throw notFound(seeker, what);
  if (!actions.some((action) => holds(caller, repository.id, action, object))) {
    requireRight(caller, repository, actions[0], object);
  }
}

/** To a token, only its own artifact exists. */
function found<Row extends ArtifactRow>(seeker: Seeker, row: Row | undefined, what: string): Row {
  const { transfer } = seeker.caller;
  if (!row || (transfer && transfer.artifactId !== row.id)) throw notFound(seeker, what);
  return row;
}

export async function locateAsset(
  sql: Queries,
  seeker: Seeker,
  { path, revision }: { path: string; revision?: number | undefined },
  find: typeof findAsset = findAsset,
): Promise<AssetRow> {
  const what = `${revision === undefined ? '' : `revision ${revision} of the `}asset ${JSON.stringify(path)}`;
  guard(seeker, { kind: 'asset', key: path }, what);
  return found(seeker, await find(sql, { repositoryId: seeker.repository.id, path }, revision), what);
}

function describeSelector({ group, name, version, range, stage, prerelease }: PackageSelector): string {
  const of = `of ${formatIdentity({ group, name })}${stage === undefined ? '' : ` in the stage ${stage}`}`;
  if (version !== undefined) return `version ${JSON.stringify(version)} ${of}`;
  if (range !== undefined) return `version ${of} that matches ${JSON.stringify(range)}`;
  return stage !== undefined || prerelease ? `version ${of}` : `stable version ${of}`;
}

export async function locateVersion(sql: Queries, seeker: Seeker, selector: PackageSelector): Promise<VersionRow> {
  checkPackageName(selector);
  const what = describeSelector(selector);
  guard(seeker, objectOf({ ...selector, kind: 'package' }), what);
  return found(seeker, await resolveVersion(sql, seeker.repository.id, selector), what);
}

export async function locateById(sql: Queries, seeker: Seeker, id: string): Promise<ArtifactRow> {
  const what = 'artifact with this id';
  const row = found(seeker, await findArtifact(sql, seeker.repository.id, id), what);
  guard(seeker, objectOf(row), what);
  return row;
}

/** For a route with an artifact's id in its path. */
export async function openArtifact(
  sql: Queries,
  call: Asking<{ id: string }>,
  actions: Seeker['actions'],
): Promise<{ repository: RepositoryRow; row: ArtifactRow }> {
  const seeker = await seekerOf(sql, call, actions);
  return { repository: seeker.repository, row: await locateById(sql, seeker, call.params.id) };
}

/** For a route with a package's name in its query. */
export async function openPackage(
  sql: Queries,
  call: Asking<unknown> & { query: PackageName },
  actions: Seeker['actions'],
): Promise<Seeker> {
  const seeker = await seekerOf(sql, call, actions);
  const { group, name } = call.query;
  checkPackageName({ group, name });
  guard(seeker, objectOf({ kind: 'package', group, name }), `package ${formatIdentity({ group, name })}`);
  return seeker;
}
