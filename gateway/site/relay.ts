import { createHash } from 'node:crypto';
import type { IncomingHttpHeaders } from 'node:http';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Dispatcher } from 'undici';
import { isReason, SluiceError } from '../../shared/errors.js';
import { VIA_SITE } from '../../shared/internal/sites.js';
import { COMPLETE_WAIT_MS, KiB, MAX_POLL_SECONDS, STALLED_READER_MS } from '../../shared/limits.js';
import { PRINCIPAL_HEADER } from '../../shared/node/cluster-secret.js';
import type { SiteSettings } from '../../shared/node/settings.js';
import { SharedQuota } from '../cluster/quota.js';
import type { Guards } from '../guards/guards.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { originOf } from '../http/proxies.js';
import type { Link, LinkUser } from './link.js';
import { type Origin, originUnreachable } from './origin.js';
import type { Standing } from './standing.js';

/** Each takes a connection to the main site. */
const OPEN_REQUESTS = 10_000;
const SILENCE_MS = 45_000;
/** An agent's report must not wait behind uploads. */
const UNSHAPED_BYTES = 4 * KiB;

const HOP_HEADERS = [
  'connection',
  'keep-alive',
  'transfer-encoding',
  'upgrade',
  'te',
  'trailer',
  'proxy-authorization',
  'x-request-id',
];
const OWN_REQUEST_HEADERS = new Set([
  ...HOP_HEADERS,
  'host',
  'expect',
  'origin',
  'forwarded',
  ...Object.values(VIA_SITE),
]);
const OWN_ANSWER_HEADERS = new Set([...HOP_HEADERS, 'date', PRINCIPAL_HEADER]);

export interface RelayParts {
  origin: Origin;
  standing: Standing;
  guards: Guards;
  downlink: Link;
  uplink: Link;
  settings: SiteSettings;
}

function without(headers: IncomingHttpHeaders, own: ReadonlySet<string>): IncomingHttpHeaders {
  return Object.fromEntries(
    Object.entries(headers).filter(([name]) => !own.has(name) && !name.startsWith('x-forwarded-')),
  );
}

/** Holds the last chunk back until all have this SHA-256. */
async function* verified(chunks: AsyncIterable<Buffer>, sha256: string): AsyncGenerator<Buffer, void> {
  const hash = createHash('sha256');
  let last: Buffer | undefined;
  for await (const chunk of chunks) {
    if (last) yield last;
    hash.update((last = chunk));
  }
  if (hash.digest('hex') !== sha256) throw originUnreachable();
  if (last) yield last;
}

/** Passes a request on to the main site with the client's own credential, and the answer back. */
export class Relay {
  readonly #open = new SharedQuota(OPEN_REQUESTS);
  /** Of the reads that have no answer yet, and of the event streams. */
  readonly #waits = new Map<AbortController, { isLong: boolean }>();

  constructor(private readonly parts: RelayParts) {}

