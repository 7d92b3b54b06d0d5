import type { Dispatcher } from 'undici';
import { z } from 'zod';
import { codeOf, SluiceError } from '../../shared/errors.js';
import { FailureBody } from '../../shared/internal/call.js';
import { type SiteCall, siteLookup } from '../../shared/internal/sites.js';
import { proxyAgent } from '../../shared/node/proxy.js';
import type { SiteSettings } from '../../shared/node/settings.js';
import { trusting } from '../../shared/node/tls.js';

const CONNECT_TIMEOUT_MS = 5000;
/** Below the 60 s for which proxies commonly keep an idle connection. */
const KEEP_ALIVE_MS = 50_000;

const LOST_CONNECTION = ['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET'];

export type OriginRequest = Omit<Dispatcher.RequestOptions, 'origin'>;

export function originUnreachable(cause?: unknown): SluiceError {
  const code = codeOf(cause);
  const message = `This site cannot reach the main site${code === undefined ? '' : ` (${code})`}. Try again shortly.`;
  return new SluiceError('origin_unreachable', message, { cause });
}

/** The error in an answer. One that is not Sluice's comes from a proxy on the way. */
export async function refusalIn({ statusCode, body }: Dispatcher.ResponseData): Promise<SluiceError> {
  const failure = FailureBody.safeParse(await body.json().catch(() => undefined)).data;
  if (failure) return SluiceError.fromFailure(failure);
  return new SluiceError(
    'origin_unreachable',
    `The main site's address answers with the status ${statusCode}, and not as Sluice does.`,
  );
}

/** The main site, as a site's gateway reaches it: over outgoing HTTP alone. */
export class Origin {
  readonly key: string;
  readonly #url: URL;
  readonly #agent: Dispatcher;
  /** Lookups keep connections to themselves, since opening one would cost a download another round trip. */
  readonly #lookupAgent: Dispatcher;

  constructor({ originUrl, siteKey, ca }: SiteSettings) {
    const options = {
      connect: { ...trusting(ca), timeout: CONNECT_TIMEOUT_MS },
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
    };
    [this.key, this.#url] = [siteKey, new URL(originUrl)];
    [this.#agent, this.#lookupAgent] = [proxyAgent(options), proxyAgent(options)];
  }

  /** Gives any answer, whatever its status. */
  async request(request: OriginRequest, agent = this.#agent): Promise<Dispatcher.ResponseData> {
    const { origin, pathname } = this.#url;
    try {
      return await agent.request({ ...request, origin, path: pathname.replace(/\/$/, '') + request.path });
    } catch (error) {
      throw error instanceof SluiceError ? error : originUnreachable(error);
    }
  }

  call<C extends SiteCall>(
    call: C,
    request: z.input<C['request']>,
    deadlineMs: number,
  ): Promise<z.output<C['response']>> {
    return this.post<C['response']>(call, JSON.stringify(request), deadlineMs);
  }

  /** `silenceMs` bounds each wait for the next bytes, so a long answer gets through a slow link. */
  async post<Response extends z.ZodType>(
    { path, response }: { path: string; response: Response },
    body: string,
    silenceMs: number,
  ): Promise<z.output<Response>> {
    const headers = { authorization: `Bearer ${this.key}`, 'content-type': 'application/json' };
    const request = { method: 'POST', path, headers, body, headersTimeout: silenceMs, bodyTimeout: silenceMs };
    const send = (): Promise<Dispatcher.ResponseData> =>
      this.request(request, path === siteLookup.path ? this.#lookupAgent : this.#agent);
    // One lost connection, as when a gateway restarts, is no outage. Every call is safe to repeat.
    const answer = await send().catch((error: unknown) => {
      if (error instanceof Error && LOST_CONNECTION.includes(codeOf(error.cause) ?? '')) return send();
      throw error;
    });
    if (answer.statusCode !== 200) throw await refusalIn(answer);
    try {
      return z.parse(response, await answer.body.json());
    } catch (error) {
      throw originUnreachable(error);
    }
  }

  async close(): Promise<void> {
    await Promise.all([this.#agent.destroy(), this.#lookupAgent.destroy()]);
  }
}
