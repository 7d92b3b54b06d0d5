import { type Command, Option } from 'commander';
import { type Grant, type Principal, PrincipalClass, PrincipalKind, PrincipalLimits } from '../../shared/api/access.js';
import { formatGrant } from '../../shared/api/grant-scope.js';
import { formatBytes, formatRate } from '../../shared/sizes.js';
import { parseQuota } from '../arguments.js';
import { usageError } from '../exit.js';
import { GRANT_HELP, parseGrant, repeatedGrant, retryingConflicts, revoking, withGrant } from '../grants.js';
import { examples } from '../help.js';
import { parseLimitFlags, withLimitFlags } from '../limit-flags.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatQuota, formatTime, table } from '../terminal/text.js';

interface PrincipalFlags {
  class?: PrincipalClass;
  admin?: boolean;
  disabled?: boolean;
  rotatesOwnKeys?: boolean;
  quota?: string;
}

interface NewPrincipalFlags extends PrincipalFlags {
  kind: Principal['kind'];
  grant?: Grant[];
}

function withSettings(command: Command): Command {
  return withLimitFlags(command, PrincipalLimits)
    .addOption(new Option('--class <class>', 'its traffic class').choices(PrincipalClass.options))
    .option('--quota <size>', 'the most that it may store, such as 500GiB, or none')
    .option('--rotates-own-keys', 'let each of its keys rotate itself')
    .option('--admin', 'let it do everything');
}

function settingsOf(flags: PrincipalFlags): Omit<PrincipalFlags, 'quota'> & { quotaBytes?: string | null } {
  const { quota, ...rest } = flags;
  return {
    ...rest,
    ...parseLimitFlags(PrincipalLimits, flags),
    ...(quota !== undefined && { quotaBytes: parseQuota(quota) }),
  };
}

function rightsOf({ admin, grants, groups }: Principal): string[] {
  const rights = [...(admin ? ['admin'] : []), ...grants.map(formatGrant), ...groups.map((name) => `group:${name}`)];
  return rights.length > 0 ? rights : ['none'];
}

function formatLimits(bytesPerSecond: string | null, slots: number | null): string {
  const ceiling = bytesPerSecond === null ? 'no ceiling' : `up to ${formatRate(bytesPerSecond)}`;
  return slots === null ? ceiling : `${ceiling}, ${slots} at once`;
}

function shown(principal: Principal): Outcome {
  const rows = [
    ['Principal', `${principal.name}${principal.disabled ? ' (disabled)' : ''}`],
    ['Kind', principal.kind],
    ...(principal.sso ? [['Known as', `${principal.sso.subject} at ${principal.sso.issuer}`]] : []),
    ...(principal.rotatesOwnKeys ? [['Keys', 'may rotate themselves']] : []),
    ['Class', principal.class],
    ['Weight', String(principal.weight)],
    ['Downloads', formatLimits(principal.downloadBytesPerSecond, principal.maxDownloads)],
    ['Uploads', formatLimits(principal.uploadBytesPerSecond, principal.maxUploads)],
    ['Used', formatBytes(principal.usedBytes)],
    ['Quota', formatQuota(principal.quotaBytes)],
    ['Created', formatTime(principal.createdAt)],
    ...rightsOf(principal).map((right, index) => [index === 0 ? 'Rights' : '', right]),
  ];
  return { value: principal, lines: table(rows) };
}

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listPrincipals({}, { signal: context.signal }), {
    header: ['PRINCIPAL', 'KIND', 'CLASS', 'STATE', 'RIGHTS'],
    cells: (item) => [
      item.name,
      item.kind,
      item.class,
      item.disabled ? 'disabled' : 'active',
      rightsOf(item).join(' '),
    ],
  });
}

async function create(
  context: Context,
  name: string,
  { kind, grant = [], ...flags }: NewPrincipalFlags,
): Promise<Outcome> {
  const body = { name, kind, grants: grant, ...settingsOf(flags) };
  const { api } = await context.connect();
  const principal = await api.createPrincipal({ body }, { signal: context.signal });
  return { value: principal, lines: [`Created ${name}. Give it a key with: sluice key create ${name}`] };
}

async function show(context: Context, name: string | undefined): Promise<Outcome> {
  const { api } = await context.connect();
  const options = { signal: context.signal };
  return shown(await (name === undefined ? api.getCaller({}, options) : api.getPrincipal({ name }, options)));
}

async function update(context: Context, name: string, flags: PrincipalFlags): Promise<Outcome> {
  const body = settingsOf(flags);
  if (Object.keys(body).length === 0) throw usageError('Give a setting to change.');
  const { api } = await context.connect();
  return shown(await api.updatePrincipal({ name, body }, { signal: context.signal }));
}

async function editGrants(context: Context, name: string, edit: (held: Grant[]) => Grant[]): Promise<Outcome> {
  const { api } = await context.connect();
  const { signal } = context;
  return retryingConflicts(async () => {
    const { grants, version } = await api.getPrincipal({ name }, { signal });
    return shown(await api.updatePrincipal({ name, body: { grants: edit(grants) } }, { signal, ifMatch: version }));
  });
}

async function grant(context: Context, name: string, texts: string[]): Promise<Outcome> {
  const added = texts.map(parseGrant);
  return editGrants(context, name, (held) => added.reduce(withGrant, held));
}

async function revoke(context: Context, name: string, texts: string[]): Promise<Outcome> {
  const removed = texts.map(parseGrant);
  return editGrants(context, name, (held) => removed.reduce(revoking(name), held));
}

async function remove(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the principal ${name} and all its keys`);
  await api.deletePrincipal({ name }, { signal: context.signal });
  return { value: { name, deleted: true }, lines: [`Deleted the principal ${name}`] };
}

export function addPrincipalCommands(program: Command): void {
  const principal = program
    .command('principal')
    .description('manage users, service accounts and their grants')
    .addHelpText('after', GRANT_HELP)
    .addHelpText(
      'after',
      examples(
        "sluice principal create agents --class deploy --grant '*:read'",
        'sluice principal grant ci releases/builds/:list,read,upload',
        'sluice principal revoke ci releases/builds/:upload',
        'sluice principal grant anonymous releases/public/:list,read',
      ),
    );
  principal.command('list').alias('ls').description('list principals').action(action(list));
  withSettings(principal.command('create <name>'))
    .description('create a principal')
    .addOption(new Option('--kind <kind>', 'what it is').choices(PrincipalKind.options).default('service'))
    .option('--grant <grant>', 'a grant; may be repeated', repeatedGrant)
    .addHelpText('after', GRANT_HELP)
    .action(action(create));
  principal.command('show [name]').description('show a principal, or with no name your own').action(action(show));
  withSettings(principal.command('update <name>'))
    .description("change a principal's settings")
    .option('--no-admin', 'leave it only its grants')
    .option('--no-rotates-own-keys', 'leave rotating its keys to admins')
    .option('--disabled', 'refuse all its keys')
    .option('--no-disabled', 'accept its keys again')
    .action(action(update));
  principal
    .command('grant <name> <grant...>')
    .description('add rights')
    .addHelpText('after', GRANT_HELP)
    .action(action(grant));
  principal
    .command('revoke <name> <grant...>')
    .description('take rights away')
    .addHelpText('after', GRANT_HELP)
    .action(action(revoke));
  principal.command('delete <name>').alias('rm').description('delete a principal and its keys').action(action(remove));
}
