import type { Command } from 'commander';
import { ProviderSettings } from '../../shared/api/sso.js';
import { readSecretFile } from '../connect.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { checked, readJsonObject } from '../typed-input.js';

async function set(
  context: Context,
  name: string,
  file: string,
  { secretFile }: { secretFile?: string },
): Promise<Outcome> {
  const body = checked(ProviderSettings, await readJsonObject(file), file);
  if (secretFile !== undefined)
    body.clientSecret = checked(
      ProviderSettings.shape.clientSecret,
      await readSecretFile(secretFile, 'the file that --secret-file names'),
      secretFile,
    );
  const { api } = await context.connect();
  const value = await api.setProvider({ name, body }, { signal: context.signal });
  await api.startSso({ body: { provider: name } }, { signal: context.signal }).catch((error: unknown) => {
    context.status.note(`The provider ${name} is saved, but nobody can sign in through it now.`);
    throw error;
  });
  return {
    value,
    lines: [`People can sign in through ${value.issuer}. Register this redirect URI there: ${value.redirectUri}`],
  };
}

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listProviders({}, { signal: context.signal }), {
    header: ['NAME', 'ISSUER', 'CLIENT', 'GROUPS'],
    cells: ({ name, issuer, clientId, groups }) => [
      name,
      issuer,
      clientId,
      [...new Set(Object.values(groups))].join(' ') || '-',
    ],
    whenEmpty: 'Single sign-on is not set up.',
  });
}

async function remove(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Remove the provider ${name}, and end its sign-ins`);
  await api.deleteProvider({ name }, { signal: context.signal });
  return { value: { name, deleted: true }, lines: [`Removed the provider ${name}`] };
}

export function addSsoCommands(program: Command): void {
  const sso = program
    .command('sso')
    .description('let people sign in through an OpenID provider')
    .addHelpText(
      'after',
      examples('sluice sso set company company.json --secret-file client.secret', 'sluice sso list'),
    );
  sso
    .command('set <name> <file>')
    .description('add or replace a provider, by a JSON file of {issuer, clientId, groups}')
    .option('--secret-file <file>', "a file with the client's secret (default: the one that is stored)")
    .action(action(set));
  sso.command('list').alias('ls').description('list the providers').action(action(list));
  sso.command('delete <name>').alias('rm').description('remove a provider').action(action(remove));
}
