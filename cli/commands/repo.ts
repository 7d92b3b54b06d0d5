import type { Command } from 'commander';
import type { Repository } from '../../shared/api/repositories.js';
import { formatBytes } from '../../shared/sizes.js';
import { parseQuota } from '../arguments.js';
import { usageError } from '../exit.js';
import { formatDeclaredStage } from '../gates.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatQuota, formatTime, table } from '../terminal/text.js';
import { listGrants } from './grant.js';

interface RepositoryFlags {
  quota?: string;
  allowVersionReplace?: boolean;
  readOnly?: boolean;
}

function withSettings(command: Command): Command {
  return command
    .option('--quota <size>', 'the most that it may hold, such as 500GiB, or none')
    .option('--allow-version-replace', 'let other bytes replace a published package version')
    .option('--no-allow-version-replace', 'keep published versions as they are, as a new repository does')
    .option('--read-only', 'refuse every change to its artifacts')
    .option('--no-read-only', 'take changes again');
}

function settingsOf({ quota, allowVersionReplace, readOnly }: RepositoryFlags): {
  quotaBytes: string | null | undefined;
  allowVersionReplace: boolean | undefined;
  readOnly: boolean | undefined;
} {
  return {
    quotaBytes: quota === undefined ? undefined : parseQuota(quota),
    allowVersionReplace,
    readOnly,
  };
}

function shown(repository: Repository): Outcome {
  const rows = [
    ['Repository', repository.name],
    ['Used', formatBytes(repository.usedBytes)],
    ['Reserved', formatBytes(repository.reservedBytes)],
    ['Quota', formatQuota(repository.quotaBytes)],
    ['Versions', repository.allowVersionReplace ? 'may be replaced' : 'are never replaced'],
    ['Read-only', repository.readOnly ? 'yes' : 'no'],
    ['Retention', repository.retention ? 'on' : 'off'],
    ['Stages', repository.stages?.map(formatDeclaredStage).join(' ') ?? 'any'],
    ['Scratch', repository.scratch ? 'yes' : 'no'],
    ['Created', formatTime(repository.createdAt)],
  ];
  return { value: repository, lines: table(rows) };
}

export async function listRepositories(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listRepositories({}, { signal: context.signal }), {
    header: ['REPOSITORY', 'USED', 'QUOTA'],
    cells: (item) => [item.name, formatBytes(item.usedBytes), formatQuota(item.quotaBytes)],
    whenEmpty: 'There is no repository in which this key holds a right.',
  });
}

async function create(
  context: Context,
  name: string,
  flags: RepositoryFlags & { scratch?: boolean },
): Promise<Outcome> {
  const body = { name, scratch: flags.scratch, ...settingsOf(flags) };
  const { api } = await context.connect();
  const repository = await api.createRepository({ body }, { signal: context.signal });
  return { value: repository, lines: [`Created the repository ${repository.name}`] };
}

async function show(context: Context, repository: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getRepository({ repository }, { signal: context.signal }));
}

async function update(context: Context, repository: string, flags: RepositoryFlags): Promise<Outcome> {
  const body = settingsOf(flags);
  if (Object.values(body).every((value) => value === undefined)) throw usageError('Give a setting to change.');
  const { api } = await context.connect();
  return shown(await api.updateRepository({ repository, body }, { signal: context.signal }));
}

async function remove(context: Context, repository: string, { purge }: { purge?: boolean }): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the repository ${repository}${purge ? ' and all that it holds, for good' : ''}`);
  await api.deleteRepository({ repository, purge }, { signal: context.signal });
  return { value: { name: repository, deleted: true }, lines: [`Deleted the repository ${repository}`] };
}

export function addRepoCommands(program: Command): void {
  const repo = program
    .command('repo')
    .description('manage repositories')
    .addHelpText(
      'after',
      examples(
        'sluice repo create nightly --quota 500GiB',
        'sluice repo update nightly --quota none',
        'sluice repo create trial --scratch',
        'sluice repo delete trial --purge',
      ),
    );
  repo.command('list').alias('ls').description('list repositories').action(action(listRepositories));
  withSettings(repo.command('create <name>'))
    .description('create a repository')
    .option('--scratch', 'let an admin purge it with all that it holds; cannot be changed later')
    .action(action(create));
  repo.command('show <name>').description('show a repository and its use of space').action(action(show));
  withSettings(repo.command('update <name>')).description("change a repository's settings").action(action(update));
  repo.command('grants <name>').description('list who holds what in a repository').action(action(listGrants));
  repo
    .command('delete <name>')
    .alias('rm')
    .description('delete an empty repository')
    .option('--purge', 'of a scratch repository: also destroy its artifacts, at once and for good')
    .action(action(remove));
}
