import type { PendingQuery, Row } from 'postgres';
import { API } from '../../shared/api/fields.js';
import type { Job, JobProgress, JobResult, JobState } from '../../shared/api/jobs.js';
import { type Failure, SluiceError } from '../../shared/errors.js';
import type { JobLease, Work } from '../../shared/internal/jobs.js';
import { FINISHED_JOB_DAYS, JOB_LEASE_MS, MAX_JOB_ATTEMPTS } from '../../shared/limits.js';
import { jsonOrNull, notify, only, type Queries, showProblem, steadyGateways } from '../platform/index.js';

export const NEW_JOBS = 'jobs';

const FORGOTTEN_PER_STEP = 1000;
const FIRST_BACKOFF_SECONDS = 0.5;
const LONGEST_BACKOFF_SECONDS = 60;

/** Control does these jobs itself, since they need only rows. Gateways do all others. */
export type CatalogJobKind = 'move' | 'delete' | 'undelete' | 'undelete-folder' | 'change-labels';

export interface JobRow extends JobLease {
  position: number;
  kind: Work['kind'] | CatalogJobKind;
  worker: 'gateway' | 'control';
  subject: string | null;
  principalId: number | null;
  state: JobState;
  attempts: number;
  dueAt: Date;
  failure: Failure | null;
  createdAt: Date;
  description: string | null;
  progress: JobProgress | null;
  result: JobResult | null;
}

export type GatewayJob = JobRow & { kind: Work['kind'] };

/** Doubles with each failed attempt, and is spread over its upper half so that jobs that failed together part ways. */
export function backoffSeconds(attempts: number, random: number): number {
  return (Math.min(FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1), LONGEST_BACKOFF_SECONDS) * (1 + random)) / 2;
}

export async function enqueue(
  sql: Queries,
  job: Pick<GatewayJob, 'kind' | 'subject' | 'principalId'>,
): Promise<JobRow> {
  const [rows] = await Promise.all([
    sql<JobRow[]>`
      insert into jobs (kind, subject, principal_id) values (${job.kind}, ${job.subject}, ${job.principalId}) returning *`,
    notify(sql, NEW_JOBS),
  ]);
  return only(rows);
}

/** A job of control's needs no lease, and so is never queued: each of its steps runs under the write lock. */
export async function insertControlJob(
  sql: Queries,
  job: Pick<JobRow, 'principalId' | 'description' | 'progress' | 'result'> & {
    kind: CatalogJobKind;
    state: 'running' | 'succeeded';
  },
): Promise<JobRow> {
  return only(
    await sql<JobRow[]>`
      insert into jobs (worker, attempts, kind, state, principal_id, description, progress, result)
      values ('control', 1, ${job.kind}, ${job.state}, ${job.principalId}, ${job.description},
        ${jsonOrNull(job.progress)}::text::json, ${jsonOrNull(job.result)}::text::json)
      returning *`,
  );
}

export async function saveProgress(
  sql: Queries,
  id: string,
  progress: JobProgress,
  result: JobResult | null,
): Promise<void> {
  await sql`
    update jobs set progress = ${JSON.stringify(progress)}::text::json, result = ${jsonOrNull(result)}::text::json where id = ${id}`;
}

export async function jobsBelow(
  sql: Queries,
  position: number,
  state: JobState | undefined,
  limit: number,
): Promise<JobRow[]> {
  return sql<JobRow[]>`
    select * from jobs where position < ${position} ${state ? sql`and state = ${state}` : sql``}
    order by position desc limit ${limit}`;
}

export async function findJob(sql: Queries, id: string): Promise<JobRow | undefined> {
  return (await sql<JobRow[]>`select * from jobs where id = ${id}`)[0];
}

export async function hasDueJob(sql: Queries): Promise<boolean> {
  return (await sql`select from jobs where state = 'queued' and due_at <= statement_timestamp() limit 1`).length > 0;
}

/** A job that has spent its attempts holds the next one back for a while, so that a broken store fills no list. */
export function isBusyJob(sql: Queries, kind: JobRow['kind']): PendingQuery<Row[]> {
  return sql`kind = ${kind} and (state in ('queued', 'running') or state = 'failed' and due_at > now() - interval '10 minutes')`;
}

export function isKindBusy(sql: Queries, kind: JobRow['kind']): PendingQuery<Row[]> {
  return sql`exists (select from jobs where ${isBusyJob(sql, kind)})`;
}

/**
 * Principals take turns: of each one's oldest due job, it takes that of the principal with the fewest jobs running, and
 * among equals of the one that was served longest ago. Sluice's own jobs count as one principal's.
 * With `isExtra` it takes only a verification, of a principal that has none running.
 */
