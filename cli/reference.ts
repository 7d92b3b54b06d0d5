// `npm run reference [-- FOLDER]` writes the manual's generated pages, by default into docs/reference.
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Argument, Command, Option } from 'commander';
import { ERRORS } from '../shared/errors.js';
import { createProgram } from './program.js';

/** Nearly every command has these, so the page names them once. */
const CONNECTION_FLAGS = ['--base-url', '--token-file', '--profile'];

function notice(source: string): string {
  return `<!-- Generated from ${source} by "npm run reference". -->`;
}

function groupBy<Item>(items: Item[], keyOf: (item: Item) => string): [string, Item[]][] {
  return [...new Set(items.map(keyOf))].map((key) => [key, items.filter((item) => keyOf(item) === key)]);
}

function visibleSubcommands(command: Command): Command[] {
  // Commander also lists its own "help", which is not among the registered commands.
  return command
    .createHelp()
    .visibleCommands(command)
    .filter((each) => command.commands.includes(each));
}

function argumentSyntax(argument: Argument): string {
  const name = `${argument.name().toUpperCase()}${argument.variadic ? '...' : ''}`;
  return argument.required ? name : `[${name}]`;
}

function flagSyntax(option: Option): string {
  const value =
    option.argChoices?.join('|') ?? /<(.+)>/.exec(option.flags)?.[1]?.replace(/^[^|]+/, (name) => name.toUpperCase());
  const names = [option.short, option.long].filter(Boolean).join('/');
  return `\`${names}${value ? `=${value}` : ''}\``;
}

function ownFlags(command: Command): Option[] {
  const connects = command.options.some(({ long }) => long === '--base-url');
  return command.options.filter(({ hidden, long = '' }) => !hidden && !(connects && CONNECTION_FLAGS.includes(long)));
}

/** A list item, with the subcommands nested in it. */
function commandEntry(command: Command): string[] {
  const syntax = [command.name(), ...command.registeredArguments.map(argumentSyntax)].join(' ');
  const sentence = command
    .description()
    .replace(/^./, (first) => first.toUpperCase())
    .replace(/\.?$/, '.');
  const item = `- **\`${syntax}\`** ${sentence}`;
  const flags = ownFlags(command).map(flagSyntax).join(' ');
  const subcommands = visibleSubcommands(command).flatMap(commandEntry);
  return [...(flags ? [`${item}\\`, `  ${flags}`] : [item]), ...subcommands.map((line) => `  ${line}`)];
}

function commandsPage(program: Command): string[] {
  const groups = groupBy(visibleSubcommands(program), (command) => command.helpGroup().replace(/:$/, ''));
  return [
    '# Commands',
    notice('cli/program.ts'),
    [
      '`sluice COMMAND --help` explains the flags below, with their defaults and with examples. All commands also take',
      '`--json` and `--yes`, and client commands take the [connection flags](client.md#connecting).',
    ].join('\n'),
    ...groups.flatMap(([heading, commands]) => [`## ${heading}`, commands.flatMap(commandEntry).join('\n')]),
  ];
}

function errorsPage(): string[] {
  const errors = Object.entries(ERRORS).map(([reason, [code, status, meaning]]) => ({ reason, code, status, meaning }));
  const sections = groupBy(errors, ({ code }) => code).flatMap(([code, members]) => {
    const usual = members[0]?.status;
    const entries = members.map(
      ({ reason, status, meaning }) => `- \`${reason}\`${status === usual ? '' : ` (${status})`}: ${meaning}`,
    );
    return [`## \`${code}\` (${String(usual)})`, entries.join('\n')];
  });
  return [
    '# Errors',
    notice('shared/errors.ts'),
    [
      'An error is `{code, message, requestId, reason, details?}`. The headers `X-Error-Code` and `X-Error-Reason` repeat it for',
      '`HEAD`. A 429 or 503 comes with `Retry-After`, whereas retrying a 500 will not help. Below, each code is followed by its HTTP',
      'status and its reasons.',
    ].join('\n'),
    ...sections,
  ];
}

const folder = process.argv[2] ?? fileURLToPath(new URL('../../docs/reference', import.meta.url));
await writeFile(join(folder, 'commands.md'), `${commandsPage(await createProgram([])).join('\n\n')}\n`);
await writeFile(join(folder, 'errors.md'), `${errorsPage().join('\n\n')}\n`);
