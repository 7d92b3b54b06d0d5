// What is on the move: lookups for downloads, transfers, and the gateways' running streams.

export { monitorHandlers, readGateways } from './activity.js';
export { transferHandlers } from './handlers.js';
export { advanceQueues, countAsSent } from './lifecycle.js';
export { lookupHandler, slowLookupHandler } from './lookup.js';
export { refusedStreams, renewalHandlers, trustIfChanged } from './renewal.js';
export { forgetOldDownloads, trackDownloadsHandler } from './resumes.js';
export { cancelSomeTransfersIn, revokeStaleTransfers, transferRevocation } from './revocation.js';
