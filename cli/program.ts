import { Command } from 'commander';
import { VERSION } from '../shared/version.js';
import { COMMAND_SETS, type CommandSet } from './commands/index.js';
import { examples } from './help.js';

const ABOUT_CONNECTING = `
Client commands use SLUICE_BASE_URL with SLUICE_TOKEN or SLUICE_TOKEN_FILE, or
a profile that "sluice login" saved, or with none of these the local "sluice serve".

Exit codes: 0 done, 1 other, 2 usage, 3 not found, 4 not authorised, 5 conflict,
6 integrity, 7 temporary, 130 interrupted.`;

function addConnectionFlags(command: Command): void {
  command.commands.forEach(addConnectionFlags);
  if (command.commands.length > 0) return;
  command
    .option('--base-url <url>', 'the server, in place of SLUICE_BASE_URL')
    .option('--token-file <file>', 'a file with your key, in place of SLUICE_TOKEN')
    .option('--profile <name>', 'a profile that "sluice login" saved, in place of the variables');
}

/** The program's own help, completion and the advice on a mistyped name need every command. */
function setsFor(args: string[]): CommandSet[] {
  if (args.join() === '--version') return [];
  const first = args.find((arg) => !['--json', '-y', '--yes'].includes(arg)) ?? '';
  const all = Object.values(COMMAND_SETS).flat();
  const named = all.find(({ names }) => names.includes(first));
  return named ? [named] : all;
}

/** With the commands that this command line needs. */
export async function createProgram(args: string[]): Promise<Command> {
  const program = new Command('sluice')
    .description('A self-hosted store for UPack packages and ordinary files')
    .option('--json', 'print the result as JSON')
    .option('-y, --yes', 'do not ask before a destructive step')
    .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
    .showHelpAfterError('Add --help to see how it is used.')
    .helpCommand(true)
    .addHelpText('after', ABOUT_CONNECTING)
    .addHelpText('after', examples('sluice serve', 'sluice put app.zip releases/', 'sluice get releases/app.zip'))
    .exitOverride();
  // The program's flags are taken from anywhere on the line, and "pack" has a --version of its own.
  if (args.every((arg) => arg.startsWith('-'))) program.version(VERSION);

  const needed = setsFor(args);
  for (const [heading, sets] of Object.entries(COMMAND_SETS)) {
    program.commandsGroup(heading);
    for (const { connects, load } of sets.filter((set) => needed.includes(set))) {
      const before = program.commands.length;
      (await load())(program, addConnectionFlags);
      if (connects) program.commands.slice(before).forEach(addConnectionFlags);
    }
  }
  return program;
}
