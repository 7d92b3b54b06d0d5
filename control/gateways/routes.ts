import { identify, renew } from '../../shared/internal/renewal.js';
import { internal, type InternalRoute } from '../http/internal.js';
import { recordRenewal } from './presence.js';

export const gatewayRoutes: InternalRoute[] = [
  internal(identify, (_request, _database, { installationId }) => Promise.resolve({ installation: installationId })),

  internal(renew, async (renewal, { leases }) => {
    await recordRenewal(leases, renewal);
    return {};
  }),
];
