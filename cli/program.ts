import { Command } from 'commander';
import { VERSION } from '../shared/version.js';
import { addAuditCommand } from './commands/audit.js';
import { addBackupCommands } from './commands/backup.js';
import { addBenchCommand } from './commands/bench.js';
import { addBuildClientCommand } from './commands/build-client.js';
import { addClassCommands } from './commands/class.js';
import { addCollectionCommands } from './commands/collection.js';
import { addCompletionCommands } from './commands/completion.js';
import { addDoctorCommand } from './commands/doctor.js';
import { addEventsCommand } from './commands/events.js';
import { addExplainCommand } from './commands/explain.js';
import { addGetCommand } from './commands/get.js';
import { addGrantCommands } from './commands/grant.js';
import { addGroupCommands } from './commands/group.js';
import { addInstallCommand, addUnpackCommand } from './commands/install.js';
import { addIssuerCommands } from './commands/issuer.js';
import { addJobCommands } from './commands/job.js';
import { addKeyCommands } from './commands/key.js';
import { addLimitsCommands } from './commands/limits.js';
import { addLoginCommands } from './commands/login.js';
import { addLsCommand } from './commands/ls.js';
import { addMigrationCommands } from './commands/migration.js';
import { addMonitorCommands } from './commands/monitor.js';
import { addMoveStoreCommand } from './commands/move-store.js';
import { addPackCommand } from './commands/pack.js';
import { addFetchCommand, addPublishCommand } from './commands/packages.js';
import { addPasswdCommand } from './commands/passwd.js';
import { addPrincipalCommands } from './commands/principal.js';
import { addPropertyCommands } from './commands/properties.js';
import { addPutCommand } from './commands/put.js';
import { addRefCommands } from './commands/ref.js';
import { addReleaseCommands } from './commands/releases.js';
import { addRepoCommands } from './commands/repo.js';
import { addSearchCommands } from './commands/search.js';
import { addRetentionCommands } from './commands/retention.js';
import { addAcceptRollbackCommand, addKeptCommands } from './commands/rollback.js';
import { addRolloutCommand } from './commands/rollout.js';
import { addServerCommands } from './commands/server.js';
import { addServiceCommands } from './commands/service.js';
import { addSigningKeyCommands } from './commands/signing-key.js';
import { addSiteCommands } from './commands/site.js';
import { addSsoCommands } from './commands/sso.js';
import { addStageCommands } from './commands/stage.js';
import { addTokenCommands } from './commands/token.js';
import { addTransferCommands } from './commands/transfer.js';
import { addShowCommand } from './commands/show.js';
import { addTreeCommands } from './commands/tree.js';
import { addUpkeepCommands } from './commands/upkeep.js';
import { addUploadCommands } from './commands/upload.js';
import { addWebhookCommands } from './commands/webhook.js';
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

export function createProgram(args: string[]): Command {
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

  program.commandsGroup('Files and packages:');
  [
    addPutCommand,
    addGetCommand,
    addLsCommand,
    addPublishCommand,
    addFetchCommand,
    addInstallCommand,
    addUploadCommands,
  ].forEach((add) => add(program));
  addTreeCommands(program);
  program.commandsGroup('Catalog and releases:');
  [
    addShowCommand,
    addSearchCommands,
    addPropertyCommands,
    addReleaseCommands,
    addStageCommands,
    addRolloutCommand,
    addCollectionCommands,
    addRefCommands,
  ].forEach((add) => add(program));
  program.commandsGroup('Administration:');
  [addRepoCommands, addLimitsCommands, addJobCommands, addDoctorCommand].forEach((add) => add(program));
  program.commandsGroup('People and rights:');
  [
    addPrincipalCommands,
    addGroupCommands,
    addGrantCommands,
    addExplainCommand,
    addKeyCommands,
    addPasswdCommand,
    addSsoCommands,
    addIssuerCommands,
  ].forEach((add) => add(program));
  program.commandsGroup('Transfers and traffic:');
  [
    addTokenCommands,
    addTransferCommands,
    addMonitorCommands,
    addSiteCommands,
    addClassCommands,
    addSigningKeyCommands,
  ].forEach((add) => add(program));
  program.commandsGroup('Upkeep and history:');
  [addUpkeepCommands, addRetentionCommands, addEventsCommand, addWebhookCommands, addAuditCommand].forEach((add) =>
    add(program),
  );
  addKeptCommands(program);
  addMigrationCommands(program.commandsGroup('Moving in and out:'));
  program.commands.forEach(addConnectionFlags);
  addPackCommand(program.commandsGroup('Files and packages:'));
  addUnpackCommand(program);
  addServerCommands(program.commandsGroup('Servers:'));
  addServiceCommands(program, addConnectionFlags);
  addBackupCommands(program, addConnectionFlags);
  addMoveStoreCommand(program);
  addAcceptRollbackCommand(program);
  addBenchCommand(program);
  addBuildClientCommand(program);
  [addLoginCommands, addCompletionCommands].forEach((add) => add(program.commandsGroup('Setting up:')));
  return program;
}
