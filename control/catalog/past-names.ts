import type { PendingQuery, Row } from 'postgres';
import { SluiceError } from '../../shared/errors.js';
import { formatIdentity, packageKey } from '../../shared/packages/identity.js';
import { versionKey } from '../../shared/packages/version.js';
import type { Queries } from '../platform/index.js';
import type { ArtifactRow } from './artifacts.js';
import type { RepositoryRow } from './repositories.js';

// A version or a revision's number never comes to stand for other bytes. While an artifact has its row, deleted or
// not, the row says what its name stood for. When it is collected or moved, these tables take over.

type Fragment = PendingQuery<Row[]>;

/** Below every revision's number. */
export const LOWEST_REVISION = -(2 ** 31);

/** For artifacts that are about to lose their rows or their paths. `leaving` selects their ids. */
export async function rememberNames(sql: Queries, leaving: Fragment): Promise<void> {
  await sql`
    with leaving as (
      select a.* from (${leaving}) given (id), lateral (select * from artifacts where id = given.id limit 1) a
    ),
    revisions as (
      insert into past_revisions as past (repository_id, path, revision, lineage)
      select distinct on (repository_id, path) repository_id, path, revision, lineage from leaving
      where path is not null order by repository_id, path, revision desc
      on conflict (repository_id, path) do update set revision = excluded.revision, lineage = excluded.lineage
      where excluded.revision >= past.revision
    )
    insert into past_versions (repository_id, package_key, version_key, sha256, status, status_reason)
    select distinct on (a.package_id, a.version_key) a.repository_id, a.guard_key, a.version_key,
      (select sha256 from blobs where id = a.blob_id), a.status, a.status_reason
    from leaving a
    where a.package_id is not null order by a.package_id, a.version_key, a.deleted_at desc
    on conflict (repository_id, package_key, version_key) do update
      set sha256 = excluded.sha256, status = excluded.status, status_reason = excluded.status_reason`;
}

/** The highest number that a revision has ever had at this path, or 0. */
export function lastRevision(sql: Queries, repositoryId: number, path: string | Fragment): Fragment {
  const here = sql`repository_id = ${repositoryId} and path = ${path}`;
  return sql`greatest(0, (select max(revision) from artifacts where ${here}), (select revision from past_revisions where ${here}))`;
}

type Identity = Record<'group' | 'name' | 'version', string>;
type PastVersion = Pick<ArtifactRow, 'sha256' | 'status' | 'statusReason'>;

/** What a version that has no artifact now was when it was last deleted. */
export async function findPastVersion(
  sql: Queries,
  repositoryId: number,
  identity: Identity,
): Promise<PastVersion | undefined> {
  const [key, version] = [packageKey(identity), versionKey(identity.version)];
  const [last] = await sql<PastVersion[]>`
    select b.sha256, a.status, a.status_reason, a.deleted_at
    from packages p join artifacts a on a.package_id = p.id join blobs b on b.id = a.blob_id
    where p.repository_id = ${repositoryId} and p.key = ${key} and a.version_key = ${version} and a.deleted_at is not null
    union all
    select sha256, status, status_reason, null from past_versions
    where repository_id = ${repositoryId} and package_key = ${key} and version_key = ${version}
    order by deleted_at desc nulls last limit 1`;
  return last;
}

/** For a version that has no artifact now. */
export async function requireSameAsBefore(
  sql: Queries,
  repository: RepositoryRow,
  identity: Identity,
  sha256: string,
): Promise<void> {
  if (repository.allowVersionReplace) return;
  const last = await findPastVersion(sql, repository.id, identity);
  if ((last?.sha256 ?? sha256) === sha256) return;
  throw new SluiceError(
    'version_exists',
    `${formatIdentity(identity)} had other bytes in ${repository.name} when it was deleted, and only those can come back. Publish a new version.`,
  );
}