export async function claimNext(sql: Queries, gatewayId: string, isExtra = false): Promise<GatewayJob | undefined> {
  const owner = (alias: string): PendingQuery<Row[]> => sql`coalesce(${sql(alias)}.principal_id, 0)`;
  // A gateway that has lost this job may be frozen, with its claim still waiting here.
  const isFirstVerification = sql`kind = 'verify-upload' and gateway_id is distinct from ${gatewayId} and not exists (
    select from jobs r where r.state = 'running' and r.kind = 'verify-upload' and ${owner('r')} = turns.id)`;
  const [job] = await sql<GatewayJob[]>`
    with recursive owners (id) as (
      select -1
      union all
      select (select min(${owner('j')}) from jobs j where state = 'queued' and ${owner('j')} > owners.id) from owners where id is not null
    ), turns as (
      select o.id from owners o where o.id >= 0
      order by (select count(*) from jobs j where state = 'running' and worker = 'gateway' and ${owner('j')} = o.id),
        (select max(claimed_at) from jobs j where ${owner('j')} = o.id) nulls first
    )
    update jobs set state = 'running', attempts = attempts + 1, generation = generation + 1, gateway_id = ${gatewayId},
      claimed_at = clock_timestamp(), due_at = clock_timestamp() + make_interval(secs => ${JOB_LEASE_MS / 1000})
    where id = (
      select oldest.id from turns, lateral (
        select id from jobs j where state = 'queued' and ${owner('j')} = turns.id and due_at <= statement_timestamp()
          ${isExtra ? sql`and ${isFirstVerification}` : sql``}
        order by due_at limit 1 for update skip locked
      ) oldest limit 1)
    returning *`;
  return job;
}

/** The fence. It locks the job, so that what the transaction goes on to record belongs to the worker that holds it. */
export async function requireJobLease(sql: Queries, { id, generation }: JobLease): Promise<JobRow> {
  const [job] = await sql<JobRow[]>`
    update jobs set due_at = clock_timestamp() + make_interval(secs => ${JOB_LEASE_MS / 1000})
    where id = ${id} and generation = ${generation} and state = 'running' returning *`;
  if (!job) throw new SluiceError('job_lost', 'This worker no longer holds the job.');
  return job;
}

async function move(
  sql: Queries,
  id: string,
  state: JobState,
  failure: Failure | null,
  delaySeconds = 0,
): Promise<void> {
  await sql`
    update jobs set state = ${state}, failure = ${jsonOrNull(failure)}::text::json, generation = generation + 1,
      due_at = clock_timestamp() + make_interval(secs => ${delaySeconds})
    where id = ${id}`;
  await notify(sql, id);
}

export function finishJob(sql: Queries, id: string, end: 'succeeded' | 'cancelled' | Failure): Promise<void> {
  return typeof end === 'string' ? move(sql, id, end, null) : move(sql, id, 'failed', end);
}

/** Queues a locked job again after a pause, or fails it when its attempts are spent. */
export function failAttempt(sql: Queries, { id, attempts }: JobRow, failure: Failure): Promise<void> {
  if (attempts >= MAX_JOB_ATTEMPTS) return move(sql, id, 'failed', failure);
  return move(sql, id, 'queued', failure, backoffSeconds(attempts, Math.random()));
}

export async function requeue(sql: Queries, id: string): Promise<void> {
  await sql`
    update jobs set state = case worker when 'control' then 'running' else 'queued' end,
      attempts = case worker when 'control' then attempts + 1 else 0 end, failure = null, due_at = clock_timestamp()
    where id = ${id} and state = 'failed'`;
  await notify(sql, NEW_JOBS);
}

/** A lease lapses only while gateways are getting through, so an outage of control costs no job its work. */
export async function reclaimLapsedJobs(sql: Queries): Promise<void> {
  const lapsed = await sql<JobRow[]>`
    select * from jobs
    where state = 'running' and worker = 'gateway' and due_at < statement_timestamp() and exists (${steadyGateways(sql)})
    limit 100 for update skip locked`;
  const failure: Failure = { reason: 'job_lost', message: 'Its worker stopped sending heartbeats.' };
  for (const job of lapsed) await failAttempt(sql, job, failure);
}

export async function forgetFinishedJobs(sql: Queries): Promise<boolean> {
  const { count } = await sql`
    delete from jobs where id = any(array(
      select id from jobs
      where state in ('succeeded', 'failed', 'cancelled') and due_at < now() - make_interval(days => ${FINISHED_JOB_DAYS})
      limit ${FORGOTTEN_PER_STEP}))`;
  return count === FORGOTTEN_PER_STEP;
}

export function isUnfinished({ state }: Pick<JobRow, 'state'>): boolean {
  return state === 'queued' || state === 'running';
}

export function showJob(job: JobRow, origin: string): Job {
  const { id, kind, state, attempts } = job;
  return {
    id,
    kind,
    state,
    statusUrl: `${origin}${API}/jobs/${id}`,
    attempts,
    createdAt: job.createdAt.toISOString(),
    runAfter: state === 'queued' ? job.dueAt.toISOString() : undefined,
    finishedAt: isUnfinished(job) ? undefined : job.dueAt.toISOString(),
    error: showProblem(job.failure),
    uploadId: (kind === 'verify-upload' ? job.subject : null) ?? undefined,
    description: job.description ?? undefined,
    progress: job.progress ?? undefined,
    result: job.result ?? undefined,
  };
}
