import { keyRoutes } from './access/key-routes.js';
import { principalRoutes } from './access/principal-routes.js';
import { adminRoutes } from './admin/routes.js';
import { lookupRoute } from './catalog/lookup.js';
import { catalogRoutes } from './catalog/routes.js';
import { stageRoutes } from './catalog/stages.js';
import { gatewayRoutes } from './gateways/routes.js';
import { historyRoutes } from './history/routes.js';
import type { InternalRoute } from './http/internal.js';
import type { Route } from './http/route.js';
import { repositoryRoutes } from './repositories/routes.js';
import { sweepRoute } from './writes/sweep.js';
import { wholeWriteRoutes } from './writes/whole.js';

export const publicRoutes: Route[] = [
  ...repositoryRoutes,
  ...principalRoutes,
  ...keyRoutes,
  ...catalogRoutes,
  ...stageRoutes,
  ...historyRoutes,
  ...adminRoutes,
];

export const internalRoutes: InternalRoute[] = [lookupRoute, ...wholeWriteRoutes, sweepRoute, ...gatewayRoutes];
