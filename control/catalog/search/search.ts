import type { PendingQuery, Row } from 'postgres';
import { z } from 'zod';
import { operations } from '../../../shared/api/operations.js';
import type { SearchCounts, SearchQuery } from '../../../shared/api/search.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_COUNTED_MATCHES, MAX_SAVED_SEARCHES } from '../../../shared/limits.js';
import {
  type Handler,
  type Holder,
  permitted,
  readHandler,
  requireListAnywhere,
  searchHandler,
  writeHandler,
} from '../../identity/index.js';
import { decodeCursor, pageOfAll, type Queries } from '../../platform/index.js';
import {
  type ArtifactRow,
  markingEarlier,
  pageOfArtifacts,
  readArtifactPage,
  selectArtifacts,
  showArtifact,
} from '../artifacts.js';
import { claimFact, labelFact, metadataFact, termsOf, wordsOf } from './terms.js';

const COUNTED_LABELS = 50;

/** The matches: search entries `e` with their artifacts `a`. Rights are part of the query, so counts obey them too. */
function matches(sql: Queries, holder: Holder, query: SearchQuery): PendingQuery<Row[]> {
  const { q = '', label = [], metadata = [], claim = [], flagged, repository, kind, status, stage, sha256 } = query;
  const words = wordsOf(q);
  const facts = [...label.map(labelFact), ...metadata.map(metadataFact), ...claim.map(claimFact)];
  const terms = termsOf(words, facts);
  const revisions =
    query.revisions ?? (facts.length > 0 || flagged === true || status !== undefined || sha256 !== undefined);
  const conditions = sql`and`.join([
    permitted(sql, holder),
    terms.length > 0 && sql`e.terms @> ${terms}::int[]`,
    facts.length > 0 && sql`e.facts @> ${facts}::text[]`,
    words.length > 0 && sql`not exists (select from unnest(${words}::text[]) word where strpos(e.text, word) = 0)`,
    repository && sql`a.repository_id in (select id from repositories where name = any(${repository}::text[]))`,
    kind && sql`(a.path is null) = ${kind === 'package'}`,
    status && sql`a.status = ${status}`,
    flagged !== undefined && sql`(a.flag is not null) = ${flagged}`,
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
  return readArtifactPage<ArtifactRow>(
    sql,
    sql`
    select found.*
    from (select e.artifact_id, e.position from ${matches(sql, holder, query)} and e.position < ${below} order by e.position desc limit ${limit}) page,
      lateral (${selectArtifacts(sql)} where a.id = page.artifact_id limit 1) found
    order by page.position desc`,
  );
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

interface Saved {
  name: string;
  query: SearchQuery;
}

async function savedSearches(sql: Queries, principalId: number): Promise<Saved[]> {
  return sql<Saved[]>`select name, query from saved_searches where principal_id = ${principalId} order by name`;
}

function searchNotFound(name: string): SluiceError {
  return new SluiceError('search_not_found', `You have no saved search named ${name}.`);
}

async function savedQuery(sql: Queries, principalId: number, name: string): Promise<SearchQuery> {
  const [saved] = await sql<
    Saved[]
  >`select query from saved_searches where principal_id = ${principalId} and name = ${name}`;
  if (!saved) throw searchNotFound(name);
  return saved.query;
}

/** Says whether that has changed anything. */
async function saveSearch(sql: Queries, principalId: number, { name, query }: Saved): Promise<boolean> {
  const beyond = await sql`
    select from saved_searches where principal_id = ${principalId} and name <> ${name} offset ${MAX_SAVED_SEARCHES - 1} limit 1`;
  if (beyond.length > 0)
    throw new SluiceError('too_many', `You have ${MAX_SAVED_SEARCHES} saved searches. Delete one first.`);
  const { count } = await sql`
    insert into saved_searches as s (principal_id, name, query) values (${principalId}, ${name}, ${JSON.stringify(query)}::text::json)
    on conflict (principal_id, name) do update set query = excluded.query where s.query::text <> excluded.query::text`;
  return count > 0;
}

async function deleteSavedSearch(sql: Queries, principalId: number, name: string): Promise<void> {
  const { count } = await sql`delete from saved_searches where principal_id = ${principalId} and name = ${name}`;
  if (count === 0) throw searchNotFound(name);
}

export const searchHandlers: Handler[] = [
  searchHandler(operations.search, async ({ caller, query: { after, limit, saved, ...given } }, sql) => {
    requireListAnywhere(caller);
    const query = { ...(saved !== undefined && (await savedQuery(sql, caller.id, saved))), ...given };
    const below = decodeCursor(z.int(), after);
    const [rows, counts] = await Promise.all([
      findMatches(sql, caller, query, below ?? Number.MAX_SAFE_INTEGER, limit + 1),
      below === undefined ? countMatches(sql, caller, query) : undefined,
    ]);
    const page = pageOfArtifacts(rows, limit, (row) => row.position, showArtifact);
    return { ...(await markingEarlier(sql, page)), counts };
  }),

  readHandler(operations.listSavedSearches, async ({ caller, query }, sql) =>
    pageOfAll(await savedSearches(sql, caller.id), query),
  ),

  writeHandler(operations.saveSearch, async ({ caller, actor, params: { name }, body: { query } }, tx) => {
    if (await saveSearch(tx.sql, caller.id, { name, query }))
      tx.record({ actor, type: 'search.saved', object: name, data: query });
    return { name, query };
  }),

  writeHandler(operations.deleteSavedSearch, async ({ caller, actor, params: { name } }, tx) => {
    await deleteSavedSearch(tx.sql, caller.id, name);
    tx.record({ actor, type: 'search.deleted', object: name, data: {} });
    return undefined;
  }),
];
