import type { PendingQuery, Row } from 'postgres';
import type { Finding } from '../../../shared/api/upkeep.js';
import { topTwo } from '../../catalog/index.js';
import { type Database, only, type Queries } from '../../platform/index.js';

const EXAMPLES = 20;

function wrongCounters(
  sql: Queries,
  table: 'repositories' | 'principals',
  column: 'repository_id' | 'principal_id',
): PendingQuery<Row[]> {
  const owner = sql(column);
  return sql`
    select format('%s counts %s used and %s reserved, and has %s and %s', name, used_bytes, reserved_bytes, used, reserved) as example
    from ${sql(table)} t, lateral (
      select
        (select coalesce(sum(b.size), 0) from artifacts a join blobs b on b.id = a.blob_id where a.${owner} = t.id and a.deleted_at is null) as used,
        (select coalesce(sum(reserved_bytes), 0) from segments where ${owner} = t.id)
          + (select coalesce(sum(reserved_bytes), 0) from uploads where ${owner} = t.id and not over_quota) as reserved
    ) sums where (used_bytes, reserved_bytes) <> (used, reserved)`;
}

/** Each query gives one `example` for each fault. */
function checks(sql: Queries): Record<string, PendingQuery<Row[]>> {
  const named = sql`r.name || '/' || a.guard_key || coalesce('@' || a.version, ' revision ' || a.revision) || ' (' || a.id || ')'`;
  const artifacts = sql`artifacts a join repositories r on r.id = a.repository_id`;
  return {
    'damaged bytes': sql`
      select ${named} as example from ${artifacts} join blobs b on b.id = a.blob_id where b.damaged_at is not null and a.deleted_at is null`,
    'corrupt packages': sql`
      select ${named} || ': ' || c.problem as example from ${artifacts} join package_checks c using (blob_id)
      where c.state = 'failed' and a.path is null and a.deleted_at is null`,
    'packages whose content could not be checked': sql`
      select ${named} || ': ' || c.problem as example from ${artifacts} join package_checks c using (blob_id)
      where c.state <> 'failed' and c.problem is not null and a.path is null and a.deleted_at is null`,
    'blobs whose segments do not add up': sql`
      select b.id::text as example from blobs b left join segments s on s.blob_id = b.id
      group by b.id having sum(s.size) is distinct from b.size or not bool_or(s.key = b.id)`,
    'blobs that nothing uses or will collect': sql`
      select id::text as example from blobs b where unused_since is null and not exists (select from artifacts where blob_id = b.id)`,
    'objects that cannot be removed from the store': sql`
      select key || ': ' || removal_failure as example from segments where state = 'deleting' and removal_failure is not null`,
    'paths that do not point at their highest revision': sql`
      select coalesce(s.path, highest.path) as example
      from assets s full join (
        select distinct on (repository_id, path) repository_id, path, id from artifacts
        where path is not null and deleted_at is null
          and not exists (select from unfinished_moves m where m.lineage = artifacts.lineage and m.from_path = artifacts.path)
        order by repository_id, path, revision desc
      ) highest using (repository_id, path)
      where s.artifact_id is distinct from highest.id`,
    'stages whose record is not what they serve': sql`
      select p.key || ' ' || known.stage as example
      from (select package_id, stage from stages union select package_id, stage collate "default" from stage_states) known
        join packages p on p.id = known.package_id
        left join stage_states t on t.package_id = known.package_id and t.stage = known.stage
      where array_remove(array[t.served_id, t.previous_id], null) <> ${topTwo(sql, sql`known.package_id`, sql`known.stage`)}
        and not exists (select from follow_ups where kind = 'announce-blobs')`,
    'search entries that are missing or left over': sql`
      select ${named} as example from ${artifacts} left join search_entries e on e.artifact_id = a.id
      where (a.deleted_at is null) <> (e.artifact_id is not null) and a.id not in (select artifact_id from search_backlog)`,
    "repositories' counters": wrongCounters(sql, 'repositories', 'repository_id'),
    "principals' counters": wrongCounters(sql, 'principals', 'principal_id'),
    "the store's counter": sql`
      select format('it counts %s reserved, and has %s', reserved_bytes, reserved) as example
      from installation, lateral (
        select (select coalesce(sum(reserved_bytes), 0) from segments) + (select coalesce(sum(reserved_bytes), 0) from uploads) as reserved
      ) sums where reserved_bytes <> reserved`,
    'artifacts on which the feed and the catalog disagree': sql`
      select coalesce(a.id, told.artifact_id)::text as example
      from (select * from artifacts where deleted_at is null) a full join (
        select distinct on (artifact_id) artifact_id, repository_id, type <> 'artifact.deleted' as live, object from events
        where artifact_id is not null order by artifact_id, id desc
      ) told on told.artifact_id = a.id
      where case
        when told.artifact_id is null then (select events_pruned_through = 0 from installation)
        when a.id is null then told.live and exists (select from repositories where id = told.repository_id and not scratch)
        else not told.live or told.object <> a.guard_key end`,
  };
}

/** All checks see one snapshot, so work that goes on meanwhile shows no false fault. */
export async function checkRows(database: Database): Promise<Finding[]> {
  const { findings } = await database.scans.begin('isolation level repeatable read read only', async (sql) => {
    const findings: Finding[] = [];
    for (const [check, faults] of Object.entries(checks(sql))) {
      const rows = await sql<Omit<Finding, 'check'>[]>`
        with faults as materialized (${faults})
        select (select count(*) from faults) as count, array(select example::text from faults limit ${EXAMPLES}) as examples`;
      if (only(rows).count > 0) findings.push({ check, ...only(rows) });
    }
    return { findings };
  });
  return findings;
}
