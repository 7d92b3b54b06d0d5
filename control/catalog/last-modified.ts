import type { PendingQuery, Row } from 'postgres';
import type { PackageSelector } from '../../shared/api/catalog.js';
import type { Queries } from '../platform/index.js';
import { packageIdOf } from './packages.js';

// The date of a name that can come to stand for other bytes. Each change moves it to the next whole second, and past
// its earlier date: see `next_modified` in the migrations. Other names have their artifact's date, and none here.

type Fragment = PendingQuery<Row[]>;

export function sinceSetBack(sql: Queries, modified: Fragment): Fragment {
  return sql`greatest(${modified}, (select set_back from installation))`;
}

/** Read it before the version is chosen. The other order could give old bytes the date of newer ones. */
export async function modifiedOfSelector(
  sql: Queries,
  repositoryId: number,
  selector: PackageSelector,
): Promise<number | null> {
  const { stage, range, version } = selector;
  const id = packageIdOf(sql, repositoryId, selector);
  const mayMove =
    version === undefined
      ? sql`true`
      : sql`(select allow_version_replace from repositories where id = ${repositoryId})`;
  const modified =
    stage !== undefined && (range ?? version) === undefined
      ? sql`(select modified from stage_states where package_id = ${id} and stage = ${stage})`
      : sql`(select modified from packages where id = ${id} and ${mayMove})`;
  const [row] = await sql<{ modified: number | null }[]>`select ${sinceSetBack(sql, modified)} as modified`;
  return row?.modified ?? null;
}

/** For versions whose change may alter what a range, or a request for the latest, chooses. */
export async function touchPackages(sql: Queries, artifactIds: readonly string[]): Promise<void> {
  await sql`
    update packages set modified = next_modified(modified) where id = any(array(
      select (select package_id from artifacts where id = given.id) from unnest(${artifactIds}::uuid[]) given (id)))`;
}
