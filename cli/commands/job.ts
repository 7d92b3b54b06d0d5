import { type Command, Option } from 'commander';
import { JobState } from '../../shared/api/jobs.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

async function list(context: Context, { state }: { state?: JobState }): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listJobs({ state }, { signal: context.signal }), {
    header: ['ID', 'KIND', 'STATE', 'ATTEMPTS', 'CREATED', 'ERROR'],
    cells: (job) => [
      job.id,
      job.kind,
      job.state,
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
    .description('list and retry background jobs')
    .addHelpText('after', examples('sluice job list --state failed', 'sluice job retry ID'));
  job
    .command('list')
    .alias('ls')
    .description('list jobs, newest first')
    .addOption(new Option('--state <state>', 'only the jobs in this state').choices(JobState.options))
    .action(action(list));
  job.command('retry <id>').description('queue a failed job again, with fresh attempts').action(action(retry));
}
