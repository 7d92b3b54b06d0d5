import { type Command, Option } from 'commander';
import { type Artifact, Status } from '../../shared/api/catalog.js';
import type { SearchCounts, SearchQuery } from '../../shared/api/search.js';
import { codeOf } from '../../shared/errors.js';
import { MAX_PAGE_SIZE } from '../../shared/limits.js';
import { formatBytes } from '../../shared/sizes.js';
import { countUpTo } from '../arguments.js';
import { statusOf, titleOf } from '../artifact-name.js';
import { checkListRight } from '../blind-spots.js';
import { CliError, EXIT, usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome, type Result } from '../terminal/print.js';
import { formatTime, table } from '../terminal/text.js';
import { repeated } from '../typed-input.js';

export interface FilterFlags extends Omit<SearchQuery, 'q' | 'metadata' | 'repository'> {
  meta?: string[];
  repo?: string[];
  saved?: string | undefined;
}

interface SearchFlags extends FilterFlags {
  counts?: boolean;
  limit?: number;
  save?: string;
}

export function withFilters(command: Command): Command {
  return command
    .option('--label <label>', 'only with this label; may be repeated', repeated)
    .option('--meta <key=value>', 'only with this metadata; may be repeated', repeated)
    .option('--claim <key=value>', 'only if first published with this OIDC claim; may be repeated', repeated)
    .option('--flagged', 'only if another copy of it was quarantined')
    .option('--repo <repo>', 'only in this repository; may be repeated', repeated)
    .addOption(new Option('--kind <kind>', 'only files or only packages').choices(['asset', 'package']))
    .addOption(new Option('--status <status>', 'only with this status').choices(Status.options))
    .option('--stage <stage>', 'only in this stage')
    .option('--sha256 <hex>', 'only with these bytes')
    .option('--revisions', "also files' earlier revisions")
    .option('--no-revisions', "only files' current revisions")
    .option('--saved <name>', 'start from a saved search');
}

export function queryOf(words: string | undefined, flags: FilterFlags): SearchQuery & Pick<FilterFlags, 'saved'> {
  const { label, meta, claim, flagged, repo, kind, status, stage, sha256, revisions, saved } = flags;
  const q = words?.trim() ? words : undefined;
  return { q, label, metadata: meta, claim, flagged, repository: repo, kind, status, stage, sha256, revisions, saved };
}

export function hasFilter({ revisions, ...filters }: SearchQuery): boolean {
  return Object.values<unknown>(filters).some((value) => value !== undefined);
}

export function artifactListing(artifacts: AsyncIterable<Artifact>, whenEmpty = ''): Listing {
  return listing(artifacts, {
    header: ['PUBLISHED', 'SIZE', 'STATUS', 'ARTIFACT'],
    cells: (item) => [formatTime(item.createdAt), formatBytes(item.size), statusOf(item), titleOf(item)],
    whenEmpty,
  });
}

async function* firstMatches(matches: AsyncIterable<Artifact>, limit: number): AsyncGenerator<Artifact> {
  let count = 0;
  for await (const match of matches) {
    yield match;
    if (++count === limit) return;
  }
  if (count === 0) throw new CliError('not_found', 'Nothing matched.');
}

function shownCounts(counts: SearchCounts): Outcome {
  const { total, capped, ...tallies } = counts;
  const rows = Object.entries(tallies).flatMap(([facet, tally]) =>
    tally.map(({ value, count }, index) => [index === 0 ? facet : '', String(count), value]),
  );
  const lines = table([['total', `${total}${capped ? '+' : ''}`], ...rows]);
  return { value: counts, lines, exitCode: total === 0 ? EXIT.notFound : EXIT.done };
}

async function search(context: Context, words: string[], flags: SearchFlags): Promise<Result> {
  const query = queryOf(words.join(' '), flags);
  const { signal } = context;
  const client = await context.connect();
  if (flags.save !== undefined) {
    if (!hasFilter(query)) throw usageError('Give words or a filter to save.');
    const value = await client.api.saveSearch({ name: flags.save, body: { query } }, { signal });
    return { value, lines: [`Saved. Run it with: sluice search --saved ${value.name}`] };
  }
  // With no credential there is no caller to ask about, and the search says so itself if nothing is public.
  await checkListRight(context, client, query.repository ?? []).catch((error: unknown) => {
    if (codeOf(error) !== 'unauthorized') throw error;
  });
  if (flags.counts) {
    const { counts } = await client.api.search({ ...query, limit: 1 }, { signal });
    if (!counts) throw new Error('The server sent no counts.');
    return shownCounts(counts);
  }
  const { limit = Infinity } = flags;
  const matches = client.all.search({ ...query, limit: Math.min(limit, MAX_PAGE_SIZE) }, { signal });
  return artifactListing(firstMatches(matches, limit));
}

async function listSaved(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listSavedSearches({}, { signal: context.signal }), {
    header: ['NAME', 'QUERY'],
    cells: ({ name, query }) => [name, JSON.stringify(query)],
    whenEmpty: 'You have no saved searches. "sluice search --save NAME" adds one.',
  });
}

async function forget(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the saved search ${name}`);
  await api.deleteSavedSearch({ name }, { signal: context.signal });
  return { value: { name, deleted: true }, lines: [`Deleted the saved search ${name}`] };
}

export function addSearchCommands(program: Command): void {
  withFilters(program.command('search [word...]'))
    .description('find artifacts by name, description, labels and metadata, newest first')
    .option('--limit <count>', 'stop after so many', countUpTo('--limit', Number.MAX_SAFE_INTEGER))
    .option('--counts', 'count the matches by repository, kind, status and label')
    .addOption(
      new Option('--save <name>', 'save this search in place of running it').conflicts(['saved', 'counts', 'limit']),
    )
    .addHelpText(
      'after',
      examples(
        'sluice search shop --status approved',
        'sluice search --meta commit=4f2a91c',
        'sluice search --label nightly --save nightlies',
      ),
    )
    .action(action(search));
  const saved = program
    .command('searches')
    .description('manage your saved searches')
    .addHelpText('after', examples('sluice searches list', 'sluice searches delete nightlies'));
  saved.command('list').alias('ls').description('list them').action(action(listSaved));
  saved.command('delete <name>').alias('rm').description('delete one').action(action(forget));
}
