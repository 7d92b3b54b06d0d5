import type { z } from 'zod';
import { type ByteOperation, byteOperations } from '../../shared/api/bytes.js';
import { API } from '../../shared/api/fields.js';
import type { Operation } from '../../shared/api/operation.js';
import { operations } from '../../shared/api/operations.js';
import { eventOperations } from '../../shared/api/transfers.js';
import { parseAssetPath } from '../../shared/asset-path.js';
import { methodNotAllowed, routeNotFound } from '../../shared/api/error-response.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { parseInput, percentDecode } from '../../shared/input.js';
import { principalOwner } from '../cluster/quota.js';
import { downloadChunkIndex, downloadRanges } from '../downloads/deltas.js';
import { download } from '../downloads/download.js';
import { downloadEntry, listEntries } from '../downloads/entries.js';
import type { Exchange } from '../http/exchange.js';
import { refuseFileChecksums } from '../uploads/checksums.js';
import { putPart } from '../uploads/part.js';
import { putWhole } from '../uploads/put.js';
import { answerClient, answerClientHash, answerConsole, leadToConsole } from './built-files.js';
import type { Gateway } from './gateway.js';
import { answerReadiness, answerScrape } from './monitoring.js';

interface Route {
  id: string;
  method: ByteOperation['method'];
  pattern: RegExp;
  serve: (gateway: Gateway, exchange: Exchange, match: RegExpExecArray) => Promise<void> | void;
}

/** Matches the URL as it was sent. A URL parser would resolve "..", and so name another file instead of refusing. */
function patternOf(path: string): RegExp {
  return new RegExp(`^${path.replace('{path}', '(.*)').replace(/\{\w+\}/g, '([^/]+)')}$`);
}

