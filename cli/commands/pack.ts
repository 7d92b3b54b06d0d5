import { createReadStream } from 'node:fs';
import { mkdtemp, realpath, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { type Command, Option } from 'commander';
import type { PackOptions, PackResult } from '../../sdk/node/pack/pack.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { usageError } from '../exit.js';
import { isStdout, isStream, writeStream } from '../files/streams.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Result } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { repeated } from '../typed-input.js';

type PackFlags = Pick<
  PackOptions,
  'out' | 'group' | 'name' | 'version' | 'force' | 'include' | 'exclude' | 'outsideLinks'
>;

async function packShowingProgress(
  { signal, status }: Context,
  directory: string,
  options: PackOptions,
): Promise<PackResult> {
  const [{ pack }] = await Promise.all([import('../../sdk/node/pack/pack.js'), status.enableBar()]);
  const onProgress = (doneBytes: number): void => status.update({ phase: 'packing', doneBytes, totalBytes: undefined });
  const result = await pack(directory, { ...options, signal, onProgress });
  for (const note of result.notes) status.note(note);
  return result;
}

/** An entry's header is finished after its data, so the package is made in a file first. */
async function packToStream(context: Context, directory: string, flags: PackFlags, out: string): Promise<PackResult> {
  if (isStdout(out) && process.stdout.isTTY) throw usageError('A package is not text. Send it to a file or a pipe.');
  const folder = await mkdtemp(join(tmpdir(), 'sluice-pack-'));
  try {
    const redirectedTo = await realpath(isStdout(out) ? '/dev/stdout' : out).catch(() => undefined);
    const result = await packShowingProgress(context, directory, { ...flags, out: folder, skipFile: redirectedTo });
    await writeStream(out, createReadStream(result.file, { signal: context.signal }));
    return { ...result, file: out };
  } finally {
    await rm(folder, { recursive: true });
  }
}

async function packFolder(context: Context, directory: string, flags: PackFlags): Promise<Result> {
  const { out } = flags;
  const { file, identity, files, size, sha256 } = await (out && (await isStream(out))
    ? packToStream(context, directory, flags, out)
    : packShowingProgress(context, directory, flags));
  if (isStdout(out)) return undefined;
  return {
    value: { file, ...identity, files, size: String(size), sha256 },
    lines: [`Packed ${formatIdentity(identity)} as ${file} (${counted(files, 'file')}, ${formatBytes(size)})`],
  };
}

const PATTERN_HELP = `
Patterns are written as in .gitignore, and start inside <dir>. Each flag may be repeated, and a .sluiceignore file can
list them. Version control folders are left out. A .env file must be excluded, or included by its name.`;

export function addPackCommand(program: Command): void {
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
    .addOption(
      new Option('--outside-links <action>', 'for symlinks that lead out of the folder').choices(['follow', 'skip']),
    )
    .option('-o, --out <path>', 'a file, a folder, or - for stdout (default: NAME-VERSION.upack, here)')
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
