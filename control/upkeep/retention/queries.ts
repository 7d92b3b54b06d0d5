import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import { Text } from '../../../shared/api/fields.js';
import type { Retention } from '../../../shared/api/retention.js';
import { SPARED_IN_EACH_STAGE } from '../../../shared/limits.js';
import { afterPrefix, isChoosable, LOWEST_REVISION, stepLimit } from '../../catalog/index.js';
import { only, type Queries } from '../../platform/index.js';
import type { Facts, NameChange, NameFacts } from './rules.js';

type Fragment = PendingQuery<Row[]>;

const SCANNED_AT_ONCE = 2000;
const ALL = 2 ** 31 - 1;

/** A scan goes through the packages and then the files, by name, and from the lowest version or revision up. */
export const ScanPosition = z.object({ part: z.enum(['packages', 'files']), name: Text, rank: Text });
export type ScanPosition = z.output<typeof ScanPosition>;

function rankOf(sql: Queries): Fragment {
  return sql`coalesce(a.version_key, lpad((a.revision::bigint - ${LOWEST_REVISION}::bigint)::text, 10, '0') collate "C")`;
}

function revisionOf(rank: string): number {
  return (Number.parseInt(rank, 10) || 0) + LOWEST_REVISION;
}

function recencyOf(sql: Queries): Fragment {
  return sql`lpad((extract(epoch from a.created_at) * 1e6)::bigint::text, 20, '0') || lpad(a.position::text, 20, '0')`;
}

/** The `Standing` of the artifact `a`. `among` selects the ids of all that are asked about, so that each of their stages is read once. */
function standingOf(sql: Queries, { keepLabels = [], keepApproved = true }: Retention, among: Fragment): Fragment {
  const daysSince = (time: Fragment): Fragment => sql`extract(epoch from now() - ${time})::float8 / 86400`;
  const lowestSpared = sql`
    select jsonb_object_agg(package_id || ' ' || stage, (
      select position from stages s
      where s.package_id = used.package_id and s.stage = used.stage
        and (select true from artifacts a where a.id = s.artifact_id and a.deleted_at is null and ${isChoosable(sql)})
      order by position desc offset ${SPARED_IN_EACH_STAGE - 1} ${stepLimit(sql, 1)}))
    from (select distinct s.* from (${among}) asked (id), lateral (select package_id, stage from stages where artifact_id = asked.id offset 0) s) used`;
  // With `exists` or a bare `limit 1`, a planner that lacks statistics may read these tables whole for every row.
  return sql`
    ${daysSince(sql`a.created_at`)} as age_days,
    ${daysSince(sql`greatest(a.last_downloaded_at, a.imported_at, a.created_at)`)} as idle_days,
    (a.labels && ${keepLabels}::text[] or ${keepApproved} and a.status is not distinct from 'approved'
      or (select min(key) from artifact_references where artifact_id = a.id) is not null
      or (select min(stage) from rollouts where artifact_id = a.id) is not null
      or (select true from unfinished_moves where repository_id = a.repository_id and a.path in (from_path, to_path) limit 1)
      or (
        select bool_or(own.position >= coalesce(((${lowestSpared}) ->> (own.package_id || ' ' || own.stage))::bigint, 0))
        from stages own where own.artifact_id = a.id)) is true as is_protected`;
}

function isCurrent(sql: Queries): Fragment {
  return sql`(select true from assets where artifact_id = a.id) is not null`;
}

function factsOf(sql: Queries, retention: Retention, among: Fragment): Fragment {
  return sql`
    a.id, a.guard_key as name, ${rankOf(sql)} as rank, ${recencyOf(sql)} as recency, ${isCurrent(sql)} as is_current,
    case when a.path is not null then 'revisions' when a.prerelease then 'prereleases' else 'versions' end as kind,
    ${standingOf(sql, retention, among)}`;
}

