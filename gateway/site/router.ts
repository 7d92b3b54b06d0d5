import { setTimeout as sleep } from 'node:timers/promises';
import type { z } from 'zod';
import { byteOperations } from '../../shared/api/bytes.js';
import { routeNotFound } from '../../shared/api/error-response.js';
import { API } from '../../shared/api/fields.js';
import type { Operation } from '../../shared/api/operation.js';
import { operations } from '../../shared/api/operations.js';
import { STALE_HEADER } from '../../shared/api/sites.js';
import { isDamage, SluiceError } from '../../shared/errors.js';
import type { Located, Question, Selector } from '../../shared/internal/lookup.js';
import { openBlob } from '../blobs/open.js';
import { downloadChunkIndex } from '../downloads/deltas.js';
import { downloadEntry, listEntries } from '../downloads/entries.js';
import { type ById, type DownloadParts, locate } from '../downloads/serve.js';
import type { Exchange } from '../http/exchange.js';
import { bytes, CONTENT_ROUTES, findRoute, inputReader, LIVENESS, patternOf, type Route } from '../server/routes.js';
import { blobOf, type Entry } from './cache.js';
import { SiteDownload } from './download.js';
import { CacheFailure } from './fill.js';
import type { Site } from './site.js';

const OUTAGE_LOOK_MS = 250;
const RELAYED = new RegExp(`^(${API}/|/console(/|$)|/client/|/$)`);

/** Gives the parts of one request, and a way to its download once that has been located. */
async function withDownload(
  site: Site,
  exchange: Exchange,
  serve: (parts: DownloadParts, downloadOf: () => SiteDownload) => Promise<void> | void,
): Promise<void> {
  const { standing, content } = site;
  let download: SiteDownload | undefined;
  function downloadOf(): SiteDownload {
    if (!download) throw new Error('The download has not been located');
    return download;
  }
  async function locateHere(question: Question, key: string): Promise<Located> {
    const located = await site.locator.locate(question, key);
    download = new SiteDownload(content, exchange, located);
    site.heartbeat.located(exchange, located);
    exchange.res.setHeader(
      'Cache-Status',
      `Sluice; ${content.blobs.peek(located.blob.sha256)?.isWhole ? 'hit' : 'fwd=miss'}`,
    );
    if (located.isStale) exchange.res.setHeader(STALE_HEADER, standing.staleSeconds);
    return located;
  }
  try {
    await serve(
      { ...site.downloads, locator: { locate: locateHere }, open: (blob, options) => downloadOf().open(blob, options) },
      downloadOf,
    );
  } finally {
    download?.end();
    if (download?.isHit !== undefined) standing.counters[download.isHit ? 'hits' : 'misses']++;
  }
}

/** For what is derived from an artifact. It is made here from the entry that `choose` gives, and otherwise passed on. */
function derived<Query>(
  serve: (parts: DownloadParts, exchange: Exchange, params: ById, query: Query) => Promise<void>,
  choose: (download: SiteDownload) => Promise<Entry | undefined> | Entry | undefined,
): (site: Site, exchange: Exchange, params: ById, query: Query) => Promise<void> {
  return (site, exchange, params, query) =>
    withDownload(site, exchange, async (parts, downloadOf) => {
      const located = await locate(parts, exchange, params.repository, { by: 'id', id: params.id });
      const entry = await choose(downloadOf());
      if (!entry) return site.relay.pass(exchange);
      const reading = { ...site.content.reading, verifier: site.verifier };
      const local: DownloadParts = {
        ...parts,
        locator: { locate: () => Promise.resolve({ ...located, blob: blobOf(entry) }) },
        open: (blob, options) => openBlob(reading, blob, options),
      };
      await serve(local, exchange, params, query).catch((error: unknown) => {
        const isOwnFault =
          isDamage(error) || (error instanceof SluiceError && /^(store_|storage_full)/.test(error.reason));
        if (!isOwnFault || exchange.res.headersSent) throw error;
        return site.relay.pass(exchange);
      });
    });
}

