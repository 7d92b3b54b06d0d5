import { realpathSync } from 'node:fs';
import { basename, join, resolve } from 'node:path';
import { isSea } from 'node:sea';
import { Argument, type Command } from 'commander';
import { chooseServer, type ConnectionFlags, variable } from '../connect.js';
import { CliError, usageError } from '../exit.js';
import { examples, parsePath } from '../help.js';
import { action, type Context } from '../run.js';
import {
  installService,
  prepareFolder,
  readUnit,
  removeService,
  requireSystemd,
  type Service,
  SETTINGS_FOLDER,
} from '../service/systemd.js';
import { TEMPLATES } from '../service/templates.js';
import { folderLine, settingsIn, unitText } from '../service/unit-files.js';
import type { Outcome } from '../terminal/print.js';

const UNITS = { server: 'sluice.service', site: 'sluice-site.service' };
const LISTEN = '0.0.0.0:8470';
const LISTENING = /is listening on/;
const WATCHER_FLAGS = ['to', 'stage', 'run', 'check', 'timeout', 'keep', 'host'] as const;

type WatcherFlags = Partial<Record<(typeof WATCHER_FLAGS)[number], string>> &
  ConnectionFlags & { to: string; name?: string };

/** This very command, with these flags. */
function command(words: string[], flags: Record<string, string | undefined>, ...operands: string[]): string[] {
  const program = isSea() ? [process.execPath] : [process.execPath, realpathSync(process.argv[1] ?? '')];
  const given = Object.entries(flags).flatMap(([name, value]) => (value === undefined ? [] : `--${name}=${value}`));
  return [...program, ...words, ...given, ...(operands.length > 0 ? ['--', ...operands] : [])];
}

function watcherUnit(name: string | undefined): string {
  if (name !== undefined && /^\w[\w.-]{0,63}$/.test(name)) return `sluice-install@${name}.service`;
  throw usageError('Give the watcher a name of letters, digits and _.-');
}

async function install({ signal, status }: Context, service: Service, ...notes: string[]): Promise<Outcome> {
  const { unit, settingsFile, settings } = service;
  const { state, log } = await installService(service, signal);
  const isReady = state === 'ready';
  // A watcher keeps running through what is wrong with its server or its stage, and only says so.
  if (!isReady || !service.readyLine) for (const line of log) status.note(line);
  if (state === 'failed')
    throw new CliError('service_failed', `${unit} does not start like that, so everything is as it was before.`);
  const stored = Object.keys(settings).sort();
  return {
    value: { unit, ready: isReady, settingsFile, settings: stored },
    lines: [
      `${unit} ${isReady ? 'is running' : 'is still starting'}, and starts with the machine. Its log: journalctl -u ${unit}`,
      `Its settings are in ${settingsFile}${stored.length > 0 ? `, where this has set ${stored.join(', ')}` : ''}.`,
      ...notes,
    ],
  };
}

async function installServer(
  context: Context,
  { data, listen, gateways }: { data: string; listen: string; gateways?: string },
): Promise<Outcome> {
  await requireSystemd();
  const settings = settingsIn(process.env, { isServer: true, absolute: resolve });
  const vault = settings.SLUICE_BACKUP_VAULT;
  for (const folder of vault?.startsWith('/') ? [data, vault] : [data]) await prepareFolder(folder);
  const service = {
    unit: UNITS.server,
    text: unitText(TEMPLATES.server, command(['serve'], { data, listen, gateways }), data),
    settingsFile: join(SETTINGS_FOLDER, 'sluice.env'),
    settings,
    readyLine: LISTENING,
  };
  return install(context, service, `The first start writes the admin's key to ${join(data, 'admin.token')}`);
}

async function installSite(
  context: Context,
  { cache, cacheSize, listen }: { cache: string; cacheSize?: string; listen: string },
): Promise<Outcome> {
  await requireSystemd();
  await prepareFolder(cache);
  return install(context, {
    unit: UNITS.site,
    text: unitText(TEMPLATES.site, command(['gateway', '--site'], { cache, 'cache-size': cacheSize, listen }), cache),
    settingsFile: join(SETTINGS_FOLDER, 'site.env'),
    settings: settingsIn(process.env, { isServer: true, absolute: resolve }),
    readyLine: LISTENING,
  });
}

