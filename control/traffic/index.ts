// Who may move bytes now, and how fast: slots and bandwidth.

export { type Admission, grantedClaimants, grantQueued, withAdmission } from './admission/claimants.js';
export { placeInQueue, probeQueues } from './admission/position.js';
export { slotsHandler } from './admission/requests.js';
export { forgetOldSlots } from './admission/slot-pool.js';
export {
  ensureLedger,
  forgetLapsedLeases,
  type LeasedRates,
  readLeasedRates,
  readPolicy,
} from './bandwidth/queries.js';
export { budgetHandler } from './bandwidth/renewals.js';
export { trafficHandler } from './fair-sharing.js';
export { adminHandlers } from './handlers.js';
