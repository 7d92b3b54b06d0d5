import type { Database, Queries, Transaction } from '../../platform/index.js';
import { leadingIds, leadingWithin, propertyBytes, STEP_ARTIFACTS, STEP_BYTES, stepLimit } from '../steps.js';
import { claimFact, labelFact, metadataFact, termsOf, wordsOf } from './terms.js';

/** The index's cost goes by terms. An ordinary file has about 50, and the largest entry, which is a step alone, 4,600. */
const STEP_TERMS = 3000;
/** Of an artifact's words only so many characters are searched: its name first, then labels, metadata and description. */
const MAX_TEXT_LENGTH = 4096;
const MAX_FACT_LENGTH = 1100;
const MAX_FACTS = 512;

interface Source {
  id: string;
  position: number;
  title: string;
  description: string;
  labels: string[];
  metadata: Record<string, unknown>;
  claims: Record<string, string> | null;
  indexedFields: string[];
}

interface SearchEntry {
  id: string;
  position: number;
  text: string;
  facts: string[];
  terms: number[];
}

function scalarsOf(value: unknown): string[] {
  const items: unknown[] = Array.isArray(value) ? value : [value];
  return items.flatMap((item) =>
    typeof item === 'string' || typeof item === 'number' || typeof item === 'boolean' ? String(item) : [],
  );
}

function entryOf({ id, position, title, description, labels, metadata, claims, indexedFields }: Source): SearchEntry {
  const indexed = indexedFields.flatMap((field) => scalarsOf(metadata[field]));
  const words = wordsOf([title, ...labels, ...indexed, description].join(' ').slice(0, MAX_TEXT_LENGTH).toWellFormed());
  const values = Object.entries(metadata).flatMap(([key, value]) =>
    scalarsOf(value).map((text) => metadataFact(`${key}=${text}`)),
  );
  const claimed = Object.entries(claims ?? {}).map(([key, value]) => claimFact(`${key}=${value}`));
  const facts = [...labels.map(labelFact), ...claimed, ...values]
    .filter((fact) => fact.length <= MAX_FACT_LENGTH)
    .slice(0, MAX_FACTS);
  return { id, position, text: words.join(' '), facts, terms: termsOf(words, facts) };
}

/** Of the artifacts that are not deleted, in the order of `ids`. */
async function readSources(sql: Queries, ids: readonly string[]): Promise<Source[]> {
  return sql<Source[]>`
    select source.* from unnest(${ids}::uuid[]) with ordinality as given (id, place), lateral (
      select a.id, a.position, coalesce(a.path, a.guard_key || '@' || a.version) as title, a.description, a.labels, a.metadata,
        a.claims, r.indexed_fields
      from artifacts a join repositories r on r.id = a.repository_id where a.id = given.id and a.deleted_at is null limit 1
    ) source order by place`;
}

async function writeEntries(sql: Queries, entries: readonly SearchEntry[]): Promise<void> {
  if (entries.length === 0) return;
  await sql`
    insert into search_entries as e (artifact_id, position, text, facts, terms)
    select * from json_to_recordset(${JSON.stringify(entries)}::text::json)
      as given (id uuid, position bigint, text text, facts text[], terms integer[])
    on conflict (position) do update set text = excluded.text, facts = excluded.facts, terms = excluded.terms
    where (e.text, e.facts) is distinct from (excluded.text, excluded.facts)`;
}

/** Runs in the transaction that changed the artifacts, so a search sees the change at once. */
export async function refreshEntries(sql: Queries, ids: readonly string[]): Promise<void> {
  const distinct = [...new Set(ids)];
  const live = await readSources(sql, distinct);
  await writeEntries(sql, live.map(entryOf));
  if (live.length === distinct.length) return;
  const liveIds = new Set(live.map(({ id }) => id));
  await sql`delete from search_entries where artifact_id = any(${distinct.filter((id) => !liveIds.has(id))}::uuid[])`;
}

