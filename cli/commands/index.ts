// A start loads only the file of the command that was named, since loading them all takes longer than Node's own start.
import type { Command } from 'commander';

type AddCommands = (program: Command, addConnectionFlags: (command: Command) => void) => void;

export interface CommandSet {
  names: string[];
  /** Whether each of them takes the connection flags. */
  connects: boolean;
  load: () => Promise<AddCommands>;
}

function client(names: string, load: CommandSet['load']): CommandSet {
  return { names: names.split(' '), connects: true, load };
}

function local(names: string, load: CommandSet['load']): CommandSet {
  return { ...client(names, load), connects: false };
}

/** By their headings in the help. */
export const COMMAND_SETS: Record<string, CommandSet[]> = {
  'Files and packages:': [
    client('put', async () => (await import('./put.js')).addPutCommand),
    client('get', async () => (await import('./get.js')).addGetCommand),
    client('ls', async () => (await import('./ls.js')).addLsCommand),
    client('publish', async () => (await import('./packages.js')).addPublishCommand),
    client('fetch', async () => (await import('./packages.js')).addFetchCommand),
    client('install', async () => (await import('./install.js')).addInstallCommand),
    client('upload', async () => (await import('./upload.js')).addUploadCommands),
    client('mv rm undelete restore', async () => (await import('./tree.js')).addTreeCommands),
    local('pack', async () => (await import('./pack.js')).addPackCommand),
    local('unpack', async () => (await import('./install.js')).addUnpackCommand),
  ],
  'Catalog and releases:': [
    client('show', async () => (await import('./show.js')).addShowCommand),
    client('search searches', async () => (await import('./search.js')).addSearchCommands),
    client('label meta schema', async () => (await import('./properties.js')).addPropertyCommands),
    client('approve deprecate quarantine promote', async () => (await import('./releases.js')).addReleaseCommands),
    client('stage rollback', async () => (await import('./stage.js')).addStageCommands),
    client('rollout', async () => (await import('./rollout.js')).addRolloutCommand),
    client('collection', async () => (await import('./collection.js')).addCollectionCommands),
    client('ref', async () => (await import('./ref.js')).addRefCommands),
  ],
  'Administration:': [
    client('repo', async () => (await import('./repo.js')).addRepoCommands),
    client('limits', async () => (await import('./limits.js')).addLimitsCommands),
    client('job', async () => (await import('./job.js')).addJobCommands),
    client('doctor', async () => (await import('./doctor.js')).addDoctorCommand),
  ],
  'People and rights:': [
    client('principal', async () => (await import('./principal.js')).addPrincipalCommands),
    client('group', async () => (await import('./group.js')).addGroupCommands),
    client('grant', async () => (await import('./grant.js')).addGrantCommands),
    client('explain', async () => (await import('./explain.js')).addExplainCommand),
    client('key', async () => (await import('./key.js')).addKeyCommands),
    client('passwd', async () => (await import('./passwd.js')).addPasswdCommand),
    client('sso', async () => (await import('./sso.js')).addSsoCommands),
    client('issuer', async () => (await import('./issuer.js')).addIssuerCommands),
  ],
  'Transfers and traffic:': [
    client('token', async () => (await import('./token.js')).addTokenCommands),
    client('transfer', async () => (await import('./transfer.js')).addTransferCommands),
    client('status top', async () => (await import('./monitor.js')).addMonitorCommands),
    client('site', async () => (await import('./site.js')).addSiteCommands),
    client('class', async () => (await import('./class.js')).addClassCommands),
    client('signing-key', async () => (await import('./signing-key.js')).addSigningKeyCommands),
  ],
  'Upkeep and history:': [
    client('usage gc verify', async () => (await import('./upkeep.js')).addUpkeepCommands),
    client('retention', async () => (await import('./retention.js')).addRetentionCommands),
    client('events', async () => (await import('./events.js')).addEventsCommand),
    client('webhook', async () => (await import('./webhook.js')).addWebhookCommands),
    client('audit', async () => (await import('./audit.js')).addAuditCommand),
    client('kept', async () => (await import('./rollback.js')).addKeptCommands),
  ],
  'Moving in and out:': [
    client('import export import-access imports', async () => (await import('./migration.js')).addMigrationCommands),
  ],
  'Servers:': [
    local('serve init recover-admin control gateway', async () => (await import('./server.js')).addServerCommands),
    local('service', async () => (await import('./service.js')).addServiceCommands),
    local('backup', async () => (await import('./backup.js')).addBackupCommands),
    local('move-store', async () => (await import('./move-store.js')).addMoveStoreCommand),
    local('accept-rollback', async () => (await import('./rollback.js')).addAcceptRollbackCommand),
    local('bench', async () => (await import('./bench.js')).addBenchCommand),
    local('build-client', async () => (await import('./build-client.js')).addBuildClientCommand),
  ],
  'Setting up:': [
    local('login logout profiles', async () => (await import('./login.js')).addLoginCommands),
    local('completion', async () => (await import('./completion.js')).addCompletionCommands),
  ],
};
