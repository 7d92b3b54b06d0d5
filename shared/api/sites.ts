import { z } from 'zod';
import {
  DEFAULT_KEY_OVERLAP_SECONDS,
  MAX_KEY_OVERLAP_SECONDS,
  MAX_OFFLINE_SECONDS,
  MAX_SITE_LIST,
  MAX_URL_LENGTH,
} from '../limits.js';
import { parsePrefetchRule, PREFETCH_RULE_FORMS } from './prefetch-rules.js';
import { ARTIFACT, artifactById } from './catalog.js';
import { API, Count, Decimal, EditVersion, Name, noContent, pageOf, paging, plain, Rate, Time } from './fields.js';
import type { Operation } from './operation.js';

/** On an answer of the main site: the URL of the site that the client's address is bound to. */
export const SITE_URL_HEADER = 'x-site-url';
/** On an answer of a site that is cut off: the seconds since it last heard from the main site. */
export const STALE_HEADER = 'x-stale-seconds';

const SiteStatus = z.object({
  seenAt: Time,
  lagSeconds: z.int().describe('How long the oldest artifact that it has yet to prefetch has waited'),
  pendingArtifacts: z.int(),
  pendingBytes: Decimal,
  cachedBytes: Decimal,
  cacheSize: Decimal,
  downloads: z.int(),
  linkBytesPerSecond: Decimal,
  countedSince: Time,
  hits: z.int().describe('Downloads that needed no fetch of their own'),
  misses: z.int(),
  servedBytes: Decimal,
  linkBytes: Decimal.describe('Fetched over the link, by prefetches too'),
  savedBytes: Decimal,
  problem: z.string().nullable(),
});

export const Site = z
  .object({
    name: z.string(),
    state: z.enum(['up', 'silent', 'revoked']),
    url: z.string().nullable(),
    networks: z.array(z.string()),
    repositories: z.array(z.string()).nullable().describe('Those that its key reads. Null for all.'),
    prefetch: z.array(z.string()),
    bytesPerSecond: Decimal.nullable(),
    offlineSeconds: z.int(),
    status: SiteStatus.nullable().describe('As its gateway last reported'),
    createdAt: Time,
    version: EditVersion,
  })
  .meta({ id: 'Site' });
export type Site = z.output<typeof Site>;

export const DeliveryState = z.enum(['waiting', 'ready', 'failed']);

export const Prefetch = z
  .object({
    ready: z.boolean().describe('Whether every site that is listed has all the bytes'),
    sites: z.array(
      z.object({
        site: z.string(),
        state: z.enum([...DeliveryState.options, 'silent', 'unrequested']),
        doneBytes: Decimal,
        problem: z.string().nullable(),
      }),
    ),
  })
  .meta({ id: 'Prefetch' });
export type Prefetch = z.output<typeof Prefetch>;

const SiteUrl = z
  .url({ protocol: /^https?$/, normalize: true, error: 'must be a URL such as https://berlin.example.com' })
  .max(MAX_URL_LENGTH)
  .refine((url) => !/[?#@]/.test(url), 'must hold no user, password, query or fragment')
  .overwrite((url) => url.replace(/\/+$/, ''));

const Network = z.union([z.cidrv4(), z.cidrv6(), z.ipv4(), z.ipv6()], {
  error: 'must be an address or a network such as 10.1.0.0/16',
});

const Rule = z.string().refine((text) => parsePrefetchRule(text) !== undefined, `must be ${PREFETCH_RULE_FORMS}`);

export const SiteSettings = z.strictObject({
  url: SiteUrl.nullable().optional().describe('Where clients reach its gateway'),
  networks: z.array(Network).max(MAX_SITE_LIST).optional().describe('Clients here take their bytes from that URL'),
  repositories: z
    .array(z.union([Name, z.literal('*')]))
    .max(MAX_SITE_LIST)
    .optional()
    .describe('What its key reads; * is all. With none: those that it prefetches, or else all.'),
  prefetch: z.array(Rule).max(MAX_SITE_LIST).optional(),
  bytesPerSecond: Rate.nullable().optional().describe('The cap on its link, in each direction; null for none'),
  offlineSeconds: Count.pipe(
    z.int().max(MAX_OFFLINE_SECONDS, `must be at most ${MAX_OFFLINE_SECONDS}, which is 30 days`),
  )
    .optional()
    .describe('How long it serves known keys while it is cut off'),
});

const SITE = `${API}/sites/{name}`;
const withSecret = Site.extend({ secret: z.string().describe("The site's key, shown only this once") });
const onSite = {
  ...plain,
  path: SITE,
  params: z.object({ name: z.string() }),
  repeat: 'runs-again',
  status: 200,
  response: Site,
} as const;
const onPrefetch = {
  ...onSite,
  path: `${ARTIFACT}/prefetch`,
  params: artifactById,
  query: z.strictObject({ site: Name.optional().describe('Default: every site that reads the repository') }),
  response: Prefetch,
} as const;

export const siteOperations = {
  listSites: {
    ...onSite,
    method: 'GET',
    path: `${API}/sites`,
    summary: 'List sites, with their state',
    params: plain.params,
    query: paging,
    response: pageOf(Site),
  },
  createSite: {
    ...plain,
    method: 'POST',
    path: `${API}/sites`,
    summary: 'Create a site, and the key of its gateway',
    repeat: 'saved-result',
    body: SiteSettings.extend({ name: Name }),
    status: 201,
    response: withSecret,
  },
  getSite: { ...onSite, method: 'GET', summary: 'Show a site' },
  updateSite: {
    ...onSite,
    method: 'PATCH',
    summary: 'Change a site. A list replaces the earlier one.',
    conditional: true,
    body: SiteSettings,
  },
  deleteSite: { ...onSite, ...noContent, method: 'DELETE', summary: 'Delete a site and its keys', conditional: true },
  rotateSiteKey: {
    ...onSite,
    method: 'POST',
    path: `${SITE}/key`,
    summary: 'Give a site a new key. The one before it works on for a while.',
    repeat: 'saved-result',
    body: z.strictObject({
      overlapSeconds: Count.pipe(z.int().max(MAX_KEY_OVERLAP_SECONDS)).default(DEFAULT_KEY_OVERLAP_SECONDS),
    }),
    status: 201,
    response: withSecret,
  },
  revokeSiteKey: { ...onSite, ...noContent, method: 'DELETE', path: `${SITE}/key`, summary: "Revoke a site's keys" },
  requestPrefetch: {
    ...onPrefetch,
    method: 'PUT',
    summary: 'Have sites fetch an artifact ahead, and keep it for a week',
  },
  getPrefetch: {
    ...onPrefetch,
    method: 'GET',
    summary: 'Tell which sites have an artifact whose prefetch was requested',
  },
} as const satisfies Record<string, Operation>;
