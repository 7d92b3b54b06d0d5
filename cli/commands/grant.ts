import type { Command } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { Grant } from '../../shared/api/access.js';
import { formatGrant } from '../../shared/api/grant-scope.js';
import { parseRepository } from '../arguments.js';
import { usageError } from '../exit.js';
import { GRANT_HELP, parseGrant, retryingConflicts, revoking, withGrant } from '../grants.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { collect, type Listing, listing, type Outcome } from '../terminal/print.js';

const GROUP_MARK = 'group:';

type GrantsHere = ({ principal: string } | { group: string }) & {
  grants: Omit<Grant, 'repository'>[];
  version: number;
};

async function* grantsIn(client: SluiceClient, repository: string, signal: AbortSignal): AsyncGenerator<GrantsHere> {
  yield* client.all.listGrants({ repository }, { signal });
  yield* client.all.listGroupGrants({ repository }, { signal });
}

function holderOf(here: GrantsHere): string {
  return 'group' in here ? GROUP_MARK + here.group : here.principal;
}

export async function listGrants(context: Context, where: string): Promise<Listing> {
  const repository = parseRepository(where);
  return listing(grantsIn(await context.connect(), repository, context.signal), {
    header: ['PRINCIPAL', 'RIGHTS'],
    cells: (here) => [holderOf(here), here.grants.map((grant) => formatGrant({ ...grant, repository })).join(' ')],
    whenEmpty: `No grant names ${repository}.`,
  });
}

function edit(changeFor: (holder: string) => (held: Grant[], grant: Grant) => Grant[]) {
  return async (context: Context, holder: string, text: string): Promise<Outcome> => {
    const given = parseGrant(text);
    const { repository } = given;
    if (repository === '*')
      throw usageError('A grant for every repository needs an admin: use "sluice principal" or "sluice group".');
    const { signal } = context;
    const client = await context.connect();
    const [set, name] = holder.startsWith(GROUP_MARK)
      ? [client.api.setGroupGrants, holder.slice(GROUP_MARK.length)]
      : [client.api.setGrants, holder];
    return retryingConflicts(async () => {
      const held = (await collect(grantsIn(client, repository, signal))).find((here) => holderOf(here) === holder);
      const grants = changeFor(holder)(held?.grants.map((grant) => ({ ...grant, repository })) ?? [], given);
      const body = { grants: grants.map(({ actions, pathPrefix }) => ({ actions, pathPrefix })) };
      const value = await set({ repository, name, body }, { signal, ifMatch: held?.version ?? 0 });
      return { value, lines: [`${holder} holds ${grants.map(formatGrant).join(' ') || `nothing in ${repository}`}`] };
    });
  };
}

export function addGrantCommands(program: Command): void {
  const grant = program
    .command('grant')
    .description('manage the grants of a repository that you manage')
    .addHelpText('after', GRANT_HELP)
    .addHelpText(
      'after',
      examples(
        'sluice grant add ci releases/builds/:read,upload',
        'sluice grant add group:developers releases:list,read',
        'sluice grant list releases',
      ),
    );
  grant.command('list <repo>').alias('ls').description('list who holds what').action(action(listGrants));
  grant
    .command('add <principal> <grant>')
    .description('give a principal, or group:NAME, rights that you hold yourself')
    .action(action(edit(() => withGrant)));
  grant
    .command('remove <principal> <grant>')
    .alias('rm')
    .description('take rights away')
    .action(action(edit(revoking)));
}
