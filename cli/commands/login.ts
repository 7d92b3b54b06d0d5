import { resolve } from 'node:path';
import type { Command } from 'commander';
import { parseBaseUrl } from '../../sdk/urls.js';
import { type ConnectionFlags, decodeToken, namedProfile, readToken, variable } from '../connect.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { DEFAULT_PROFILE, Profiles } from '../profiles.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { readSecret } from '../terminal/secret.js';

const OVERRIDING = ['SLUICE_BASE_URL', 'SLUICE_TOKEN', 'SLUICE_TOKEN_FILE', 'SLUICE_DATA'];

async function login(context: Context, url: string | undefined, flags: ConnectionFlags): Promise<Outcome> {
  const { env } = process;
  const { signal } = context;
  const profiles = new Profiles(env);
  const profile = namedProfile(flags, env) ?? DEFAULT_PROFILE;
  const file = profiles.pathOf(profile);
  const earlier = await profiles.load(profile).catch(() => undefined);
  const address = url ?? earlier?.baseUrl ?? variable(env, 'SLUICE_BASE_URL');
  if (address === undefined) throw usageError('Give the server, as in: sluice login https://sluice.example.com');
  const baseUrl = parseBaseUrl(address);

  const token =
    flags.tokenFile === undefined
      ? decodeToken(await readSecret(`API key for ${baseUrl}: `, signal), 'the key that was given')
      : await readToken(flags.tokenFile);
  const authorities = variable(env, 'SLUICE_CA_FILE') ?? (earlier?.baseUrl === baseUrl ? earlier.caFile : undefined);
  const server = { baseUrl, token, caFile: authorities && resolve(authorities) };
  const { name } = await (await context.connect(server)).api.getCaller({}, { signal });
  await profiles.save(profile, server);

  const overriding = OVERRIDING.filter((each) => variable(env, each)).join(', ');
  if (overriding) context.status.note(`Variables beat a profile unless --profile names it. Set here: ${overriding}.`);
  return {
    value: { profile, baseUrl, principal: name, file },
    lines: [`Logged in to ${baseUrl} as ${name}. The key is saved in ${file}`],
  };
}

async function logout(_: Context, flags: ConnectionFlags): Promise<Outcome> {
  const profile = namedProfile(flags, process.env) ?? DEFAULT_PROFILE;
  const removed = await new Profiles(process.env).remove(profile);
  const line = removed
    ? `Removed the profile ${profile}. Its key stays valid until it is revoked.`
    : `There is no profile ${profile}.`;
  return { value: { profile, removed }, lines: [line] };
}

async function list(): Promise<Listing> {
  const profiles = new Profiles(process.env);
  const names = await profiles.names();
  async function* items(): AsyncGenerator<{ name: string; baseUrl: string | undefined }> {
    for (const name of names) yield { name, baseUrl: (await profiles.load(name))?.baseUrl };
  }
  return listing(items(), {
    header: ['PROFILE', 'SERVER'],
    cells: ({ name, baseUrl = '-' }) => [name, baseUrl],
    whenEmpty: 'There are no profiles. "sluice login" adds one.',
  });
}

export function addLoginCommands(program: Command): void {
  program
    .command('login')
    .summary('save a server and your key as a profile')
    .description('Check an API key and save it, for this server alone. It is asked for, or read from stdin.')
    .argument('[url]', "the server (default: the profile's own, or SLUICE_BASE_URL)")
    .option('--profile <name>', `the profile to save (default: ${DEFAULT_PROFILE})`)
    .option('--token-file <file>', 'read the key from this file')
    .addHelpText(
      'after',
      examples(
        'sluice login https://sluice.example.com',
        'sluice login https://staging.example.com --profile staging < ci.token',
      ),
    )
    .action(action(login));
  program
    .command('logout')
    .description('remove a profile and its saved key')
    .option('--profile <name>', `the profile to remove (default: ${DEFAULT_PROFILE})`)
    .addHelpText('after', examples('sluice logout', 'sluice logout --profile staging'))
    .action(action(logout));
  program
    .command('profiles')
    .description('list the saved profiles')
    .addHelpText('after', examples('sluice profiles', 'sluice ls --profile staging'))
    .action(action(list));
}
