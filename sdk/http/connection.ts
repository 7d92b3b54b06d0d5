import { SITE_URL_HEADER, STALE_HEADER } from '../../shared/api/sites.js';
import { codeOf } from '../../shared/errors.js';
import { CLASS_HEADER } from '../../shared/traffic.js';
import { SluiceClientError } from '../errors.js';
import { type ClientOptions, policyOf, type RetryOptions, type TokenSource } from '../options.js';
import type { Platform } from '../platform.js';
import type { RequestBody } from '../source.js';
import { attempt, type Reply } from './attempt.js';
import { readRefusal } from './replies.js';
import { RetryBudget } from './retry-budget.js';
import { parseBaseUrl } from './urls.js';

export interface ApiRequest {
  method: string;
  /** From the base URL on, already encoded. */
  path: string;
  headers?: Record<string, string | undefined>;
  body?: RequestBody | undefined;
  signal?: AbortSignal | undefined;
  /** How long the server may rightly hold back its answer. */
  holdMs?: number | undefined;
  /** Goes without the client's credential, which may have expired or be what this call is to get. */
  withoutCredential?: boolean | undefined;
  /** Goes to a site's gateway, with this token and never the client's credential. */
  site?: { url: string; token: string | undefined };
}

const MOST_PATIENCE = 8;

/** One server, one credential, and the options for talking to it. */
export class Connection {
  readonly baseUrl: string;
  /** The site that the server last named for this client's address. */
  siteUrl: string | undefined;
  readonly #token: TokenSource;
  readonly #options: ClientOptions;
  readonly #timeoutMs: number;
  /** Under a low cap, bytes that drain from the socket's buffer look like silence. So an upload that timed out gets longer. */
  #patience = 1;

  constructor(
    baseUrl: string | URL,
    token: TokenSource,
    options: ClientOptions,
    readonly platform: Platform,
  ) {
    this.baseUrl = parseBaseUrl(baseUrl);
    this.#token = token;
    this.#options = { ...options };
    this.#timeoutMs = policyOf(options).attemptTimeoutMs;
  }

  get usesSites(): boolean {
    return this.platform.reachesSites && this.#options.sites !== false;
  }

  get waitsOutOutages(): boolean {
    return Boolean(this.#options.outageWaitMs);
  }

  budget(options: RetryOptions): RetryBudget {
    return new RetryBudget(this.#options, options);
  }

  async token(): Promise<string | undefined> {
    const given = (await this.#token())?.trim();
    return given === '' ? undefined : given;
  }

  /** Makes one request, and throws unless it is answered with 2xx. */
  async send({ method, path, headers, body, signal, holdMs = 0, withoutCredential, site }: ApiRequest): Promise<Reply> {
    const token = site ? site.token : withoutCredential ? undefined : await this.token();
    const sent = checkedHeaders({
      ...headers,
      [CLASS_HEADER]: this.#options.background ? 'background' : undefined,
      authorization: token && `Bearer ${token}`,
    });
    const request = { method, url: (site?.url ?? this.baseUrl) + path, headers: sent, body };
    const patience = body && method === 'PUT' ? this.#patience : 1;
    const reply = await attempt(this.platform, request, this.#timeoutMs * patience + holdMs, signal).catch(
      (error: unknown) => {
        if (method === 'PUT' && codeOf(error) === 'timeout') this.#patience = Math.min(2 * patience, MOST_PATIENCE);
        throw error;
      },
    );
    if (!site) this.siteUrl = reply.header(SITE_URL_HEADER);
    const staleSeconds = reply.header(STALE_HEADER);
    if (staleSeconds !== undefined && reply.status < 300) this.#options.onStale?.(Number(staleSeconds));
    if (reply.status >= 200 && reply.status < 300) return reply;
    const refusal = await readRefusal(reply, token);
    signal?.throwIfAborted();
    throw refusal;
  }
}

/** A transport would quote a bad value in its error, and that would pass for a network failure. */
function checkedHeaders(headers: Record<string, string | undefined>): Record<string, string> {
  const checked: Record<string, string> = {};
  for (const [name, value] of Object.entries(headers)) {
    if (value === undefined) continue;
    if (!/^[ -~]+$/.test(value)) {
      const what = name === 'authorization' ? 'The token' : `The ${name} header`;
      throw new SluiceClientError('invalid_argument', `${what} must be one line of ASCII text.`);
    }
    checked[name] = value;
  }
  return checked;
}
