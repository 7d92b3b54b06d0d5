import type { Command } from 'commander';
import type { PackOptions } from '../../sdk/node/pack/pack.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { parsePackageSpec, parseRepository } from '../arguments.js';
import { orAnyBuild } from '../artifact-name.js';
import { usageError } from '../exit.js';
import { describeArtifact, save } from '../files/save.js';
import { attemptsOption, examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Result } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { artifactOfToken, isPackage, notThisToken, targetOfToken } from '../tokens/scope.js';
import { type UploadFlags, withUploadFlags } from '../uploads/flags.js';
import { uploadOne } from '../uploads/upload.js';

type PackFlags = Pick<PackOptions, 'out' | 'group' | 'name' | 'version' | 'force' | 'include' | 'exclude'>;

interface FetchFlags {
  force?: boolean;
  stage?: string;
  prerelease?: boolean;
}

async function packFolder({ signal, status }: Context, directory: string, flags: PackFlags): Promise<Result> {
  const [{ pack }] = await Promise.all([import('../../sdk/node/pack/pack.js'), status.enableBar()]);
  const onProgress = (doneBytes: number): void => status.update({ phase: 'packing', doneBytes, totalBytes: undefined });
  const { file, identity, files, size, sha256, notes } = await pack(directory, { ...flags, signal, onProgress });
  for (const note of notes) status.note(note);
  return {
    value: { file, ...identity, files, size: String(size), sha256 },
    lines: [`Packed ${formatIdentity(identity)} as ${file} (${counted(files, 'file')}, ${formatBytes(size)})`],
  };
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
  { stage, prerelease, force }: FetchFlags,
): Promise<Result> {
  const client = await context.connect();
  const carried = await artifactOfToken(client);
  if (carried && stage !== undefined) throw notThisToken(carried, 'Leave out --stage.');
  if (where === undefined || spec === undefined) {
    if (carried)
      return save(context, client, carried, { out: where === carried.repository ? undefined : where, force });
    throw usageError('Give a repository and a package, as in: sluice fetch releases web/shop');
  }
  const wanted = { repository: parseRepository(where), ...parsePackageSpec(spec), stage, prerelease };
  if (carried && !(await isPackage(carried, wanted))) throw notThisToken(carried);
  const artifact = carried ?? (await orAnyBuild(wanted, (each) => client.api.resolvePackage(each, context.patiently)));
  return save(context, client, artifact, { out, force });
}

const PATTERN_HELP = `
Patterns are written as in .gitignore, and start inside <dir>. Each flag may be repeated, and a .sluiceignore file can
list them. Version control folders are left out. A .env file must be excluded, or included by its name.`;

export function addPackCommand(program: Command): void {
  const repeated = (pattern: string, earlier: string[] = []): string[] => [...earlier, pattern];
  program
    .command('pack')
    .summary('make a package of a folder')
    .description("Make a UPack package of a folder. The flags override the folder's upack.json, or stand in for it.")
    .argument('<dir>', 'the folder')
    .option('--group <group>', "the package's group")
    .option('--name <name>', "the package's name")
    .option('--version <version>', "the package's version")
    .option('--exclude <pattern>', 'leave out what matches', repeated)
    .option('--include <pattern>', 'pack what matches, although it would be left out', repeated)
    .option('-o, --out <path>', 'a file or a folder (default: NAME-VERSION.upack, here)')
    .option('-f, --force', 'replace that file')
    .addHelpText('after', PATTERN_HELP)
    .addHelpText(
      'after',
      examples(
        'sluice pack dist',
        'sluice pack dist --group web --name shop --version 1.4.0',
        "sluice pack . --exclude '*.map' --exclude .env",
      ),
    )
    .action(action(packFolder));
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
  program
    .command('fetch')
    .summary('download a package')
    .description('Download a package and check its SHA-256. After an interruption, the same command continues.')
    .argument('[repo]', 'the repository; a transfer token needs neither it nor the package')
    .argument('[package]', '[GROUP/]NAME[@VERSION or RANGE] (default: the highest stable version)')
    .argument('[out]', 'a file, a folder, or - for stdout (default: NAME-VERSION.upack, here)')
    .option('--stage <stage>', 'take the topmost matching version of this stage')
    .option('--prerelease', 'let a prerelease be chosen')
    .option('-f, --force', 'replace a file that holds other bytes')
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
