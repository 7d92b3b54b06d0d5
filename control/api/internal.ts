import type { IncomingMessage, ServerResponse } from 'node:http';
import { type ErrorResponse, errorResponse, routeNotFound } from '../../shared/api/error-response.js';
import { SluiceError } from '../../shared/errors.js';
import { CLUSTER_SECRET_HEADER, INSTALLATION_HEADER, PROTOCOL, PROTOCOL_HEADER } from '../../shared/internal/call.js';
import { MARKS_HEADER } from '../../shared/internal/marks.js';
import { isSameSecret } from '../../shared/node/cluster-secret.js';
import { explain, type GatewayHandler } from '../platform/index.js';
import type { Services } from './request.js';

export function requireOwnGateway({ headers }: IncomingMessage, { clusterSecret, installationId }: Services): void {
  if (!isSameSecret(headers[CLUSTER_SECRET_HEADER]?.toString(), clusterSecret)) {
    throw new SluiceError(
      'cluster_secret_invalid',
      "This gateway's SLUICE_CLUSTER_SECRET is not the one that control has.",
    );
  }
  // Its clients turn to another gateway, and its running downloads go on as in an outage.
  if (headers[PROTOCOL_HEADER] !== PROTOCOL)
    throw new SluiceError('shutting_down', 'This gateway runs a release that control cannot work with. Use another.');
  if ((headers[INSTALLATION_HEADER] ?? installationId) !== installationId) {
    throw new SluiceError(
      'store_unavailable',
      "This gateway's store belongs to another installation than the database.",
    );
  }
}

/** The handler that one of this installation's gateways asks for. */
export function handlerFor(
  req: IncomingMessage,
  handlers: readonly GatewayHandler[],
  services: Services,
): GatewayHandler {
  requireOwnGateway(req, services);
  services.database.guard.hear(req.headers[MARKS_HEADER]?.toString());
  const handler = handlers.find(({ path }) => path === req.url);
  if (!handler) throw routeNotFound();
  return handler;
}

export function refusalOf(thrown: unknown, req: IncomingMessage, { log }: Services): ErrorResponse {
  const error = explain(thrown);
  const requestId = crypto.randomUUID();
  if (error.cause !== undefined)
    log.error({ requestId, path: req.url, reason: error.reason, err: error.cause }, 'call failed');
  return errorResponse(error, requestId);
}

function readText(req: IncomingMessage): Promise<string> {
  return new Promise((resolve, reject) => {
    let text = '';
    req
      .setEncoding('utf8')
      .on('data', (chunk: string) => (text += chunk))
      .on('end', () => resolve(text))
      .on('error', reject);
  });
}

/** Serves the gateways' calls on plain `node:http`: the web Request and Response that Hono works with cost more than most. */
export function internalListener(
  handlers: readonly GatewayHandler[],
  services: Services,
): (req: IncomingMessage, res: ServerResponse) => Promise<void> {
  return async (req, res) => {
    function signal(): AbortSignal {
      const gone = new AbortController();
      res.once('close', () => gone.abort());
      return gone.signal;
    }
    try {
      const handler = handlerFor(req, req.method === 'POST' ? handlers : [], services);
      const body = JSON.stringify(await handler.handle(JSON.parse(await readText(req)), services.database, signal));
      res.setHeader('Content-Type', 'application/json').end(body);
    } catch (thrown) {
      const { status, headers, body } = refusalOf(thrown, req, services);
      res.writeHead(status, headers).end(body);
    }
  };
}
