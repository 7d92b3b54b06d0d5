import type { Command } from 'commander';
import type { Grant } from '../../shared/api/access.js';
import { formatGrant } from '../../shared/api/grant-scope.js';
import type { Group } from '../../shared/api/groups.js';
import { GRANT_HELP, parseGrant, repeatedGrant, retryingConflicts, revoking, withGrant } from '../grants.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime, table } from '../terminal/text.js';

function rightsOf({ grants }: Group): string[] {
  return grants.length > 0 ? grants.map(formatGrant) : ['none'];
}

function shown(group: Group): Outcome {
  const rows = [
    ['Group', group.name],
    ['Description', group.description || '-'],
    ['Created', formatTime(group.createdAt)],
    ...rightsOf(group).map((right, index) => [index === 0 ? 'Rights' : '', right]),
  ];
  return { value: group, lines: table(rows) };
}

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listGroups({}, { signal: context.signal }), {
    header: ['GROUP', 'RIGHTS', 'DESCRIPTION'],
    cells: (group) => [group.name, rightsOf(group).join(' '), group.description || '-'],
    whenEmpty: 'There are no groups.',
  });
}

async function create(
  context: Context,
  name: string,
  { description, grant }: { description?: string; grant?: Grant[] },
): Promise<Outcome> {
  const { api } = await context.connect();
  const value = await api.createGroup({ body: { name, description, grants: grant } }, { signal: context.signal });
  return { value, lines: [`Created the group ${name}. Give it members with: sluice group add ${name} PRINCIPAL`] };
}

async function show(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getGroup({ name }, { signal: context.signal }));
}

async function describe(context: Context, name: string, description: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.updateGroup({ name, body: { description } }, { signal: context.signal }));
}

function editGrants(changeFor: (name: string) => (held: Grant[], grant: Grant) => Grant[]) {
  return async (context: Context, name: string, texts: string[]): Promise<Outcome> => {
    const given = texts.map(parseGrant);
    const { signal } = context;
    const { api } = await context.connect();
    return retryingConflicts(async () => {
      const { grants, version } = await api.getGroup({ name }, { signal });
      const body = { grants: given.reduce(changeFor(name), grants) };
      return shown(await api.updateGroup({ name, body }, { signal, ifMatch: version }));
    });
  };
}

async function members(context: Context, name: string): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listMembers({ name }, { signal: context.signal }), {
    header: ['PRINCIPAL', 'ADDED BY'],
    cells: ({ principal, bySso }) => [principal, bySso ? 'single sign-on' : 'an admin'],
    whenEmpty: `${name} has no members.`,
  });
}

function editMembers(operation: 'addMember' | 'removeMember') {
  return async (context: Context, name: string, principals: string[]): Promise<Outcome> => {
    const options = { signal: context.signal };
    const { api } = await context.connect();
    // A mistyped name must not leave the others half done.
    const found = [];
    for (const principal of principals) found.push(await api.getPrincipal({ name: principal }, options));
    for (const principal of principals) await api[operation]({ name, principal }, options);
    const isIn = operation === 'addMember';
    if (!isIn && found.some(({ sso }) => sso))
      context.status.note('Whoever the provider still names as a member is back at their next single sign-on.');
    return {
      value: { name, [isIn ? 'added' : 'removed']: principals },
      lines: principals.map((principal) => `${principal} is ${isIn ? 'in' : 'out of'} ${name}`),
    };
  };
}

async function remove(context: Context, name: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the group ${name}, and take its rights from its members`);
  await api.deleteGroup({ name }, { signal: context.signal });
  return { value: { name, deleted: true }, lines: [`Deleted the group ${name}`] };
}

export function addGroupCommands(program: Command): void {
  const group = program
    .command('group')
    .description('manage groups, their grants and their members')
    .addHelpText('after', GRANT_HELP)
    .addHelpText(
      'after',
      examples('sluice group create developers --grant nightly:list,read,upload', 'sluice group add developers ci'),
    );
  group.command('list').alias('ls').description('list groups').action(action(list));
  group
    .command('create <name>')
    .description('create a group')
    .option('--description <text>', 'what it is for')
    .option('--grant <grant>', 'a grant; may be repeated', repeatedGrant)
    .addHelpText('after', GRANT_HELP)
    .action(action(create));
  group.command('show <name>').description('show a group').action(action(show));
  group.command('describe <name> <text>').description('say what a group is for').action(action(describe));
  group
    .command('grant <name> <grant...>')
    .description('add rights')
    .addHelpText('after', GRANT_HELP)
    .action(action(editGrants(() => withGrant)));
  group
    .command('revoke <name> <grant...>')
    .description('take rights away')
    .addHelpText('after', GRANT_HELP)
    .action(action(editGrants(revoking)));
  group.command('members <name>').description("list a group's members").action(action(members));
  group
    .command('add <name> <principal...>')
    .description('add members')
    .action(action(editMembers('addMember')));
  group
    .command('remove <name> <principal...>')
    .description('take members out')
    .action(action(editMembers('removeMember')));
  group.command('delete <name>').description('delete a group').action(action(remove));
}
