import { byteOperations } from '../../shared/api/bytes.js';
import { PROXY_PROBE } from '../../shared/api/diagnosis.js';
import { routeNotFound } from '../../shared/api/error-response.js';
import { API } from '../../shared/api/fields.js';
import type { Operation } from '../../shared/api/operation.js';
import { operations } from '../../shared/api/operations.js';
import { eventOperations } from '../../shared/api/transfers.js';
import { parseAssetPath } from '../../shared/asset-path.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { principalOwner } from '../cluster/quota.js';
import { downloadChunkIndex } from '../downloads/deltas.js';
import { downloadEntry, listEntries } from '../downloads/entries.js';
import type { DownloadParts } from '../downloads/serve.js';
import type { Exchange } from '../http/exchange.js';
import { refuseFileChecksums } from '../uploads/checksums.js';
import { putPart } from '../uploads/part.js';
import { putWhole } from '../uploads/put.js';
import { answerClient, answerClientHash, answerConsole, leadToConsole } from './built-files.js';
import type { Gateway } from './gateway.js';
import { answerReadiness, answerScrape } from './monitoring.js';
import { answerProxyProbe } from './proxy-probe.js';
import { bytes, CONTENT_ROUTES, findRoute, LIVENESS, patternOf, refuseOtherMethod, type Route } from './routes.js';
import { SITE_ROUTES } from './site-calls.js';

const DOWNLOAD_ROUTES: Route<DownloadParts>[] = [
  ...CONTENT_ROUTES,
  bytes(byteOperations.downloadChunkIndex, downloadChunkIndex),
  bytes(byteOperations.listEntries, listEntries),
  bytes(byteOperations.downloadEntry, downloadEntry),
];

const BYTE_ROUTES: Route<Gateway>[] = [
  ...DOWNLOAD_ROUTES,
  bytes(byteOperations.uploadRaw, (gateway: Gateway, exchange, { repository, path }, query) =>
    putWhole(gateway, exchange, repository, { kind: 'asset', path: parseAssetPath(path) }, query),
  ),
  bytes(byteOperations.uploadAsset, (gateway: Gateway, exchange, { repository }, { path, ...query }) =>
    putWhole(gateway, exchange, repository, { kind: 'asset', path }, query),
  ),
  bytes(byteOperations.uploadPackage, (gateway: Gateway, exchange, { repository }, query) =>
    putWhole(gateway, exchange, repository, { kind: 'package' }, query),
  ),
  bytes<Gateway, typeof byteOperations.uploadPart>(byteOperations.uploadPart, putPart),
];

const MONITORING_ROUTES: Route<Gateway>[] = [
  LIVENESS,
  { id: 'readiness', method: 'GET', pattern: patternOf('/health/ready'), serve: answerReadiness },
  { id: 'other', method: 'PUT', pattern: patternOf(`${PROXY_PROBE.path}{path}`), serve: answerProxyProbe },
  { id: 'metrics', method: 'GET', pattern: patternOf('/metrics'), serve: answerScrape },
];

const FILE_ROUTES: Route<unknown>[] = [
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

const ROUTES = [...BYTE_ROUTES, ...MONITORING_ROUTES, ...FILE_ROUTES, ...SITE_ROUTES];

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
  gateway.sites.pointTo(exchange);
  const method = exchange.req.method === 'HEAD' ? 'GET' : exchange.req.method;
  const { jobsOnly } = gateway.settings;
  const routes = jobsOnly ? MONITORING_ROUTES : ROUTES;
  const found = findRoute(routes, exchange);
  if (found) return found[0].serve(gateway, exchange, found[1]);
  refuseOtherMethod(routes, exchange);
  if (jobsOnly) throw new SluiceError('route_not_found', 'This gateway only runs background jobs. Use another.');
  if (!isForControl(exchange.path)) throw routeNotFound();
  const known = FORWARDED_ROUTES.find((each) => each.method === method && each.pattern.test(exchange.path));
  if (known) exchange.operation = known.id;
  if (SESSION_CALLS.has(exchange.operation)) refuseFileChecksums(exchange.req.headers);
  const { forwarder, publicTurns } = gateway;
  if (!known?.isPublic || !exchange.isPublic) return forwarder.forward(exchange);
  return publicTurns.run(exchange, () => forwarder.forward(exchange, principalOwner(ANONYMOUS)));
}
