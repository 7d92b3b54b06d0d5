import { createHash } from 'node:crypto';
import type { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { AwsV4Signer } from 'aws4fetch';
import { buildConnector, type Dispatcher } from 'undici';
import { codeOf, messageOf, SluiceError } from '../../../errors.js';
import { hasProxy, proxyAgent } from '../../proxy.js';
import { trusting } from '../../tls.js';
import type { S3Address, S3Keys } from '../../store-address.js';
import { storeUnavailable } from '../stamp.js';
import { keySource } from './credentials.js';
import { getThroughAgent, type RangeAnswer, RangePool } from './ranges.js';
import { errorCodeOf, type Listed, parseListing } from './xml.js';

const CONNECT_TIMEOUT_MS = 5000;
/** Ceph holds requests for some 20 s while it works out that a daemon is gone. */
const SILENCE_MS = 30_000;
/** S3 closes a connection that has been idle for 20 s. */
const KEEP_ALIVE_MS = 10_000;
const FIRST_PAUSE_MS = 50;
const LONGEST_PAUSE_MS = 2000;
const DEFAULT_RETRY_MS = 15_000;
/** One is made for each day and each renewal of the credentials. */
const KEPT_SIGNING_KEYS = 16;
const EMPTY_SHA256 = createHash('sha256').digest('hex');
/** These come with status 400, and mean that the body suffered on its way. */
const SPOILED_BODY = ['RequestTimeout', 'IncompleteBody', 'XAmzContentSHA256Mismatch', 'BadDigest'];
const FULL = ['QuotaExceeded', 'XMinioAdminBucketQuotaExceeded'];
const WRONG_REGION = ['PermanentRedirect', 'AuthorizationHeaderMalformed', 'IllegalLocationConstraintException'];
const CHECKSUM_WANTED = ['InvalidRequest', 'MissingContentMD5'];

export interface Payload {
  size: number;
  /** The server checks it, so it never acknowledges other bytes. */
  sha256: string;
  open: () => Readable | Uint8Array;
}

export interface S3Request {
  method: 'GET' | 'PUT' | 'DELETE';
  /** Below the prefix. With none, the request goes to the bucket. */
  path?: string;
  query?: Record<string, string>;
  headers?: Record<string, string>;
  payload?: Payload;
  signal?: AbortSignal | undefined;
}

export interface RetryLimits {
  /** For how long after the first failure it tries again. */
  forMs?: number;
  /** Ends the tries, and lets the one that is under way finish. */
  until?: AbortSignal | undefined;
}

/** The server answered, and said no. */
export class S3Refusal extends Error {
  override readonly name = 'S3Refusal';

  constructor(
    readonly status: number,
    readonly code: string,
  ) {
    const hint = status === 301 || WRONG_REGION.includes(code) ? ". Set AWS_REGION to the bucket's region" : '';
    super(`S3 answered ${status} ${code}`.trim() + hint);
  }

  get isTemporary(): boolean {
    const { status, code } = this;
    return [408, 429, 500, 502, 503, 504].includes(status) || SPOILED_BODY.includes(code);
  }
}

/** Whether a request failed because S3 has no such object. A missing bucket is an outage. */
export function isNoSuchKey(error: unknown): boolean {
  return error instanceof Error && codeOf(error.cause) === 'NoSuchKey';
}

/** No failure here may pass for damage: the scrub would mark every blob while a key is wrong. */
function explain(cause: unknown): SluiceError {
  if (!(cause instanceof S3Refusal)) return storeUnavailable(new Error(messageOf(cause) || codeOf(cause), { cause }));
  return cause.status === 507 || FULL.includes(cause.code)
    ? new SluiceError('storage_full', `The S3 store is full. An admin must free or add space. ${cause.message}.`, {
        cause,
      })
    : new SluiceError('store_unavailable', `An admin must check the store. ${cause.message}.`, { cause });
}

/** Does `attempt` again after any failure that may pass, with jittered backoff. */
export async function persist<Value>(
  attempt: () => Promise<Value>,
  { forMs = DEFAULT_RETRY_MS, until }: RetryLimits = {},
): Promise<Value> {
  let deadline: number | undefined;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      return await attempt();
    } catch (error) {
      if (error instanceof SluiceError) throw error;
      deadline ??= performance.now() + forMs;
      const isFinal = error instanceof S3Refusal && !error.isTemporary;
      if (isFinal || until?.aborted || performance.now() > deadline) throw explain(error);
    }
    await sleep((pauseMs * (1 + Math.random())) / 2);
  }
}

function withChecksum(request: S3Request): S3Request {
  if (!request.payload) return request;
  const checksum = Buffer.from(request.payload.sha256, 'hex').toString('base64');
  return { ...request, headers: { ...request.headers, 'x-amz-checksum-sha256': checksum } };
}

