import { randomUUID } from 'node:crypto';
import type { Command } from 'commander';
import { Id } from '../../shared/api/fields.js';
import { parseExpiry, parseSpan } from '../arguments.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

interface NewKeyFlags {
  name?: string;
  expires?: string;
}

async function create(context: Context, principal: string, flags: NewKeyFlags): Promise<Outcome> {
  const expiresAt = flags.expires === undefined ? undefined : parseExpiry(flags.expires, Date.now());
  const { api } = await context.connect();
  const key = await api.createKey(
    { name: principal, body: { name: flags.name, expiresAt } },
    { signal: context.signal },
  );
  context.status.note(`Created the key ${key.id} for ${key.principal}. Its secret is shown only this once.`);
  return { value: key, lines: [key.secret] };
}

async function list(context: Context, principal: string): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listKeys({ name: principal }, { signal: context.signal }), {
    header: ['ID', 'CREATED', 'EXPIRES', 'LAST USED', 'NAME', 'REPLACED BY'],
    cells: (key) => [
      key.id,
      formatTime(key.createdAt),
      formatTime(key.expiresAt ?? 'never'),
      formatTime(key.lastUsedAt ?? 'never'),
      key.name ?? '-',
      key.successorId ?? '-',
    ],
    whenEmpty: `${principal} has no keys.`,
  });
}

/** A secret given by mistake must not reach a URL, and from there a log. */
function requireId(id: string): void {
  if (!Id.safeParse(id).success) throw usageError('Give the id of the key, as "sluice key list" shows it.');
}

async function rotate(context: Context, id: string | undefined, { overlap }: { overlap: string }): Promise<Outcome> {
  if (id !== undefined) requireId(id);
  const ms = overlap === '0' ? 0 : parseSpan(overlap);
  if (ms === undefined) throw usageError('--overlap is a span (1h, 7d, 4w), or 0.');
  const old = id === undefined ? 'the key in use' : `the key ${id}`;
  const { api } = await context.connect();
  if (ms === 0) await context.confirm(`End ${old} at once`);
  const key = await api.rotateKey(
    { id: id ?? 'self', body: { overlapSeconds: ms / 1000 } },
    { ...context.patiently, idempotencyKey: randomUUID() },
  );
  context.status.note(`Created the key ${key.id} in the place of ${old}. Its secret is shown only this once.`);
  return { value: key, lines: [key.secret] };
}

async function revoke(context: Context, id: string): Promise<Outcome> {
  requireId(id);
  const { api } = await context.connect();
  await context.confirm(`Revoke the key ${id}`);
  await api.deleteKey({ id }, { signal: context.signal });
  return { value: { id, revoked: true }, lines: [`Revoked the key ${id}`] };
}

export function addKeyCommands(program: Command): void {
  const key = program
    .command('key')
    .description('manage API keys')
    .addHelpText('after', examples('(umask 077; sluice key create ci --expires 90d > ci.token)', 'sluice key list ci'));
  key
    .command('create <principal>')
    .description('create a key, and print its secret alone on stdout')
    .option('--name <name>', 'a note on where it is used')
    .option('--expires <when>', 'a span (12h, 90d, 4w), a day in UTC or an ISO time (default: never)')
    .action(action(create));
  key.command('list <principal>').alias('ls').description("list a principal's keys").action(action(list));
  key
    .command('rotate [id]')
    .description('create a key in the place of another, or of the one in use, and print its secret alone on stdout')
    .option('--overlap <span>', 'how long the old key works on, such as 1h, 7d or 0', '1d')
    .action(action(rotate));
  key.command('revoke <id>').aliases(['delete', 'rm']).description('revoke a key, at once').action(action(revoke));
}
