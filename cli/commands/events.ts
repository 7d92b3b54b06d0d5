import { type Command, Option } from 'commander';
import type { FeedStep } from '../../sdk/client/feed.js';
import { Artifact } from '../../shared/api/catalog.js';
import type { Event } from '../../shared/api/history.js';
import { StageEvent } from '../../shared/api/stages.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { parseRepository } from '../arguments.js';
import { nameOf } from '../artifact-name.js';
import { checkListRight } from '../blind-spots.js';
import { attemptsOption, examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Result, writeLines } from '../terminal/print.js';
import { formatTime, table } from '../terminal/text.js';

interface EventFlags {
  follow?: boolean;
  after?: string;
  fromEnd?: boolean;
  repository?: string;
}

function cells({ id, time, type, repository, data }: Event): string[] {
  const artifact = Artifact.safeParse(data).data;
  const stage = type === 'stage.changed' ? StageEvent.safeParse(data).data : undefined;
  const object = stage
    ? `${repository}:${formatIdentity(stage)} ${stage.stage} serves ${stage.serves?.version ?? 'nothing'}`
    : repository;
  return [id, formatTime(time), type, artifact ? nameOf(artifact) : object];
}

function howToGoOn(cursor: string): string {
  return `To go on from here, add --after ${cursor}`;
}

function untilEnd(steps: AsyncIterable<FeedStep>): Listing {
  let next = '';
  async function* events(): AsyncGenerator<Event> {
    for await (const step of steps) {
      yield* step.events;
      next = step.cursor;
      if (!step.more) return;
    }
  }
  return listing(events(), {
    header: ['ID', 'TIME', 'TYPE', 'OBJECT'],
    cells,
    ending: () => ({ fields: { next }, note: howToGoOn(next) }),
  });
}

async function printAsTheyCome(context: Context, steps: AsyncIterable<FeedStep>): Promise<undefined> {
  const widths: number[] = [];
  let printed: string | undefined;
  try {
    for await (const { events, cursor } of steps) {
      if (cursor === printed) continue;
      await writeLines(
        context.printsJson ? [JSON.stringify({ items: events, next: cursor })] : table(events.map(cells), widths),
      );
      printed = cursor;
    }
  } finally {
    if (printed !== undefined && !context.printsJson) context.status.note(howToGoOn(printed));
  }
}

async function showEvents(context: Context, { follow, after, fromEnd, repository }: EventFlags): Promise<Result> {
  const client = await context.connect();
  await checkListRight(context, client, repository === undefined ? [] : [repository]);
  const steps = client.followEvents({ ...context.patiently, after, repository, from: fromEnd ? 'end' : 'start' });
  return follow ? printAsTheyCome(context, steps) : untilEnd(steps);
}

export function addEventsCommand(program: Command): void {
  program
    .command('events')
    .summary('read or follow the change feed')
    .description('List the changes that your key may see, oldest first, and give the cursor to go on from.')
    .option('-f, --follow', 'wait for more, until Ctrl+C; with --json, each line is {items, next}')
    .option('--after <cursor>', 'go on from where an earlier call ended')
    .addOption(new Option('--from-end', 'begin at the present end').conflicts('after'))
    .option('--repository <name>', "only this repository's events", parseRepository)
    .addOption(attemptsOption())
    .addHelpText('after', examples('sluice events --repository releases', 'sluice events --follow --from-end --json'))
    .action(action(showEvents));
}
