import type { PendingQuery, Row } from 'postgres';
import type { SearchCounts, SearchQuery } from '../../shared/api/search.js';
import { MAX_COUNTED_MATCHES } from '../../shared/limits.js';
import { permitted } from '../access/listable.js';
import type { Holder } from '../access/rights.js';
import { type ArtifactRow, selectArtifacts } from '../catalog/artifacts.js';
import type { Queries } from '../database/database.js';
import { labelFact, metadataFact, termsOf, wordsOf } from './terms.js';

const COUNTED_LABELS = 50;

/** The matches: search entries `e` with their artifacts `a`. Rights are part of the query, so counts obey them too. */
function matches(sql: Queries, holder: Holder, query: SearchQuery): PendingQuery<Row[]> {
  const { q = '', label = [], metadata = [], repository, kind, status, stage, sha256 } = query;
  const words = wordsOf(q);
  const facts = [...label.map(labelFact), ...metadata.map(metadataFact)];
  const terms = termsOf(words, facts);
  const revisions = query.revisions ?? (facts.length > 0 || status !== undefined || sha256 !== undefined);
  const conditions = sql`and`.join([
    permitted(sql, holder),
    terms.length > 0 && sql`e.terms @> ${terms}::int[]`,
    facts.length > 0 && sql`e.facts @> ${facts}::text[]`,
    words.length > 0 && sql`not exists (select from unnest(${words}::text[]) word where strpos(e.text, word) = 0)`,
    repository && sql`a.repository_id in (select id from repositories where name = any(${repository}::text[]))`,
    kind && sql`(a.path is null) = ${kind === 'package'}`,
    status && sql`a.status = ${status}`,
    stage !== undefined && sql`a.id in (select artifact_id from stages where stage = ${stage})`,
    sha256 !== undefined && sql`a.blob_id in (select id from blobs where sha256 = ${sha256})`,
    !revisions && sql`(a.path is null or exists (select from assets where artifact_id = a.id))`,
  ]);
  return sql`search_entries e join artifacts a on a.id = e.artifact_id where ${conditions}`;
}

export async function findMatches(
  sql: Queries,
  holder: Holder,
  query: SearchQuery,
  below: number,
  limit: number,
): Promise<ArtifactRow[]> {
  return sql<ArtifactRow[]>`
    select found.*
    from (select e.artifact_id, e.position from ${matches(sql, holder, query)} and e.position < ${below} order by e.position desc limit ${limit}) page,
      lateral (${selectArtifacts(sql)} where a.id = page.artifact_id limit 1) found
    order by page.position desc`;
}

export async function countMatches(sql: Queries, holder: Holder, query: SearchQuery): Promise<SearchCounts> {
  const rows = await sql<{ facet: string; value: string; count: number }[]>`
    with counted as materialized (
      select a.repository_id, a.path is null as is_package, a.status, a.labels from ${matches(sql, holder, query)}
      limit ${MAX_COUNTED_MATCHES + 1}
    )
    select 'repositories' as facet, r.name as value, count(*) from counted join repositories r on r.id = repository_id group by 2
    union all select 'kinds', case when is_package then 'package' else 'asset' end, count(*) from counted group by 2
    union all select 'statuses', status, count(*) from counted where status is not null group by 2
    union all (select 'labels', label, count(*) from counted, unnest(labels) label group by 2 order by 3 desc, 2 limit ${COUNTED_LABELS})
    order by 3 desc, 2`;
  const tally = (name: string): SearchCounts['kinds'] =>
    rows.filter(({ facet }) => facet === name).map(({ value, count }) => ({ value, count }));
  const total = tally('kinds').reduce((sum, { count }) => sum + count, 0);
  return {
    total: Math.min(total, MAX_COUNTED_MATCHES),
    capped: total > MAX_COUNTED_MATCHES,
    repositories: tally('repositories'),
    kinds: tally('kinds'),
    statuses: tally('statuses'),
    labels: tally('labels'),
  };
}
