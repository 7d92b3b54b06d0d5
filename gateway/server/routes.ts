// What the main gateways and a site's have in common: how a URL finds its route, and the routes that download.
import type { z } from 'zod';
import { type ByteOperation, byteOperations } from '../../shared/api/bytes.js';
import { methodNotAllowed } from '../../shared/api/error-response.js';
import { parseAssetPath } from '../../shared/asset-path.js';
import { parseInput, percentDecode } from '../../shared/input.js';
import { downloadRanges } from '../downloads/deltas.js';
import { download } from '../downloads/download.js';
import type { DownloadParts } from '../downloads/serve.js';
import type { Exchange } from '../http/exchange.js';

export interface Route<Parts> {
  id: string;
  method: string;
  pattern: RegExp;
  serve: (parts: Parts, exchange: Exchange, match: RegExpExecArray) => Promise<void> | void;
}

type Routable = Pick<ByteOperation, 'path' | 'params' | 'query'>;

/** Matches the URL as it was sent. A URL parser would resolve "..", and so name another file instead of refusing. */
export function patternOf(path: string): RegExp {
  return new RegExp(`^${path.replace('{path}', '(.*)').replace(/\{\w+\}/g, '([^/]+)')}$`);
}

function withoutToken(query: Exchange['query']): Exchange['query'] {
  if (query.token === undefined) return query;
  const { token, ...rest } = query;
  return rest;
}

export function inputReader<O extends Routable>(
  operation: O,
): (exchange: Exchange, match: RegExpExecArray) => [z.output<O['params']>, z.output<O['query']>] {
  const names = operation.path.match(/(?<=\{)\w+/g) ?? [];
  return (exchange, match) => {
    const params: Record<string, string> = {};
    for (const [index, name] of names.entries()) params[name] = percentDecode(match[index + 1] ?? '', 'path');
    return [
      parseInput<O['params']>(operation.params, params, 'URL'),
      parseInput<O['query']>(operation.query, withoutToken(exchange.query), 'query'),
    ];
  };
}

export function bytes<Parts extends Pick<DownloadParts, 'publicTurns'>, O extends ByteOperation>(
  operation: O,
  serve: (
    parts: Parts,
    exchange: Exchange,
    params: z.output<O['params']>,
    query: z.output<O['query']>,
  ) => Promise<void>,
): Route<Parts> {
  const readInput = inputReader(operation);
  return {
    id: Object.entries<ByteOperation>(byteOperations).find(([, each]) => each === operation)?.[0] ?? '',
    method: operation.method,
    pattern: patternOf(operation.path),
    serve(parts, exchange, match) {
      if (operation.method === 'PUT') exchange.requireCredential();
      const [params, query] = readInput(exchange, match);
      if (!exchange.isPublic) return serve(parts, exchange, params, query);
      return parts.publicTurns.run(exchange, () => serve(parts, exchange, params, query));
    },
  };
}

/** Those that send an artifact's own bytes. */
export const CONTENT_ROUTES: Route<DownloadParts>[] = [
  bytes(byteOperations.downloadRaw, (parts, exchange, { repository, path }, { revision, sha256sum }) =>
    download(parts, exchange, repository, { by: 'path', path: parseAssetPath(path), revision }, sha256sum),
  ),
  bytes(byteOperations.downloadAsset, (parts, exchange, { repository }, { sha256sum, ...query }) =>
    download(parts, exchange, repository, { by: 'path', ...query }, sha256sum),
  ),
  bytes(byteOperations.downloadPackage, (parts, exchange, { repository }, { sha256sum, ...query }) =>
    download(parts, exchange, repository, { by: 'package', ...query }, sha256sum),
  ),
  bytes(byteOperations.downloadArtifact, (parts, exchange, { repository, id }, { sha256sum }) =>
    download(parts, exchange, repository, { by: 'id', id }, sha256sum),
  ),
  bytes(byteOperations.downloadRanges, downloadRanges),
];

export const LIVENESS: Route<unknown> = {
  id: 'liveness',
  method: 'GET',
  pattern: patternOf('/health/live'),
  serve: (_, exchange) => exchange.json(200, { status: 'live' }),
};

/** Names the exchange's operation after the route that it finds. */
export function findRoute<Parts>(
  routes: readonly Route<Parts>[],
  exchange: Exchange,
): [Route<Parts>, RegExpExecArray] | undefined {
  const method = exchange.req.method === 'HEAD' ? 'GET' : exchange.req.method;
  for (const route of routes) {
    const match = route.method === method && route.pattern.exec(exchange.path);
    if (!match) continue;
    exchange.operation = route.id;
    return [route, match];
  }
  return undefined;
}

/** For a request that has found no route. */
export function refuseOtherMethod<Parts>(routes: readonly Route<Parts>[], { path }: Exchange): void {
  const allowed = routes
    .filter(({ pattern }) => pattern.test(path))
    .map(({ method }) => (method === 'GET' ? 'GET, HEAD' : method));
  if (allowed.length > 0) throw methodNotAllowed(allowed);
}
