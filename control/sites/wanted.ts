// What a site should hold: the artifacts that it prefetches, and the staged versions that it must not evict.
import { hash } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { WANTED_BUCKETS, type WantedArtifact, type WantedBucket } from '../../shared/internal/sites.js';
import { MAX_PREFETCHED, MAX_REQUESTED_PREFETCHES } from '../../shared/limits.js';
import { findArtifacts, showArtifact, sinceSetBack } from '../catalog/index.js';
import type { Queries } from '../platform/index.js';
import { isStillRequested } from './prefetches.js';
import { rulesOf, type SiteRow } from './sites.js';

const MAX_STAGED = 2 * MAX_PREFETCHED;

type Reasons = Omit<WantedArtifact, 'artifact'>;
type StagedRow = WantedArtifact['stages'][number] & {
  id: string;
  sha256: string;
  modified: number | null;
  isPrefetched: boolean;
};

export function tagOf(value: unknown): string {
  return hash('sha256', JSON.stringify(value), 'base64url').slice(0, 16);
}

export function isReadBy(sql: Queries, { repositoryIds }: SiteRow, id: PendingQuery<Row[]>): PendingQuery<Row[]> {
  return sql`coalesce(${id} = any(${repositoryIds}::int[]), true)`;
}

function stagedVersions(sql: Queries, site: SiteRow): Promise<StagedRow[]> {
  const rules = rulesOf(site).filter(({ kind }) => kind === 'package');
  return sql<StagedRow[]>`
    with rules as materialized (
      select r.id as repository_id, g.* from json_to_recordset(${JSON.stringify(rules)}::text::json)
        as g (repository text, key text, "isRoot" boolean, stage text) join repositories r on r.name = g.repository)
    select v.id, v.stage, v.staging::text, v.is_rollout, ${sinceSetBack(sql, sql`v.modified`)} as modified,
      (select b.sha256 from artifacts a join blobs b on b.id = a.blob_id where a.id = v.id),
      exists (select from rules g where g.repository_id = p.repository_id and g.stage = v.stage
        and case when g."isRoot" then g.key = '' or starts_with(p.key, g.key || '/') else p.key = g.key end) as is_prefetched
    from (
      select t.package_id, t.stage, t.served_id as id, s.position as staging, false as is_rollout, t.modified
      from stage_states t join stages s on s.artifact_id = t.served_id and s.stage = t.stage
      union all select package_id, stage, artifact_id, staging, true, null from rollouts
    ) v join packages p on p.id = v.package_id
    where ${isReadBy(sql, site, sql`p.repository_id`)} order by is_prefetched desc, v.staging desc limit ${MAX_STAGED}`;
}

/** The newest current files beneath the prefetched paths. */
async function currentFiles(sql: Queries, site: SiteRow): Promise<{ id: string; modified: number | null }[]> {
  const rules = rulesOf(site).filter(({ kind }) => kind === 'asset');
  if (rules.length === 0) return [];
  return sql`
    select distinct on (a.position) a.id, ${sinceSetBack(sql, sql`f.modified`)} as modified
    from json_to_recordset(${JSON.stringify(rules)}::text::json) as g (repository text, key text)
      join repositories r on r.name = g.repository and ${isReadBy(sql, site, sql`r.id`)}
      join assets f on f.repository_id = r.id and f.path >= g.key collate "C" and f.path < (g.key || case g.key when '' then chr(1114111) else '0' end) collate "C"
        and (g.key in ('', f.path) or starts_with(f.path, g.key || '/'))
      join artifacts a on a.id = f.artifact_id
    order by a.position desc limit ${MAX_PREFETCHED}`;
}

function requested(sql: Queries, site: SiteRow): Promise<{ id: string }[]> {
  return sql`
    select artifact_id as id from prefetches where site_id = ${site.id} and ${isStillRequested(sql)}
    order by requested_at desc limit ${MAX_REQUESTED_PREFETCHES.perSite}`;
}

export async function readWanted(sql: Queries, site: SiteRow): Promise<WantedBucket[]> {
  const reasons = new Map<string, Reasons>();
  function want(id: string, modified: number | null = null): Reasons {
    const known = reasons.get(id) ?? { isRequested: false, isCurrent: false, stages: [] };
    if (modified !== null) known.modified = Math.max(known.modified ?? 0, modified);
    if (reasons.size < MAX_PREFETCHED) reasons.set(id, known);
    return known;
  }
  for (const { id } of await requested(sql, site)) want(id).isRequested = true;
  const staged = await stagedVersions(sql, site);
  for (const { id, modified, stage, staging, isRollout, isPrefetched } of staged)
    if (isPrefetched) want(id, modified).stages.push({ stage, staging, isRollout });
  for (const { id, modified } of await currentFiles(sql, site)) want(id, modified).isCurrent = true;

  const buckets = Array.from({ length: WANTED_BUCKETS }, (): Omit<WantedBucket, 'tag'> => ({
    prefetch: [],
    staged: [],
  }));
  const bucketOf = (sha256: string): (typeof buckets)[number] | undefined =>
    buckets[parseInt(sha256.slice(0, 2), 16) % WANTED_BUCKETS];
  const rows = await findArtifacts(sql, [...reasons.keys()]);
  for (const row of rows.toSorted((a, b) => a.position - b.position)) {
    const why = reasons.get(row.id);
    if (!why || row.status === 'quarantined' || site.repositoryIds?.includes(row.repositoryId) === false) continue;
    bucketOf(row.sha256)?.prefetch.push({ ...why, artifact: showArtifact({ ...row, labels: [], statusReason: null }) });
  }
  for (const sha256 of new Set(staged.flatMap((row) => (reasons.has(row.id) ? [] : row.sha256))))
    bucketOf(sha256)?.staged.push(sha256);
  return buckets.map((bucket) => ({ ...bucket, tag: tagOf(bucket) }));
}
