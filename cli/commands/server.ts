import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { type Command, InvalidArgumentError, Option } from 'commander';
import { databaseSetting, DEFAULT_CONTROL_LISTEN, DEFAULT_GATEWAY_LISTEN } from '../../shared/node/settings.js';
import { storeSetting } from '../../shared/node/store-address.js';
import { usageError } from '../exit.js';
import { dataOption, examples, parsePath } from '../help.js';
import { size } from '../quantities.js';

const MAX_GATEWAYS = 64;
/** A gateway sends on one core. Its workers, control and PostgreSQL need another: on two cores, a second gateway gains nothing. */
const CORES_PER_GATEWAY = 2;
const MOST_DEFAULT_GATEWAYS = 4;

function defaultGatewayCount(): number {
  return Math.max(1, Math.min(MOST_DEFAULT_GATEWAYS, Math.floor(availableParallelism() / CORES_PER_GATEWAY)));
}

function gatewayCount(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= MAX_GATEWAYS) return Number(text);
  throw new InvalidArgumentError(`Give a whole number from 1 to ${MAX_GATEWAYS}.`);
}

interface RoleFlags {
  listen: string;
  jobsOnly?: true;
  site?: true;
  cache?: string;
  cacheSize?: number;
}

function siteOf({ site, cache, cacheSize }: RoleFlags): { cache: string; cacheSize: number | undefined } | undefined {
  if (site && cache !== undefined) return { cache, cacheSize };
  if (site) throw usageError("A site's gateway needs --cache, with a folder of its own.");
  if ((cache ?? cacheSize) !== undefined) throw usageError('--cache and --cache-size go with --site.');
  return undefined;
}

export function addServerCommands(program: Command): void {
  function print(result: object, text: string): void {
    process.stdout.write(program.opts().json ? `${JSON.stringify(result)}\n` : text);
  }

  program
    .command('serve')
    .description('run everything on this machine: PostgreSQL, control and gateways')
    .addOption(dataOption())
    .option('--listen <host:port>', 'where to listen', DEFAULT_GATEWAY_LISTEN)
    .addOption(
      new Option('--gateways <n>', 'how many gateway processes share that address')
        .argParser(gatewayCount)
        .default(defaultGatewayCount(), `one for every ${CORES_PER_GATEWAY} cores, at most ${MOST_DEFAULT_GATEWAYS}`),
    )
    .action(async (options: { data: string; listen: string; gateways: number }) => {
      const { serve, welcome } = await import('../../ops/standalone/serve.js');
      await serve(options, (server) => print(server, welcome(server)));
    });

  program
    .command('init')
    .description('prepare a cluster: migrate SLUICE_DATABASE_URL, stamp SLUICE_STORE, create the first admin')
    .option('--token-file <file>', "where to write the admin's key", parsePath, 'admin.token')
    .action(async (options: { tokenFile: string }) => {
      const database = databaseSetting(process.env);
      const store = storeSetting(process.env);
      const tokenFile = resolve(options.tokenFile);
      const { initialise } = await import('../../ops/init.js');
      const { installationId, created } = await initialise({ database, store, tokenFile, repositories: [] });
      print(
        { installationId, created, tokenFile: created ? tokenFile : null },
        created
          ? `Installation ${installationId} is ready. The admin's key is in ${tokenFile}\n`
          : `Installation ${installationId} was set up before, and is up to date. No key was written.\n`,
      );
    });

  program
    .command('recover-admin')
    .description('give the principal admin a new key, through SLUICE_DATABASE_URL or the data directory')
    .addOption(dataOption())
    .option(
      '--token-file <file>',
      'a new file for the key (default: admin.token, in the data directory or here)',
      parsePath,
    )
    .addHelpText('after', examples('sluice recover-admin --data /var/lib/sluice'))
    .action(async (options: { data: string; tokenFile?: string }) => {
      const { recoverAdmin } = await import('../../ops/standalone/recover-admin.js');
      const tokenFile = await recoverAdmin(options, process.env);
      print({ principal: 'admin', tokenFile }, `The admin's new key is in ${tokenFile}\n`);
    });

  function addRole(role: 'control' | 'gateway', description: string, listen: string): Command {
    return program
      .command(role)
      .description(description)
      .option('--listen <host:port>', 'where to listen', listen)
      .action(async (options: RoleFlags) => {
        const site = siteOf(options);
        if (options.jobsOnly) process.env.SLUICE_JOBS_ONLY = 'true';
        const { runRole } = await import('../../ops/roles/run.js');
        await runRole(site ?? role, options.listen, (url) => print({ url }, `The ${role} is listening on ${url}\n`));
      });
  }

  addRole('control', "run one replica of a cluster's control", DEFAULT_CONTROL_LISTEN);
  addRole('gateway', 'run one gateway of a cluster, or that of another site', DEFAULT_GATEWAY_LISTEN)
    .option('--jobs-only', 'run background jobs, and answer only health checks and /metrics')
    .addOption(
      new Option('--site', 'serve another site, with SLUICE_ORIGIN_URL and SLUICE_SITE_KEY').conflicts('jobsOnly'),
    )
    .option('--cache <dir>', "the folder for the site's cache", parsePath)
    .option(
      '--cache-size <size>',
      'the most that the cache holds, such as 500GB (default: 80% of the room on its disk)',
      size('--cache-size'),
    );
}
