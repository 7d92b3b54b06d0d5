import { dependencyIndexing, quarantineSpread } from '../../catalog/index.js';
import { claimRemoval, memberReview, signInRemoval } from '../../identity/index.js';
import { type Database, resumeFollowUps } from '../../platform/index.js';
import { blobEvents, blobRepair, partRemoval } from '../../publishing/index.js';
import { transferRevocation } from '../../transfers/index.js';
import { pastNameRemoval, principalRemoval } from './removal.js';

const FOLLOW_UPS = [
  transferRevocation,
  signInRemoval,
  partRemoval,
  blobEvents,
  blobRepair,
  principalRemoval,
  pastNameRemoval,
  memberReview,
  claimRemoval,
  quarantineSpread,
  dependencyIndexing,
];

/** Finishes the changes that a control left half-way when it stopped. */
export function finishFollowUps(database: Database): Promise<void> {
  return resumeFollowUps(database, FOLLOW_UPS);
}
