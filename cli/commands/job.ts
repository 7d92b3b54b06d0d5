import { type Command, Option } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import { type Job, JobState } from '../../shared/api/jobs.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

const LABELS: Record<string, string> = {
  move: 'Moving',
  delete: 'Deleting',
  undelete: 'Undeleting',
  'undelete-folder': 'Undeleting',
};

function progressOf({ progress }: Job): string {
  return progress ? `${progress.done} of ${progress.total}` : '-';
}

/** Waits until the job has succeeded, and shows its progress on a terminal. */
export async function followJob(context: Context, client: SluiceClient, job: Job | string): Promise<Job> {
  await context.status.enableBar();
  return client.waitForJob(job, {
    ...context.patiently,
    onProgress({ kind, progress }) {
      if (progress) context.status.updateCount(LABELS[kind] ?? 'Working', progress);
    },
  });
}

function describe(job: Job): Outcome {
  const facts = {
    Job: job.id,
    Kind: job.kind,
    Task: job.description,
    State: job.state,
    Progress: job.progress && `${progressOf(job)} artifacts`,
    Created: formatTime(job.createdAt),
    Finished: job.finishedAt && formatTime(job.finishedAt),
    Error: job.error?.message,
  };
  const lines = Object.entries(facts).flatMap(([name, value]) => (value ? `${name.padEnd(10)}${value}` : []));
  return { value: job, lines };
}

async function show(context: Context, id: string, { wait }: { wait?: boolean }): Promise<Outcome> {
  const client = await context.connect();
  return describe(
    await (wait ? followJob(context, client, id) : client.api.getJob({ id }, { signal: context.signal })),
  );
}

async function cancel(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  const job = await api.cancelJob({ id }, { signal: context.signal });
  return { value: job, lines: [`Cancelled the job ${job.id} after ${progressOf(job)} artifacts`] };
}

async function list(context: Context, { state }: { state?: JobState }): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listJobs({ state }, { signal: context.signal }), {
    header: ['ID', 'KIND', 'STATE', 'PROGRESS', 'ATTEMPTS', 'CREATED', 'ERROR'],
    cells: (job) => [
      job.id,
      job.kind,
      job.state,
      progressOf(job),
      String(job.attempts),
      formatTime(job.createdAt),
      job.error?.message ?? '-',
    ],
    whenEmpty: state ? `No job is in the state ${state}.` : 'There are no jobs.',
  });
}

async function retry(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  const job = await api.retryJob({ id }, { signal: context.signal });
  return { value: job, lines: [`Queued the job ${job.id} again`] };
}

export function addJobCommands(program: Command): void {
  const job = program
    .command('job')
    .description('show, cancel and retry background jobs')
    .addHelpText(
      'after',
      examples('sluice job list --state failed', 'sluice job show ID --wait', 'sluice job retry ID'),
    );
  job
    .command('list')
    .alias('ls')
    .description('list jobs, newest first')
    .addOption(new Option('--state <state>', 'only the jobs in this state').choices(JobState.options))
    .action(action(list));
  job
    .command('show <id>')
    .description('show a job and how far it has come')
    .option('--wait', 'wait until it has ended, and fail unless it has succeeded')
    .action(action(show));
  job
    .command('cancel <id>')
    .description('stop a move, a deletion, an undelete or a change of labels; what is done stays done')
    .action(action(cancel));
  job.command('retry <id>').description('run a failed job again').action(action(retry));
}
