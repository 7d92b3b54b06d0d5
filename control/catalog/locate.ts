import type { Action } from '../../shared/api/access.js';
import type { PackageSelector } from '../../shared/api/catalog.js';
import { type Guarded, objectOf } from '../../shared/api/grant-scope.js';
import { SluiceError } from '../../shared/errors.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { askForCredential, type Holder, holds, requireRight } from '../identity/index.js';
import type { Queries } from '../platform/index.js';
import { type ArtifactRow, type AssetRow, findArtifact, nameOfRow, type VersionRow } from './artifacts.js';
import { findAsset } from './assets.js';
import { checkPackageName, type PackageName, resolveVersion } from './packages.js';
import { openRepository, type RepositoryRow } from './repositories.js';

/** Someone who wants one artifact of a repository, and the actions of which any one entitles them. */
export interface RepositoryAccess {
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

export async function accessOf(
  sql: Queries,
  { caller, params }: Asking<unknown>,
  actions: RepositoryAccess['actions'],
): Promise<RepositoryAccess> {
  return { caller, repository: await openRepository(sql, caller, params.repository), actions };
}

export function quarantined(row: ArtifactRow): SluiceError {
  const why = row.statusReason ? ` (${row.statusReason})` : '';
  return new SluiceError(
    'quarantined',
    `${nameOfRow(row)} is quarantined${why}. Only someone who may promote can fetch it, by its id.`,
  );
}

function notFound({ repository }: RepositoryAccess, what: string): SluiceError {
  return new SluiceError('artifact_not_found', `${repository.name} has no ${what}.`);
}

/** An object in which the caller holds no right at all looks just like one that does not exist. */
export function guard(access: RepositoryAccess, object: Guarded, what: string): void {
  const { caller, repository, actions } = access;
  if (!holds(caller, repository.id, 'any', object)) {
    askForCredential(caller);
    throw notFound(access, what);
  }
  if (!actions.some((action) => holds(caller, repository.id, action, object))) {
    requireRight(caller, repository, actions[0], object);
  }
}

/** To a token, only its own artifact exists. */
function found<Row extends ArtifactRow>(access: RepositoryAccess, row: Row | undefined, what: string): Row {
  const { transfer } = access.caller;
  if (!row || (transfer && transfer.artifactId !== row.id)) throw notFound(access, what);
  return row;
}

export async function locateAsset(
  sql: Queries,
  access: RepositoryAccess,
  { path, revision }: { path: string; revision?: number | undefined },
  find: typeof findAsset = findAsset,
): Promise<AssetRow> {
  const what = `${revision === undefined ? '' : `revision ${revision} of the `}asset ${JSON.stringify(path)}`;
  guard(access, { kind: 'asset', key: path }, what);
  return found(access, await find(sql, { repositoryId: access.repository.id, path }, revision), what);
}

function describeSelector({ group, name, version, range, stage, prerelease }: PackageSelector): string {
  const of = `of ${formatIdentity({ group, name })}${stage === undefined ? '' : ` in the stage ${stage}`}`;
  if (version !== undefined) return `version ${JSON.stringify(version)} ${of}`;
  if (range !== undefined) return `version ${of} that matches ${JSON.stringify(range)}`;
  return stage !== undefined || prerelease ? `version ${of}` : `stable version ${of}`;
}

export async function locateVersion(
  sql: Queries,
  access: RepositoryAccess,
  selector: PackageSelector,
  resolve = resolveVersion,
): Promise<VersionRow> {
  checkPackageName(selector);
  const what = describeSelector(selector);
  guard(access, objectOf({ ...selector, kind: 'package' }), what);
  return found(access, await resolve(sql, access.repository.id, selector), what);
}

export async function locateById(
  sql: Queries,
  access: RepositoryAccess,
  id: string,
  find = findArtifact,
): Promise<ArtifactRow> {
  const what = 'artifact with this id';
  const stored = await find(sql, access.repository.id, id);
  if (!stored && !holds(access.caller, access.repository.id, 'any', 'everywhere')) askForCredential(access.caller);
  const row = found(access, stored, what);
  guard(access, objectOf(row), what);
  return row;
}

/** For a route with an artifact's id in its path. */
export async function openArtifact(
  sql: Queries,
  call: Asking<{ id: string }>,
  actions: RepositoryAccess['actions'],
): Promise<{ repository: RepositoryRow; row: ArtifactRow }> {
  const access = await accessOf(sql, call, actions);
  return { repository: access.repository, row: await locateById(sql, access, call.params.id) };
}

/** For a route with a package's name in its query. */
export async function openPackage(
  sql: Queries,
  call: Asking<unknown> & { query: PackageName },
  actions: RepositoryAccess['actions'],
): Promise<RepositoryAccess> {
  const access = await accessOf(sql, call, actions);
  const { group, name } = call.query;
  checkPackageName({ group, name });
  guard(access, objectOf({ kind: 'package', group, name }), `package ${formatIdentity({ group, name })}`);
  return access;
}
