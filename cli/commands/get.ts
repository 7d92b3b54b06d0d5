import { mkdir } from 'node:fs/promises';
import { type Command, Option } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { TransferOptions } from '../../sdk/options.js';
import type { Artifact, AssetArtifact } from '../../shared/api/catalog.js';
import { formatBytes } from '../../shared/sizes.js';
import { countUpTo, type Location, parseLocation, prefixOf, STANDARD_STREAM } from '../arguments.js';
import { findArtifact, isPathName, parseArtifactName } from '../artifact-name.js';
import { CliError, usageError } from '../exit.js';
import { batchOutcome, runBatch } from '../files/batch.js';
import { checkLocalName } from '../files/local-names.js';
import { refuseQuarantined, save, type SaveFlags, withSaveFlags } from '../files/save.js';
import { TargetFolder } from '../files/target-folder.js';
import { attemptsOption, examples, jobsOption } from '../help.js';
import { action, type Context } from '../run.js';
import type { Result } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { artifactOfToken, notThisToken } from '../tokens/scope.js';

interface GetFlags extends SaveFlags {
  recursive?: boolean;
  revision?: number;
  jobs: number;
}

async function getFile(
  context: Context,
  client: SluiceClient,
  source: Location,
  out: string | undefined,
  flags: GetFlags,
): Promise<Result> {
  const { repository, path, isFolder } = source;
  if (isFolder) throw usageError(`${repository}/${prefixOf(source)} is a folder. Add -r to download what is in it.`);
  const asset = await client.api.getAsset({ repository, path, revision: flags.revision }, context.patiently);
  refuseQuarantined(asset);
  return save(context, client, asset, { out, ...flags });
}

async function getFolder(
  context: Context,
  client: SluiceClient,
  source: Location,
  out: string | undefined,
  flags: GetFlags,
): Promise<Result> {
  if (out === STANDARD_STREAM || out === '') throw usageError('With -r, give a folder to download into.');
  if ((flags.base ?? flags.entry) !== undefined)
    throw usageError('--base and --entry go with one file, and not with -r.');
  const { repository } = source;
  const prefix = prefixOf(source);
  const root = out ?? checkLocalName(source.path.split('/').findLast(Boolean) ?? repository);

  const assets: AssetArtifact[] = [];
  for await (const item of client.all.listAssets({ repository, prefix }, context.patiently)) {
    if (item.kind === 'asset') assets.push(item);
  }
  if (assets.length === 0) throw new CliError('not_found', `There are no files in ${repository}/${prefix}.`);

  await mkdir(root, { recursive: true });
  const folder = new TargetFolder(root);
  const tasks = assets.map((asset) => ({
    path: asset.path,
    size: Number(asset.size),
    run: (options: TransferOptions) =>
      folder.place(asset.path.slice(prefix.length), async (file) => {
        refuseQuarantined(asset);
        const saved = await client.downloadFile(repository, asset, file, {
          ...options,
          force: flags.force,
          base: flags.delta !== false && file,
        });
        return {
          ...asset,
          file,
          downloaded: saved.downloaded,
          resumedFrom: String(saved.resumedFrom),
          reusedBytes: String(saved.reusedBytes),
        };
      }),
  }));
  const batch = await runBatch(context, tasks, { jobs: flags.jobs, phase: 'receiving' });
  const saved = batch.items.filter((item) => item.downloaded);
  const size = formatBytes(saved.reduce((sum, item) => sum + Number(item.size), 0));
  const summary = `Saved ${counted(saved.length, 'file')} (${size}) in ${root}`;
  return batchOutcome(batch, summary, batch.items.length - saved.length);
}

/** A lone word is the place to save to only if it cannot be read as REPO/PATH. */
function getByToken(
  context: Context,
  client: SluiceClient,
  artifact: Artifact,
  words: string[],
  flags: GetFlags,
): Promise<Result> {
  if (flags.recursive) throw notThisToken(artifact, 'Leave out -r.');
  const [first = ''] = words;
  const isNamed = words.length === 2 || /^\w[\w.-]*\/.*[^/]$/s.test(first);
  if (isNamed) {
    const { repository, path } = parseLocation(first);
    if (artifact.kind !== 'asset' || artifact.repository !== repository || artifact.path !== path) {
      throw notThisToken(
        artifact,
        words.length === 1 ? 'To save it under that name, begin the name with "./".' : undefined,
      );
    }
  }
  if (flags.revision !== undefined && (artifact.kind !== 'asset' || artifact.revision !== flags.revision)) {
    throw notThisToken(artifact, 'Leave out --revision.');
  }
  return save(context, client, artifact, { out: words[isNamed ? 1 : 0], ...flags });
}

async function getNamed(
  context: Context,
  client: SluiceClient,
  source: string,
  out: string | undefined,
  flags: GetFlags,
): Promise<Result> {
  if (flags.recursive ?? flags.revision) throw usageError('-r and --revision go with a path.');
  const name = parseArtifactName(source);
  const artifact = await findArtifact(client, name, context.signal);
  if (!('id' in name)) refuseQuarantined(artifact);
  return save(context, client, artifact, { out, ...flags });
}

async function get(
  context: Context,
  source: string | undefined,
  out: string | undefined,
  flags: GetFlags,
): Promise<Result> {
  const client = await context.connect();
  const artifact = await artifactOfToken(client);
  if (artifact)
    return getByToken(
      context,
      client,
      artifact,
      [source, out].filter((word) => word !== undefined),
      flags,
    );
  if (source === undefined) throw usageError('Give the file to download, as in: sluice get releases/app.zip');
  if (!isPathName(source)) return getNamed(context, client, source, out, flags);
  return (flags.recursive ? getFolder : getFile)(context, client, parseLocation(source), out, flags);
}

export function addGetCommand(program: Command): void {
  withSaveFlags(program.command('get'))
    .summary('download files')
    .description('Download a file and check its SHA-256. After an interruption, the same command continues.')
    .argument('[repo/path]', 'the file, REPO:ID, or with -r the folder; a transfer token needs none')
    .argument('[out]', 'a file, a folder, or - for stdout (default: its own name, here)')
    .option('-r, --recursive', 'download the contents of a folder into OUT')
    .addOption(
      new Option('--revision <number>', 'an earlier revision')
        .argParser(countUpTo('--revision', 2 ** 31 - 1))
        .conflicts('recursive'),
    )
    .addOption(jobsOption())
    .addOption(attemptsOption())
    .addHelpText(
      'after',
      examples(
        'sluice get releases/tools/app-1.2.zip',
        'sluice get -r releases/site /srv/www --force',
        'sluice get releases:web/shop@1.4.0 --entry conf/app.ini',
        'sluice get releases/logs.tar.gz - | tar tz',
        'SLUICE_TOKEN=$TRANSFER_TOKEN sluice get app.zip',
      ),
    )
    .action(action(get));
}