/** The key goes into a file of its own, since the watcher's commands get its variables. */
async function installWatcher(
  context: Context,
  repository: string,
  name: string | undefined,
  flags: WatcherFlags,
): Promise<Outcome> {
  const instance = flags.name ?? basename(flags.to);
  const unit = watcherUnit(instance);
  await requireSystemd();
  if (flags.name === undefined && (await readUnit(unit))?.includes(folderLine(flags.to)) === false)
    throw new CliError(
      'conflict',
      `${unit} looks after another folder. Give this watcher a name of its own with --name.`,
    );
  const { baseUrl, token, caFile, oidcFile } = await chooseServer(flags, process.env);
  const [files, authority] = [
    join(SETTINGS_FOLDER, `install-${instance}`),
    variable(process.env, 'SLUICE_CA_FILE') ?? caFile,
  ];
  const chosen = Object.fromEntries(WATCHER_FLAGS.map((flag) => [flag, flags[flag]]));
  return install(context, {
    unit,
    text: unitText(
      TEMPLATES.watcher,
      command(['install', '--watch'], chosen, repository, ...(name === undefined ? [] : [name])),
      flags.to,
    ),
    secrets: token === undefined ? {} : { [`${files}.token`]: `${token}\n` },
    settingsFile: `${files}.env`,
    settings: {
      ...settingsIn(process.env, { isServer: false, absolute: resolve }),
      SLUICE_BASE_URL: baseUrl,
      SLUICE_TOKEN_FILE: token === undefined ? '' : `${files}.token`,
      ...(oidcFile !== undefined && { SLUICE_OIDC_TOKEN_FILE: resolve(oidcFile) }),
      ...(authority !== undefined && { SLUICE_CA_FILE: resolve(authority) }),
    },
  });
}

async function remove(
  context: Context,
  kind: 'server' | 'site' | 'watcher',
  name: string | undefined,
): Promise<Outcome> {
  const unit = kind === 'watcher' ? watcherUnit(name) : UNITS[kind];
  await requireSystemd();
  if ((await readUnit(unit)) === undefined) throw new CliError('not_found', `${unit} is not installed.`);
  await context.confirm(`Stop and remove ${unit}`);
  await removeService(unit);
  return {
    value: { unit, removed: true },
    lines: [`Removed ${unit}. Its data and its settings in ${SETTINGS_FOLDER} stay.`],
  };
}

export function addServiceCommands(program: Command, asClient: (command: Command) => void): void {
  const service = program
    .command('service')
    .description('run the server, a site or a watcher under systemd')
    .addHelpText(
      'after',
      examples(
        'sluice service install server',
        'SLUICE_ORIGIN_URL=https://sluice.example.com SLUICE_SITE_KEY=... sluice service install site',
        "sluice service install watcher releases web/shop --stage prod --to /opt/shop --run 'systemctl restart shop'",
      ),
    );
  const installing = service.command('install').description('write a unit with the present settings, and start it');
  installing
    .command('server')
    .description('run "sluice serve" as the user sluice')
    .option('--data <dir>', 'the data directory', parsePath, '/var/lib/sluice')
    .option('--listen <host:port>', 'where to listen', LISTEN)
    .option('--gateways <n>', 'how many gateway processes share that address')
    .action(action(installServer));
  installing
    .command('site')
    .description("run a site's gateway as the user sluice, with SLUICE_ORIGIN_URL and SLUICE_SITE_KEY")
    .option('--cache <dir>', 'the folder for the cache', parsePath, '/var/cache/sluice-site')
    .option('--cache-size <size>', 'the most that the cache holds, such as 500GB')
    .option('--listen <host:port>', 'where to listen', LISTEN)
    .action(action(installSite));
  asClient(
    installing
      .command('watcher <repo> [package]')
      .description('run "sluice install --watch" as root')
      .requiredOption('--to <dir>', 'the folder for this package', parsePath)
      .requiredOption('--stage <stage>', 'the stage to follow')
      .option('--name <name>', "the watcher's name (default: that of the folder)")
      .option('--run <command>', 'run this after each switch')
      .option('--check <command>', 'run this after --run, to see that the version works')
      .option('--timeout <span>', 'how long each of those commands may take')
      .option('--keep <count>', 'how many versions stay in the folder')
      .option('--host <name>', "this machine's name in rollouts")
      .action(action(installWatcher)),
  );
  service
    .command('remove')
    .alias('rm')
    .description('stop a service and remove its unit')
    .addArgument(new Argument('<kind>').choices(['server', 'site', 'watcher']))
    .argument('[name]', "a watcher's name")
    .action(action(remove));
}
