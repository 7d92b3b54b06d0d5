import { pipeline } from 'node:stream/promises';
import type { Dispatcher } from 'undici';
import { z } from 'zod';
import { isLongCall } from '../../shared/api/long-calls.js';
import { isReason, SluiceError } from '../../shared/errors.js';
import { COMPLETE_WAIT_MS, KiB, MAX_JSON_BYTES, MAX_POLL_SECONDS, MiB } from '../../shared/limits.js';
import { PRINCIPAL_HEADER } from '../../shared/node/cluster-secret.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import type { GatewaySettings } from '../../shared/node/settings.js';
import type { Polled } from '../cluster/channel.js';
import type { ControlClient, ForwardedCall } from '../cluster/client.js';
import { SharedQuota } from '../cluster/quota.js';
import type { Guards } from '../guards/guards.js';
import { readBody } from '../http/body.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import { originOf } from '../http/proxies.js';

/** Only these reach control, so a client can neither pose as a gateway nor name another client's address. */
const REQUEST_HEADERS = ['authorization', 'content-type', 'accept', 'if-match', 'if-none-match', 'idempotency-key'];
const HOP_HEADERS = new Set([
  'connection',
  'keep-alive',
  'transfer-encoding',
  'date',
  'x-request-id',
  PRINCIPAL_HEADER,
]);

function tooLarge(): SluiceError {
  return new SluiceError(
    'too_large',
    `A JSON body may have at most ${MAX_JSON_BYTES} bytes. Files go to the raw routes.`,
  );
}

function busy(): SluiceError {
  return new SluiceError('overloaded', 'Too many of your calls are under way. Try again shortly.');
}

/** Bodies arrive before anyone has checked a key, so all of them together are bounded. */
const ARRIVING_BYTES = 16 * MiB;
/** An ordinary call fits in this, and its body gets through however many large ones are arriving. */
const SMALL_CALL_BYTES = 16 * KiB;
/** A call takes one place for each 16 KiB of its body. */
const PLACES_FOR_CALLS = 4096;
const PLACES_FOR_POLLS = 20_000;
/** A principal's reads at control at once, and as many changes. They keep control busy, and leave its queues short. */
const CALLS_PER_OWNER = 32;
/** Of all principals. Each takes a connection. */
const CALLS_AT_ONCE = 2048;
const SILENCE_MS = 15_000;

const WAIT_SECONDS = /(?<=^|&)waitSeconds=(?!0(?:&|$))[^&]*/;
const FeedPosition = z.object({ items: z.array(z.unknown()), next: z.string(), more: z.boolean() });

function withoutWait(search: string): string {
  return search.replace(WAIT_SECONDS, 'waitSeconds=0');
}

function withCursor(search: string, cursor: string): string {
  const query = new URLSearchParams(search);
  query.set('after', cursor);
  return query.toString();
}

function startsAtEnd(search: string): boolean {
  const query = new URLSearchParams(search);
  return query.get('from') === 'end' && !query.get('after');
}

/** The cursor of a page of the feed that has nothing else to tell. */
function cursorOfEmptyPage({ statusCode, body }: Polled): string | undefined {
  if (statusCode !== 200) return undefined;
  const { items, next, more } = FeedPosition.parse(JSON.parse(body.toString()));
  return items.length === 0 && !more ? next : undefined;
}

function shuttingDown(): SluiceError {
  return new SluiceError('shutting_down', 'This gateway is stopping. Ask again shortly.');
}