/** Signed requests to one bucket, below one prefix. */
export class S3Client {
  readonly #agent: Dispatcher;
  readonly #ranges: RangePool;
  readonly #keys: () => Promise<S3Keys>;
  readonly #signingKeys = new Map<string, ArrayBuffer>();
  /** The agent knows whether NO_PROXY covers the bucket, and shows it by connecting there itself. */
  #isDirect = !hasProxy();
  /** A bucket with Object Lock refuses a PUT without that header, and some other servers refuse one with it. */
  #sendsChecksums = false;

  constructor(private readonly address: S3Address) {
    this.#keys = keySource(address);
    const requestTls = { ...trusting(address.ca), timeout: CONNECT_TIMEOUT_MS };
    const connect = buildConnector(requestTls);
    this.#agent = proxyAgent({
      requestTls,
      connect: (options, callback) => {
        this.#isDirect = true;
        connect(options, callback);
      },
      headersTimeout: SILENCE_MS,
      bodyTimeout: SILENCE_MS,
      keepAliveTimeout: KEEP_ALIVE_MS,
      keepAliveMaxTimeout: KEEP_ALIVE_MS,
    });
    const timeouts = { connectMs: CONNECT_TIMEOUT_MS, silenceMs: SILENCE_MS, keepAliveMs: KEEP_ALIVE_MS };
    this.#ranges = new RangePool(new URL(address.bucketUrl), address.ca, timeouts);
  }

  /** One attempt. The caller must read or destroy the answer's body. */
  async send(request: S3Request): Promise<Dispatcher.ResponseData> {
    const { method, payload, signal } = request;
    const sendsChecksum = this.#sendsChecksums;
    const { url, headers } = await this.#sign(sendsChecksum ? withChecksum(request) : request);
    const answer = await this.#agent.request({
      method,
      origin: url.origin,
      path: url.pathname + url.search,
      headers: { ...Object.fromEntries(headers), ...(payload && { 'content-length': String(payload.size) }) },
      body: payload?.open() ?? null,
      signal,
    });
    if (answer.statusCode < 300) return answer;
    const refusal = new S3Refusal(answer.statusCode, errorCodeOf(await answer.body.text()));
    if (!payload || sendsChecksum || !CHECKSUM_WANTED.includes(refusal.code)) throw refusal;
    this.#sendsChecksums = true;
    return this.send(request).catch((error: unknown) => {
      if (error instanceof S3Refusal && !error.isTemporary) this.#sendsChecksums = false;
      throw error;
    });
  }

  /** One attempt at a range of an object, as "FIRST-LAST". */
  async getRange(path: string, range: string): Promise<RangeAnswer> {
    const { url, headers } = await this.#sign({ method: 'GET', path, headers: { range: `bytes=${range}` } });
    return this.#isDirect ? this.#ranges.get(url, headers) : getThroughAgent(this.#agent, url, headers);
  }

  /** A request whose answer is small, tried until it succeeds or may not. */
  call(request: S3Request, retries?: RetryLimits): Promise<Buffer> {
    return persist(async () => Buffer.from(await (await this.send(request)).body.arrayBuffer()), retries);
  }

  async put(path: string, bytes: Uint8Array): Promise<void> {
    const sha256 = createHash('sha256').update(bytes).digest('hex');
    await this.call({ method: 'PUT', path, payload: { size: bytes.length, sha256, open: () => bytes } });
  }

  /** The objects whose paths begin with `start`, in order. With a delimiter, those that have it further on are left out. */
  async *list(start: string, delimiter?: string): AsyncGenerator<Listed, void> {
    const { prefix } = this.address;
    const first = { 'list-type': '2', prefix: prefix + start, ...(delimiter && { delimiter }) };
    for (let query: Record<string, string> | undefined = first; query;) {
      const request: S3Request = { method: 'GET', query };
      // An answer with status 200 may still be cut short, so it is parsed within the attempt.
      const { objects, next } = await persist(async () => parseListing(await (await this.send(request)).body.text()));
      for (const object of objects) yield { ...object, path: object.path.slice(prefix.length) };
      query = next === undefined ? undefined : { ...first, 'continuation-token': next };
    }
  }

  async #sign({ method, path, query, headers, payload }: S3Request): Promise<{ url: URL; headers: Headers }> {
    const { bucketUrl, prefix, region } = this.address;
    if (this.#signingKeys.size > KEPT_SIGNING_KEYS) this.#signingKeys.clear();
    const url = new URL(path === undefined ? '' : prefix + path, bucketUrl);
    url.search = new URLSearchParams(query).toString();
    const signed = await new AwsV4Signer({
      ...(await this.#keys()),
      method,
      url: url.href,
      headers: { ...headers, 'x-amz-content-sha256': payload?.sha256 ?? EMPTY_SHA256 },
      service: 's3',
      region,
      cache: this.#signingKeys,
    }).sign();
    return { url, headers: signed.headers };
  }
}
