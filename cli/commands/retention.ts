import type { Command } from 'commander';
import type { Repository } from '../../shared/api/repositories.js';
import { MAX_PAGE_SIZE } from '../../shared/limits.js';
import { formatBytes } from '../../shared/sizes.js';
import { parseRepository } from '../arguments.js';
import { nameOf } from '../artifact-name.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { parseRuleFlags, retentionLines, type RuleFlags, withRuleFlags } from '../upkeep/retention-rules.js';

interface Totals {
  count?: number | undefined;
  freedBytes?: string | undefined;
}

function totalsLine({ count = 0, freedBytes = '0' }: Totals): string {
  return `This would now delete ${counted(count, 'artifact')}, and free ${formatBytes(freedBytes)} after the grace period.`;
}

function shown({ name, retention }: Repository): Outcome {
  return {
    value: { repository: name, retention },
    lines: retention ? retentionLines(retention) : [`Retention is off in ${name}.`],
  };
}

async function show(context: Context, repository: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getRepository({ repository }, { signal: context.signal }));
}

async function set(context: Context, repository: string, flags: RuleFlags): Promise<Outcome> {
  const retention = parseRuleFlags(flags);
  if (!retention) throw usageError('Give a rule, such as --versions last=10. "sluice retention off" keeps everything.');
  const { signal } = context;
  const { api } = await context.connect();
  context.status.note(
    totalsLine(await api.previewRetention({ repository, limit: 1, body: { retention } }, { signal })),
  );
  await context.confirm(`Delete by these rules in ${repository} every hour`);
  return shown(await api.updateRepository({ repository, body: { retention } }, { signal }));
}

async function off(context: Context, repository: string): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.updateRepository({ repository, body: { retention: null } }, { signal: context.signal }));
}

async function preview(context: Context, repository: string, flags: RuleFlags): Promise<Listing> {
  const input = { repository, limit: MAX_PAGE_SIZE, body: { retention: parseRuleFlags(flags) } };
  const { signal } = context;
  const client = await context.connect();
  const { items, next, ...totals } = await client.api.previewRetention(input, { signal });
  async function* all(): AsyncGenerator<(typeof items)[number]> {
    yield* items;
    if (next !== null) yield* client.all.previewRetention({ ...input, after: next }, { signal });
  }
  return listing(all(), {
    header: ['ARTIFACT', 'REVISION', 'SIZE', 'REASON'],
    cells: ({ artifact, reason }) => [
      nameOf(artifact),
      artifact.kind === 'asset' ? String(artifact.revision) : '-',
      formatBytes(artifact.size),
      reason,
    ],
    ending: () => ({ fields: totals, note: totalsLine(totals) }),
  });
}

async function run(context: Context, repository: string): Promise<Outcome> {
  const { api } = await context.connect();
  const totals = await api.previewRetention({ repository, limit: 1 }, { signal: context.signal });
  let deleted = 0;
  if (totals.count !== 0) {
    context.status.note(totalsLine(totals));
    await context.confirm(`Delete them from ${repository}`);
    for (let done = false; !done;) {
      const step = await api.applyRetention({ repository }, context.patiently);
      [deleted, done] = [deleted + step.deleted, step.done];
      if (!done) context.status.note(`Deleted ${counted(deleted, 'artifact')} so far.`);
    }
  }
  return { value: { deleted, done: true }, lines: [`Deleted ${counted(deleted, 'artifact')}`] };
}

export function addRetentionCommands(program: Command): void {
  const retention = program
    .command('retention')
    .description('delete old versions and revisions by rule')
    .addHelpText(
      'after',
      examples(
        'sluice retention preview nightly --versions last=10',
        'sluice retention set nightly --versions last=10,downloaded-days=90 --prereleases days=14',
        'sluice retention run nightly',
      ),
    );
  const add = (name: string, about: string): Command =>
    retention.command(name).description(about).argument('<repository>', "the repository's name", parseRepository);
  add('show', "show a repository's rules").action(action(show));
  withRuleFlags(add('set', 'replace all its rules')).action(action(set));
  add('off', 'remove its rules, and keep everything').action(action(off));
  withRuleFlags(add('preview', 'list what its rules, or those given, would delete')).action(action(preview));
  add('run', 'delete now what the preview lists').action(action(run));
}
