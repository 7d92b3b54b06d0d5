// The database: its connections, its write lock and what every change records. Limits, paging and the gateways' presence.

export {
  accessVersion,
  type Actor,
  type Change,
  FEED_CHANGED,
  requireWritable,
  StoredActor,
  SYSTEM,
} from './changes.js';
export { connect, endAbandonedTransactions, WAIT_SECONDS } from './connect.js';
export { type ChangeOptions, Database } from './database.js';
export { explain, showProblem } from './errors.js';
export { FollowUp, resumeFollowUps, Walk, walk } from './follow-ups.js';
export { answer, type GatewayHandler, gatewayHandler } from './gateway-handlers.js';
export { dropGuarantees, idleGuarantees } from './guarantees.js';
export { type Classes, readClasses, readLimits, showLimits, storeClass, storeLimits, withDefaults } from './limits.js';
export { databaseBehind, databaseRun, lastCommit, missingOf, reportedMarks } from './marks.js';
export {
  applyMigrations,
  checkServer,
  lastMigration,
  latestMigration,
  migrate,
  ownRelations,
  readInstallationId,
  requireKnownSchema,
} from './migrate.js';
export { decodeCursor, encodeCursor, FIRST_ID, pageFrom, pageOfAll, pageWithinBytes } from './paging.js';
export {
  CONTROL_REPORT_MS,
  countServingGateways,
  forgetSilentGateways,
  readControls,
  recordControl,
  recordRenewal,
  reportedFreeBytes,
  steadyGateways,
} from './presence.js';
export { decimalOrNull, jsonOrNull, only, patched, type Queries } from './queries.js';
export { notify, notifyAll, type Probe } from './signals.js';
export { type GrantRequest, NOBODY, type Owner, type SpaceRequest } from './space.js';
export { Transaction } from './transaction.js';
