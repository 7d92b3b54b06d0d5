import type { PendingQuery, Row } from 'postgres';
import type { Provenance } from '../../../shared/api/catalog.js';
import { SluiceError } from '../../../shared/errors.js';
import { MAX_PROMOTIONS } from '../../../shared/limits.js';
import { type Holder, holds } from '../../identity/index.js';
import { only, type Queries } from '../../platform/index.js';
import type { ArtifactRow } from '../artifacts.js';
import type { Author } from '../repositories.js';

// A copy carries its whole way in its own row, so the record outlasts the artifacts that it came through.

type Fragment = PendingQuery<Row[]>;

interface Publication {
  repositoryId: number;
  repository: string;
  by: string;
  time: string;
}

export interface StoredProvenance {
  first: Publication;
  promotions: Publication[];
}

interface Descent extends StoredProvenance {
  originId: string;
  claims: Record<string, string> | null;
}

async function readDescent(sql: Queries, row: ArtifactRow): Promise<Descent> {
  const { provenance, by, time, ...descent } = only(
    await sql<
      (Omit<Descent, keyof StoredProvenance> & { provenance: StoredProvenance | null; by: string; time: Date })[]
    >`
      select coalesce(origin_id, id) as origin_id, claims, provenance, published_by as by, coalesce(imported_at, created_at) as time
      from artifacts where id = ${row.id}`,
  );
  const first = { repositoryId: row.repositoryId, repository: row.repository, by, time: time.toISOString() };
  return { ...descent, ...(provenance ?? { first, promotions: [] }) };
}

/** The columns that tie a new artifact to the one that it is promoted or restored from. */
export async function columnsOfCopy(
  sql: Queries,
  source: ArtifactRow,
  { actor, repository }: Omit<Author, 'caller'>,
): Promise<Record<string, string | Fragment>> {
  const { originId, first, promotions } = await readDescent(sql, source);
  if (repository.id !== source.repositoryId)
    promotions.push({
      repositoryId: repository.id,
      repository: repository.name,
      by: actor.name,
      time: new Date().toISOString(),
    });
  if (promotions.length > MAX_PROMOTIONS)
    throw new SluiceError(
      'too_many',
      `This copy has come through ${MAX_PROMOTIONS} promotions. Promote an earlier one.`,
    );
  const inherited = (column: string): Fragment => sql`(select ${sql(column)} from artifacts where id = ${source.id})`;
  return {
    copied_from: source.id,
    origin_id: originId,
    provenance: sql`${JSON.stringify({ first, promotions })}::text::json`,
    claims: inherited('claims'),
    flag: inherited('flag'),
  };
}

export async function showProvenance(sql: Queries, caller: Holder, row: ArtifactRow): Promise<Provenance> {
  const { first, promotions, claims } = await readDescent(sql, row);
  const show = ({ repositoryId, repository, by, time }: Publication): Provenance['first'] => ({
    repository: holds(caller, repositoryId, 'any', 'anywhere') ? repository : null,
    by,
    time: new Date(time).toISOString(),
  });
  return { first: show(first), ...(claims && { claims }), promotions: promotions.map(show) };
}

/** For a promotion that finds its bytes in the target. From now on a quarantine of either reaches the other. */
export async function linkOrigins(sql: Queries, ids: readonly [string, string]): Promise<void> {
  await sql`
    with origins as (select distinct coalesce(origin_id, id) as id from artifacts where id = any(${ids}::uuid[]))
    insert into linked_origins (origin_id, other_id) select a.id, b.id from origins a, origins b where a.id <> b.id on conflict do nothing`;
}

/** The uploads from which an artifact and all its copies come. There is one, unless promotions have linked it to others. */
export async function originsOf(sql: Queries, id: string): Promise<string[]> {
  const rows = await sql<{ id: string }[]>`
    with recursive origins (id) as (
      select coalesce(origin_id, id) from artifacts where id = ${id}
      union
      select linked.other_id from origins, lateral (select other_id from linked_origins where origin_id = origins.id offset 0) linked
    )
    select id from origins`;
  return rows.map((row) => row.id);
}

/** An upload and its copies, deleted or not. */
export function selectCopies(sql: Queries, originId: Fragment): Fragment {
  return sql`select id, position from artifacts where id = ${originId} union all select id, position from artifacts where origin_id = ${originId}`;
}
