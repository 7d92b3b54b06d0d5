// Answers a site's gateway. Only its own key speaks for the site, and only a proof speaks for one of its clients.
import type { z } from 'zod';
import { isTransferToken } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import type { PassIds } from '../../shared/internal/pass.js';
import {
  handedOn,
  type KeyRights,
  type SiteConfig,
  siteHeartbeat,
  siteKeys,
  siteRefused,
  siteWanted,
  type Touched,
} from '../../shared/internal/sites.js';
import { openSeal } from '../../shared/node/seals.js';
import { TokenVerifier } from '../../shared/node/tokens.js';
import { authenticatePasses, type Caller, downloadedArtifacts, hashSecret, publicKeys } from '../identity/index.js';
import { accessVersion, answer, type GatewayHandler, gatewayHandler, only, type Queries } from '../platform/index.js';
import { readPolicy } from '../traffic/index.js';
import { countAsSent, refusedStreams, trustIfChanged } from '../transfers/index.js';
import { readSites, rulesOf, type SiteRow } from './sites.js';
import { isReadBy, readWanted, tagOf } from './wanted.js';

type Heartbeat = z.output<typeof siteHeartbeat.request>;
type Reply = z.output<typeof siteHeartbeat.response>;

const EVENTS_AT_ONCE = 500;
const UNPROVEN = new SluiceError(
  'credential_invalid',
  'The site can no longer vouch for this request. Send it again.',
).toFailure();

const verifier = new TokenVerifier();

async function siteOfKey(sql: Queries, key: string): Promise<SiteRow> {
  const [site] = await readSites(
    sql,
    sql`s.id = (select principal_id from api_keys where secret_hash = ${hashSecret(key)} and coalesce(expires_at > clock_timestamp(), true))`,
  );
  if (!site) throw siteRefused();
  return site;
}

/** A token is its own proof, since a site that was cut off has no seal for it. */
async function passesOf(
  sql: Queries,
  clusterSecret: string,
  site: SiteRow,
  proofs: readonly string[],
): Promise<(PassIds | undefined)[]> {
  const keys = proofs.some(isTransferToken) ? await publicKeys(sql) : [];
  const passes = [];
  for (const proof of proofs) {
    if (isTransferToken(proof)) passes.push((await verifier.verify(proof, keys).catch(() => undefined))?.pass);
    else passes.push(openSeal(clusterSecret, site.name, proof));
  }
  return passes;
}

async function streamsToStop(
  sql: Queries,
  streams: Heartbeat['streams'],
  passes: (PassIds | undefined)[],
): Promise<Reply['stop']> {
  const judged = streams.flatMap((stream, index) => {
    const pass = passes[index];
    return pass ? { ...stream, id: String(index), direction: 'download' as const, object: '', pass } : [];
  });
  const refused = (await refusedStreams(sql, judged)).map(({ id, failure }) => ({ index: Number(id), failure }));
  return [...refused, ...streams.flatMap((_, index) => (passes[index] ? [] : { index, failure: UNPROVEN }))];
}

async function saveReport(sql: Queries, site: SiteRow, { gateway, report, deliveries }: Heartbeat): Promise<boolean> {
  const byId = deliveries ? JSON.stringify(Object.fromEntries(deliveries.map((each) => [each.id, each]))) : null;
  const saved = await sql<{ hasDeliveries: boolean }[]>`
    insert into site_reports as r (site_id, gateway_id, seen_at, report, deliveries)
    values (${site.id}, ${gateway}, clock_timestamp(), ${JSON.stringify(report)}::text::jsonb, ${byId}::text::jsonb)
    on conflict (site_id) do update set gateway_id = excluded.gateway_id, seen_at = excluded.seen_at, report = excluded.report,
      deliveries = coalesce(excluded.deliveries, case when r.gateway_id = excluded.gateway_id then r.deliveries end)
    returning deliveries is not null as has_deliveries`;
  return only(saved).hasDeliveries;
}

async function noteDownloads(sql: Queries, site: SiteRow, ids: readonly string[]): Promise<void> {
  if (ids.length === 0) return;
  const rows = await sql<
    { id: string }[]
  >`select id from artifacts where id = any(${ids}::uuid[]) and ${isReadBy(sql, site, sql`repository_id`)}`;
  for (const { id } of rows) downloadedArtifacts.note(id);
}

/** What the feed says of the site's repositories, between its position and `end`. */
async function readNews(
  sql: Queries,
  site: SiteRow,
  position: number | undefined,
  end: number,
): Promise<Pick<Reply, 'touched' | 'isWantedStale'>> {
  if (position === end) return { touched: [], isWantedStale: false };
  if (position === undefined || position > end || end - position > EVENTS_AT_ONCE)
    return { touched: null, isWantedStale: true };
  const events = await sql<(Touched & { type: string })[]>`
    select type, repository, object as key, artifact_id from events
    where id > ${position} and id <= ${end} and ${isReadBy(sql, site, sql`repository_id`)}`;
  const withPaths = new Set(rulesOf(site).flatMap(({ kind, repository }) => (kind === 'asset' ? repository : [])));
  return {
    touched: site.offlineSeconds > 0 ? events.map(({ type, ...touched }) => touched) : [],
    isWantedStale: events.some(
      ({ type, repository }) => !/^artifact\.(published|annotated)$/.test(type) || withPaths.has(repository),
    ),
  };
}