function selectFollowing(sql: Queries, repositoryId: number, { part, name, rank }: ScanPosition): Fragment {
  const limit = (): Fragment => stepLimit(sql, SCANNED_AT_ONCE);
  if (part === 'files') {
    return sql`
      select * from artifacts where repository_id = ${repositoryId} and path is not null and deleted_at is null
        and (path, revision) > (${name}, ${revisionOf(rank)}::bigint)
      order by path, revision ${limit()}`;
  }
  return sql`
    select a.* from (
      select id, key from packages where repository_id = ${repositoryId} and key >= ${name} order by key ${stepLimit(sql, ALL)}
    ) p, lateral (
      select * from artifacts where package_id = p.id and deleted_at is null
        and version_key > case p.key when ${name} then ${rank} else '' end
      order by version_key ${limit()}
    ) a ${limit()}`;
}

/** Reads a stretch of a part, without the current revisions that no rule for files covers. `next` is absent at its end. */
export async function readFollowing(
  sql: Queries,
  repositoryId: number,
  retention: Retention,
  from: ScanPosition,
): Promise<{ rows: Facts[]; next: ScanPosition | undefined }> {
  const expiring = retention.scopes?.flatMap(({ path, files }) => (files && path ? path : [])) ?? [];
  const rows = await sql<(Facts & { isLast: boolean })[]>`
    with scanned as materialized (
      select *, row_number() over () = ${SCANNED_AT_ONCE} as is_last from (${selectFollowing(sql, repositoryId, from)}) following
    )
    select is_last, ${factsOf(sql, retention, sql`select id from scanned`)} from scanned a
    where is_last or a.path || '/' ^@ any(${expiring}::text[]) or not ${isCurrent(sql)}`;
  const last = rows.at(-1);
  return { rows, next: last?.isLast ? { part: from.part, name: last.name, rank: last.rank } : undefined };
}

/** Of those that are not deleted. */
export async function readFacts(
  sql: Queries,
  retention: Retention,
  ids: readonly string[],
): Promise<Map<string, Facts>> {
  const rows = await sql<Facts[]>`
    select facts.* from unnest(${ids}::uuid[]) given, lateral (
      select ${factsOf(sql, retention, sql`select unnest(${ids}::uuid[])`)} from artifacts a where id = given and deleted_at is null limit 1
    ) facts`;
  return new Map(rows.map((row) => [row.id, row]));
}

export interface NameQuestion {
  /** Of any artifact of that name and kind. */
  id: string;
  keepLast: number | undefined;
  wholeFile: boolean;
}

/** By the ids. A deprecated or quarantined artifact fills no place among the last ones, so it never pushes out the one that is served. */
export async function readNameFacts(
  sql: Queries,
  retention: Retention,
  questions: readonly NameQuestion[],
): Promise<Map<string, NameFacts>> {
  if (questions.length === 0) return new Map();
  const ofPath = sql`a.repository_id = n.repository_id and a.path = n.path and a.deleted_at is null`;
  const ofPackage = sql`a.package_id = n.package_id and a.prerelease = n.prerelease and a.deleted_at is null`;
  const lastKept = (value: Fragment, ofName: Fragment, order: Fragment): Fragment => sql`(
    select ${value} from artifacts a where q."keepLast" is not null and ${ofName} and ${isChoosable(sql)}
    order by ${order} offset q."keepLast" - 1 limit 1)`;
  const rows = await sql<(NameFacts & { id: string })[]>`
    select q.id,
      coalesce(case when n.path is null then ${lastKept(rankOf(sql), ofPackage, sql`a.version_key desc`)}
        else ${lastKept(rankOf(sql), ofPath, sql`a.revision desc`)} end, '') as rank,
      coalesce(case when n.path is null then ${lastKept(recencyOf(sql), ofPackage, sql`a.created_at desc, a.position desc`)} end, '') as recency,
      case when q."wholeFile" then (
        select json_build_object('ageDays', min(age_days), 'idleDays', min(idle_days), 'isProtected', coalesce(bool_or(is_protected), true))
        from (select ${standingOf(sql, retention, sql`select null::uuid`)} from artifacts a where ${ofPath}) revisions) end as file
    from json_to_recordset(${JSON.stringify(questions)}::text::json) as q (id uuid, "keepLast" integer, "wholeFile" boolean),
      lateral (select * from artifacts where id = q.id limit 1) n`;
  return new Map(rows.map((row) => [row.id, row]));
}

