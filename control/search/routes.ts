import { z } from 'zod';
import { operations } from '../../shared/api/operations.js';
import type { SearchQuery } from '../../shared/api/search.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_SAVED_SEARCHES } from '../../shared/limits.js';
import { showArtifact } from '../catalog/artifacts.js';
import type { Queries } from '../database/database.js';
import { decodeCursor, pageFrom, pageOfAll } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { countMatches, findMatches } from './search.js';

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
  const saved = (await savedSearches(sql, principalId)).find((search) => search.name === name);
  if (!saved) throw searchNotFound(name);
  return saved.query;
}

export const searchRoutes: Route[] = [
  serving(operations.search, async ({ caller, query: { after, limit, saved, ...given } }, { searches }) => {
    const query = { ...(saved !== undefined && (await savedQuery(searches, caller.id, saved))), ...given };
    const below = decodeCursor(z.int(), after);
    const [rows, counts] = await Promise.all([
      findMatches(searches, caller, query, below ?? Number.MAX_SAFE_INTEGER, limit + 1),
      below === undefined ? countMatches(searches, caller, query) : undefined,
    ]);
    return { ...pageFrom(rows, limit, (row) => row.position, showArtifact), counts };
  }),

  serving(operations.listSavedSearches, async ({ caller, query }, { reads }) =>
    pageOfAll(await savedSearches(reads, caller.id), query),
  ),

  changing(operations.saveSearch, async ({ caller, actor, params: { name }, body: { query } }, tx) => {
    const others = (await savedSearches(tx.sql, caller.id)).filter((search) => search.name !== name);
    if (others.length >= MAX_SAVED_SEARCHES)
      throw new SluiceError('too_many', `You have ${MAX_SAVED_SEARCHES} saved searches. Delete one first.`);
    const { count } = await tx.sql`
      insert into saved_searches as s (principal_id, name, query) values (${caller.id}, ${name}, ${JSON.stringify(query)}::text::json)
      on conflict (principal_id, name) do update set query = excluded.query where s.query::text <> excluded.query::text`;
    if (count > 0) tx.record({ actor, type: 'search.saved', object: name, data: query });
    return { name, query };
  }),

  changing(operations.deleteSavedSearch, async ({ caller, actor, params: { name } }, tx) => {
    const { count } = await tx.sql`delete from saved_searches where principal_id = ${caller.id} and name = ${name}`;
    if (count === 0) throw searchNotFound(name);
    tx.record({ actor, type: 'search.deleted', object: name, data: {} });
    return undefined;
  }),
];
