import type { Command } from 'commander';
import type { MetadataSchema, Properties } from '../../shared/api/properties.js';
import { MAX_BULK_ARTIFACTS } from '../../shared/limits.js';
import { parseRepository } from '../arguments.js';
import { ARTIFACT_HELP, at, findArtifacts, nameOf, openArtifact } from '../artifact-name.js';
import { CliError, usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { collect, type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted, formatTime } from '../terminal/text.js';
import { readJsonObject, readProperties, repeated } from '../typed-input.js';
import { type FilterFlags, hasFilter, queryOf, withFilters } from './search.js';

type Metadata = Properties['metadata'];

function jsonLines(value: unknown): string[] {
  return JSON.stringify(value, null, 2).split('\n');
}

function relabel(change: 'add' | 'remove') {
  return async (
    context: Context,
    label: string,
    names: string[],
    flags: FilterFlags & { search?: string },
  ): Promise<Outcome> => {
    const { signal } = context;
    const query = queryOf(flags.search, flags);
    if (hasFilter(query) === names.length > 0) throw usageError('Either name artifacts, or give a search.');
    const client = await context.connect();
    const artifacts = await (names.length > 0
      ? findArtifacts(client, names, signal)
      : collect(client.all.search(query, { signal })));
    if (artifacts.length === 0) throw new CliError('not_found', 'Nothing matched.');
    if (names.length === 0)
      await context.confirm(`Change the label ${label} on ${counted(artifacts.length, 'artifact')}`);

    let changed = 0;
    for (const repository of new Set(artifacts.map((artifact) => artifact.repository))) {
      const ids = artifacts.filter((artifact) => artifact.repository === repository).map(({ id }) => id);
      for (let start = 0; start < ids.length; start += MAX_BULK_ARTIFACTS) {
        const body = { artifactIds: ids.slice(start, start + MAX_BULK_ARTIFACTS), [change]: [label] };
        changed += (await client.api.changeLabels({ repository, body }, { signal })).changed;
      }
    }
    const matched = artifacts.length;
    return { value: { matched, changed }, lines: [`Changed ${changed} of ${counted(matched, 'artifact')}`] };
  };
}

async function getMetadata(context: Context, text: string, key: string | undefined): Promise<Outcome> {
  const { client, artifact, options } = await openArtifact(context, text, { chosen: true });
  const { metadata } = await client.api.getProperties(at(artifact), options);
  if (key === undefined) return { value: metadata, lines: jsonLines(metadata) };
  if (!Object.hasOwn(metadata, key)) throw new CliError('not_found', `${nameOf(artifact)} has no metadata ${key}.`);
  const value = metadata[key];
  return { value, lines: typeof value === 'string' ? value.split('\n') : jsonLines(value) };
}

/** The API replaces all metadata at once, so `ifMatch` keeps this from undoing someone else's change. */
async function editMetadata(context: Context, text: string, edit: (held: Metadata) => Metadata): Promise<Outcome> {
  const { client, artifact, options } = await openArtifact(context, text);
  const { metadata, version } = await client.api.getProperties(at(artifact), options);
  const body = { metadata: edit(metadata) };
  const edited = await client.api.updateProperties({ ...at(artifact), body }, { ...options, ifMatch: version });
  return { value: edited, lines: jsonLines(edited.metadata) };
}

async function setMetadata(
  context: Context,
  text: string,
  meta: string[],
  flags: { metadataFile?: string },
): Promise<Outcome> {
  const { metadata } = await readProperties({ ...flags, meta });
  if (!metadata) throw usageError('Give KEY=TEXT, KEY:=JSON or --metadata-file.');
  return editMetadata(context, text, (held) => ({ ...held, ...metadata }));
}

function unsetMetadata(context: Context, text: string, keys: string[]): Promise<Outcome> {
  return editMetadata(context, text, (held) =>
    Object.fromEntries(Object.entries(held).filter(([key]) => !keys.includes(key))),
  );
}

async function history(context: Context, text: string): Promise<Listing> {
  const { client, artifact, options } = await openArtifact(context, text, { chosen: true });
  return listing(client.all.listPropertyHistory(at(artifact), options), {
    header: ['VERSION', 'TIME', 'BY', 'LABELS', 'METADATA'],
    cells: (item) => [
      String(item.version),
      formatTime(item.time),
      item.actor,
      item.labels.join(',') || '-',
      JSON.stringify(item.metadata),
    ],
  });
}

function shownSchema(context: Context, value: MetadataSchema): Outcome {
  if (value.indexed.length > 0) context.status.note(`Searched as text: ${value.indexed.join(', ')}`);
  return { value, lines: jsonLines(value.schema) };
}

async function getSchema(context: Context, where: string): Promise<Outcome> {
  const { api } = await context.connect();
  const found = await api.getSchema({ repository: parseRepository(where) }, { signal: context.signal });
  if (found.schema === null) throw new CliError('not_found', `${where} has no metadata schema.`);
  return shownSchema(context, found);
}

async function setSchema(
  context: Context,
  where: string,
  file: string,
  flags: { index?: string[] | false },
): Promise<Outcome> {
  const [repository, schema] = [parseRepository(where), { ...(await readJsonObject(file)) }];
  const { signal } = context;
  const { api } = await context.connect();
  const { indexed, version } = await api.getSchema({ repository }, { signal });
  const body = { schema, indexed: flags.index === false ? [] : (flags.index ?? indexed) };
  return shownSchema(context, await api.setSchema({ repository, body }, { signal, ifMatch: version }));
}

async function removeSchema(context: Context, where: string): Promise<Outcome> {
  const repository = parseRepository(where);
  const { api } = await context.connect();
  await context.confirm(`Remove the metadata schema of ${repository}`);
  await api.deleteSchema({ repository }, { signal: context.signal });
  return { value: { repository, deleted: true }, lines: [`Removed the metadata schema of ${repository}`] };
}

export function addPropertyCommands(program: Command): void {
  const label = program
    .command('label')
    .description('add and remove labels')
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText(
      'after',
      examples(
        'sluice label add tested releases:web/shop@1.4.0',
        'sluice label remove nightly --search shop --repo releases',
      ),
    );
  for (const change of ['add', 'remove'] as const) {
    withFilters(label.command(`${change} <label> [artifact...]`))
      .description(`${change} a label, on the named artifacts or on all that a search finds`)
      .option('--search <words>', 'words that must all occur')
      .action(action(relabel(change)));
  }

  const meta = program
    .command('meta')
    .description('show and edit metadata')
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText(
      'after',
      examples('sluice meta set releases/app.zip commit=4f2a91c build:=812', 'sluice meta get releases/app.zip commit'),
    );
  meta.command('get <artifact> [key]').description('print all metadata, or one value').action(action(getMetadata));
  meta
    .command('set <artifact> [assignment...]')
    .description('set keys by KEY=TEXT or KEY:=JSON, and keep the others')
    .option('--metadata-file <file>', 'a JSON object of keys to set')
    .action(action(setMetadata));
  meta.command('unset <artifact> <key...>').description('remove keys').action(action(unsetMetadata));
  meta
    .command('history <artifact>')
    .description('list each version of the labels and metadata')
    .action(action(history));

  const schema = program
    .command('schema')
    .description("manage a repository's metadata schema")
    .addHelpText(
      'after',
      examples('sluice schema set releases schema.json --index commit', 'sluice schema get releases'),
    );
  schema.command('get <repo>').description('print the schema').action(action(getSchema));
  schema
    .command('set <repo> <file>')
    .description('set the JSON Schema that new and edited metadata must meet')
    .option('--index <field>', 'a field to search as text; may be repeated (default: as before)', repeated)
    .option('--no-index', 'search no field as text')
    .action(action(setSchema));
  schema.command('delete <repo>').alias('rm').description('remove the schema').action(action(removeSchema));
}
