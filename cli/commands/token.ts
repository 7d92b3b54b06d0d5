import { randomUUID } from 'node:crypto';
import { type Command, Option } from 'commander';
import type { z } from 'zod';
import { CANCEL_TIMEOUT_MS } from '../../sdk/uploads/put.js';
import type { PrincipalClass } from '../../shared/api/access.js';
import type { NewTransfer, Transfer } from '../../shared/api/transfers.js';
import { PRINCIPAL_CLASSES } from '../../shared/traffic.js';
import { parseSize } from '../../shared/sizes.js';
import { parseLocation, parsePackageSpec, parseRepository } from '../arguments.js';
import { orAnyBuild } from '../artifact-name.js';
import { usageError } from '../exit.js';
import { attemptsOption, examples, ttlOption } from '../help.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { issued, QUIET_HELP } from '../tokens/issued.js';
import { describeState } from './transfer.js';

interface TokenFlags {
  ttl?: number;
  class?: PrincipalClass;
  quiet?: boolean;
}

async function issue(context: Context, request: z.input<typeof NewTransfer>, flags: TokenFlags): Promise<Outcome> {
  const client = await context.connect();
  const body = { ...request, ttlSeconds: flags.ttl, class: flags.class };
  const created = await client.api.createTransfer({ body }, { ...context.patiently, idempotencyKey: randomUUID() });
  let told: Transfer | undefined;
  function onQueued(transfer: Transfer): void {
    if (transfer.state === told?.state && transfer.position === told.position) return;
    context.status.note(`The transfer ${transfer.id} is ${describeState(transfer)}.`);
    told = transfer;
  }
  try {
    return issued(context, await client.waitForAdmission(created, { ...context.patiently, onQueued }), flags.quiet);
  } catch (error) {
    // Left in the queue, it would get a slot that nobody uses.
    const briefly = { signal: AbortSignal.timeout(CANCEL_TIMEOUT_MS) };
    if (context.signal.aborted) await client.api.cancelTransfer({ id: created.id }, briefly).catch(() => undefined);
    throw error;
  }
}

function parseFile(text: string): { repository: string; path: string } {
  const { repository, path, isFolder } = parseLocation(text);
  if (isFolder) throw usageError('A token is for one object. Give REPO/PATH for a file, or REPO and a package.');
  return { repository, path };
}

async function forDownload(
  context: Context,
  where: string,
  spec: string | undefined,
  { stage, prerelease, ...flags }: TokenFlags & { stage?: string; prerelease?: boolean },
): Promise<Outcome> {
  if (spec === undefined) {
    if (stage !== undefined || prerelease) throw usageError('--stage and --prerelease are for packages.');
    return issue(context, { action: 'download', ...parseFile(where) }, flags);
  }
  const wanted = { ...parsePackageSpec(spec), stage, prerelease };
  const repository = parseRepository(where);
  return orAnyBuild(wanted, (each) => issue(context, { action: 'download', repository, package: each }, flags));
}

async function forUpload(
  context: Context,
  where: string,
  spec: string | undefined,
  flags: TokenFlags & { maxSize: string },
): Promise<Outcome> {
  const maxSize = parseSize(flags.maxSize);
  if (maxSize === undefined) throw usageError('--max-size takes a number of bytes, or a size such as 2GiB.');
  if (spec === undefined) {
    const { repository, path } = parseFile(where);
    return issue(context, { action: 'upload', repository, target: { kind: 'asset', path }, maxSize }, flags);
  }
  const { range, ...identity } = parsePackageSpec(spec);
  if (range !== undefined) throw usageError('An upload token takes an exact version, or none to allow any.');
  const target = { kind: 'package', ...identity } as const;
  return issue(context, { action: 'upload', repository: parseRepository(where), target, maxSize }, flags);
}

function withTokenFlags(command: Command, packageHelp: string): Command {
  return command
    .argument('<repo/path>', 'the file, or for a package the repository')
    .argument('[package]', packageHelp)
    .addOption(ttlOption('1h'))
    .addOption(new Option('--class <class>', 'a traffic class below your own').choices(PRINCIPAL_CLASSES))
    .option('-q, --quiet', QUIET_HELP)
    .addOption(attemptsOption());
}

export function addTokenCommands(program: Command): void {
  const token = program
    .command('token')
    .summary('get a token for one download or upload')
    .description('Wait for a slot, then print a token for one object and the curl line that uses it.')
    .addHelpText(
      'after',
      examples(
        'sluice token releases/tools/app.zip --ttl 15m',
        "sluice token download releases 'web/shop@^1.2'",
        'sluice token upload releases/builds/42.zip --max-size 2GiB',
      ),
    );
  withTokenFlags(token.command('download', { isDefault: true }), '[GROUP/]NAME[@VERSION or RANGE]')
    .description('for a download (the default)')
    .option('--stage <stage>', 'take the topmost matching version of this stage')
    .option('--prerelease', 'let a prerelease be chosen')
    .action(action(forDownload));
  withTokenFlags(token.command('upload'), '[GROUP/]NAME[@VERSION]')
    .description('for one publication')
    .requiredOption('--max-size <size>', 'the most that it may upload, such as 2GiB')
    .action(action(forUpload));
}
