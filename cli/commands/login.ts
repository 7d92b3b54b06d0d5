import { resolve } from 'node:path';
import { type Command, Option } from 'commander';
import { parseBaseUrl } from '../../sdk/http/urls.js';
import { codeOf } from '../../shared/errors.js';
import { STANDARD_STREAM } from '../arguments.js';
import { type ConnectionFlags, decodeToken, namedProfile, readToken, type ServerAccess, variable } from '../connect.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { DEFAULT_PROFILE, type LoginProfile, Profiles } from '../profiles.js';
import { readPasswords, readSecret } from '../prompts.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

const OVERRIDING = ['SLUICE_BASE_URL', 'SLUICE_TOKEN', 'SLUICE_TOKEN_FILE', 'SLUICE_DATA'];

const OTHER_WAYS = ['tokenFile', 'user', 'oidcTokenFile'];

interface LoginFlags extends ConnectionFlags {
  user?: string;
  oidcTokenFile?: string;
  sso?: boolean;
  provider?: string;
  browser: boolean;
}

async function obtainCredential(
  context: Context,
  server: ServerAccess,
  flags: LoginFlags,
): Promise<Pick<LoginProfile, 'token' | 'expiresAt'>> {
  const { signal } = context;
  const { api } = await context.connect(server);
  const ask = async (what: string): Promise<string> =>
    decodeToken(await readSecret(`${what} for ${server.baseUrl}: `, signal), `the ${what} that was given`);
  if (flags.tokenFile !== undefined) return { token: await readToken(flags.tokenFile) };
  if (flags.sso === true || flags.provider !== undefined || !flags.browser) {
    const { signOn } = await import('../single-sign-on.js');
    return signOn(context, api, flags.provider, flags.browser);
  }
  if (flags.user !== undefined) {
    const [password = ''] = await readPasswords([`Password of ${flags.user}`], signal);
    return api.logIn({ body: { name: flags.user, password } }, { signal });
  }
  const file = flags.oidcTokenFile ?? variable(process.env, 'SLUICE_OIDC_TOKEN_FILE');
  if (file === undefined) return { token: await ask('API key') };
  const token = await (file === STANDARD_STREAM ? ask('OIDC token') : readToken(file, "the OIDC token's file"));
  return api.exchangeToken({ body: { token } }, { signal });
}

async function login(context: Context, url: string | undefined, flags: LoginFlags): Promise<Outcome> {
  const { env } = process;
  const { signal } = context;
  const profiles = new Profiles(env);
  const profile = namedProfile(flags, env) ?? DEFAULT_PROFILE;
  const file = profiles.pathOf(profile);
  const earlier = await profiles.load(profile).catch(() => undefined);
  const address = url ?? earlier?.baseUrl ?? variable(env, 'SLUICE_BASE_URL');
  if (address === undefined) throw usageError('Give the server, as in: sluice login https://sluice.example.com');
  const baseUrl = parseBaseUrl(address);

  const authorities = variable(env, 'SLUICE_CA_FILE') ?? (earlier?.baseUrl === baseUrl ? earlier.caFile : undefined);
  const caFile = authorities && resolve(authorities);
  const { token, expiresAt } = await obtainCredential(context, { baseUrl, caFile }, flags);
  const server = { baseUrl, token, caFile, expiresAt };
  const { name } = await (await context.connect(server)).api.getCaller({}, { signal });
  await profiles.save(profile, server);

  const overriding = OVERRIDING.filter((each) => variable(env, each)).join(', ');
  if (overriding) context.status.note(`Variables beat a profile unless --profile names it. Set here: ${overriding}.`);
  return {
    value: { profile, baseUrl, principal: name, file, expiresAt },
    lines: [
      `Logged in to ${baseUrl} as ${name}${expiresAt ? ` until ${formatTime(expiresAt)}` : ''}. The key is saved in ${file}`,
    ],
  };
}

/** A sign-in that the server refuses is over already. After any other failure the profile stays, for another try. */
async function endSignIn(context: Context, saved: LoginProfile): Promise<void> {
  const { api } = await context.connect(saved);
  await api.logOut({}, { signal: context.signal }).catch((error: unknown) => {
    if (codeOf(error) !== 'unauthorized') throw error;
  });
}

async function logout(context: Context, flags: ConnectionFlags): Promise<Outcome> {
  const profile = namedProfile(flags, process.env) ?? DEFAULT_PROFILE;
  const profiles = new Profiles(process.env);
  const saved = await profiles.load(profile).catch(() => undefined);
  if (saved?.expiresAt && Date.parse(saved.expiresAt) > Date.now()) await endSignIn(context, saved);
  const removed = await profiles.remove(profile);
  const line = removed
    ? `Removed the profile ${profile}. ${saved?.expiresAt ? 'Its sign-in has ended.' : 'Its key stays valid until it is revoked.'}`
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
    .description(
      'Save an API key or a sign-in, for this server alone. A key or password is asked for, or read from stdin.',
    )
    .argument('[url]', "the server (default: the profile's own, or SLUICE_BASE_URL)")
    .option('--profile <name>', `the profile to save (default: ${DEFAULT_PROFILE})`)
    .option('--token-file <file>', 'read the key from this file')
    .addOption(new Option('--user <name>', "sign in with this user's password").conflicts('tokenFile'))
    .addOption(
      new Option('--oidc-token-file <file>', 'sign in with the OIDC token in this file, or - for stdin').conflicts([
        'tokenFile',
        'user',
      ]),
    )
    .addOption(new Option('--sso', "sign in through your company's provider").conflicts(OTHER_WAYS))
    .addOption(new Option('--provider <name>', 'for --sso, if the server has several').conflicts(OTHER_WAYS))
    .addOption(new Option('--no-browser', 'for --sso: show an address to open elsewhere').conflicts(OTHER_WAYS))
    .addHelpText(
      'after',
      examples(
        'sluice login https://sluice.example.com',
        'sluice login https://sluice.example.com --sso',
        'sluice login https://sluice.example.com --user release-manager',
        'sluice login https://staging.example.com --profile staging < ci.token',
      ),
    )
    .action(action(login));
  program
    .command('logout')
    .description('remove a profile, and end its sign-in')
    .option('--profile <name>', `the profile to remove (default: ${DEFAULT_PROFILE})`)
    .addHelpText('after', examples('sluice logout', 'sluice logout --profile staging'))
    .action(action(logout));
  program
    .command('profiles')
    .description('list the saved profiles')
    .addHelpText('after', examples('sluice profiles', 'sluice ls --profile staging'))
    .action(action(list));
}
