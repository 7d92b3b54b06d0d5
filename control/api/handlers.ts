import type { BlockList } from 'node:net';
import type { Dispatcher } from 'undici';
import {
  catalogHandlers,
  collectionHandlers,
  dependantsHandler,
  explanationHandler,
  grantHandlers,
  hostHandlers,
  inventoryHandler,
  labelsHandler,
  propertyHandlers,
  referenceHandlers,
  repositoryHandlers,
  searchHandlers,
  stageHandlers,
  statusHandler,
  targetHandler,
  treeHandlers,
} from '../catalog/index.js';
import {
  checkHandler,
  groupHandlers,
  type Handler,
  issuerHandlers,
  keyHandlers,
  OidcVerifier,
  passwordHandlers,
  principalHandlers,
  providerHandlers,
  RelyingParty,
  signingKeyHandlers,
  ssoHandlers,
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
import { prefetchHandlers, siteCallHandlers, siteHandlers } from '../sites/index.js';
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
  diagnosisHandler,
  figuresHandler,
  jobHandlers,
  listingHandlers,
  removalHandlers,
  retentionPreviewHandler,
  retentionRunHandler,
  scrubHandlers,
  verificationHandlers,
  workerHandlers,
} from '../upkeep/index.js';
import type { Services } from './request.js';

/** `oidcAgent` reaches the issuers of tokens and the providers of single sign-on. */
export function publicHandlers(oidcAgent: Dispatcher, webhookAgent: Dispatcher, allowedTargets: BlockList): Handler[] {
  return [
    ...copyHandlers,
    ...removalHandlers,
    ...repositoryHandlers,
    ...principalHandlers,
    ...keyHandlers,
    ...grantHandlers,
    ...passwordHandlers,
    ...groupHandlers,
    explanationHandler,
    ...issuerHandlers(new OidcVerifier(oidcAgent)),
    ...providerHandlers,
    ...ssoHandlers(new RelyingParty(oidcAgent)),
    ...catalogHandlers,
    ...treeHandlers,
    labelsHandler,
    ...propertyHandlers,
    statusHandler,
    dependantsHandler,
    ...stageHandlers,
    ...hostHandlers,
    targetHandler,
    ...referenceHandlers,
    ...searchHandlers,
    ...collectionHandlers,
    ...uploadHandlers,
    ...transferHandlers,
    ...siteHandlers,
    ...prefetchHandlers,
    ...jobHandlers,
    ...historyHandlers,
    ...adminHandlers,
    ...monitorHandlers,
    diagnosisHandler,
    ...signingKeyHandlers,
    retentionPreviewHandler,
    retentionRunHandler,
    ...collectorHandlers,
    ...verificationHandlers,
    ...webhookHandlers(allowedTargets, webhookAgent),
    ...backupHandlers,
    ...importHandlers(allowedTargets),
    inventoryHandler,
  ];
}

/** A gateway sends these over connections that it keeps open. */
export const channelHandlers: GatewayHandler[] = [lookupHandler, trackDownloadsHandler];

export function internalHandlers({ database, installationId, clusterSecret, log }: Services): GatewayHandler[] {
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
    ...siteCallHandlers(clusterSecret),
  ];
}
