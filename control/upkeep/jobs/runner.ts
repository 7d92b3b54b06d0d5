import { SluiceError } from '../../../shared/errors.js';
import type { JobLease } from '../../../shared/internal/jobs.js';
import type { Logger } from '../../../shared/node/log.js';
import {
  addProgress,
  type Author,
  type CatalogJob,
  clearSearchBacklog,
  continueLeftMove,
  deleteSome,
  endCatalogJob,
  findCatalogJob,
  indexBacklog,
  labelSome,
  moveSome,
  openRepository,
  principalsWithWork,
  runningJobsOf,
  saveTask,
  selectLeftMoves,
  type StepOutcome,
  undeleteSome,
  undeleteSomeOfFolder,
} from '../../catalog/index.js';
import { callerOfActor } from '../../identity/index.js';
import { type CatalogJobKind, finishJob } from '../../journal/index.js';
import { type Database, explain, type Queries, requireWritable, type Transaction } from '../../platform/index.js';

/** The names under which the steps' time with the write lock is counted. */
const OPERATIONS = {
  move: 'moveJob',
  delete: 'deleteJob',
  undelete: 'undeleteJob',
  'undelete-folder': 'undeleteJob',
  'change-labels': 'changeLabelsJob',
};

function takeStep(tx: Transaction, author: Author, { id, task }: CatalogJob): Promise<StepOutcome> {
  switch (task.kind) {
    case 'move':
      return moveSome(tx, author, task, id);
    case 'delete':
      return deleteSome(tx, author, task, id);
    case 'undelete':
      return undeleteSome(tx, author, task);
    case 'undelete-folder':
      return undeleteSomeOfFolder(tx, author, task);
    case 'change-labels':
      return labelSome(tx, author, task);
  }
}

/** Another control may have ended the job, or a person cancelled it, while this one waited for the lock. */
async function findRunning(sql: Queries, { id, generation }: JobLease): Promise<CatalogJob | undefined> {
  const job = await findCatalogJob(sql, id);
  return job?.state === 'running' && job.generation === generation ? job : undefined;
}

/** The step and the record of it are one transaction, so a crash neither loses nor repeats one. */
async function advance(tx: Transaction, lease: JobLease): Promise<void> {
  const { sql } = tx;
  const job = await findRunning(sql, lease);
  if (!job) return;
  const caller = await callerOfActor(sql, job.actor);
  const repository = await openRepository(sql, caller, job.repository);
  if (repository.id !== job.repositoryId)
    throw new SluiceError('repository_not_found', `${job.repository} was deleted.`);
  requireWritable(repository);
  // Another control's step may have left a backlog. A search must see all that a job has done by the time that it succeeds.
  if (await indexBacklog(tx, caller.id)) return;

  const author = { caller, actor: job.actor, repository };
  const step = await takeStep(tx, author, job);
  const progressed = await addProgress(sql, job, step);
  if (step.next) await saveTask(sql, job.id, author, step.next);
  else await endCatalogJob(sql, { ...job, ...progressed }, 'succeeded');
}

async function fail({ sql }: Transaction, lease: JobLease, { reason, message, details }: SluiceError): Promise<void> {
  const job = await findRunning(sql, lease);
  if (!job) return;
  const { id, progress } = job;
  await finishJob(sql, id, {
    reason,
    message: `${message} The job ${id} stopped after ${progress.done} of ${progress.total} artifacts. A retry goes on from there.`,
    details: { ...details, jobId: id, ...progress },
  });
}

/** Carries on the jobs that change the catalog. Each principal has one worker, whose steps take that principal's turns. */
export class CatalogJobRunner {
  readonly #workers = new Map<number, Promise<void>>();
  readonly #stopping = new AbortController();

  constructor(
    private readonly database: Database,
    private readonly log: Logger,
  ) {}

  async takeDue(): Promise<void> {
    for (const principalId of await principalsWithWork(this.database.reads)) {
      if (this.#workers.has(principalId)) continue;
      const working = this.#work(principalId)
        .catch((err: unknown) => this.log.warn({ err, principalId }, 'a step of a job failed; trying again'))
        .finally(() => this.#workers.delete(principalId));
      this.#workers.set(principalId, working);
    }
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(this.#workers.values());
  }

  async #work(principalId: number): Promise<void> {
    const { database } = this;
    const { signal } = this.#stopping;
    for (let isBusy = true; isBusy && !signal.aborted && database.guard.isConfirmed;) {
      const [jobs, leftMoves] = await Promise.all([
        runningJobsOf(database.reads, principalId),
        selectLeftMoves(database.reads, principalId),
      ]);
      if (leftMoves.length > 0)
        await database.change('moveJob', (tx) => continueLeftMove(tx, principalId), { turn: principalId });
      await clearSearchBacklog(database, principalId, signal);
      for (const job of jobs) {
        await this.#step(principalId, job);
        await clearSearchBacklog(database, principalId, signal);
      }
      isBusy = jobs.length + leftMoves.length > 0;
    }
  }

  async #step(turn: number, job: JobLease & { kind: CatalogJobKind }): Promise<void> {
    if (this.#stopping.signal.aborted) return;
    const operation = OPERATIONS[job.kind];
    try {
      await this.database.change(operation, (tx) => advance(tx, job), { turn });
    } catch (error) {
      const refusal = explain(error);
      if (refusal.status === 503) throw error;
      if (refusal.reason === 'unexpected') this.log.error({ err: error, jobId: job.id }, 'a job failed');
      await this.database.change(operation, (tx) => fail(tx, job, refusal), { turn });
    }
  }
}
