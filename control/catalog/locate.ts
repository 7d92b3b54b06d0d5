import type { Action } from '../../shared/api/access.js';
import type { PackageSelector } from '../../shared/api/catalog.js';
import { SluiceError } from '../../shared/errors.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { type Guarded, type Holder, holds, objectOf, requireRight } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import type { RepositoryRow } from '../repositories/repositories.js';
import { type ArtifactRow, type AssetRow, findArtifact, type VersionRow } from './artifacts.js';
import { findAsset } from './assets.js';
import { checkPackageName, resolveVersion } from './packages.js';

/** Someone who wants one artifact of a repository, and the actions of which any one entitles them. */
export interface Seeker {
  caller: Holder;
  repository: RepositoryRow;
  actions: readonly [Action, ...Action[]];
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
