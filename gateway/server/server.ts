import { randomUUID } from 'node:crypto';
import http, { type IncomingMessage, type Server, type ServerResponse, STATUS_CODES } from 'node:http';
import https from 'node:https';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { errorResponse } from '../../shared/api/error-response.js';
import { codeOf, SluiceError } from '../../shared/errors.js';
import type { ServerSettings } from '../../shared/node/settings.js';
import type { Guards } from '../guards/guards.js';
import { allowOrigin } from '../http/cors.js';
import { ClientGone, Exchange } from '../http/exchange.js';
import { clientAddress, isTrusted } from '../http/proxies.js';
import type { RequestLog } from './request-log.js';

const OPTIONS = {
  // Node's limit covers the whole body. Silent senders and stalled readers are timed where their bytes move.
  requestTimeout: 0,
  headersTimeout: 30_000,
  connectionsCheckingInterval: 5000,
  // Above the 60 s for which proxies commonly keep an idle connection.
  keepAliveTimeout: 75_000,
};

const PROXY_REQUEST_ID = /^[\w-]{8,64}$/;

/** A gateway, as its HTTP server sees it. */
export interface Service {
  readonly settings: ServerSettings;
  readonly draining: boolean;
  readonly guards: Guards;
  readonly requestLog: RequestLog;
  /** May correct the client's address, before the guards count it. */
  identify?(exchange: Exchange): Promise<void> | undefined;
  ended?(exchange: Exchange): void;
}

type Router = (exchange: Exchange) => Promise<void> | void;

function openExchange(
  { settings }: Service,
  req: IncomingMessage,
  res: ServerResponse,
  expectsContinue: boolean,
): Exchange {
  const peer = req.socket.remoteAddress ?? '';
  const { 'x-request-id': given, 'x-forwarded-for': forwardedFor } = req.headers;
  const kept = typeof given === 'string' && PROXY_REQUEST_ID.test(given) && isTrusted(peer, settings.trustedProxies);
  const address = clientAddress(peer, forwardedFor?.toString(), settings.trustedProxies);
  return new Exchange(req, res, kept ? given : randomUUID(), address, expectsContinue, settings.basePath);
}

async function serve(gateway: Service, route: Router, exchange: Exchange): Promise<void> {
  let error: SluiceError | undefined;
  if (gateway.draining) exchange.res.shouldKeepAlive = false;
  const { allowedOrigins } = gateway.settings;
  // A preflight carries no credential, and must not count as a failure.
  if (allowedOrigins.length > 0 && allowOrigin(exchange, allowedOrigins)) return;
  try {
    const identifying = gateway.identify?.(exchange);
    if (identifying) await identifying;
    const check = gateway.guards.screen(exchange);
    if (check) await check;
    await route(exchange);
  } catch (thrown) {
    if (!(thrown instanceof ClientGone) && codeOf(thrown) !== 'ERR_STREAM_PREMATURE_CLOSE') {
      error = SluiceError.from(thrown);
      exchange.fail(error);
    }
  }
  gateway.guards.settle(exchange);
  gateway.ended?.(exchange);
  gateway.requestLog.add(exchange, error);
}

function refusalOf(error: Error): SluiceError | undefined {
  const code = codeOf(error) ?? '';
  if (code === 'HPE_HEADER_OVERFLOW')
    return new SluiceError('too_large', 'The URL and headers may have 16 KiB in all.');
  if (code === 'HPE_INVALID_EOF_STATE') {
    return new SluiceError('size_mismatch', 'The request ended before its body was complete. Nothing was stored.');
  }
  if (code === 'HPE_INVALID_URL') {
    const advice = 'Percent-encode its spaces and all characters that are not ASCII.';
    return new SluiceError('invalid_request', `The URL is not valid HTTP. ${advice}`);
  }
  if (!code.startsWith('HPE_')) return undefined;
  return new SluiceError(
    'invalid_request',
    `The request is not valid HTTP (${code}). Percent-encode spaces in the URL.`,
  );
}

/** Gives even a request that Node cannot parse an error in our form, unless an answer is already under way. */
function refuseMalformed(error: Error, socket: Duplex, running: ServerResponse | undefined): void {
  const refusal = refusalOf(error);
  if (refusal && socket.writable && !(running?.headersSent && !running.writableFinished)) {
    const requestId = randomUUID();
    const { status, headers, body } = errorResponse(refusal, requestId);
    const all = {
      ...headers,
      'X-Request-Id': requestId,
      'Content-Length': Buffer.byteLength(body),
      Connection: 'close',
    };
    const lines = Object.entries(all).map(([name, value]) => `${name}: ${value}\r\n`);
    socket.write(`HTTP/1.1 ${status} ${STATUS_CODES[status] ?? ''}\r\n${lines.join('')}\r\n${body}`);
  }
  socket.destroy();
}

export function createServer(gateway: Service, route: Router): Server {
  const answering = new WeakMap<Duplex, ServerResponse>();
  const listener = (expectsContinue: boolean) => (req: IncomingMessage, res: ServerResponse) => {
    const start = (): void => {
      answering.set(req.socket, res);
      void serve(gateway, route, openExchange(gateway, req, res, expectsContinue));
    };
    // A pipelined request starts when its turn comes, so that it holds no file or buffer while it waits.
    if (res.socket) start();
    else res.once('socket', () => setImmediate(start));
  };
  const { tls } = gateway.settings;
  return (tls ? tls.showOn(https.createServer(OPTIONS)) : http.createServer(OPTIONS))
    .on('connection', (socket: Socket) => gateway.guards.connected(socket))
    .on('request', listener(false))
    .on('checkContinue', listener(true))
    .on('checkExpectation', listener(false))
    .on('clientError', (error, socket) => refuseMalformed(error, socket, answering.get(socket)));
}
