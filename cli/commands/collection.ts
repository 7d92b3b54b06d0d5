import type { Command } from 'commander';
import { ARTIFACT_HELP, findArtifacts, titleOf } from '../artifact-name.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { artifactListing } from './search.js';

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listCollections({}, { signal: context.signal }), {
    header: ['COLLECTION', 'ARTIFACTS', 'OWNER', 'DESCRIPTION'],
    cells: (item) => [item.name, String(item.count), item.owner ?? '-', item.description],
    whenEmpty: 'There are no collections.',
  });
}

async function create(
  context: Context,
  name: string,
  texts: string[],
  { description }: { description?: string },
): Promise<Outcome> {
  const { signal } = context;
  const client = await context.connect();
  const artifactIds = (await findArtifacts(client, texts, signal)).map(({ id }) => id);
  const value = await client.api.createCollection({ body: { name, description, artifactIds } }, { signal });
  return { value, lines: [`Created the collection ${name} with ${counted(value.count, 'artifact')}`] };
}

async function show(context: Context, name: string): Promise<Listing> {
  const client = await context.connect();
  return artifactListing(client.all.listCollectionArtifacts({ name }, { signal: context.signal }), `${name} is empty.`);
}

async function describe(context: Context, name: string, description: string): Promise<Outcome> {
  const { api } = await context.connect();
  const value = await api.updateCollection({ name, body: { description } }, { signal: context.signal });
  return { value, lines: [`Described the collection ${name}`] };
}

function edit(operation: 'addToCollection' | 'removeFromCollection', done: string) {
  return async (context: Context, name: string, texts: string[]): Promise<Outcome> => {
    const { signal } = context;
    const client = await context.connect();
    const items = await findArtifacts(client, texts, signal);
    for (const { id } of items) await client.api[operation]({ name, id }, { signal });
    return { value: { name, items }, lines: items.map((item) => `${done} ${titleOf(item)}`) };
  };
}

async function remove(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the collection ${name}`);
  await api.deleteCollection({ name }, { signal: context.signal });
  return { value: { name, deleted: true }, lines: [`Deleted the collection ${name}. Its artifacts stay.`] };
}

export function addCollectionCommands(program: Command): void {
  const collection = program
    .command('collection')
    .description('manage named sets of artifacts from any repositories')
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText(
      'after',
      examples(
        'sluice collection create spring releases:web/shop@1.4.0 docs/manual.pdf',
        'sluice collection show spring',
      ),
    );
  collection.command('list').alias('ls').description('list collections').action(action(list));
  collection
    .command('create <name> [artifact...]')
    .description('create a collection')
    .option('--description <text>', 'what it is for')
    .action(action(create));
  collection.command('show <name>').description('list its artifacts').action(action(show));
  collection.command('describe <name> <text>').description('change its description').action(action(describe));
  collection
    .command('add <name> <artifact...>')
    .description('add artifacts')
    .action(action(edit('addToCollection', 'Added')));
  collection
    .command('remove <name> <artifact...>')
    .description('take artifacts out')
    .action(action(edit('removeFromCollection', 'Took out')));
  collection.command('delete <name>').description('delete a collection, and keep its artifacts').action(action(remove));
}
