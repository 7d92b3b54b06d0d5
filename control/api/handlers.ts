import type { BlockList } from 'node:net';
import {
  catalogHandlers,
  collectionHandlers,
  grantHandlers,
  inventoryHandler,
  labelsHandler,
  propertyHandlers,
  referenceHandlers,
  releaseHandlers,
  repositoryHandlers,
  searchHandlers,
  stageHandlers,
  treeHandlers,
} from '../catalog/index.js';
import {
  checkHandler,
  type Handler,
  issuerHandlers,
  keyHandlers,
  type OidcVerifier,
  passwordHandlers,
  principalHandlers,
  signingKeyHandlers,
} from '../identity/index.js';
import { historyHandlers, webhookHandlers } from '../journal/index.js';
import type { GatewayHandler } from '../platform/index.js';
import {
  copyHandlers,
  finishUploadHandler,
  importHandlers,
  importWorkHandlers,
  partHandlers,
  sweepHandler,
  uploadHandlers,
  wholeWriteHandlers,
} from '../publishing/index.js';
import { adminHandlers, budgetHandler, slotsHandler, trafficHandler } from '../traffic/index.js';
import {
  lookupHandler,
  monitorHandlers,
  renewalHandlers,
  slowLookupHandler,
  trackDownloadsHandler,
  transferHandlers,
} from '../transfers/index.js';
import {
  backupHandlers,
  collectorHandlers,
  figuresHandler,
  jobHandlers,
  listingHandlers,
  removalHandlers,
  retentionHandlers,
  scrubHandlers,
  verificationHandlers,
  workerHandlers,
} from '../upkeep/index.js';
import type { Services } from './request.js';

export function publicHandlers(oidc: OidcVerifier, allowedTargets: BlockList): Handler[] {
  return [
    ...copyHandlers,
    ...removalHandlers,
    ...repositoryHandlers,
    ...principalHandlers,
    ...keyHandlers,
    ...grantHandlers,
    ...passwordHandlers,
    ...issuerHandlers(oidc),
    ...catalogHandlers,
    ...treeHandlers,
    labelsHandler,
    ...propertyHandlers,
    ...releaseHandlers,
    ...stageHandlers,
    ...referenceHandlers,
    ...searchHandlers,
    ...collectionHandlers,
    ...uploadHandlers,
    ...transferHandlers,
    ...jobHandlers,
    ...historyHandlers,
    ...adminHandlers,
    ...monitorHandlers,
    ...signingKeyHandlers,
    ...retentionHandlers,
    ...collectorHandlers,
    ...verificationHandlers,
    ...webhookHandlers(allowedTargets),
    ...backupHandlers,
    ...importHandlers(allowedTargets),
    inventoryHandler,
  ];
}

/** A gateway sends these over connections that it keeps open. */
export const channelHandlers: GatewayHandler[] = [lookupHandler, trackDownloadsHandler];

export function internalHandlers({ database, installationId, log }: Services): GatewayHandler[] {
  return [
    ...wholeWriteHandlers(log),
    ...partHandlers,
    finishUploadHandler,
    ...workerHandlers,
    ...scrubHandlers,
    ...listingHandlers,
    ...importWorkHandlers,
    slowLookupHandler,
    budgetHandler(database),
    trafficHandler(database),
    sweepHandler,
    slotsHandler,
    checkHandler,
    figuresHandler,
    ...renewalHandlers(installationId),
  ];
}
