// Prefetches on command, and how far each site has come with one.
import type { PendingQuery, Row } from 'postgres';
import { operations } from '../../shared/api/operations.js';
import type { Prefetch } from '../../shared/api/sites.js';
import { SluiceError } from '../../shared/errors.js';
import type { Delivery } from '../../shared/internal/sites.js';
import { MAX_REQUESTED_PREFETCHES, REQUESTED_PREFETCH_DAYS } from '../../shared/limits.js';
import { type ArtifactRow, openArtifact, quarantined } from '../catalog/index.js';
import { type Handler, readHandler, writeHandler } from '../identity/index.js';
import type { Queries } from '../platform/index.js';
import { getSite, readSiteSummaries, type SiteSummary } from './sites.js';

/** Of a row of `prefetches`. */
export function isStillRequested(sql: Queries): PendingQuery<Row[]> {
  return sql`requested_at > now() - make_interval(days => ${REQUESTED_PREFETCH_DAYS})`;
}

async function sitesFor(
  sql: Queries,
  { repositoryId, repository }: ArtifactRow,
  name: string | undefined,
): Promise<SiteSummary[]> {
  const reads = ({ repositoryIds }: SiteSummary): boolean => repositoryIds?.includes(repositoryId) ?? true;
  if (name === undefined)
    return (await readSiteSummaries(sql)).filter((site) => site.state !== 'revoked' && reads(site));
  const site = await getSite(sql, name);
  if (!reads(site))
    throw new SluiceError('invalid_request', `The site ${name} does not read ${repository}. An admin can add it.`);
  return [site];
}

async function showPrefetch(sql: Queries, { id }: ArtifactRow, sites: readonly SiteSummary[]): Promise<Prefetch> {
  const rows = await sql<{ siteId: number; delivery: Delivery | null }[]>`
    select site_id, (select deliveries -> ${id}::text from site_reports r where r.site_id = p.site_id) as delivery
    from prefetches p where site_id = any(${sites.map((site) => site.id)}::int[]) and artifact_id = ${id} and ${isStillRequested(sql)}`;
  const shown = sites.map((site): Prefetch['sites'][number] => {
    const row = rows.find(({ siteId }) => siteId === site.id);
    const { state = 'waiting', doneBytes = 0, problem = null } = row?.delivery ?? {};
    return {
      site: site.name,
      state: !row ? 'unrequested' : site.state === 'up' ? state : 'silent',
      doneBytes: String(doneBytes),
      problem,
    };
  });
  return { ready: shown.every(({ state }) => state === 'ready'), sites: shown };
}

/** A repeat within the hour changes nothing. A principal with too many requests loses its own oldest. */
async function insertRequests(
  sql: Queries,
  principalId: number,
  artifactId: string,
  siteIds: number[],
): Promise<number> {
  const { count } = await sql`
    insert into prefetches as p (site_id, artifact_id, principal_id) select id, ${artifactId}, ${principalId} from unnest(${siteIds}::int[]) id
    on conflict (site_id, artifact_id) do update set requested_at = excluded.requested_at where p.requested_at < now() - interval '1 hour'`;
  await sql`
    delete from prefetches where (site_id, artifact_id) in (
      select s.id, surplus.artifact_id from unnest(${siteIds}::int[]) s (id), lateral (
        (select artifact_id from prefetches where site_id = s.id and principal_id = ${principalId}
          order by requested_at desc offset ${MAX_REQUESTED_PREFETCHES.perPrincipal})
        union all select artifact_id from prefetches where site_id = s.id and not ${isStillRequested(sql)}) surplus)`;
  return count;
}

export const prefetchHandlers: Handler[] = [
  writeHandler(operations.requestPrefetch, async (call, tx) => {
    const { sql } = tx;
    const { caller, actor, query } = call;
    const { repository, row } = await openArtifact(sql, call, ['promote']);
    if (row.status === 'quarantined') throw quarantined(row);
    const sites = await sitesFor(sql, row, query.site);
    if (
      (await insertRequests(
        sql,
        caller.id,
        row.id,
        sites.map(({ id }) => id),
      )) > 0
    ) {
      const data = { sites: sites.map(({ name }) => name) };
      tx.record({
        actor,
        type: 'artifact.prefetch-requested',
        repository,
        object: row.id,
        artifactId: row.id,
        data,
        auditOnly: true,
      });
    }
    return showPrefetch(sql, row, sites);
  }),

  readHandler(operations.getPrefetch, async (call, sql) => {
    const { row } = await openArtifact(sql, call, ['promote']);
    if (row.status === 'quarantined') throw quarantined(row);
    return showPrefetch(sql, row, await sitesFor(sql, row, call.query.site));
  }),
];
