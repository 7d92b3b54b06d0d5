import type { Command } from 'commander';
import { formatBytes } from '../../shared/sizes.js';
import { parsePackageSpec, parseRepository } from '../arguments.js';
import { orAnyBuild } from '../artifact-name.js';
import { usageError } from '../exit.js';
import { describeArtifact, save, type SaveFlags, withSaveFlags } from '../files/save.js';
import { attemptsOption, examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Result } from '../terminal/print.js';
import { artifactOfToken, isPackage, notThisToken, targetOfToken } from '../tokens/scope.js';
import { type UploadFlags, withUploadFlags } from '../uploads/flags.js';
import { uploadOne } from '../uploads/upload.js';

interface FetchFlags extends SaveFlags {
  stage?: string;
  prerelease?: boolean;
}

async function publish(
  context: Context,
  source: string,
  where: string | undefined,
  flags: UploadFlags,
): Promise<Result> {
  const usage = 'Give a package and its repository, as in: sluice publish app.upack releases';
  const repository =
    where === undefined ? (await targetOfToken(context, 'package', usage)).repository : parseRepository(where);
  const artifact = await uploadOne(context, { repository, target: { kind: 'package' }, source }, flags);
  const unchanged = artifact.repaired
    ? `Repaired the damaged copy of ${describeArtifact(artifact)} in ${repository}`
    : `${describeArtifact(artifact)} is already in ${repository}, with the same bytes`;
  const line = artifact.created
    ? `Published ${describeArtifact(artifact)} in ${repository} (${formatBytes(artifact.size)})`
    : unchanged;
  return { value: artifact, lines: [line] };
}

async function fetchPackage(
  context: Context,
  where: string | undefined,
  spec: string | undefined,
  out: string | undefined,
  { stage, prerelease, ...flags }: FetchFlags,
): Promise<Result> {
  const client = await context.connect();
  const carried = await artifactOfToken(client);
  if (carried && stage !== undefined) throw notThisToken(carried, 'Leave out --stage.');
  if (where === undefined || spec === undefined) {
    if (carried)
      return save(context, client, carried, { out: where === carried.repository ? undefined : where, ...flags });
    throw usageError('Give a repository and a package, as in: sluice fetch releases web/shop');
  }
  const wanted = { repository: parseRepository(where), ...parsePackageSpec(spec), stage, prerelease };
  if (carried && !(await isPackage(carried, wanted))) throw notThisToken(carried);
  const artifact = carried ?? (await orAnyBuild(wanted, (each) => client.api.resolvePackage(each, context.patiently)));
  return save(context, client, artifact, { out, ...flags, isChosen: wanted.version === undefined });
}

export function addPublishCommand(program: Command): void {
  withUploadFlags(program.command('publish'))
    .summary('upload a package')
    .description(
      'Publish a UPack package under the group, name and version in its upack.json. After an interruption, the same command continues.',
    )
    .argument('<file>', 'the package, or - for stdin')
    .argument('[repo]', 'the repository; a transfer token needs none')
    .addHelpText('after', examples('sluice publish shop-1.4.0.upack releases'))
    .action(action(publish));
}

export function addFetchCommand(program: Command): void {
  withSaveFlags(program.command('fetch'))
    .summary('download a package')
    .description('Download a package and check its SHA-256. After an interruption, the same command continues.')
    .argument('[repo]', 'the repository; a transfer token needs neither it nor the package')
    .argument('[package]', '[GROUP/]NAME[@VERSION or RANGE] (default: the highest stable version)')
    .argument('[out]', 'a file, a folder, or - for stdout (default: NAME-VERSION.upack, here)')
    .option('--stage <stage>', 'take the topmost matching version of this stage')
    .option('--prerelease', 'let a prerelease be chosen')
    .addOption(attemptsOption())
    .addHelpText(
      'after',
      examples(
        'sluice fetch releases web/shop',
        'sluice fetch releases web/shop@1.4.0 shop.upack',
        "sluice fetch releases 'web/shop@^1.2' downloads/",
      ),
    )
    .action(action(fetchPackage));
}
