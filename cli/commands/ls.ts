import { type Command, Option } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { AssetArtifact, Folder, Package } from '../../shared/api/catalog.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { type Location, parseLocation, parsePackageSpec, parseRepository, prefixOf } from '../arguments.js';
import { findArtifact, isPathName, parseArtifactName, statusOf } from '../artifact-name.js';
import { CliError, usageError } from '../exit.js';
import { refuseQuarantined } from '../files/save.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';
import { listRepositories } from './repo.js';
import { listDeleted, listDeletions } from './tree.js';

interface LsFlags {
  recursive?: boolean;
  packages?: boolean;
  versions?: string;
  revisions?: boolean;
  deleted?: boolean;
  deletions?: boolean;
}

type FolderItem = AssetArtifact | Folder | (Package & { kind: 'package' });

/** A folder's contents, and at the top of a repository also its packages. A file's path lists that file. */
async function* entriesAt(
  client: SluiceClient,
  place: Location,
  recursive: boolean,
  signal: AbortSignal,
): AsyncGenerator<FolderItem> {
  const { repository, path, isFolder } = place;
  const delimiter = recursive ? '' : '/';
  let found = false;
  if (!isFolder) {
    // A path sorts before all the others that begin with it.
    const { items } = await client.api.listAssets({ repository, prefix: path, limit: 1 }, { signal });
    found = items[0]?.path === path;
    if (found) yield* items;
  }
  for await (const item of client.all.listAssets({ repository, prefix: prefixOf(place), delimiter }, { signal })) {
    found = true;
    yield item;
  }
  if (path !== '' && !found) throw new CliError('not_found', `There is no file or folder ${repository}/${path}.`);
  if (path !== '' || recursive) return;
  for await (const item of client.all.listPackages({ repository }, { signal })) yield { kind: 'package', ...item };
}

function entryCells(entry: FolderItem): string[] {
  if (entry.kind === 'asset') return ['file', formatBytes(entry.size), formatTime(entry.createdAt), entry.path];
  if (entry.kind !== 'package') return [entry.kind, '-', '-', entry.path];
  return ['package', '-', '-', formatIdentity({ ...entry, version: entry.latest ?? undefined })];
}

async function* atLeastOne<Item>(items: AsyncIterable<Item>, otherwise: string): AsyncGenerator<Item> {
  let found = false;
  for await (const item of items) {
    found = true;
    yield item;
  }
  if (!found) throw new CliError('not_found', otherwise);
}

async function listEntries(context: Context, text: string, flags: LsFlags): Promise<Listing> {
  if (flags.packages ?? flags.revisions ?? flags.versions !== undefined)
    throw usageError('--packages, --versions and --revisions go with a repository or a path.');
  const name = parseArtifactName(text, { chosen: true });
  const client = await context.connect();
  const artifact = await findArtifact(client, name, context.signal, { chosen: true });
  if (!('id' in name)) refuseQuarantined(artifact);
  return listing(client.listEntries(artifact.repository, artifact.id, context.patiently), {
    header: ['KIND', 'MODE', 'SIZE', 'PATH'],
    cells: ({ type, mode, size, path }) => [type, mode ?? '-', type === 'file' ? formatBytes(size) : '-', path],
  });
}

async function ls(context: Context, where: string | undefined, flags: LsFlags): Promise<Listing> {
  if (where === undefined) {
    if (
      !(flags.recursive ?? flags.packages ?? flags.revisions ?? flags.deleted ?? flags.deletions) &&
      flags.versions === undefined
    )
      return listRepositories(context);
    throw usageError('Name a repository to list, as in: sluice ls releases');
  }
  if (flags.deleted) return listDeleted(context, where);
  if (flags.deletions) return listDeletions(context, where);
  if (!isPathName(where)) return listEntries(context, where, flags);
  const { signal } = context;
  const place = parseLocation(where);
  const client = await context.connect();

  if (flags.versions !== undefined) {
    const { group, name, version, range } = parsePackageSpec(flags.versions);
    if (version ?? range) throw usageError('--versions takes [GROUP/]NAME, with no version.');
    const versions = client.all.listVersions({ repository: parseRepository(where), group, name }, { signal });
    return listing(atLeastOne(versions, `There is no package ${flags.versions} in ${place.repository}.`), {
      header: ['VERSION', 'SIZE', 'PUBLISHED', 'ID', 'STATUS', 'SERVED BY', 'REASON'],
      cells: (item) => [
        item.version,
        formatBytes(item.size),
        formatTime(item.createdAt),
        item.id,
        statusOf(item),
        item.servedBy.join(',') || '-',
        item.statusReason ?? '-',
      ],
    });
  }
  if (flags.packages) {
    return listing(client.all.listPackages({ repository: parseRepository(where) }, { signal }), {
      header: ['PACKAGE', 'LATEST'],
      cells: (item) => [formatIdentity(item), item.latest ?? '(none that is stable and served)'],
      whenEmpty: `There are no packages in ${place.repository}.`,
    });
  }
  if (flags.revisions) {
    if (place.isFolder) throw usageError('--revisions takes the path of a file.');
    const revisions = client.all.listRevisions({ repository: place.repository, path: place.path }, { signal });
    return listing(atLeastOne(revisions, `There is no file ${where}.`), {
      header: ['REVISION', 'SIZE', 'PUBLISHED', 'SHA-256', 'STATUS', 'REASON'],
      cells: (item) => [
        String(item.revision),
        formatBytes(item.size),
        formatTime(item.createdAt),
        item.sha256,
        statusOf(item),
        item.statusReason ?? '-',
      ],
    });
  }
  return listing(entriesAt(client, place, flags.recursive ?? false, signal), {
    header: ['KIND', 'SIZE', 'PUBLISHED', 'NAME'],
    cells: entryCells,
    whenEmpty: flags.recursive ? `There are no files in ${place.repository}.` : `${place.repository} is empty.`,
  });
}

const OF_LIVE_ARTIFACTS = ['recursive', 'packages', 'versions', 'revisions'];

export function addLsCommand(program: Command): void {
  program
    .command('ls')
    .description('list repositories, files, packages, versions or the files in a package')
    .argument(
      '[repo/path]',
      'a repository, a folder, a file, or REPO:PACKAGE[@VERSION] (default: list the repositories)',
    )
    .option('-r, --recursive', 'list the files at every depth')
    .addOption(new Option('--packages', "list a repository's packages").conflicts(['recursive', 'versions']))
    .addOption(new Option('--versions <package>', 'list the versions of [GROUP/]NAME').conflicts('recursive'))
    .addOption(new Option('--revisions', "list a file's revisions").conflicts(['recursive', 'packages', 'versions']))
    .addOption(new Option('--deleted', 'list each artifact that can be undeleted').conflicts(OF_LIVE_ARTIFACTS))
    .addOption(
      new Option('--deletions', 'list each deletion that can be undone, a folder as one').conflicts([
        ...OF_LIVE_ARTIFACTS,
        'deleted',
      ]),
    )
    .addHelpText(
      'after',
      examples(
        'sluice ls',
        'sluice ls releases/tools',
        'sluice ls releases --versions web/shop',
        'sluice ls releases:web/shop@1.4.0',
      ),
    )
    .action(action(ls));
}
