import { Id } from '../../../shared/api/fields.js';
import { Job, JobResult } from '../../../shared/api/jobs.js';
import type { Operation, ResponseOf } from '../../../shared/api/operation.js';
import { SluiceError } from '../../../shared/errors.js';
import { COMPLETE_WAIT_MS } from '../../../shared/limits.js';
import { type Call, type Commit, type Handler, wrappedWriteHandler } from '../../identity/index.js';
import {
  type CatalogJobKind,
  findJob,
  insertControlJob,
  isUnfinished,
  type JobRow,
  saveProgress,
  showJob,
} from '../../journal/index.js';
import { type Database, type Queries, requireWritable, type Transaction } from '../../platform/index.js';
import type { Author } from '../repositories.js';
import { clearSearchBacklog } from '../search/entries.js';
import {
  type CatalogTask,
  findSameJob,
  requireJobAllowance,
  requireRoomForTask,
  saveTask,
  type StepOutcome,
} from './jobs.js';

// A request that may change many artifacts. If it fits one step, it is one transaction. Otherwise it is checked without
// the lock, so that it is normally refused before anything has changed, and then becomes a job.

/** Reads in the caller's turn, and holds no lock. */
export type ReadInTurn = <Result>(work: (sql: Queries) => Promise<Result>) => Promise<Result>;

export interface Survey {
  /** The artifacts that the job will change. */
  total: number;
  /** The part of the check that needs the lock. */
  confirm?: (tx: Transaction) => Promise<void>;
}

export type ChangePlan = { author: Author; kind: CatalogJobKind; description: string } & (
  { done: StepOutcome } | { running: JobRow } | { task: CatalogTask; survey: (read: ReadInTurn) => Promise<Survey> }
);

/** Checks the request under the lock. It carries it out if it fits one step, and otherwise changes nothing. */
export type Planner<Asked> = (call: Asked, tx: Transaction) => Promise<ChangePlan>;

type LargePlan = Extract<ChangePlan, { task: CatalogTask }>;

class TooLarge extends Error {
  constructor(readonly plan: LargePlan) {
    super('The change does not fit one transaction');
  }
}

/** A repeat of a running job's request waits for that job. A repeated deletion also takes what has come since. */
async function startJob(
  tx: Transaction,
  { author, kind, description, task }: LargePlan,
  { total, confirm }: Survey,
): Promise<JobRow> {
  const { sql } = tx;
  const { caller, actor, repository } = author;
  const same = await findSameJob(sql, author, task);
  if (same) {
    if (task.kind !== 'delete') return same;
    const progress = { done: same.progress.done, total: same.progress.done + total };
    await saveTask(sql, same.id, author, task);
    await saveProgress(sql, same.id, progress, same.result);
    return { ...same, progress };
  }
  await requireRoomForTask(sql, repository.id, task);
  await requireJobAllowance(sql, caller);
  await confirm?.(tx);
  const progress = { done: 0, total };
  const job = await insertControlJob(sql, {
    kind,
    description,
    principalId: caller.id,
    state: 'running',
    progress,
    result: {},
  });
  await saveTask(sql, job.id, author, task);
  tx.record({
    actor,
    type: 'job.started',
    repository,
    object: job.id,
    data: { kind, description, total },
    auditOnly: true,
  });
  return job;
}

interface Answers {
  done: (tx: Transaction, plan: Extract<ChangePlan, { done: StepOutcome }>) => unknown;
  started: (job: JobRow) => unknown;
}

async function carryOut<O extends Operation>(
  planner: Planner<NoInfer<Call<O>>>,
  call: Call<O>,
  database: Database,
  commit: Commit,
  answers: Answers,
): Promise<unknown> {
  let large: LargePlan;
  try {
    return await commit(async (tx) => {
      const plan = await planner(call, tx);
      if ('done' in plan) return answers.done(tx, plan);
      if ('running' in plan) return answers.started(plan.running);
      requireWritable(plan.author.repository);
      await requireRoomForTask(
        tx.sql,
        plan.author.repository.id,
        plan.task,
        (await findSameJob(tx.sql, plan.author, plan.task))?.id,
      );
      throw new TooLarge(plan);
    });
  } catch (error) {
    if (!(error instanceof TooLarge)) throw error;
    large = error.plan;
  }
  const survey = large.survey((work) => {
    call.signal.throwIfAborted();
    return database.read(call.caller.id, work);
  });
  // Its refusal comes from within the commit, so that a duplicate with the same Idempotency-Key gets the saved answer.
  await survey.catch(() => undefined);
  return commit(async (tx) => answers.started(await startJob(tx, large, await survey)));
}

/** An operation that answers with its job. One that fits a step has succeeded by then. */
export function jobHandler<O extends Operation & { response: typeof Job }>(
  operation: O,
  planner: Planner<NoInfer<Call<O>>>,
): Handler {
  return wrappedWriteHandler<O, unknown>(operation, async (call, database, commit) => {
    const started = (job: JobRow): Job => showJob(job, call.origin);
    const saved = await carryOut(planner, call, database, commit, {
      started,
      async done({ sql }, { author, kind, description, done: { artifacts, result = {} } }) {
        const progress = { done: artifacts, total: artifacts };
        return started(
          await insertControlJob(sql, {
            kind,
            description,
            principalId: author.caller.id,
            state: 'succeeded',
            progress,
            result,
          }),
        );
      },
    });
    if (Job.parse(saved).state === 'succeeded') await clearSearchBacklog(database, call.caller.id, call.signal);
    return saved;
  });
}

async function resultOfJob(
  database: Database,
  id: string,
  { caller, signal }: Pick<Call<Operation>, 'caller' | 'signal'>,
): Promise<JobResult> {
  const job = await database.signals.until(
    id,
    { waitMs: COMPLETE_WAIT_MS, signal },
    () => database.read(caller.id, (sql) => findJob(sql, id)),
    (job) => !job || !isUnfinished(job),
  );
  if (!job) throw new SluiceError('job_not_found', 'The job of this request ended so long ago that it is forgotten.');
  if (job.state === 'succeeded') return job.result ?? {};
  if (job.failure) throw SluiceError.fromFailure(job.failure);
  const details = { jobId: id, ...job.progress };
  const after = `after ${job.progress?.done ?? 0} of ${job.progress?.total ?? 0} artifacts`;
  if (job.state === 'cancelled')
    throw new SluiceError('job_cancelled', `The job ${id} was cancelled ${after}.`, { details });
  throw new SluiceError('overloaded', `The job ${id} is still running, ${after}. Repeat the request to wait for it.`, {
    details,
  });
}

const Saved = JobResult.extend({ jobId: Id.optional() });

/** An operation that answers once all is done, and a search sees it. Its job goes on if the caller leaves. */
export function waitingHandler<O extends Operation>(
  operation: O,
  planner: Planner<NoInfer<Call<O>>>,
  respond: (result: JobResult, call: Call<O>, database: Database) => ResponseOf<O> | Promise<ResponseOf<O>>,
): Handler {
  return wrappedWriteHandler<O, unknown>(operation, async (call, database, commit) => {
    const { jobId, ...result } = Saved.parse(
      await carryOut(planner, call, database, commit, {
        done: (_tx, { done }) => done.result ?? {},
        started: ({ id }) => ({ jobId: id }),
      }),
    );
    if (jobId !== undefined) return respond(await resultOfJob(database, jobId, call), call, database);
    await clearSearchBacklog(database, call.caller.id, call.signal);
    return respond(result, call, database);
  });
}