/** A delta's ranges are about to be asked for, so the fill begins now. */
async function withChunkIndex(download: SiteDownload): Promise<Entry | undefined> {
  const { entry, fill } = download.enter() ?? {};
  if (!fill || entry?.isWhole) return entry;
  const isStored = await fill.storeChunkIndex().catch((error: unknown) => {
    if (!(error instanceof CacheFailure) && !fill.hasEnded) throw error;
  });
  return isStored || entry?.isWhole ? entry : undefined;
}

/** A call that the site passes on, and answers by itself within its offline window. */
function answerable<O extends Operation>(
  operation: O,
  answer: (
    site: Site,
    exchange: Exchange,
    params: z.output<O['params']>,
    query: z.output<O['query']>,
  ) => Promise<unknown> | object | undefined,
): Route<Site> {
  const readInput = inputReader(operation);
  return {
    id: 'other',
    method: operation.method,
    pattern: patternOf(operation.path),
    serve: (site, exchange, match) =>
      site.relay.pass(exchange, async () => {
        const value = await answer(site, exchange, ...readInput(exchange, match));
        if (value)
          exchange.json(200, value, { 'Cache-Control': 'no-store', [STALE_HEADER]: site.standing.staleSeconds });
        return Boolean(value);
      }),
  };
}

function rememberedArtifact(
  { offline }: Site,
  exchange: Exchange,
  repository: string,
  selector: Selector,
): object | undefined {
  const located = offline.locate({ credential: exchange.credential, repository, selector });
  exchange.principal = located?.pass.principal;
  return located?.artifact;
}

function answerReadiness({ draining, standing }: Site, exchange: Exchange): void {
  if (draining) throw new SluiceError('shutting_down', 'This gateway is finishing its transfers. Use another.');
  const { failure } = standing;
  if (failure && !standing.isWithinGrace)
    throw new SluiceError(failure.status === 503 ? failure.reason : 'origin_unreachable', failure.message);
  exchange.json(200, { status: 'ready' });
}

const ROUTES: Route<Site>[] = [
  ...CONTENT_ROUTES.map((route): Route<Site> => ({
    ...route,
    serve: (site, exchange, match) => withDownload(site, exchange, (parts) => route.serve(parts, exchange, match)),
  })),
  bytes(byteOperations.downloadChunkIndex, derived(downloadChunkIndex, withChunkIndex)),
  bytes(
    byteOperations.listEntries,
    derived(listEntries, (download) => download.whole),
  ),
  bytes(
    byteOperations.downloadEntry,
    derived(downloadEntry, (download) => download.whole),
  ),
  answerable(operations.getAsset, (site, exchange, { repository }, query) =>
    rememberedArtifact(site, exchange, repository, { by: 'path', ...query }),
  ),
  answerable(operations.resolvePackage, (site, exchange, { repository }, query) =>
    rememberedArtifact(site, exchange, repository, { by: 'package', ...query }),
  ),
  answerable(operations.getTarget, async (site, exchange, { repository }, query) => {
    const found = site.offline.target(exchange.credential, repository, query);
    exchange.principal = found?.principal;
    const deadline = performance.now() + (found && found.target.cursor === query.after ? query.waitSeconds * 1000 : 0);
    while (performance.now() < deadline && site.standing.isCutOff && !site.draining && !exchange.gone)
      await sleep(OUTAGE_LOOK_MS);
    return found?.target;
  }),
  LIVENESS,
  { id: 'readiness', method: 'GET', pattern: patternOf('/health/ready'), serve: answerReadiness },
];

export function route(site: Site, exchange: Exchange): Promise<void> | void {
  const found = findRoute(ROUTES, exchange);
  if (found) return found[0].serve(site, exchange, found[1]);
  if (exchange.path === '/metrics')
    throw new SluiceError('route_not_found', "A site's metrics are among those of the main site.");
  if (!RELAYED.test(exchange.path)) throw routeNotFound();
  return site.relay.pass(exchange);
}
