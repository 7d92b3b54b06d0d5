import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery, Row } from 'postgres';
import type { z } from 'zod';
import { isName, Name } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import type { Site, SiteSettings } from '../../shared/api/sites.js';
import { SluiceError } from '../../shared/errors.js';
import { sitePrincipal, type SiteReport } from '../../shared/internal/sites.js';
import { MAX_SITES, SITE_SILENT_SECONDS } from '../../shared/limits.js';
import { parsePrefetchRule, type PrefetchRule } from '../../shared/api/prefetch-rules.js';
import { findRepositories } from '../catalog/index.js';
import {
  changeTrust,
  type Handler,
  hashSecret,
  newKeySecret,
  readHandler,
  requireAdmin,
  writeHandler,
} from '../identity/index.js';
import { decimalOrNull, decodeCursor, only, pageWithinBytes, patched, type Queries } from '../platform/index.js';

/** Of a listing. With its lists, each may have 100 KiB. */
const SITES_AT_ONCE = 8;

type Changes = z.output<typeof SiteSettings>;

export interface SiteRow extends Pick<
  Site,
  'name' | 'url' | 'networks' | 'repositories' | 'prefetch' | 'offlineSeconds' | 'version'
> {
  id: number;
  repositoryIds: number[] | null;
  hasOwnRepositories: boolean;
  bytesPerSecond: number | null;
  createdAt: Date;
  state: Site['state'];
  seenAt: Date | null;
  report: SiteReport | null;
}

export type SiteSummary = Pick<SiteRow, 'id' | 'name' | 'repositoryIds' | 'state' | 'seenAt' | 'report'>;

/** Of the site `s` with the report `r`. */
function stateOf(sql: Queries): PendingQuery<Row[]> {
  return sql`case when not exists (select from api_keys where principal_id = s.id) then 'revoked'
    when r.seen_at > now() - make_interval(secs => ${SITE_SILENT_SECONDS}) then 'up' else 'silent' end as state`;
}

/** The sites `s` that meet the condition, by name. */
export function readSites(sql: Queries, which: PendingQuery<Row[]>, limit = 1): PendingQuery<SiteRow[]> {
  return sql<SiteRow[]>`
    select s.*, r.seen_at, r.report, ${stateOf(sql)},
      case when s.repository_ids is not null then array(select name from repositories where id = any(s.repository_ids) order by name) end as repositories
    from sites s left join site_reports r on r.site_id = s.id where ${which} order by s.name limit ${limit}`;
}

/** Of all sites, without their long lists. */
export function readSiteSummaries(sql: Queries): Promise<SiteSummary[]> {
  return sql<SiteSummary[]>`
    select s.id, s.name, s.repository_ids, r.seen_at, r.report, ${stateOf(sql)} from sites s left join site_reports r on r.site_id = s.id order by s.name`;
}

export async function getSite(sql: Queries, name: string): Promise<SiteRow> {
  const [site] = isName(name) ? await readSites(sql, sql`s.name = ${name}`) : [];
  if (!site) throw new SluiceError('site_not_found', `There is no site ${JSON.stringify(name)}.`);
  return site;
}

export function rulesOf({ prefetch }: Pick<SiteRow, 'prefetch'>): PrefetchRule[] {
  return prefetch.flatMap((text) => parsePrefetchRule(text) ?? []);
}

function settingsOf(site: SiteRow): Omit<Site, 'state' | 'status' | 'createdAt' | 'version'> {
  const { name, url, networks, repositories, prefetch, offlineSeconds } = site;
  return {
    name,
    url,
    networks,
    repositories,
    prefetch,
    bytesPerSecond: decimalOrNull(site.bytesPerSecond),
    offlineSeconds,
  };
}

