import { type Command, InvalidArgumentError, Option } from 'commander';
import type { StageRef } from '../../sdk/client/rollouts.js';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { InstallResult } from '../../sdk/node/install/install.js';
import type { SwitchOptions } from '../../sdk/node/install/switch.js';
import type { PackageArtifact } from '../../shared/api/catalog.js';
import { MAX_KEPT_VERSIONS } from '../../shared/limits.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { countUpTo, parsePackageSpec, parseRepository } from '../arguments.js';
import { isPathName, orAnyBuild } from '../artifact-name.js';
import { EXIT, usageError } from '../exit.js';
import { refuseQuarantined } from '../files/save.js';
import { attemptsOption, examples, parsePath, timeoutOption } from '../help.js';
import { commandHook } from '../hooks.js';
import { action, type Context } from '../run.js';
import { type Outcome, type Result, writeLines } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { artifactOfToken, isPackage, notThisToken } from '../tokens/scope.js';

interface InstallFlags {
  to: string;
  stage?: string;
  prerelease?: boolean;
  watch?: boolean;
  run?: string;
  check?: string;
  timeout: number;
  keep?: number;
  host?: string;
  delta: boolean;
  repair?: boolean;
  rollback?: boolean;
  verify?: boolean;
  force?: boolean;
}

const USAGE = 'Give a repository and a package, as in: sluice install releases web/shop --stage prod --to /opt/shop';
/** They choose or fetch a version, which a local command does not. */
const SERVER_FLAGS = ['stage', 'prerelease', 'watch', 'keep', 'host', 'delta', 'repair'];

function hooksOf({ signal, status }: Context, { run, check, timeout }: InstallFlags): SwitchOptions {
  const hook = (flag: string, command: string | undefined): SwitchOptions['run'] =>
    command === undefined
      ? undefined
      : (facts) => {
          status.clear();
          return commandHook(flag, command, timeout)(facts);
        };
  return { signal, run: hook('--run', run), check: hook('--check', check) };
}

function describe(to: string, { changed, installed, previous, size, reusedBytes }: InstallResult): Outcome {
  const { abandoned, quarantined, staging, ...facts } = installed;
  const replaced = previous && previous.version !== installed.version ? `, in place of ${previous.version}` : '';
  const fetched = reusedBytes === 0 ? formatBytes(size) : `${formatBytes(size - reusedBytes)} of ${formatBytes(size)}`;
  const line = changed
    ? `Installed ${formatIdentity(installed)} in ${to}${replaced} (${reusedBytes === size ? 'nothing' : fetched} fetched)`
    : `${to} already has ${formatIdentity(installed)}`;
  const counts = { size: String(size), reusedBytes: String(reusedBytes) };
  return { value: { ...facts, to, changed, previous: previous?.version ?? null, ...counts }, lines: [line] };
}

async function rollBack(context: Context, flags: InstallFlags): Promise<Outcome> {
  const { rollBack } = await import('../../sdk/node/install/local.js');
  const { installed, previous } = await rollBack(flags.to, { ...hooksOf(context, flags), force: flags.force });
  if (flags.run === undefined) context.status.note('No --run was given, so restart what runs from there yourself.');
  const { abandoned, quarantined, staging, ...facts } = installed;
  return {
    value: { ...facts, to: flags.to, changed: true, previous: previous?.version ?? null },
    lines: [`${flags.to} is back at ${formatIdentity(installed)}, in place of ${previous?.version ?? 'nothing'}`],
  };
}

async function verify({ signal }: Context, { to }: InstallFlags): Promise<Outcome> {
  const { verifyInstall } = await import('../../sdk/node/install/local.js');
  const { installed, drift } = await verifyInstall(to, { signal });
  const { abandoned, quarantined, staging, ...facts } = installed;
  const verdict =
    drift.length === 0
      ? `${to} matches ${formatIdentity(installed)}`
      : `${to} differs from ${formatIdentity(installed)} in ${counted(drift.length, 'path')}. Install it with --repair.`;
  const lines = [...drift.map(({ change, path }) => `${change.padEnd(7)}  ${path}`), verdict];
  return { value: { ...facts, to, drift }, lines, exitCode: drift.length === 0 ? EXIT.done : EXIT.integrity };
}

/** With a stage and no version, the server chooses for this host, so that it takes part in rollouts. */
async function choose(
  context: Context,
  client: SluiceClient,
  words: string[],
  { stage, prerelease }: InstallFlags,
): Promise<{ repository: string; what: PackageArtifact | StageRef }> {
  const [first = ''] = words;
  const [where, spec] = words.length === 1 && !isPathName(first) ? first.split(/:(.*)/s) : words;
  const named =
    where === undefined || spec === undefined
      ? undefined
      : { repository: parseRepository(where), ...parsePackageSpec(spec) };
  const carried = await artifactOfToken(client);
  if (carried) {
    if (stage !== undefined) throw notThisToken(carried, 'Leave out --stage.');
    if (carried.kind === 'asset' || (named && !(await isPackage(carried, named)))) throw notThisToken(carried);
    return { repository: carried.repository, what: carried };
  }
  if (!named) throw usageError(USAGE);
  const { repository, group, name, version, range } = named;
  if (stage !== undefined && (version ?? range) === undefined) return { repository, what: { group, name, stage } };
  const what = await orAnyBuild({ ...named, stage, prerelease }, (each) =>
    client.api.resolvePackage(each, context.patiently),
  );
  refuseQuarantined(what);
  return { repository, what };
}

