import { SITE_URL_HEADER } from '../../shared/api/sites.js';
import { transferOperations } from '../../shared/api/transfers.js';
import { isTransferToken } from '../../shared/credentials.js';
import { SLOTLESS_BYTES } from '../../shared/limits.js';
import { SluiceHttpError, SluiceNetworkError } from '../errors.js';
import { callOnce } from '../http/api.js';
import { attempt, type Reply } from '../http/attempt.js';
import type { ApiRequest, Connection } from '../http/connection.js';

const PROBE_MS = 2000;
/** A site that answered so lately is not probed again. */
const FRESH_MS = 1000;

async function isReady({ platform }: Connection, url: string, signal: AbortSignal | undefined): Promise<boolean> {
  try {
    const reply = await attempt(
      platform,
      { method: 'GET', url: `${url}/health/ready`, headers: {}, body: undefined },
      PROBE_MS,
      signal,
    );
    reply.close();
    return reply.status === 200;
  } catch {
    signal?.throwIfAborted();
    return false;
  }
}

/** Sends one download's requests to the site that the main address names for this client, for as long as that site works. */
export class SiteRoute {
  /** What the site gets in place of a key. */
  token: string | undefined;
  #answeredAt = -Infinity;
  #isGivenUp: boolean;

  constructor(
    private readonly connection: Connection,
    private readonly artifact: { repository: string; id: string; size: number },
  ) {
    // For a small file, asking for a token would cost as much as fetching it.
    this.#isGivenUp = !connection.usesSites || artifact.size <= SLOTLESS_BYTES;
  }

  async send(request: ApiRequest): Promise<Reply> {
    const { connection } = this;
    if (this.#isGivenUp) return connection.send(request);
    if (connection.siteUrl === undefined) {
      const reply = await connection.send(request);
      if (reply.header(SITE_URL_HEADER) === undefined) return reply;
      reply.close();
    }
    const reply = await this.#sendToSite(connection.siteUrl ?? '', request);
    if (reply) return reply;
    this.#isGivenUp = true;
    return connection.send(request);
  }

  /** Gives nothing if the main address should be asked instead. A site that is only busy is waited for, which spares the link. */
  async #sendToSite(url: string, request: ApiRequest, mayRenew = true): Promise<Reply | undefined> {
    const { connection } = this;
    if (performance.now() - this.#answeredAt > FRESH_MS && !(await isReady(connection, url, request.signal)))
      return undefined;
    try {
      this.token ??= await this.#issueToken(request.signal);
      const reply = await connection.send({ ...request, site: { url, token: this.token } });
      this.#answeredAt = performance.now();
      return reply;
    } catch (error) {
      if (error instanceof SluiceNetworkError && !(await isReady(connection, url, request.signal))) return undefined;
      if (!(error instanceof SluiceHttpError) || ['busy', 'rate_limited'].includes(error.code)) throw error;
      if (error.reason !== 'token_expired' || !mayRenew) return undefined;
      this.token = undefined;
      return this.#sendToSite(url, request, false);
    }
  }

  async #issueToken(signal: AbortSignal | undefined): Promise<string | undefined> {
    const credential = await this.connection.token();
    if (credential === undefined || isTransferToken(credential)) return credential;
    const body = {
      action: 'download',
      repository: this.artifact.repository,
      artifactId: this.artifact.id,
      atSite: true,
    };
    return (await callOnce(this.connection, transferOperations.createTransfer, { body }, { signal })).token;
  }
}