function showSite(site: SiteRow): Site {
  const { state, report, seenAt, createdAt, version } = site;
  const status = report &&
    seenAt && {
      ...report,
      seenAt: seenAt.toISOString(),
      downloads: state === 'up' ? report.downloads : 0,
      linkBytesPerSecond: String(state === 'up' ? report.linkBytesPerSecond : 0),
      pendingBytes: String(report.pendingBytes),
      cachedBytes: String(report.cachedBytes),
      cacheSize: String(report.cacheSize),
      servedBytes: String(report.servedBytes),
      linkBytes: String(report.linkBytes),
      savedBytes: String(Math.max(0, report.servedBytes - report.linkBytes)),
    };
  return { ...settingsOf(site), state, status, createdAt: createdAt.toISOString(), version };
}

/** They are kept by id, so a repository that is made anew under an old name is not read unasked. */
async function repositoriesOf(
  sql: Queries,
  site: SiteRow,
  changes: Changes,
): Promise<Pick<SiteRow, 'repositoryIds' | 'hasOwnRepositories'>> {
  // Clearing its rules does not widen its key.
  if (!changes.repositories && !changes.prefetch?.length) return site;
  const own = changes.repositories ?? (site.hasOwnRepositories ? (site.repositories ?? ['*']) : undefined);
  const hasOwnRepositories = changes.repositories ? changes.repositories.length > 0 : site.hasOwnRepositories;
  const prefetched = rulesOf({ prefetch: changes.prefetch ?? site.prefetch }).map(({ repository }) => repository);
  const read = own && hasOwnRepositories ? own : prefetched.length > 0 ? prefetched : ['*'];
  const found = await findRepositories(sql, [...read, ...prefetched]);
  const unknown = [...read, ...prefetched].find((name) => name !== '*' && !found.has(name));
  if (unknown !== undefined) throw new SluiceError('repository_not_found', `There is no repository ${unknown}.`);
  if (read.includes('*')) return { repositoryIds: null, hasOwnRepositories };
  const unread = prefetched.find((name) => !read.includes(name));
  if (unread !== undefined)
    throw new SluiceError(
      'invalid_request',
      `The site cannot prefetch from ${unread}, which is not among its repositories.`,
    );
  return { repositoryIds: [...found.values()].map(({ id }) => id).sort((a, b) => a - b), hasOwnRepositories };
}

async function applyChanges(sql: Queries, site: SiteRow, changes: Changes): Promise<SiteRow> {
  const [url, networks] = [patched(changes.url, site.url), [...new Set(changes.networks ?? site.networks)]];
  if (url === null && networks.length > 0)
    throw new SluiceError('invalid_request', 'A site with networks needs a URL, at which their clients reach it.');
  const [rival] = await sql<{ name: string; network: string }[]>`
    select name, network from sites, unnest(networks) network
    where id <> ${site.id} and network(network::inet) in (select network(given::inet) from unnest(${networks}::text[]) given) limit 1`;
  if (rival) throw new SluiceError('name_taken', `The network ${rival.network} is bound to the site ${rival.name}.`);
  const { repositoryIds, hasOwnRepositories } = await repositoriesOf(sql, site, changes);
  await sql`
    update sites set url = ${url}, networks = ${networks}::text[], prefetch = ${[...new Set(changes.prefetch ?? site.prefetch)]}::text[],
      repository_ids = ${repositoryIds}::int[], has_own_repositories = ${hasOwnRepositories},
      bytes_per_second = ${patched(changes.bytesPerSecond, site.bytesPerSecond)}, offline_seconds = ${changes.offlineSeconds ?? site.offlineSeconds}
    where id = ${site.id}`;
  return getSite(sql, site.name);
}

async function addKey(sql: Queries, { id }: SiteRow): Promise<string> {
  const secret = newKeySecret();
  await sql`insert into api_keys (principal_id, secret_hash, kind) values (${id}, ${hashSecret(secret)}, 'site')`;
  await changeTrust(sql);
  return secret;
}

async function deleteKeys(sql: Queries, { id }: SiteRow): Promise<void> {
  await sql`delete from api_keys where principal_id = ${id}`;
  await changeTrust(sql);
}