async function install(
  context: Context,
  where: string | undefined,
  spec: string | undefined,
  flags: InstallFlags,
): Promise<Result> {
  const { to, keep, host, delta, repair } = flags;
  const words = [where, spec].filter((word) => word !== undefined);
  if (flags.force && !flags.rollback)
    throw usageError('--force goes with --rollback. To mend a changed install, add --repair.');
  if (flags.rollback ?? flags.verify) {
    if (words.length > 0) throw usageError('--rollback and --verify take only --to, and no package.');
    return (flags.rollback ? rollBack : verify)(context, flags);
  }
  const client = await context.connect();
  const { repository, what } = await choose(context, client, words, flags);
  const onWarning = (message: string): void => context.status.note(message);
  const options = { ...hooksOf(context, flags), keep, host, delta, repair, onWarning };
  if (!flags.watch)
    return describe(to, await client.install(repository, what, to, { ...(await context.transfer()), ...options }));

  if (!('stage' in what)) throw usageError('--watch follows a stage. Give --stage, and no version or range.');
  function onInstall(result: InstallResult): void {
    const { value, lines } = describe(to, result);
    // A closed pipe must not end a watcher.
    writeLines(context.printsJson ? [JSON.stringify(value)] : lines).catch(() => undefined);
  }
  await client.watch(repository, what, to, { ...context.patiently, ...options, onInstall });
  return undefined;
}

/** An unset shell variable must not turn a check off. */
function parseCommand(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('The command is empty.');
  return text;
}

const HOOK_HELP = `
--run and --check are shell commands. They get SLUICE_VERSION, SLUICE_PREVIOUS_VERSION, SLUICE_FOLDER and more as
variables. If one fails, the earlier version becomes current again, and --run is run for that.`;

export function addInstallCommand(program: Command): void {
  program
    .command('install')
    .summary('install a package, or follow a stage')
    .description(
      'Install a package, and point DIR/current at it in one step. After an interruption, the same command continues.',
    )
    .argument('[repo]', 'the repository; a transfer token needs neither it nor the package')
    .argument('[package]', '[GROUP/]NAME[@VERSION or RANGE] (default: the highest stable version)')
    .requiredOption('--to <dir>', 'the folder for this package', parsePath)
    .option('--stage <stage>', 'take the version that this stage gives this host')
    .option('--prerelease', 'let a prerelease be chosen')
    .option('--watch', 'keep running, and install each version that the stage comes to give')
    .option('--run <command>', 'run this after each switch', parseCommand)
    .option('--check <command>', 'run this after --run, to see that the version works', parseCommand)
    .addOption(timeoutOption('how long each of those commands may take', 10))
    .option(
      '--keep <count>',
      'how many versions stay in the folder (default: 3)',
      countUpTo('--keep', MAX_KEPT_VERSIONS),
    )
    .option('--host <name>', "this machine's name in rollouts (default: its host name)")
    .option('--no-delta', 'fetch every byte, although an earlier package is here')
    .option('--repair', 'replace the running version with a fresh copy if its files have changed')
    .addOption(
      new Option('--rollback', 'go back to the version before, with no server').conflicts([...SERVER_FLAGS, 'verify']),
    )
    .option('-f, --force', "roll back although the earlier version's files have changed")
    .addOption(
      new Option('--verify', "compare the running version's files with its package").conflicts([
        ...SERVER_FLAGS,
        'run',
        'check',
      ]),
    )
    .addOption(attemptsOption())
    .addHelpText('after', HOOK_HELP)
    .addHelpText(
      'after',
      examples(
        'sluice install releases web/shop@1.4.0 --to /opt/shop',
        "sluice install releases web/shop --stage prod --to /opt/shop --watch --run 'systemctl restart shop'",
        'sluice install --to /opt/shop --rollback',
      ),
    )
    .action(action(install));
}

async function unpackFile({ signal, status }: Context, file: string, to: string): Promise<Outcome> {
  const [{ unpack }] = await Promise.all([import('../../sdk/node/install/unpack.js'), status.enableBar()]);
  const onProgress = (doneBytes: number, totalBytes: number): void =>
    status.update({ phase: 'unpacking', doneBytes, totalBytes });
  const { identity, files, size } = await unpack(file, to, { signal, onProgress });
  return {
    value: { ...identity, to, files, size: String(size) },
    lines: [`Unpacked ${formatIdentity(identity)} into ${to} (${counted(files, 'file')}, ${formatBytes(size)})`],
  };
}

export function addUnpackCommand(program: Command): void {
  program
    .command('unpack')
    .summary("put a package's content into a folder")
    .description('Check a package, and put the contents of its package/ into a new or empty folder.')
    .argument('<file>', 'the package')
    .argument('<dir>', 'the folder', parsePath)
    .addHelpText('after', examples('sluice unpack shop-1.4.0.upack shop'))
    .action(action(unpackFile));
}
