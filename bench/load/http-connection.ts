import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { Client, type Dispatcher } from 'undici';
import { SluiceHttpError, SluiceIntegrityError, SluiceNetworkError, UNEXPECTED_RESPONSE } from '../../sdk/errors.js';
import { policyOf } from '../../sdk/options.js';
import { nextStep } from '../../sdk/retry-rules.js';
import { parseRetryAfter } from '../../shared/http-date.js';
import { ErrorBody } from '../../shared/api/fields.js';
import { MAX_JSON_BYTES } from '../../shared/limits.js';
import type { Endpoint } from '../targets/target.js';
import type { Content } from './content.js';
import type { ClientStats } from './client-stats.js';

const RETRY_POLICY = policyOf({});

export interface HttpRequest {
  method: 'GET' | 'PUT' | 'POST';
  path: string;
  headers?: Record<string, string>;
  body?: Content | string;
  /** The answer must be exactly these bytes, and is not kept. */
  expect?: Content;
}

export interface HttpResponse {
  text: string;
  /** As `performance.now()`. */
  firstByteAt: number;
}

function refusalOf(status: number, retryAfter: string | undefined, text: string): SluiceHttpError {
  const retryAfterMs = parseRetryAfter(retryAfter, Date.now());
  try {
    const body = ErrorBody.parse(JSON.parse(text));
    return new SluiceHttpError(body.message, { ...body, status, retryAfterMs });
  } catch {
    const failure = { status, retryAfterMs, code: UNEXPECTED_RESPONSE };
    return new SluiceHttpError(`The answer is HTTP ${status}, and not from Sluice.`, failure);
  }
}

function payloadOf(body: HttpRequest['body']): Readable | Buffer | string | null {
  if (typeof body !== 'object') return body ?? null;
  const [first] = body.chunks();
  return first?.length === body.size ? first : Readable.from(body.chunks(), { highWaterMark: 1 });
}

/** One client's connection. It retries by the SDK's rules, but does so much less for each byte that it can load a server. */
export class HttpConnection {
  readonly #client: Client;
  readonly #prefix: string;

  constructor(
    endpoint: Endpoint,
    private readonly token: string,
    readonly trafficClass: string,
    readonly stats: ClientStats,
    readonly signal: AbortSignal,
  ) {
    const { origin, pathname } = new URL(endpoint.url);
    const connect = { rejectUnauthorized: true, secureContext: endpoint.secureContext };
    this.#client = new Client(origin, { connect, headersTimeout: 0, bodyTimeout: 0 });
    this.#prefix = pathname.replace(/\/$/, '');
    signal.addEventListener('abort', () => void this.#client.destroy(), { once: true });
  }

  async send(request: HttpRequest): Promise<HttpResponse> {
    for (const spent = { attempts: 1, retries: 0, waitedMs: 0 }; ;) {
      try {
        return await this.#attempt(request);
      } catch (error) {
        this.signal.throwIfAborted();
        const step = nextStep(error, spent, RETRY_POLICY, Math.random());
        if (step.kind === 'stop') throw error;
        if (step.kind === 'retry') spent.attempts++;
        this.stats[step.kind === 'wait' ? 'refusals' : 'retries']++;
        await sleep(step.delayMs, undefined, { signal: this.signal });
      }
    }
  }

  #attempt({ method, path, headers, body, expect }: HttpRequest): Promise<HttpResponse> {
    const sentBytes = typeof body === 'object' ? body.size : 0;
    const options: Dispatcher.DispatchOptions = {
      method,
      path: this.#prefix + path,
      headers: {
        authorization: `Bearer ${this.token}`,
        ...(typeof body === 'string' && { 'content-type': 'application/json' }),
        ...(typeof body === 'object' && { 'content-length': String(sentBytes) }),
        ...headers,
      },
      body: payloadOf(body),
    };
    const { stats } = this;
    const kept: Buffer[] = [];
    let [status, received, firstByteAt] = [0, 0, 0];
    let retryAfter: string | undefined;

    return new Promise((resolve, reject) => {
      this.#client.dispatch(options, {
        // undici tells its two kinds of handler apart by this method.
        onRequestStart: () => undefined,
        onResponseStart(_, statusCode, answered) {
          [status, firstByteAt, retryAfter] = [statusCode, performance.now(), answered['retry-after']?.toString()];
        },
        onResponseData(controller, chunk) {
          if (!expect || status >= 300) {
            if (received < MAX_JSON_BYTES) kept.push(Buffer.from(chunk));
          } else if (expect.holds(received, chunk)) {
            stats.bytes += chunk.length;
          } else {
            const message = `${path} came back with wrong bytes, from byte ${received} of the answer or a little later.`;
            controller.abort(new SluiceIntegrityError('sha256_mismatch', message));
          }
          received += chunk.length;
        },
        onResponseEnd() {
          const text = Buffer.concat(kept).toString();
          if (status >= 300) {
            reject(refusalOf(status, retryAfter, text));
          } else if (expect && received !== expect.size) {
            reject(new SluiceIntegrityError('size_mismatch', `${path} gave ${received} of ${expect.size} bytes.`));
          } else {
            stats.bytes += sentBytes;
            resolve({ text, firstByteAt });
          }
        },
        onResponseError(_, cause) {
          if (cause instanceof SluiceIntegrityError) reject(cause);
          else
            reject(
              new SluiceNetworkError('connection_failed', `${method} ${path} failed: ${cause.message}`, { cause }),
            );
        },
      });
    });
  }
}
