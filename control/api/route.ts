import type { IncomingHttpHeaders } from 'node:http';
import { z } from 'zod';
import { errorResponse } from '../../shared/api/error-response.js';
import type { Operation } from '../../shared/api/operation.js';
import { operations } from '../../shared/api/operations.js';
import { credentialMissing, credentialOf, NO_CREDENTIAL } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { parseInput, parseQuery } from '../../shared/input.js';
import { KiB } from '../../shared/limits.js';
import { PRINCIPAL_HEADER } from '../../shared/node/cluster-secret.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import {
  actorOf,
  authenticate,
  Authenticator,
  type Call,
  type Handler,
  requireSameRights,
  type SignInCall,
  type Transport,
} from '../identity/index.js';
import { runOnce } from '../journal/index.js';
import { type Database, explain, type Transaction } from '../platform/index.js';
import { holdingToIfMatch, refuseStrayIfMatch, requireVersion } from './if-match.js';
import {
  type ApiRequest,
  type ApiResponse,
  type Client,
  clientIdentifier,
  declaredBytes,
  readJsonBody,
  requireJsonSize,
  type Services,
} from './request.js';

const NAMES = new Map<Operation, string>(Object.entries(operations).map(([name, operation]) => [operation, name]));

/** A body may take twenty times its size once it is parsed, so a principal's larger ones wait unread for their turn. */
const SMALL_BODY_BYTES = 16 * KiB;
const LARGE_BODY_TURNS = { concurrency: Infinity, perKey: 2, maxWaitingPerKey: 256, maxWaitMs: 10_000 };

/** What all requests share. */
interface RouteServices extends Services {
  authenticators: WeakMap<Database, Authenticator>;
  largeBodies: FairQueue<number | string | null>;
}

/** A handler freezes a result that it gives to many callers. Their responses then share one body. */
const sharedBodies = new WeakMap<object, Buffer<ArrayBuffer>>();

function bodyOf(result: unknown): string | Buffer<ArrayBuffer> {
  const serialize = (): string => `${JSON.stringify(result)}\n`;
  if (typeof result !== 'object' || result === null || !Object.isFrozen(result)) return serialize();
  const body = sharedBodies.get(result) ?? Buffer.from(serialize());
  sharedBodies.set(result, body);
  return body;
}

/** Gives one request to its handler as a call. */
class RequestTransport implements Transport {
  /** The primary's, or during a failover a standby's. */
  database: Database;
  /** What the handler has learnt for the response. */
  principal: string | undefined;
  existed = false;
  endBodyTurn: (() => void) | undefined;

  constructor(
    private readonly request: ApiRequest,
    readonly client: Client,
    private readonly services: RouteServices,
  ) {
    this.database = services.database;
  }

