// Keeping the store sound and small: the collector, retention, the scrub, backups and the gateways' jobs.

export { backupHandlers } from './backups/handlers.js';
export { readPaused, resume, settleRestoredRows } from './backups/pauses.js';
export {
  type BackupProgress,
  type BackupRow,
  beginBackup,
  endBackup,
  hasBackedUpTo,
  HOLD_SECONDS,
  noteRemovedPoints,
  noteWarnings,
  renewHold,
} from './backups/runs.js';
export { isBackupDue, reportSchedule, SCHEDULE_REPORT_MS } from './backups/schedule.js';
export { collect } from './collector/collector.js';
export { finishFollowUps } from './collector/follow-ups.js';
export { collectorHandlers } from './collector/handlers.js';
export { removalHandlers } from './collector/removal.js';
export { type Rollback, settleRollback } from './collector/rollback.js';
export { diagnosisHandler } from './diagnosis/handler.js';
export { figuresHandler } from './figures.js';
export { jobHandlers } from './jobs/handlers.js';
export { CatalogJobRunner } from './jobs/runner.js';
export { workerHandlers } from './jobs/workers.js';
export { retentionPreviewHandler } from './retention/preview.js';
export { applyDueRetention, retentionRunHandler } from './retention/run.js';
export { schedulePackageChecks } from './scrub/check-packages.js';
export { recordScrub, scheduleScrub, scrubHandlers, scrubSoon } from './scrub/scrub.js';
export { concludeVerification, listingHandlers, verificationHandlers } from './scrub/verification.js';