async function answerHeartbeat(
  sql: Queries,
  clusterSecret: string,
  site: SiteRow,
  heartbeat: Heartbeat,
): Promise<Reply> {
  const { streams, completed } = heartbeat;
  const [hasDeliveries, policy, passes, { feedPosition, accessTag, requestedAt }] = await Promise.all([
    saveReport(sql, site, heartbeat),
    readPolicy(sql),
    passesOf(sql, clusterSecret, site, [...streams.map(({ proof }) => proof), ...completed]),
    sql<{ feedPosition: number; accessTag: string; requestedAt: string | null }[]>`
      select (select coalesce(max(id), 0) from events) as feed_position, concat((${accessVersion(sql)}), (select stamp from shared_grants)) as access_tag,
        (select max(requested_at)::text from prefetches where site_id = ${site.id}) as requested_at`.then(only),
  ]);
  const { name, repositories, bytesPerSecond, offlineSeconds } = site;
  const config: SiteConfig = {
    ...{ name, repositories, bytesPerSecond, offlineSeconds },
    fairSharing: policy.fairSharing,
    classWeights: policy.classWeights,
    weights: [...policy.principals].flatMap(([id, { weight }]): SiteConfig['weights'] =>
      weight === 1 ? [] : [[id, weight]],
    ),
    wantedVersion: tagOf([site.version, requestedAt]),
  };
  const configTag = tagOf(config);
  await countAsSent(
    sql,
    passes.slice(streams.length).flatMap((pass) => pass?.transferId ?? []),
  );
  await noteDownloads(sql, site, heartbeat.downloaded);
  return {
    ...{ configTag, feedPosition, accessTag: tagOf(accessTag), hasDeliveries },
    config: configTag === heartbeat.configTag ? undefined : config,
    trust: await trustIfChanged(sql, heartbeat.trustVersion),
    stop: await streamsToStop(sql, streams, passes),
    ...(await readNews(sql, site, heartbeat.feedPosition, feedPosition)),
  };
}

async function rightsOfKeys(
  sql: Queries,
  site: SiteRow,
  passes: (PassIds | undefined)[],
): Promise<(KeyRights | null)[]> {
  const known = passes.filter((pass) => pass !== undefined);
  const [callerOf, keys, repositories] = await Promise.all([
    authenticatePasses(sql, known, [], 'starting'),
    sql<
      { id: string; expiresAt: Date | null }[]
    >`select id, expires_at from api_keys where id = any(${known.map(({ keyId }) => keyId)}::uuid[])`,
    sql<{ id: number; name: string }[]>`select id, name from repositories where ${isReadBy(sql, site, sql`id`)}`,
  ]);
  const names = new Map<number | null, string | null>([
    [null, null],
    ...repositories.map(({ id, name }) => [id, name] as const),
  ]);
  function rightsOf({ admin, grants, keyId, keyKind, transfer }: Caller): KeyRights | null {
    if (transfer || keyKind === 'anonymous') return null;
    const held = grants.flatMap(({ repositoryId, actions, pathPrefix }) => {
      const repository = names.get(repositoryId);
      return repository !== undefined && actions.includes('read') ? { repository, pathPrefix } : [];
    });
    const expiresAt = keys.find(({ id }) => id === keyId)?.expiresAt?.getTime() ?? null;
    return { grants: admin ? [{ repository: null, pathPrefix: null }] : held, expiresAt };
  }
  const verdicts = await Promise.all(
    passes.map((pass) => answer(() => Promise.resolve(pass ? rightsOf(callerOf(pass)) : null))),
  );
  return verdicts.map((verdict) => ('value' in verdict ? verdict.value : null));
}

export function siteCallHandlers(clusterSecret: string): GatewayHandler[] {
  return [
    gatewayHandler(handedOn(siteHeartbeat), async ({ siteKey, request }, { leases }) =>
      answerHeartbeat(leases, clusterSecret, await siteOfKey(leases, siteKey), request),
    ),

    // All sites share one turn, so that fifty of them hold up no principal's search.
    gatewayHandler(handedOn(siteWanted), async ({ siteKey, request }, database) => {
      const site = await siteOfKey(database.reads, siteKey);
      return database.search('sites', (sql) => readWanted(sql, site, request.tags));
    }),

    gatewayHandler(handedOn(siteKeys), async ({ siteKey, request }, database) => {
      const site = await siteOfKey(database.reads, siteKey);
      return database.read('sites', async (sql) =>
        rightsOfKeys(sql, site, await passesOf(sql, clusterSecret, site, request)),
      );
    }),
  ];
}
