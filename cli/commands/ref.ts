import type { Command } from 'commander';
import { parseRepository } from '../arguments.js';
import { ARTIFACT_HELP, at, findArtifact, parseArtifactName, titleOf, openArtifact } from '../artifact-name.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

async function add(context: Context, text: string, key: string, { note }: { note?: string }): Promise<Outcome> {
  const { client, artifact, options } = await openArtifact(context, text);
  const value = await client.api.addReference({ ...at(artifact), key, body: { note } }, options);
  return { value, lines: [`${key} protects ${titleOf(artifact)} from deletion`] };
}

async function remove(context: Context, text: string, key: string): Promise<Outcome> {
  const { client, artifact, options } = await openArtifact(context, text);
  await context.confirm(`Remove the reference ${key} from ${titleOf(artifact)}`);
  await client.api.removeReference({ ...at(artifact), key }, options);
  return { value: { key, artifactId: artifact.id, removed: true }, lines: [`Removed the reference ${key}`] };
}

async function list(context: Context, text: string, { prefix }: { prefix?: string }): Promise<Listing> {
  const isRepository = /^[^/:]+\/?$/.test(text);
  if (!isRepository && prefix !== undefined) throw usageError('--prefix goes with a repository, not an artifact.');
  const { signal } = context;
  const client = await context.connect();
  const references = isRepository
    ? client.all.listRepositoryReferences({ repository: parseRepository(text), prefix }, { signal })
    : client.all.listReferences(at(await findArtifact(client, parseArtifactName(text), signal)), { signal });
  return listing(references, {
    header: ['KEY', 'ARTIFACT', 'CREATED', 'BY', 'NOTE'],
    cells: (item) => [item.key, item.artifactId, formatTime(item.createdAt), item.createdBy, item.note ?? '-'],
    whenEmpty: `${text} has no references.`,
  });
}

export function addRefCommands(program: Command): void {
  const ref = program
    .command('ref')
    .description('protect artifacts that an outside system uses from deletion')
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText(
      'after',
      examples('sluice ref add releases:web/shop@1.4.0 deploy/eu-1', 'sluice ref list releases --prefix deploy/'),
    );
  ref
    .command('add <artifact> <key>')
    .description('add a reference')
    .option('--note <text>', 'what it is for')
    .action(action(add));
  ref.command('remove <artifact> <key>').alias('rm').description('remove a reference').action(action(remove));
  ref
    .command('list <repo-or-artifact>')
    .alias('ls')
    .description('list references')
    .option('--prefix <text>', 'only the keys that begin so')
    .action(action(list));
}
