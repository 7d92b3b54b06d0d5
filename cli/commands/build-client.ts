import { lstat } from 'node:fs/promises';
import type { Command } from 'commander';
import { unlessMissing } from '../../shared/errors.js';
import { formatBytes } from '../../shared/sizes.js';
import { CliError } from '../exit.js';
import { examples, parsePath } from '../help.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';

async function buildClient(
  _: Context,
  file: string,
  { node, force }: { node?: string; force?: boolean },
): Promise<Outcome> {
  const { buildExecutable } = await import('../../ops/executable.js');
  const found = await unlessMissing(lstat(file));
  if (found && !found.isFile())
    throw new CliError('not_a_file', `${file} is not a regular file. Name the executable itself.`);
  if (found && !force) throw new CliError('file_exists', `${file} already exists. Add --force to replace it.`);
  await buildExecutable(file, node ?? process.execPath);
  const { size } = await lstat(file);
  return { value: { file, size: String(size) }, lines: [`Built the client as ${file} (${formatBytes(size)})`] };
}

export function addBuildClientCommand(program: Command): void {
  program
    .command('build-client')
    .description('build the client as one executable that needs no Node')
    .argument('<file>', 'the executable to write', parsePath)
    .option('--node <file>', 'the Node to build it from (default: the running one)', parsePath)
    .option('-f, --force', 'replace that file')
    .addHelpText('after', examples('sluice build-client ./sluice'))
    .action(action(buildClient));
}
