import { z } from 'zod';
import { API, Id } from '../../shared/api/fields.js';
import type { Job } from '../../shared/api/jobs.js';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import type { Caller } from '../access/callers.js';
import { requireAdmin } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { showProblem } from '../http/problem.js';
import { changing, type Route, serving } from '../http/route.js';
import { artifactOfUpload, findUpload, mayUse } from '../uploads/sessions.js';
import { findJob, type JobRow, requeue } from './queue.js';

function isUnfinished({ state }: JobRow): boolean {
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
  };
}

export async function showJobWithResult(sql: Queries, job: JobRow, origin: string): Promise<Job> {
  const upload = job.state === 'succeeded' && job.subject !== null ? await findUpload(sql, job.subject) : undefined;
  return { ...showJob(job, origin), artifact: upload && (await artifactOfUpload(sql, upload)) };
}

export async function getJob(sql: Queries, caller: Caller, id: string): Promise<JobRow> {
  const job = Id.safeParse(id).success ? await findJob(sql, id) : undefined;
  const upload = caller.transfer && job?.subject ? await findUpload(sql, job.subject) : undefined;
  const isOwn = caller.transfer ? upload && mayUse(caller, upload) : caller.admin || job?.principalId === caller.id;
  if (job && isOwn) return job;
  throw new SluiceError('job_not_found', `${caller.name} has no job with this id.`);
}

export const jobRoutes: Route[] = [
  serving(operations.getJob, async ({ caller, params, query, signal, origin }, { reads, signals }) => {
    const wait = { waitMs: query.waitSeconds * 1000, signal };
    const job = await signals.until(
      params.id,
      wait,
      () => getJob(reads, caller, params.id),
      (job) => !isUnfinished(job),
    );
    return showJobWithResult(reads, job, origin);
  }),

  serving(operations.listJobs, async ({ caller, query, origin }, { reads }) => {
    requireAdmin(caller);
    const rows = await reads<JobRow[]>`
      select * from jobs
      where position < ${decodeCursor(z.int(), query.after) ?? Number.MAX_SAFE_INTEGER}
        ${query.state ? reads`and state = ${query.state}` : reads``}
      order by position desc limit ${query.limit + 1}`;
    return pageFrom(
      rows,
      query.limit,
      (row) => row.position,
      (row) => showJob(row, origin),
    );
  }),

  changing(operations.retryJob, async ({ caller, actor, params, origin }, tx) => {
    requireAdmin(caller);
    const job = await getJob(tx.sql, caller, params.id);
    if (job.state !== 'failed')
      throw new SluiceError('not_retryable', `Only a failed job can be retried; this one is ${job.state}.`);
    const upload = job.subject === null ? undefined : await findUpload(tx.sql, job.subject);
    if (job.kind === 'verify-upload' && (upload?.state !== 'verifying' || upload.jobId !== job.id)) {
      throw new SluiceError(
        'not_retryable',
        'This job found a fault in the upload itself, which only its sender can mend.',
      );
    }
    await requeue(tx.sql, job.id);
    tx.record({ actor, type: 'job.retried', object: job.id, data: { kind: job.kind } });
    return showJob(await getJob(tx.sql, caller, job.id), origin);
  }),
];
