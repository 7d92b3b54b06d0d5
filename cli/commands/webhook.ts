import { type Command, Option } from 'commander';
import { Id } from '../../shared/api/fields.js';
import { refusal } from '../../sdk/errors.js';
import type { Webhook } from '../../shared/api/webhooks.js';
import { SluiceError } from '../../shared/errors.js';
import { DEFAULT_KEY_OVERLAP_SECONDS } from '../../shared/limits.js';
import { EXIT, usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted, formatTime, table } from '../terminal/text.js';

interface WebhookFlags {
  url?: string;
  type?: string[];
  repository?: string[];
  allTypes?: boolean;
  allRepositories?: boolean;
  enable?: boolean;
  disable?: boolean;
}

/** A secret given here by mistake must not reach a URL, and from there a log. */
function parseId(text: string): string {
  if (Id.safeParse(text).success) return text;
  throw usageError('Give the id of the webhook, as "sluice webhook ls" shows it.');
}

function withFilters(command: Command): Command {
  const more = (text: string, earlier: string[] | undefined): string[] => [
    ...(earlier ?? []),
    ...text.split(',').map((each) => each.trim()),
  ];
  return command
    .option('--type <type>', 'only these events, such as artifact.published or artifact.*; repeatable', more)
    .option('--repository <name>', "only these repositories' events; repeatable", more);
}

function stateOf({ enabled, paused, failure }: Webhook): string {
  if (!enabled) return 'disabled';
  if (paused) return 'paused';
  return failure ? 'failing' : 'enabled';
}

function shown(webhook: Webhook): Outcome {
  const { failure, lastDelivery } = webhook;
  const rows = [
    ['Webhook', webhook.id],
    ['URL', webhook.url],
    ['Types', webhook.types.join(', ') || 'all'],
    ['Repositories', webhook.repositories.join(', ') || 'all'],
    ['State', stateOf(webhook)],
    ...(webhook.paused ? [['Paused by', 'a restore, until "sluice backup resume"']] : []),
    ...(failure
      ? [
          ['Held up by', `event ${failure.eventId}, after ${counted(failure.attempts, 'attempt')}`],
          ['Cause', failure.message],
          ['Next attempt', formatTime(failure.nextAttemptAt)],
        ]
      : []),
    ['Last delivery', lastDelivery ? `event ${lastDelivery.eventId}, at ${formatTime(lastDelivery.time)}` : 'none'],
    ['Cursor', webhook.cursor],
    ['Created', formatTime(webhook.createdAt)],
  ];
  return { value: webhook, lines: table(rows) };
}

async function create(context: Context, url: string, flags: WebhookFlags): Promise<Outcome> {
  const { api } = await context.connect();
  const body = { url, types: flags.type, repositories: flags.repository };
  const webhook = await api.createWebhook({ body }, { signal: context.signal });
  context.status.note(`Created the webhook ${webhook.id}. Its secret is shown only this once.`);
  return { value: webhook, lines: [webhook.secret] };
}

async function list(context: Context): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listWebhooks({}, { signal: context.signal }), {
    header: ['ID', 'STATE', 'URL'],
    cells: (webhook) => [webhook.id, stateOf(webhook), webhook.url],
    whenEmpty: 'There are no webhooks.',
  });
}

async function show(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getWebhook({ id }, { signal: context.signal }));
}

async function update(context: Context, id: string, flags: WebhookFlags): Promise<Outcome> {
  const body = {
    url: flags.url,
    types: flags.allTypes ? [] : flags.type,
    repositories: flags.allRepositories ? [] : flags.repository,
    enabled: flags.disable ? false : flags.enable,
  };
  if (Object.values(body).every((value) => value === undefined)) throw usageError('Give a setting to change.');
  const { api } = await context.connect();
  return shown(await api.updateWebhook({ id, body }, { signal: context.signal }));
}

