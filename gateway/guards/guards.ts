import type { BlockList, Socket } from 'node:net';
import { unescape } from 'node:querystring';
import { LRUCache } from 'lru-cache';
import { API } from '../../shared/api/fields.js';
import { ERRORS, SluiceError } from '../../shared/errors.js';
import { ANONYMOUS_REQUESTS, FAILED_SIGN_INS, MiB, STRANGER_CONNECTIONS } from '../../shared/limits.js';
import type { Batcher } from '../cluster/batcher.js';
import type { ControlClient } from '../cluster/client.js';
import { isTrusted } from '../http/client-address.js';
import type { Exchange } from '../http/exchange.js';
import { Allowance } from './allowance.js';
import { narrowLane } from './lane.js';
import { Strangers, type Visit } from './strangers.js';

const REMEMBERED_CREDENTIAL_BYTES = 4 * MiB;
const SIGN_IN_PATHS = [`${API}/auth/login`, `${API}/auth/exchange`];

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

function credentialIfAny(exchange: Exchange): string | undefined {
  try {
    return exchange.requireCredential();
  } catch {
    return undefined;
  }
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
  readonly strangers = new Strangers(STRANGER_CONNECTIONS);
  readonly #anonymous = new Allowance(ANONYMOUS_REQUESTS);
  readonly #signIns = new Allowance(FAILED_SIGN_INS);
  readonly #good = new LRUCache<string, true>({
    maxSize: REMEMBERED_CREDENTIAL_BYTES,
    sizeCalculation: (_, credential) => credential.length,
  });
  readonly #lane: Batcher<string, true>;
  readonly #byEnds = new Map<string, Visit>();
  readonly #bySocket = new WeakMap<Socket, Visit>();

  constructor(
    control: ControlClient,
    private readonly proxies: BlockList,
  ) {
    this.#lane = narrowLane(control);
  }

  /** For each TCP connection, before any TLS handshake. */
  connected(socket: Socket): void {
    const ends = endsOf(socket);
    const visit = { socket, welcome: isTrusted(socket.remoteAddress ?? '', this.proxies) };
    this.#byEnds.set(ends, visit);
    socket.on('close', () => {
      if (this.#byEnds.get(ends) === visit) this.#byEnds.delete(ends);
      this.strangers.leave(visit);
    });
    if (!visit.welcome) this.strangers.enter(visit, performance.now());
  }

  /** Before a request is routed: refuses it, or gives what it must wait for, or nothing. */
  screen(exchange: Exchange): Promise<void> | undefined {
    const { address, startedAt } = exchange;
    this.#visitOf(exchange).exchange = exchange;
    if (isSignIn(exchange)) {
      if (this.#signIns.isSpent(address, startedAt)) {
        throw new SluiceError('too_many_sign_ins', 'Too many sign-ins from this address have failed. Wait a moment.');
      }
      // Taken ahead, so that guesses sent side by side cannot outrun the count.
      this.#signIns.take(address, startedAt);
      return undefined;
    }
    if (!this.#anonymous.isSpent(address, startedAt) || isHealthCheck(exchange)) return undefined;
    const credential = credentialIfAny(exchange);
    if (credential === undefined) throw tooManyFailures();
    return this.#good.has(credential) ? undefined : this.#prove(credential);
  }

  /** After a request: remembers its credential as good, or counts it against its address. */
  settle(exchange: Exchange): void {
    const visit = this.#visitOf(exchange);
    if (visit.exchange === exchange) visit.exchange = undefined;
    const { res, address, reason } = exchange;
    const status = res.headersSent ? res.statusCode : undefined;

    if (isSignIn(exchange)) {
      const isFailure = status === undefined || status === 401;
      if (!isFailure && reason !== 'too_many_sign_ins') this.#signIns.take(address, performance.now(), -1);
    } else if (status !== 401 && wasAuthenticated(exchange)) {
      this.#welcome(visit, credentialIfAny(exchange));
    } else if (!isHealthCheck(exchange) && (status ?? 0) < 500) {
      const credential = credentialIfAny(exchange) ?? '';
      if (status === 401) {
        this.#good.delete(credential);
        visit.credential = undefined;
      }
      if (!this.#good.has(credential)) this.#anonymous.take(address, performance.now());
    }
    if (!visit.welcome) this.strangers.enter(visit, performance.now());
  }

  #welcome(visit: Visit, credential: string | undefined): void {
    if (credential === undefined || credential === visit.credential) return;
    this.#good.set(credential, true);
    visit.credential = credential;
    visit.welcome = true;
    this.strangers.leave(visit);
  }

  async #prove(credential: string): Promise<void> {
    try {
      await this.#lane.ask(credential);
      this.#good.set(credential, true);
    } catch (thrown) {
      const error = SluiceError.from(thrown);
      // In an outage the route decides, since a download token needs no control.
      if (error.code === 'unavailable') return;
      // Told to wait, the holder of an expired token would wait for ever.
      throw error.reason === 'credential_invalid' || error.reason === 'overloaded' ? tooManyFailures() : error;
    }
  }

  #visitOf({ req: { socket } }: Exchange): Visit {
    let visit = this.#bySocket.get(socket);
    if (!visit) this.#bySocket.set(socket, (visit = this.#byEnds.get(endsOf(socket)) ?? { socket, welcome: false }));
    return visit;
  }
}