  readCall = async <O extends Operation>(operation: O): Promise<Call<O>> => {
    const { request, client, database } = this;
    const { authenticators } = this.services;
    const authenticator = authenticators.get(database) ?? new Authenticator(database);
    authenticators.set(database, authenticator);
    const { authorization, 'if-match': ifMatch, 'if-none-match': ifNoneMatch } = request.headers;
    const { token, ...query } = parseQuery(/\?([^#]*)/.exec(request.url)?.[1] ?? '');
    const credential = credentialOf(authorization, token);
    if (credential === NO_CREDENTIAL && !operation.public) throw credentialMissing();
    const isPoll = request.isPoll ?? Number(query.waitSeconds) > 0;
    const caller = await authenticator.authenticate(credential, 'starting', { isPoll });
    this.principal = caller.name;
    if (caller.transfer && !operation.takesToken) {
      throw new SluiceError(
        'permission_missing',
        'A transfer token reaches only its own transfer. This call needs an API key.',
      );
    }
    if (caller.keyKind === 'site')
      throw new SluiceError('permission_missing', "A site's key only downloads. This call needs an API key.");
    refuseStrayIfMatch(operation, ifMatch);
    const body = operation.body instanceof z.ZodUndefined ? undefined : await this.#readBody(caller.id);
    const call: Call<O> = {
      caller,
      actor: actorOf(caller, client),
      origin: client.origin ?? request.origin,
      authenticateAgain: (sql) =>
        sql ? authenticate(sql, credential, 'running') : authenticator.authenticate(credential, 'running', { isPoll }),
      params: parseInput<O['params']>(operation.params, request.params, 'URL'),
      query: parseInput<O['query']>(operation.query, query, 'query'),
      body: parseInput<O['body']>(operation.body, body, 'body'),
      conditions: { ifMatch, ifNoneMatch },
      signal: request.signal,
      existed: () => void (this.existed = true),
      expectVersion: ({ version }) => requireVersion(ifMatch, version),
      change: (work) =>
        database.change(NAMES.get(operation) ?? operation.path, work, {
          turn: caller.id,
          checkCaller: (sql) => requireSameRights(call, sql),
        }),
    };
    return call;
  };

  readSignInCall = async <O extends Operation>(operation: O): Promise<SignInCall<O>> => {
    const { address, requestId } = this.client;
    const given = operation.body instanceof z.ZodUndefined ? undefined : await this.#readBody(address);
    const body = parseInput<O['body']>(operation.body, given, 'body');
    return { body, client: { address, requestId }, origin: this.client.origin ?? this.request.origin };
  };

  commit = <O extends Operation>(
    operation: O,
    call: Call<O>,
    work: (tx: Transaction) => Promise<unknown>,
  ): Promise<unknown> => {
    return call.change((tx) => {
      const edit = (): Promise<unknown> => holdingToIfMatch(tx.sql, operation, call, () => work(tx));
      const key = operation.repeat === 'saved-result' ? this.request.headers['idempotency-key']?.toString() : undefined;
      if (key === undefined) return edit();
      const { id: principalId, keyId, transfer } = call.caller;
      const request = [operation.method, operation.path, call.params, call.query, call.body, call.conditions];
      const secret = this.services.clusterSecret;
      return runOnce(tx.sql, { principalId, keyId, scope: transfer?.id ?? '', key, request, secret }, edit);
    });
  };

  /** The turn lasts until the request is answered, since the body stays in memory that long. */
  async #readBody(turn: number | string | null): Promise<unknown> {
    if (declaredBytes(this.request) > SMALL_BODY_BYTES) {
      await new Promise<void>((begin, refuse) => {
        const hold = (): Promise<void> =>
          new Promise((end) => {
            this.endBodyTurn = end;
            begin();
          });
        this.services.largeBodies.run(turn, hold).catch(refuse);
      });
    }
    return readJsonBody(this.request);
  }
}

export function responseHeaders({ isForwarded, requestId }: Client, principal?: string): Record<string, string> {
  const headers: Record<string, string> = {};
  if (!isForwarded) headers['X-Request-Id'] = requestId;
  if (principal !== undefined) headers[PRINCIPAL_HEADER] = principal;
  return headers;
}

function success({ client, principal, existed }: RequestTransport, operation: Operation, result: unknown): ApiResponse {
  const status = existed ? 200 : operation.status;
  const headers = responseHeaders(client, principal);
  headers['Cache-Control'] = 'no-store';
  if (status === 204) return { status, headers, body: '' };
  if (typeof result === 'object' && result && 'version' in result && typeof result.version === 'number') {
    headers.ETag = `"${result.version}"`;
  }
  headers['Content-Type'] = 'application/json';
  return { status, headers, body: bodyOf(result) };
}

/** A failure after the first event ends the stream. */
async function* eventsFrom(
  first: IteratorResult<unknown>,
  rest: AsyncGenerator<unknown, void>,
): AsyncGenerator<string> {
  for (
    let next: IteratorResult<unknown> | undefined = first;
    next && !next.done;
    next = await rest.next().catch(() => undefined)
  )
    yield JSON.stringify(next.value);
}

/** Gives requests to their handlers as calls, and the results back as responses. A failure becomes a response too. */
export class Routes {
  readonly identify: (headers: IncomingHttpHeaders) => Client;
  readonly #services: RouteServices;

  constructor(services: Services) {
    this.identify = clientIdentifier(services);
    this.#services = { ...services, authenticators: new WeakMap(), largeBodies: new FairQueue(LARGE_BODY_TURNS) };
  }

  answer(request: ApiRequest, { operation, run }: Extract<Handler, { run: unknown }>): Promise<ApiResponse> {
    const answer = async (transport: RequestTransport): Promise<ApiResponse> =>
      success(transport, operation, await run(transport));
    // A standby hears of no changes, so nothing waits there.
    return this.#serve(request, answer, operation.precedesDownload && !/[?&]waitSeconds=(?!0(&|$))/.test(request.url));
  }

  /** Gives the JSON of each event. A refusal before the first is an ordinary error. */
  answerWithEvents(
    request: ApiRequest,
    { watch }: Extract<Handler, { watch: unknown }>,
  ): Promise<ApiResponse | ApiResponse<AsyncGenerator<string>>> {
    return this.#serve(request, async (transport) => {
      const events = await watch(transport);
      const body = eventsFrom(await events.next(), events);
      return { status: 200, headers: responseHeaders(transport.client, transport.principal), body };
    });
  }

  refusal(thrown: unknown, client: Client, principal?: string): ApiResponse {
    const error = explain(thrown);
    const { requestId } = client;
    if (error.cause !== undefined)
      this.#services.log.error({ requestId, reason: error.reason, err: error.cause }, 'request failed');
    const { status, headers, body } = errorResponse(error, requestId);
    return { status, headers: { ...headers, ...responseHeaders(client, principal) }, body };
  }

  async #serve<Success>(
    request: ApiRequest,
    run: (transport: RequestTransport) => Promise<Success>,
    throughFailover = false,
  ): Promise<Success | ApiResponse> {
    const transport = new RequestTransport(request, this.identify(request.headers), this.#services);
    try {
      requireJsonSize(declaredBytes(request));
      const { database } = transport;
      if (throughFailover)
        return await database.throughFailover((on) => run(Object.assign(transport, { database: on })));
      return await database.guard.around(() => run(transport));
    } catch (thrown) {
      return this.refusal(thrown, transport.client, transport.principal);
    } finally {
      transport.endBodyTurn?.();
    }
  }
}

/** The path of an operation as Hono's routers take it. */
export function patternOf({ path }: Operation): string {
  return path.replace(/\{(\w+)\}/g, ':$1');
}