async function remove(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  await context.confirm(`Delete the webhook ${id}`);
  await api.deleteWebhook({ id }, { signal: context.signal });
  return { value: { id, deleted: true }, lines: [`Deleted the webhook ${id}`] };
}

async function rotate(context: Context, id: string, { overlapSeconds }: { overlapSeconds?: string }): Promise<Outcome> {
  const { api } = await context.connect();
  const webhook = await api.rotateWebhookSecret({ id, body: { overlapSeconds } }, { signal: context.signal });
  context.status.note('The new secret is shown only this once.');
  return { value: webhook, lines: [webhook.secret] };
}

async function test(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  const value = await api.testWebhook({ id }, { signal: context.signal });
  return { value, lines: [value.message], exitCode: value.delivered ? EXIT.done : EXIT.other };
}

async function retry(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.retryWebhook({ id }, { signal: context.signal }));
}

async function skip(context: Context, id: string): Promise<Outcome> {
  const { api } = await context.connect();
  const { failure } = await api.getWebhook({ id }, { signal: context.signal });
  if (!failure)
    throw refusal(new SluiceError('not_retryable', 'No event is holding this webhook up, so there is none to skip.'));
  await context.confirm(`Never deliver the event ${failure.eventId}, which is holding up the webhook ${id}`);
  return shown(await api.skipWebhookEvent({ id, eventId: failure.eventId }, { signal: context.signal }));
}

async function replay(context: Context, id: string, flags: { after?: string; fromStart?: boolean }): Promise<Outcome> {
  const { after, fromStart } = flags;
  // An unset shell variable must not replay the whole feed.
  if (!after && !fromStart) throw usageError('Give --after with a cursor of the feed, or --from-start.');
  const { api } = await context.connect();
  await context.confirm(
    `Move the webhook ${id} to ${fromStart ? 'the oldest event' : 'that cursor'} and deliver from there`,
  );
  return shown(await api.replayWebhook({ id, body: { after } }, { signal: context.signal }));
}

export function addWebhookCommands(program: Command): void {
  const webhook = program
    .command('webhook')
    .description('deliver events to other systems')
    .addHelpText(
      'after',
      examples(
        '(umask 077; sluice webhook create https://ci.example.com/hook --type artifact.published > hook.secret)',
        'sluice webhook show ID',
        'sluice webhook replay ID --from-start',
      ),
    );
  const add = (name: string, about: string): Command =>
    webhook.command(name).description(about).argument('<id>', "the webhook's id", parseId);

  withFilters(webhook.command('create <url>'))
    .description('deliver events from now on, and print the secret alone on stdout')
    .action(action(create));
  webhook.command('list').alias('ls').description('list webhooks').action(action(list));
  add('show', 'show a webhook, and why it is failing').action(action(show));
  withFilters(add('update', 'change a webhook, which keeps its place in the feed'))
    .option('--url <url>', 'where to deliver')
    .addOption(new Option('--all-types', 'events of every type').conflicts('type'))
    .addOption(new Option('--all-repositories', 'events of every repository').conflicts('repository'))
    .addOption(new Option('--disable', 'hold its events back').conflicts('enable'))
    .option('--enable', 'deliver again, from where it stopped')
    .action(action(update));
  add('delete', 'delete a webhook').alias('rm').action(action(remove));
  add('rotate', 'make a new secret, and print it alone on stdout')
    .option('--overlap-seconds <number>', `how long the old one signs too (default: ${DEFAULT_KEY_OVERLAP_SECONDS})`)
    .action(action(rotate));
  add('test', 'send the receiver a test event, and say how it answered').action(action(test));
  add('retry', 'try the failing event again now').action(action(retry));
  add('skip', 'pass over the failing event').action(action(skip));
  add('replay', 'deliver again from a place in the feed')
    .option('--after <cursor>', 'a cursor from "sluice events" or "sluice webhook show"')
    .addOption(new Option('--from-start', 'from the oldest event that the feed still has').conflicts('after'))
    .action(action(replay));
}