/**
 * So many of the folders that were last published into, and so many of those with the highest numbers for names. A folder
 * with a deprecated or quarantined file fills no place among them, so it never pushes out the last good build.
 */
export async function readLastFolders(
  sql: Queries,
  repositoryId: number,
  path: string,
  count: number,
): Promise<Set<string>> {
  const rest = sql`substr(path, length(${path}::text) + 1)`;
  const goodOnesBefore = (order: Fragment): Fragment =>
    sql`count(*) filter (where is_good) over (order by ${order} rows between unbounded preceding and 1 preceding)`;
  const rows = await sql<{ name: string }[]>`
    with folders as materialized (
      select split_part(${rest}, '/', 1) as name, max(created_at) as created_at, max(position) as position,
        not bool_or(case when status in ('deprecated', 'quarantined') then ${isCurrent(sql)} else false end) as is_good
      from artifacts a
      where repository_id = ${repositoryId} and path >= ${path} and path < ${afterPrefix(path)} and deleted_at is null and strpos(${rest}, '/') > 0
      group by 1
    )
    select name from (
      select name, ${goodOnesBefore(sql`created_at desc, position desc`)} from folders
      union all
      select name, ${goodOnesBefore(sql`regexp_split_to_array(ltrim(name, 'v'), '[._-]')::numeric[] desc, name`)}
      from folders where name ~ '^v?[0-9]+([._-][0-9]+)*$'
    ) ranked where count < ${count}`;
  return new Set(rows.map(({ name }) => name));
}

export async function readLastEvent(sql: Queries): Promise<number> {
  const rows = await sql<
    { id: number }[]
  >`select greatest(events_pruned_through, (select max(id) from events)) as id from installation`;
  return only(rows).id;
}

/** Without retention's own deletions, which leave the last ones. Nothing, if the feed no longer knows. */
export async function changesSince(
  sql: Queries,
  repositoryId: number,
  eventId: number,
): Promise<NameChange[] | undefined> {
  const [changes, pruned] = await Promise.all([
    sql<NameChange[]>`
      select distinct name, type from (select * from events where id > ${eventId} order by id ${stepLimit(sql, ALL)}) since,
        unnest(array[object, case type when 'artifact.moved' then data ->> 'from' end]) name
      where repository_id = ${repositoryId} and name is not null and not (type = 'artifact.deleted' and data -> 'retention' is not null)`,
    sql`select from installation where events_pruned_through > ${eventId}`,
  ]);
  return pruned.length > 0 ? undefined : changes;
}

/** Of these current revisions, those beneath which a revision would be left that is not among `going`. */
export async function withRevisionsLeft(
  sql: Queries,
  currentIds: readonly string[],
  going: readonly string[],
): Promise<Set<string>> {
  if (currentIds.length === 0) return new Set();
  const rows = await sql<{ id: string }[]>`
    select c.id from unnest(${currentIds}::uuid[]) given, lateral (select * from artifacts where id = given limit 1) c,
      lateral (
        select from artifacts a where a.repository_id = c.repository_id and a.path = c.path and a.deleted_at is null
          and a.id <> all(${going}::uuid[])
        order by a.revision ${stepLimit(sql, 1)}) left_over`;
  return new Set(rows.map(({ id }) => id));
}

export interface BlobUse {
  blobId: string;
  size: number;
  /** How many of the given artifacts are on it, and how many live ones in all. */
  given: number;
  users: number;
}

/** The blobs of these artifacts that no other repository uses. */
export function readOwnBlobs(sql: Queries, repositoryId: number, ids: readonly string[]): Promise<BlobUse[]> {
  return sql<BlobUse[]>`
    select g.blob_id, (select size from blobs where id = g.blob_id), g.given, u.users
    from (select (select blob_id from artifacts where id = one), count(*) as given from unnest(${ids}::uuid[]) one group by 1) g, lateral (
      select count(*) as users, bool_and(repository_id = ${repositoryId}) as is_own from artifacts where blob_id = g.blob_id and deleted_at is null
    ) u where u.is_own`;
}