async function insertSite(sql: Queries, name: string): Promise<SiteRow> {
  const { count } = only(await sql<{ count: number }[]>`select count(*) from sites`);
  if (count >= MAX_SITES) throw new SluiceError('too_many', `There may be up to ${MAX_SITES} sites.`);
  const inserted = await sql`
    with principal as (
      insert into principals (name, kind, class) values (${sitePrincipal(name)}, 'service', 'deploy') on conflict do nothing returning id)
    insert into sites (id, name) select id, ${name} from principal`;
  if (inserted.count === 0)
    throw new SluiceError('name_taken', `The site ${name} exists already. Choose another name.`);
  return getSite(sql, name);
}

export const siteHandlers: Handler[] = [
  readHandler(operations.listSites, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    const rows = readSites(sql, sql`s.name > ${decodeCursor(Name, query.after) ?? ''}`, query.limit + 1);
    return pageWithinBytes(rows, query.limit, (row) => row.name, showSite, SITES_AT_ONCE);
  }),

  readHandler(operations.getSite, async ({ caller, params }, sql) => {
    requireAdmin(caller);
    return showSite(await getSite(sql, params.name));
  }),

  writeHandler(operations.createSite, async ({ caller, actor, body }, tx) => {
    requireAdmin(caller);
    const site = await applyChanges(tx.sql, await insertSite(tx.sql, body.name), body);
    const secret = await addKey(tx.sql, site);
    tx.record({ actor, type: 'site.created', object: site.name, data: settingsOf(site) });
    return { ...showSite({ ...site, state: 'silent' }), secret };
  }),

  writeHandler(operations.updateSite, async ({ caller, actor, params, body, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await getSite(tx.sql, params.name);
    expectVersion(current);
    const site = await applyChanges(tx.sql, current, body);
    const isSame =
      isDeepStrictEqual(settingsOf(site), settingsOf(current)) &&
      site.hasOwnRepositories === current.hasOwnRepositories;
    if (isSame) return showSite(site);
    await tx.sql`update sites set version = version + 1 where id = ${site.id}`;
    await changeTrust(tx.sql);
    tx.record({ actor, type: 'site.updated', object: site.name, data: settingsOf(site) });
    return showSite({ ...site, version: site.version + 1 });
  }),

  writeHandler(operations.deleteSite, async ({ caller, actor, params, expectVersion }, tx) => {
    requireAdmin(caller);
    const site = await getSite(tx.sql, params.name);
    expectVersion(site);
    await deleteKeys(tx.sql, site);
    await tx.sql`with report as (delete from site_reports where site_id = ${site.id}) delete from principals where id = ${site.id}`;
    tx.record({ actor, type: 'site.deleted', object: site.name, data: {} });
    return undefined;
  }),

  writeHandler(operations.rotateSiteKey, async ({ caller, actor, params, body }, tx) => {
    const { sql } = tx;
    requireAdmin(caller);
    const site = await getSite(sql, params.name);
    await sql`delete from api_keys where principal_id = ${site.id} and expires_at <= clock_timestamp()`;
    await sql`
      update api_keys set expires_at = least(expires_at, clock_timestamp() + make_interval(secs => ${body.overlapSeconds}))
      where principal_id = ${site.id}`;
    const secret = await addKey(sql, site);
    tx.record({ actor, type: 'site.key-rotated', object: site.name, data: body });
    return { ...showSite(await getSite(sql, site.name)), secret };
  }),

  writeHandler(operations.revokeSiteKey, async ({ caller, actor, params }, tx) => {
    requireAdmin(caller);
    const site = await getSite(tx.sql, params.name);
    if (site.state === 'revoked') return undefined;
    await deleteKeys(tx.sql, site);
    tx.record({ actor, type: 'site.key-revoked', object: site.name, data: {} });
    return undefined;
  }),
];
