import type { Command } from 'commander';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listSigningKeys({}, { signal: context.signal }), {
    header: ['ID', 'CREATED', 'RETIRED'],
    cells: (key) => [key.id, formatTime(key.createdAt), formatTime(key.retiredAt ?? '-')],
  });
}

async function rotate(context: Context): Promise<Outcome> {
  const { api } = await context.connect();
  const key = await api.rotateSigningKey({}, { signal: context.signal });
  return { value: key, lines: [`New tokens are signed with ${key.id}. Earlier tokens stay valid.`] };
}

async function remove(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Refuse all tokens that the key ${id} signed`);
  await api.deleteSigningKey({ id }, { signal: context.signal });
  return { value: { id, deleted: true }, lines: [`Deleted the signing key ${id}`] };
}

export function addSigningKeyCommands(program: Command): void {
  const keys = program
    .command('signing-key')
    .description('rotate the keys that sign transfer tokens')
    .addHelpText('after', examples('sluice signing-key rotate', 'sluice signing-key delete ID'));
  keys.command('list').alias('ls').description('list the keys whose tokens are honoured').action(action(list));
  keys.command('rotate').description('sign new tokens with a new key').action(action(rotate));
  keys.command('delete <id>').alias('rm').description("refuse a retired key's tokens").action(action(remove));
}