  /** `fallback` may answer in place of an outage, and says whether it has. */
  async pass(exchange: Exchange, fallback?: () => Promise<boolean>): Promise<void> {
    const owner = this.parts.guards.ownerOf(exchange.credentialIfAny() ?? '') ?? exchange.address;
    if (!this.#open.take(owner, 1))
      throw new SluiceError('overloaded', 'Too many of your calls are under way. Try again shortly.');
    const user: LinkUser = {
      key: owner,
      weight: 1,
      class: 'interactive',
      classWeight: this.parts.standing.config?.classWeights.interactive ?? 1,
    };
    const request = new AbortController();
    exchange.res.once('close', () => exchange.res.writableFinished || request.abort(new ClientGone()));
    try {
      const answer = await this.#ask(exchange, user, request).catch(async (error: unknown) => {
        if (error instanceof SluiceError && error.reason === 'origin_unreachable' && (await fallback?.()))
          return undefined;
        request.signal.throwIfAborted();
        throw error;
      });
      if (!answer) return;
      if (/^(control|database)_unavailable$/.test(String(answer.headers['x-error-reason'])) && (await fallback?.()))
        await answer.body.dump();
      else await this.#answer(exchange, user, answer);
    } finally {
      this.#waits.delete(request);
      this.#open.release(owner, 1);
    }
  }

  /** Ends the reads that wait, or with `onlyLong` the long polls and event streams. */
  endWaits(reason: SluiceError, onlyLong: boolean): void {
    for (const [request, { isLong }] of this.#waits) if (isLong || !onlyLong) request.abort(reason);
  }

  async #ask(exchange: Exchange, user: LinkUser, request: AbortController): Promise<Dispatcher.ResponseData> {
    const { origin, standing, uplink, settings } = this.parts;
    const { req, path, search } = exchange;
    if (standing.failure?.reason === 'origin_unreachable') throw standing.failure;
    const isRead = req.method === 'GET' || req.method === 'HEAD';
    if (isRead) this.#waits.set(request, { isLong: 'waitSeconds' in exchange.query || path.endsWith('/events') });
    const hasBody = exchange.declaredSize !== 0;
    if (hasBody) exchange.inviteBody();
    return origin.request({
      method: req.method ?? 'GET',
      path: search === '' ? path : `${path}?${search}`,
      headers: {
        ...without(req.headers, OWN_REQUEST_HEADERS),
        [VIA_SITE.key]: origin.key,
        [VIA_SITE.address]: exchange.address,
        [VIA_SITE.origin]: originOf(exchange, settings),
        [VIA_SITE.requestId]: exchange.requestId,
      },
      body: hasBody
        ? Readable.from(this.#bodyOf(exchange, req.method === 'PUT' ? uplink : undefined, user), { objectMode: false })
        : null,
      headersTimeout: SILENCE_MS + (isRead ? MAX_POLL_SECONDS * 1000 : COMPLETE_WAIT_MS),
      bodyTimeout: SILENCE_MS,
      signal: request.signal,
    });
  }

  /** Destroying the request would lose a refusal that comes before the body's end. */
  async *#bodyOf(exchange: Exchange, link: Link | undefined, user: LinkUser): AsyncGenerator<Buffer, void> {
    const chunks: AsyncIterable<Buffer> = exchange.req.iterator({ destroyOnReturn: false });
    for await (const chunk of link && (exchange.declaredSize ?? Infinity) > UNSHAPED_BYTES
      ? link.carry(chunks, () => user)
      : chunks) {
      exchange.received += chunk.length;
      yield chunk;
    }
  }

  async #answer(
    exchange: Exchange,
    user: LinkUser,
    { statusCode, headers, body }: Dispatcher.ResponseData,
  ): Promise<void> {
    const { req, res } = exchange;
    const { [PRINCIPAL_HEADER]: principal, 'x-error-reason': reason, 'x-checksum-sha256': sha256 } = headers;
    exchange.principal = principal?.toString();
    if (isReason(reason)) exchange.reason = reason;
    const passed = without(headers, OWN_ANSWER_HEADERS);
    if (!req.complete && exchange.declaredSize !== 0) {
      delete passed['content-length'];
      exchange.answer(statusCode, passed, await body.text());
      return;
    }
    const isContent = headers['content-type'] === 'application/octet-stream' && req.method === 'GET';
    const carried = isContent ? this.parts.downlink.carry(body, () => user) : body;
    exchange.writeHead(statusCode, passed);
    res.setTimeout(STALLED_READER_MS, () => res.destroy());
    await pipeline(isContent && typeof sha256 === 'string' ? verified(carried, sha256) : carried, res).catch(
      (error: unknown) => {
        throw exchange.gone ? new ClientGone() : originUnreachable(error);
      },
    );
    if (isContent) exchange.sent = Number(headers['content-length'] ?? 0);
  }
}
