import type { z } from 'zod';
import { type ByteOperation, byteOperations } from '../../shared/api/bytes.js';
import { API } from '../../shared/api/fields.js';
import { parseAssetPath } from '../../shared/asset-path.js';
import { methodNotAllowed, routeNotFound } from '../../shared/error-response.js';
import { SluiceError } from '../../shared/errors.js';
import { parseInput, percentDecode } from '../../shared/input.js';
import { download } from '../downloads/download.js';
import type { Gateway } from '../gateway.js';
import { putPart } from '../uploads/part.js';
import { putWhole } from '../uploads/put.js';
import type { Exchange } from './exchange.js';
import { forward } from './forward.js';
import { answerLiveness, answerReadiness } from './health.js';

interface Route {
  method: ByteOperation['method'];
  pattern: RegExp;
  serve: (gateway: Gateway, exchange: Exchange, params: Record<string, string>) => Promise<void> | void;
}

/** Matches the URL as it was sent. A URL parser would resolve "..", and so name another file instead of refusing. */
function patternOf(path: string): RegExp {
  return new RegExp(`^${path.replace('{path}', '(?<path>.*)').replace(/\{(\w+)\}/g, '(?<$1>[^/]+)')}$`);
}

function bytes<O extends ByteOperation>(
  operation: O,
  serve: (
    gateway: Gateway,
    exchange: Exchange,
    params: z.output<O['params']>,
    query: z.output<O['query']>,
  ) => Promise<void>,
): Route {
  return {
    method: operation.method,
    pattern: patternOf(operation.path),
    serve(gateway, exchange, params) {
      exchange.requireCredential();
      const { token, ...query } = exchange.query;
      const decoded = Object.entries(params).map(([name, text]) => [name, percentDecode(text, 'path')]);
      return serve(
        gateway,
        exchange,
        parseInput<O['params']>(operation.params, Object.fromEntries(decoded), 'URL'),
        parseInput<O['query']>(operation.query, query, 'query'),
      );
    },
  };
}

const BYTE_ROUTES: Route[] = [
  bytes(byteOperations.downloadRaw, (gateway, exchange, { repository, path }, { revision }) =>
    download(gateway, exchange, repository, { by: 'path', path: parseAssetPath(path), revision }),
  ),
  bytes(byteOperations.uploadRaw, (gateway, exchange, { repository, path }) =>
    putWhole(gateway, exchange, repository, { kind: 'asset', path: parseAssetPath(path) }),
  ),
  bytes(byteOperations.downloadAsset, (gateway, exchange, { repository }, query) =>
    download(gateway, exchange, repository, { by: 'path', ...query }),
  ),
  bytes(byteOperations.uploadAsset, (gateway, exchange, { repository }, { path }) =>
    putWhole(gateway, exchange, repository, { kind: 'asset', path }),
  ),
  bytes(byteOperations.downloadPackage, (gateway, exchange, { repository }, query) =>
    download(gateway, exchange, repository, { by: 'package', ...query }),
  ),
  bytes(byteOperations.uploadPackage, (gateway, exchange, { repository }) =>
    putWhole(gateway, exchange, repository, { kind: 'package' }),
  ),
  bytes(byteOperations.downloadArtifact, (gateway, exchange, { repository, id }) =>
    download(gateway, exchange, repository, { by: 'id', id }),
  ),
  bytes(byteOperations.uploadPart, putPart),
];

const HEALTH_ROUTES: Route[] = [
  { method: 'GET', pattern: patternOf('/health/live'), serve: answerLiveness },
  { method: 'GET', pattern: patternOf('/health/ready'), serve: answerReadiness },
];

const ROUTES = [...BYTE_ROUTES, ...HEALTH_ROUTES];

function isForControl(path: string): boolean {
  return path.startsWith(`${API}/`) && new URL(path, 'http://control').pathname.startsWith(`${API}/`);
}

export async function route(gateway: Gateway, exchange: Exchange): Promise<void> {
  const method = exchange.req.method === 'HEAD' ? 'GET' : exchange.req.method;
  const allowed: string[] = [];
  const { jobsOnly } = gateway.settings;
  for (const candidate of jobsOnly ? HEALTH_ROUTES : ROUTES) {
    const match = candidate.pattern.exec(exchange.path);
    if (!match) continue;
    if (candidate.method === method) return candidate.serve(gateway, exchange, match.groups ?? {});
    allowed.push(candidate.method === 'GET' ? 'GET, HEAD' : candidate.method);
  }
  if (allowed.length > 0) throw methodNotAllowed(allowed);
  if (jobsOnly) throw new SluiceError('route_not_found', 'This gateway only runs background jobs. Use another.');
  if (!isForControl(exchange.path)) throw routeNotFound();
  return forward(gateway, exchange);
}
