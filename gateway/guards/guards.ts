import type { BlockList, Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { setTimeout as sleep } from 'node:timers/promises';
import { LRUCache } from 'lru-cache';
import { API } from '../../shared/api/fields.js';
import { ANONYMOUS, NO_CREDENTIAL } from '../../shared/credentials.js';
import { ERRORS, SluiceError } from '../../shared/errors.js';
import type { Answer } from '../../shared/internal/call.js';
import { STRANGER_REQUESTS, FAILED_SIGN_INS, MiB, STRANGER_CONNECTIONS } from '../../shared/limits.js';
import { Batcher } from '../cluster/batcher.js';
import { principalOwner } from '../cluster/quota.js';
import type { Exchange } from '../http/exchange.js';
import { isTrusted } from '../http/proxies.js';
import { RateLimiter } from './rate-limiter.js';
import { UnprovenConnections, type Connection } from './unproven.js';

const REMEMBERED_CREDENTIAL_BYTES = 4 * MiB;
const SIGN_IN_PATHS = [`${API}/auth/login`, `${API}/auth/exchange`, `${API}/auth/sso/finish`];
/** The checks rest this many times as long as a call took, so they get a fifth of control's time at most. */
const REST_FACTOR = 4;
const MIN_REST_MS = 20;
const MAX_REST_MS = 1000;

/** Takes a JSON array of credentials. */
type CheckCredentials = (batch: string) => Promise<Answer<true>[]>;

/** Checks credentials with one call at a time, apart from the calls that real clients wait for. */
function credentialChecks(check: CheckCredentials): Batcher<string, true> {
  let restUntil = 0;
  return new Batcher(async (batch) => {
    await sleep(Math.max(0, restUntil - performance.now()));
    const startedAt = performance.now();
    try {
      return await check(batch);
    } finally {
      const now = performance.now();
      restUntil = now + Math.min(Math.max((now - startedAt) * REST_FACTOR, MIN_REST_MS), MAX_REST_MS);
    }
  });
}

function tooManyFailures(): SluiceError {
  const message = 'Too many requests from this address had no valid credential. Send a valid one, or wait.';
  return new SluiceError('too_many_failures', message);
}

/** Reads the path as control will. */
function isSignIn({ req, path }: Exchange): boolean {
  return req.method === 'POST' && SIGN_IN_PATHS.includes(unescape(URL.parse(path, 'http://control')?.pathname ?? ''));
}

function isHealthCheck({ path }: Exchange): boolean {
  return path === '/health/live' || path === '/health/ready';
}

/** Control says that a right or an object is missing only to a caller whom it knows. */
function wasAuthenticated({ principal, reason }: Exchange): boolean {
  if (principal !== undefined) return true;
  if (reason === undefined || reason === 'route_not_found') return false;
  return ERRORS[reason][0] === 'forbidden' || ERRORS[reason][0] === 'not_found';
}

/** A TLS socket is another object than the TCP socket beneath it, but has the same ends. */
function endsOf({ remoteAddress, remotePort, localAddress }: Socket): string {
  return [remoteAddress, remotePort, localAddress].join(' ');
}

/**
 * Keeps clients without a good credential within budgets of their own. Real clients may share their address, so a good
 * credential is never refused here. Nor is one ever accepted here: what passes is authenticated as always.
 */
export class Guards {
  readonly unproven = new UnprovenConnections(STRANGER_CONNECTIONS);
  readonly #strangers = new RateLimiter(STRANGER_REQUESTS);
  readonly #signIns = new RateLimiter(FAILED_SIGN_INS);
  /** The credentials that worked lately, each with its principal where an answer has named that. */
  readonly #good = new LRUCache<string, { owner?: string }>({
    maxSize: REMEMBERED_CREDENTIAL_BYTES,
    sizeCalculation: (_, credential) => credential.length,
  });
  readonly #checks: Batcher<string, true>;
  readonly #byEnds = new Map<string, Connection>();
  readonly #bySocket = new WeakMap<Socket, Connection>();

  constructor(
    check: CheckCredentials,
    private readonly proxies: BlockList,
  ) {
    this.#checks = credentialChecks(check);
  }

  /** Whose turn a request takes before control has seen it, so that many keys or tokens get a principal no more turns. */
  ownerOf(credential: string): string | undefined {
    return this.#good.peek(credential)?.owner;
  }

  /**
   * Credentials without a known principal share one turn, so that they never outnumber the principals. Those that have
   * passed a check share another: once strangers have spent an address's budget, a good new key there goes past them.
   */
  batchOwnerOf(credential: string): string {
    if (credential === NO_CREDENTIAL) return principalOwner(ANONYMOUS);
    const good = this.#good.peek(credential);
    return good ? (good.owner ?? 'checked') : 'unseen';
  }

  /** For each TCP connection, before any TLS handshake. */
  connected(socket: Socket): void {
    const ends = endsOf(socket);
    const connection = { socket, isProven: isTrusted(socket.remoteAddress ?? '', this.proxies) };
    this.#byEnds.set(ends, connection);
    socket.on('close', () => {
      if (this.#byEnds.get(ends) === connection) this.#byEnds.delete(ends);
      this.unproven.leave(connection);
    });
    if (!connection.isProven) this.unproven.enter(connection, performance.now());
  }

  /** Before a request is routed: refuses it, or gives what it must wait for, or nothing. */
  screen(exchange: Exchange): Promise<void> | undefined {
    const { address, startedAt } = exchange;
    this.#connectionOf(exchange).exchange = exchange;
    if (isSignIn(exchange)) {
      if (this.#signIns.isSpent(address, startedAt)) {
        throw new SluiceError('too_many_sign_ins', 'Too many sign-ins from this address have failed. Wait a moment.');
      }
      // Taken ahead, so that guesses sent side by side cannot outrun the count.
      this.#signIns.take(address, startedAt);
      return undefined;
    }
    if (!this.#strangers.isSpent(address, startedAt) || isHealthCheck(exchange)) return undefined;
    const credential = exchange.credentialIfAny();
    if (credential === undefined) throw tooManyFailures();
    return this.#good.has(credential) ? undefined : this.#prove(credential);
  }

  /** After a request: remembers its credential as good, or counts it against its address. */
  settle(exchange: Exchange): void {
    const connection = this.#connectionOf(exchange);
    if (connection.exchange === exchange) connection.exchange = undefined;
    const { res, address, reason } = exchange;
    const status = res.headersSent ? res.statusCode : undefined;

    if (isSignIn(exchange)) {
      const isFailure = status === undefined || status === 401;
      if (!isFailure && reason !== 'too_many_sign_ins') this.#signIns.take(address, performance.now(), -1);
    } else if (status !== 401 && wasAuthenticated(exchange)) {
      this.#remember(connection, exchange.credentialIfAny(), exchange.principal);
    } else if (!isHealthCheck(exchange) && (status ?? 0) < 500) {
      const credential = exchange.credentialIfAny() ?? '';
      if (status === 401) {
        this.#good.delete(credential);
        connection.credential = undefined;
      }
      if (!this.#good.has(credential)) this.#strangers.take(address, performance.now());
    }
    if (!connection.isProven) this.unproven.enter(connection, performance.now());
  }

  #remember(connection: Connection, credential: string | undefined, principal: string | undefined): void {
    if (credential === undefined || credential === connection.credential) return;
    if (principal === undefined) {
      if (!this.#good.get(credential)) this.#good.set(credential, {});
    } else {
      this.#good.set(credential, { owner: principalOwner(principal) });
      connection.credential = credential;
    }
    connection.isProven = true;
    this.unproven.leave(connection);
  }

  /** Throws unless the credential is good for anything at all. */
  check(credential: string): Promise<true> {
    return this.#checks.ask(credential);
  }

  async #prove(credential: string): Promise<void> {
    try {
      await this.check(credential);
      this.#good.set(credential, {});
    } catch (thrown) {
      const error = SluiceError.from(thrown);
      // In an outage the route decides, since a download token needs no control.
      if (error.code === 'unavailable') return;
      // Told to wait, the holder of an expired token would wait for ever.
      throw error.reason === 'credential_invalid' || error.reason === 'overloaded' ? tooManyFailures() : error;
    }
  }

  #connectionOf({ req: { socket } }: Exchange): Connection {
    let connection = this.#bySocket.get(socket);
    if (!connection)
      this.#bySocket.set(socket, (connection = this.#byEnds.get(endsOf(socket)) ?? { socket, isProven: false }));
    return connection;
  }
}
