// What a site should hold: the artifacts that it prefetches, and the staged versions that it must not evict.
import { hash } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import type { z } from 'zod';
import {
  type siteWanted,
  WANTED_BUCKETS,
  type WantedArtifact,
  type WantedBucket,
} from '../../shared/internal/sites.js';
import { MAX_PREFETCHED, MAX_REQUESTED_PREFETCHES } from '../../shared/limits.js';
import { findArtifacts, showArtifact, sinceSetBack } from '../catalog/index.js';
import type { Queries } from '../platform/index.js';
import { isStillRequested } from './prefetches.js';
import { rulesOf, type SiteRow } from './sites.js';

const MAX_STAGED = 2 * MAX_PREFETCHED;
/** An answer with all of them held up control and a gateway for 0.2 s. */
const ARTIFACTS_AT_ONCE = 1000;

type Reasons = Omit<WantedArtifact, 'artifact'>;
interface Chosen {
  id: string;
  /** Changes with what can change in its record. */
  mark: string;
  modified: number | null;
}
type StagedRow = WantedArtifact['stages'][number] & Chosen & { sha256: string; isPrefetched: boolean };

function markOf(sql: Queries): PendingQuery<Row[]> {
  return sql`left(md5(concat(a.status, a.flag is null, a.path)), 8) as mark`;
}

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
      ${markOf(sql)}, (select sha256 from blobs where id = a.blob_id),
      exists (select from rules g where g.repository_id = p.repository_id and g.stage = v.stage
        and case when g."isRoot" then g.key = '' or starts_with(p.key, g.key || '/') else p.key = g.key end) as is_prefetched
    from (
      select t.package_id, t.stage, t.served_id as id, s.position as staging, false as is_rollout, t.modified
      from stage_states t join stages s on s.artifact_id = t.served_id and s.stage = t.stage
      union all select package_id, stage, artifact_id, staging, true, null from rollouts
    ) v join packages p on p.id = v.package_id join artifacts a on a.id = v.id
    where ${isReadBy(sql, site, sql`p.repository_id`)} order by is_prefetched desc, v.staging desc limit ${MAX_STAGED}`;
}

/** The newest current files beneath the prefetched paths. */
async function currentFiles(sql: Queries, site: SiteRow): Promise<Chosen[]> {
  const rules = rulesOf(site).filter(({ kind }) => kind === 'asset');
  if (rules.length === 0) return [];
  return sql`
    select distinct on (a.position) a.id, ${markOf(sql)}, ${sinceSetBack(sql, sql`f.modified`)} as modified
    from json_to_recordset(${JSON.stringify(rules)}::text::json) as g (repository text, key text)
      join repositories r on r.name = g.repository and ${isReadBy(sql, site, sql`r.id`)}
      join assets f on f.repository_id = r.id and f.path >= g.key collate "C" and f.path < (g.key || case g.key when '' then chr(1114111) else '0' end) collate "C"
        and (g.key in ('', f.path) or starts_with(f.path, g.key || '/'))
      join artifacts a on a.id = f.artifact_id and a.status is distinct from 'quarantined'
    order by a.position desc limit ${MAX_PREFETCHED}`;
}

function requested(sql: Queries, site: SiteRow): Promise<Chosen[]> {
  return sql`
    select a.id, ${markOf(sql)}, null as modified from prefetches p join artifacts a on a.id = p.artifact_id
    where site_id = ${site.id} and ${isStillRequested(sql)} and ${isReadBy(sql, site, sql`a.repository_id`)}
      and a.deleted_at is null and a.status is distinct from 'quarantined'
    order by requested_at desc limit ${MAX_REQUESTED_PREFETCHES.perSite}`;
}

/** What a bucket's tag is made of: enough to tell that it has changed, without its artifacts' records. */
interface Outline {
  prefetch: Map<string, Reasons>;
  staged: Set<string>;
  marks: string[];
}

async function readOutlines(sql: Queries, site: SiteRow): Promise<Outline[]> {
  const outlines = Array.from({ length: WANTED_BUCKETS }, (): Outline => ({
    prefetch: new Map(),
    staged: new Set(),
    marks: [],
  }));
  const outlineOf = (id: string): Outline | undefined => outlines[parseInt(id.slice(0, 2), 16) % WANTED_BUCKETS];
  let count = 0;
  function want({ id, mark, modified }: Chosen): Reasons {
    const outline = outlineOf(id);
    const known = outline?.prefetch.get(id);
    const reasons = known ?? { isRequested: false, isCurrent: false, stages: [] };
    if (modified !== null) reasons.modified = Math.max(reasons.modified ?? 0, modified);
    if (!known && count++ < MAX_PREFETCHED) {
      outline?.prefetch.set(id, reasons);
      outline?.marks.push(mark);
    }
    return reasons;
  }
  for (const row of await requested(sql, site)) want(row).isRequested = true;
  for (const row of await stagedVersions(sql, site)) {
    const { id, sha256, stage, staging, isRollout } = row;
    if (row.isPrefetched) want(row).stages.push({ stage, staging, isRollout });
    else outlineOf(id)?.staged.add(sha256);
  }
  for (const row of await currentFiles(sql, site)) want(row).isCurrent = true;
  return outlines;
}

/** Gives the buckets whose tags the site lacks, as far as one answer goes. */
export async function readWanted(
  sql: Queries,
  site: SiteRow,
  tags: readonly string[],
): Promise<z.output<typeof siteWanted.response>> {
  const buckets: (WantedBucket | null)[] = [];
  let [sent, hasMore] = [0, false];
  for (const [index, { prefetch, staged, marks }] of (await readOutlines(sql, site)).entries()) {
    const tag = tagOf([[...prefetch], [...staged], marks]);
    const isChanged = tag !== tags[index];
    hasMore ||= isChanged && sent >= ARTIFACTS_AT_ONCE;
    if (!isChanged || hasMore) {
      buckets.push(null);
      continue;
    }
    const rows = prefetch.size > 0 ? await findArtifacts(sql, [...prefetch.keys()]) : [];
    const wanted = rows.flatMap((row) => {
      const reasons = prefetch.get(row.id);
      return reasons ? { ...reasons, artifact: showArtifact({ ...row, labels: [], statusReason: null }) } : [];
    });
    buckets.push({ tag, prefetch: wanted, staged: [...staged] });
    sent += wanted.length;
  }
  return { buckets, hasMore };
}
