import type { ProcessReport } from '../shared/internal/process-report.js';
import type { Logger } from '../shared/node/log.js';
import { Loop } from '../shared/node/loop.js';
import { continueReindexing, forgetDeletedFolders, forgetOldHosts, RolloutStepper } from './catalog/index.js';
import {
  downloadedArtifacts,
  forgetExpiredSignIns,
  forgetOldTransfers,
  keepSigningKeyFresh,
  usedKeys,
} from './identity/index.js';
import {
  expireSavedResults,
  forgetFinishedJobs,
  pruneEvents,
  reclaimLapsedJobs,
  type WebhookSender,
} from './journal/index.js';
import {
  CONTROL_REPORT_MS,
  type Database,
  endAbandonedTransactions,
  forgetSilentGateways,
  type Queries,
  recordControl,
} from './platform/index.js';
import {
  expireUploads,
  forgetEndedUploads,
  forgetOldImports,
  reconcileImports,
  reconcileUploads,
} from './publishing/index.js';
import { ensureLedger, forgetLapsedLeases, forgetOldSlots } from './traffic/index.js';
import { advanceQueues, forgetOldDownloads } from './transfers/index.js';
import {
  applyDueRetention,
  CatalogJobRunner,
  collect,
  concludeVerification,
  finishFollowUps,
  schedulePackageChecks,
  scheduleScrub,
} from './upkeep/index.js';

const UNCONFIRMED_MS = 50;
const QUEUE_MS = 200;
const GUARD_MS = 500;
const SECOND_MS = 1000;
const MINUTE_MS = 60_000;
const COLLECTING_MS = 20_000;
const FORGETTING_MS = 5000;

/** Each kind of record goes in short steps, which say whether more are due. The kinds take turns. */
async function forgetOldRecords(database: Database): Promise<void> {
  const deadline = performance.now() + FORGETTING_MS;
  const waiting: ((sql: Queries) => Promise<unknown>)[] = [
    expireSavedResults,
    forgetDeletedFolders,
    forgetEndedUploads,
    forgetFinishedJobs,
    forgetOldImports,
    forgetOldTransfers,
    forgetExpiredSignIns,
  ];
  for (const forget of waiting) {
    const hasMore = await database.change('forgetOldRecords', (tx) => forget(tx.sql));
    if (hasMore && performance.now() < deadline) waiting.push(forget);
  }
}

/**
 * Background work that needs only rows. Every replica runs it; each step is harmless to repeat. None of it begins
 * before a gateway has compared the database with the store, since old rows would collect, expire and deliver wrongly.
 */
export function startBackgroundWork(
  database: Database,
  webhookSender: WebhookSender,
  self: { name: string; describe: () => ProcessReport },
  log: Logger,
): { stop: () => Promise<void> } {
  const { guard } = database;
  function every(pauseMs: number, name: string, step: () => Promise<void>): Loop {
    let isPutOff = false;
    async function stepIfConfirmed(): Promise<void> {
      isPutOff = !guard.isConfirmed;
      if (!isPutOff) await step();
    }
    return new Loop(name, () => (isPutOff ? UNCONFIRMED_MS : pauseMs), stepIfConfirmed, log);
  }
  const jobRunner = new CatalogJobRunner(database, log);
  const rolloutStepper = new RolloutStepper(database);
  const loops = [
    new Loop(
      'comparing the database with the marks',
      () => (guard.isConfirmed ? GUARD_MS : QUEUE_MS),
      () => guard.checkNow(),
      log,
    ),
    new Loop(
      'ending abandoned transactions',
      () => SECOND_MS,
      () => endAbandonedTransactions(database.reads),
      log,
    ),
    every(CONTROL_REPORT_MS, 'reporting this control', () =>
      recordControl(database.leases, self.name, self.describe()),
    ),
    every(QUEUE_MS, 'advancing the queues', () => advanceQueues(database)),
    every(MINUTE_MS, 'rotating the signing key', () => keepSigningKeyFresh(database)),
    every(MINUTE_MS, 'forgetting slots', () => forgetOldSlots(database.leases)),
    every(QUEUE_MS, 'running jobs', () => jobRunner.takeDue()),
    every(QUEUE_MS, 'indexing for search', () => continueReindexing(database, performance.now() + SECOND_MS)),
    every(2 * SECOND_MS, 'noting last use', async () => {
      await usedKeys.flush(database);
      await downloadedArtifacts.flush(database);
    }),
    every(QUEUE_MS, 'delivering webhooks', () => webhookSender.takeDue()),
    every(SECOND_MS, 'concluding a verification', () => concludeVerification(database)),
    every(SECOND_MS, 'stepping rollouts', () => rolloutStepper.takeDue()),
    every(5 * SECOND_MS, 'reconciling uploads', () => reconcileUploads(database)),
    every(5 * SECOND_MS, 'reconciling imports', () => reconcileImports(database)),
    every(5 * SECOND_MS, 'scheduling the scrub', () => scheduleScrub(database)),
    every(SECOND_MS, 'scheduling package checks', () => schedulePackageChecks(database)),
    every(5 * SECOND_MS, 'applying retention', () => applyDueRetention(database)),
    every(MINUTE_MS, 'pruning the feed', () => pruneEvents(database)),
    every(MINUTE_MS, 'collecting', async () => {
      await collect(database, performance.now() + COLLECTING_MS);
    }),
    every(SECOND_MS, 'reclaiming jobs', () => database.jobs.begin(reclaimLapsedJobs)),
    every(SECOND_MS, 'finishing follow-ups', () => finishFollowUps(database)),
    every(SECOND_MS, 'expiring uploads', () => expireUploads(database)),
    every(10 * SECOND_MS, 'keeping the bandwidth ledger', async () => {
      await ensureLedger(database.leases);
      await forgetLapsedLeases(database.leases);
    }),
    every(MINUTE_MS, 'forgetting old records', () => forgetOldRecords(database)),
    every(10 * MINUTE_MS, 'forgetting downloads', () => forgetOldDownloads(database.leases)),
    every(60 * MINUTE_MS, 'forgetting hosts', () => forgetOldHosts(database.leases)),
    every(MINUTE_MS, 'forgetting gateways', () => forgetSilentGateways(database.leases)),
  ];
  return {
    async stop() {
      await Promise.all(loops.map((loop) => loop.stop()));
      await jobRunner.stop();
    },
  };
}