function withoutToken(query: Exchange['query']): Exchange['query'] {
  if (query.token === undefined) return query;
  const { token, ...rest } = query;
  return rest;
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
  const names = operation.path.match(/(?<=\{)\w+/g) ?? [];
  return {
    id: Object.entries<ByteOperation>(byteOperations).find(([, each]) => each === operation)?.[0] ?? '',
    method: operation.method,
    pattern: patternOf(operation.path),
    serve(gateway, exchange, match) {
      if (operation.method === 'PUT') exchange.requireCredential();
      const params: Record<string, string> = {};
      for (const [index, name] of names.entries()) params[name] = percentDecode(match[index + 1] ?? '', 'path');
      const parsedParams = parseInput<O['params']>(operation.params, params, 'URL');
      const query = parseInput<O['query']>(operation.query, withoutToken(exchange.query), 'query');
      if (!exchange.isPublic) return serve(gateway, exchange, parsedParams, query);
      return gateway.publicTurns.run(exchange, () => serve(gateway, exchange, parsedParams, query));
    },
  };
}

const BYTE_ROUTES: Route[] = [
  bytes(byteOperations.downloadRaw, (gateway, exchange, { repository, path }, { revision, sha256sum }) =>
    download(gateway, exchange, repository, { by: 'path', path: parseAssetPath(path), revision }, sha256sum),
  ),
  bytes(byteOperations.uploadRaw, (gateway, exchange, { repository, path }, query) =>
    putWhole(gateway, exchange, repository, { kind: 'asset', path: parseAssetPath(path) }, query),
  ),
  bytes(byteOperations.downloadAsset, (gateway, exchange, { repository }, { sha256sum, ...query }) =>
    download(gateway, exchange, repository, { by: 'path', ...query }, sha256sum),
  ),
  bytes(byteOperations.uploadAsset, (gateway, exchange, { repository }, { path, ...query }) =>
    putWhole(gateway, exchange, repository, { kind: 'asset', path }, query),
  ),
  bytes(byteOperations.downloadPackage, (gateway, exchange, { repository }, { sha256sum, ...query }) =>
    download(gateway, exchange, repository, { by: 'package', ...query }, sha256sum),
  ),
  bytes(byteOperations.uploadPackage, (gateway, exchange, { repository }, query) =>
    putWhole(gateway, exchange, repository, { kind: 'package' }, query),
  ),
  bytes(byteOperations.downloadArtifact, (gateway, exchange, { repository, id }, { sha256sum }) =>
    download(gateway, exchange, repository, { by: 'id', id }, sha256sum),
  ),
  bytes(byteOperations.downloadChunkIndex, downloadChunkIndex),
  bytes(byteOperations.downloadRanges, downloadRanges),
  bytes(byteOperations.listEntries, listEntries),
  bytes(byteOperations.downloadEntry, downloadEntry),
  bytes(byteOperations.uploadPart, putPart),
];

const MONITORING_ROUTES: Route[] = [
  {
    id: 'liveness',
    method: 'GET',
    pattern: patternOf('/health/live'),
    serve: (_, exchange) => exchange.json(200, { status: 'live' }),
  },
  { id: 'readiness', method: 'GET', pattern: patternOf('/health/ready'), serve: answerReadiness },
  { id: 'metrics', method: 'GET', pattern: patternOf('/metrics'), serve: answerScrape },
];

const FILE_ROUTES: Route[] = [
  {
    id: 'console',
    method: 'GET',
    pattern: patternOf('/console/{path}'),
    serve: (_, exchange, match) => answerConsole(exchange, match),
  },
  { id: 'console', method: 'GET', pattern: /^\/(console)?$/, serve: (_, exchange) => leadToConsole(exchange) },
  { id: 'client', method: 'GET', pattern: /^\/client\/sluice\.cjs$/, serve: (_, exchange) => answerClient(exchange) },
  {
    id: 'client',
    method: 'GET',
    pattern: /^\/client\/sluice\.cjs\.sha256$/,
    serve: (_, exchange) => answerClientHash(exchange),
  },
];

const ROUTES = [...BYTE_ROUTES, ...MONITORING_ROUTES, ...FILE_ROUTES];

/** Only to name a call in the metrics, and to choose its turn: control does its own routing. */
const FORWARDED_ROUTES = Object.entries<Operation>({ ...operations, ...eventOperations }).map(([id, operation]) => ({
  id,
  method: operation.method,
  pattern: patternOf(operation.path),
  isPublic: operation.public,
}));

const SESSION_CALLS = new Set(['createUpload', 'completeUpload', 'completeUploadAsync']);

function isForControl(path: string): boolean {
  return path.startsWith(`${API}/`) && new URL(path, 'http://control').pathname.startsWith(`${API}/`);
}

export function route(gateway: Gateway, exchange: Exchange): Promise<void> | void {
  const method = exchange.req.method === 'HEAD' ? 'GET' : exchange.req.method;
  const allowed: string[] = [];
  const { jobsOnly } = gateway.settings;
  for (const candidate of jobsOnly ? MONITORING_ROUTES : ROUTES) {
    const match = candidate.pattern.exec(exchange.path);
    if (!match) continue;
    if (candidate.method === method) {
      exchange.operation = candidate.id;
      return candidate.serve(gateway, exchange, match);
    }
    allowed.push(candidate.method === 'GET' ? 'GET, HEAD' : candidate.method);
  }
  if (allowed.length > 0) throw methodNotAllowed(allowed);
  if (jobsOnly) throw new SluiceError('route_not_found', 'This gateway only runs background jobs. Use another.');
  if (!isForControl(exchange.path)) throw routeNotFound();
  const known = FORWARDED_ROUTES.find((each) => each.method === method && each.pattern.test(exchange.path));
  if (known) exchange.operation = known.id;
  if (SESSION_CALLS.has(exchange.operation)) refuseFileChecksums(exchange.req.headers);
  const { forwarder, publicTurns } = gateway;
  if (!known?.isPublic || !exchange.isPublic) return forwarder.forward(exchange);
  return publicTurns.run(exchange, () => forwarder.forward(exchange, principalOwner(ANONYMOUS)));
}