/** Passes calls of the JSON API to control, and their answers back. Principals take turns, and only one that overflows a bound is refused. */
export class Forwarder {
  readonly #arriving = new SharedQuota(ARRIVING_BYTES);
  readonly #calls = new SharedQuota(PLACES_FOR_CALLS);
  readonly #polls = new SharedQuota(PLACES_FOR_POLLS);
  readonly #turns = new FairQueue<string>({
    concurrency: CALLS_AT_ONCE,
    perKey: CALLS_PER_OWNER,
    maxWaitMs: SILENCE_MS,
  });
  /** Of the long polls and event streams. */
  readonly #waits = new Set<AbortController>();
  #stopped: SluiceError | undefined;

  constructor(
    private readonly control: ControlClient,
    private readonly guards: Guards,
    private readonly settings: GatewaySettings,
  ) {}

  async forward(
    exchange: Exchange,
    owner = this.guards.ownerOf(exchange.credentialIfAny() ?? '') ?? exchange.address,
  ): Promise<void> {
    const body = await this.#readBody(exchange, owner);
    const abandoned = new AbortController();
    const isStream = exchange.operation === 'watchTransfer';
    // An error's stack is costly, so one is made only for a client that has left.
    exchange.res.once('close', () => {
      if (isStream || !exchange.res.headersSent) abandoned.abort(new ClientGone());
    });
    const pass = async (): Promise<void> => this.#answer(exchange, await this.#ask(exchange, owner, body, abandoned));
    return isStream ? this.#untilStopped(abandoned, pass) : pass();
  }

  /** Ends the long polls and event streams, and refuses new ones. They would hold up a stop with nothing to finish. */
  stopWaiting(): void {
    this.#stopped = shuttingDown();
    for (const wait of this.#waits) wait.abort(this.#stopped);
  }

  async #untilStopped<Result>(wait: AbortController, run: () => Promise<Result>): Promise<Result> {
    if (this.#stopped) throw this.#stopped;
    this.#waits.add(wait);
    try {
      return await run();
    } finally {
      this.#waits.delete(wait);
    }
  }

  async #answer(exchange: Exchange, answer: Dispatcher.ResponseData | Polled): Promise<void> {
    const { [PRINCIPAL_HEADER]: principal, 'x-error-reason': reason } = answer.headers;
    exchange.principal = principal?.toString();
    if (isReason(reason)) exchange.reason = reason;
    const passed = Object.entries(answer.headers).filter(([name]) => !HOP_HEADERS.has(name));
    exchange.writeHead(answer.statusCode, Object.fromEntries(passed));
    if (Buffer.isBuffer(answer.body)) exchange.res.end(answer.body);
    else await pipeline(exchange.operation === 'watchTransfer' ? this.#events(answer.body) : answer.body, exchange.res);
  }

  /** A stop ends the stream in good order, as control's does. */
  async *#events(body: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    try {
      yield* body;
    } catch (error) {
      if (error !== this.#stopped) throw error;
    }
  }

  async #readBody(exchange: Exchange, owner: string): Promise<Buffer | null> {
    const { declaredSize } = exchange;
    if (declaredSize === 0) return null;
    if ((declaredSize ?? 0) > MAX_JSON_BYTES) throw tooLarge();
    const chunks: Buffer[] = [];
    let held = 0;
    try {
      await readBody(exchange, this.settings, (chunk) => {
        if (exchange.received > MAX_JSON_BYTES) return Promise.reject(tooLarge());
        if (exchange.received > SMALL_CALL_BYTES) {
          if (!this.#arriving.take(owner, chunk.length)) return Promise.reject(busy());
          held += chunk.length;
        }
        chunks.push(chunk);
        return undefined;
      });
    } finally {
      this.#arriving.release(owner, held);
    }
    return Buffer.concat(chunks);
  }

  async #ask(
    exchange: Exchange,
    owner: string,
    body: Buffer | null,
    abandoned: AbortController,
  ): Promise<Dispatcher.ResponseData | Polled> {
    const call = this.#describe(exchange, body, abandoned.signal);
    const isPoll = call.method === 'GET' && !body && WAIT_SECONDS.test(exchange.search);
    const quota = isPoll ? this.#polls : this.#calls;
    const places = Math.max(1, Math.ceil((body?.length ?? 0) / SMALL_CALL_BYTES));
    if (!quota.take(owner, places)) throw busy();
    try {
      // A call that waits takes no turn, or it would keep its principal's other calls from theirs.
      if (isPoll) return await this.#poll(exchange, owner, call, abandoned);
      if (isLongCall(call.method, exchange.path))
        return await this.control.forward({ ...call, deadlineMs: SILENCE_MS + COMPLETE_WAIT_MS });
      return await this.#inTurn(owner, call);
    } finally {
      quota.release(owner, places);
    }
  }

  /**
   * An answer that is too large for the channel is asked for again, and the end of the feed will have moved by then. So
   * a poll from the end first gets a cursor, which names the same events however often it is sent.
   */
  async #poll(
    exchange: Exchange,
    owner: string,
    call: ForwardedCall,
    abandoned: AbortController,
  ): Promise<Dispatcher.ResponseData | Polled> {
    const callWith = (query: string): ForwardedCall => ({ ...call, path: `${exchange.path}?${query}` });
    const poll = (query: string): Promise<Polled | undefined> =>
      this.#untilStopped(abandoned, () => this.control.poll(callWith(query)));
    let { search } = exchange;
    if (startsAtEnd(search)) {
      const first = await poll(withoutWait(search));
      if (!first) throw new SluiceError('overloaded', 'The feed is too busy to name its end. Try again shortly.');
      const cursor = cursorOfEmptyPage(first);
      if (cursor === undefined) return first;
      search = withCursor(search, cursor);
    }
    return (await poll(search)) ?? this.#inTurn(owner, callWith(withoutWait(search)));
  }

  #inTurn(owner: string, call: ForwardedCall): Promise<Dispatcher.ResponseData> {
    const key = `${owner} ${call.method === 'GET' ? 'reads' : 'changes'}`;
    return this.#turns.run(key, () => this.control.forward(call), call.signal);
  }

  #describe(exchange: Exchange, body: Buffer | null, signal: AbortSignal): ForwardedCall {
    const { req, path, search, address, requestId } = exchange;
    const headers: Record<string, string> = {};
    for (const name of REQUEST_HEADERS) {
      const value = exchange.header(name);
      if (value !== undefined) headers[name] = value;
    }
    return {
      client: { address, requestId, origin: originOf(exchange, this.settings) },
      method: req.method ?? 'GET',
      path: search === '' ? path : `${path}?${search}`,
      headers,
      body,
      deadlineMs: SILENCE_MS + (WAIT_SECONDS.test(search) ? MAX_POLL_SECONDS * 1000 : 0),
      signal,
    };
  }
}