/** Writes the entries of as many of the leading artifacts as fit one step, and says how many those are. */
async function indexLeading(sql: Queries, ids: readonly string[]): Promise<number> {
  const fitting = await leadingIds(sql, ids.slice(0, STEP_ARTIFACTS), STEP_BYTES, propertyBytes(sql));
  const entries: SearchEntry[] = [];
  let [count, terms] = [fitting.length, 0];
  for (const source of await readSources(sql, fitting)) {
    if (terms >= STEP_TERMS) {
      count = fitting.indexOf(source.id);
      break;
    }
    const entry = entryOf(source);
    entries.push(entry);
    terms += entry.terms.length;
  }
  await writeEntries(sql, entries);
  return count;
}

/** So few entries are written by the transaction that changed their artifacts, as far as they fit a step. */
const FEW_ARTIFACTS = 10;

/** For a transaction that changes many artifacts. Whoever asked for it calls `clearSearchBacklog` before answering. */
export async function indexInSteps(tx: Transaction, principalId: number, ids: readonly string[]): Promise<void> {
  tx.deferIndexing();
  const rest = ids.length > FEW_ARTIFACTS ? ids : ids.slice(await indexLeading(tx.sql, ids));
  if (rest.length > 0)
    await tx.sql`insert into search_backlog (principal_id, artifact_id) select ${principalId}, unnest(${rest}::uuid[])`;
}

/** Takes one step through a principal's backlog, and gives the position that it has reached, if there was any. */
export async function indexBacklog({ sql }: Transaction, principalId: number): Promise<number | undefined> {
  const rows = await sql<{ position: number; artifactId: string }[]>`
    select position, artifact_id from search_backlog where principal_id = ${principalId}
    order by position ${stepLimit(sql, STEP_ARTIFACTS)}`;
  if (rows.length === 0) return undefined;
  const ids = [...new Set(rows.map((row) => row.artifactId))];
  const indexed = new Set(ids.slice(0, await indexLeading(sql, ids)));
  const done = leadingWithin(rows, 0, (row) => (indexed.has(row.artifactId) ? 0 : 1)).map((row) => row.position);
  await sql`delete from search_backlog where principal_id = ${principalId} and position = any(${done}::bigint[])`;
  return done.at(-1);
}

/** Returns once a search sees all that the principal has changed so far, or `signal` is aborted. */
export async function clearSearchBacklog(database: Database, principalId: number, signal: AbortSignal): Promise<void> {
  const [last] = await database.reads<{ position: number }[]>`
    select position from search_backlog where principal_id = ${principalId} order by position desc limit 1`;
  const step = (tx: Transaction): Promise<number | undefined> => indexBacklog(tx, principalId);
  for (let reached = 0; last && reached < last.position && !signal.aborted;)
    reached = (await database.change('indexForSearch', step, { turn: principalId })) ?? Infinity;
}

/** Takes one short step through a repository whose indexed fields have changed, and says whether more are needed. */
export async function reindexSome(sql: Queries, repositoryId: number): Promise<boolean> {
  const rows = await sql<{ id: string; position: number }[]>`
    select id, position from artifacts
    where repository_id = ${repositoryId} and position > (select reindex_after from repositories where id = ${repositoryId})
    order by position ${stepLimit(sql, STEP_ARTIFACTS)}`;
  const count = await indexLeading(
    sql,
    rows.map(({ id }) => id),
  );
  const isDone = count === rows.length && count < STEP_ARTIFACTS;
  await sql`update repositories set reindex_after = ${isDone ? null : (rows[count - 1]?.position ?? null)} where id = ${repositoryId}`;
  return !isDone;
}

/** The repositories take turns, until all are done or the time is up. */
export async function continueReindexing(database: Database, deadline: number): Promise<void> {
  const due = await database.reads<{ id: number }[]>`select id from repositories where reindex_after is not null`;
  const waiting = due.map(({ id }) => id);
  for (const id of waiting) {
    const hasMore = await database.change('reindex', (tx) => reindexSome(tx.sql, id));
    if (hasMore && performance.now() < deadline) waiting.push(id);
  }
}
