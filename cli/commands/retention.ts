import type { Command } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { Repository } from '../../shared/api/repositories.js';
import type { Retention } from '../../shared/api/retention.js';
import { MAX_PAGE_SIZE } from '../../shared/limits.js';
import { packageKey } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { matchesPattern } from '../../shared/wildcards.js';
import { parseRepository } from '../arguments.js';
import { nameOf } from '../artifact-name.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import {
  parseRuleFlags,
  removeScope,
  retentionLines,
  type RuleFlags,
  type ScopeFlags,
  withRuleFlags,
  withScopeFlags,
} from '../retention-rules.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { counted } from '../terminal/text.js';

interface RetentionTotals {
  count?: number | undefined;
  freedBytes?: string | undefined;
}

function totalsLine({ count = 0, freedBytes = '0' }: RetentionTotals): string {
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

async function coversAnything(
  { signal }: Context,
  client: SluiceClient,
  repository: string,
  { path, packages }: ScopeFlags,
): Promise<boolean> {
  if (packages === undefined) {
    const { items } = await client.api.listAssets(
      { repository, prefix: path?.replace(/\/$/, ''), limit: 1 },
      { signal },
    );
    return items.length > 0;
  }
  for await (const each of client.all.listPackages({ repository, limit: MAX_PAGE_SIZE }, { signal }))
    if (matchesPattern(packages.toLowerCase(), packageKey(each))) return true;
  return false;
}

/** A mistyped scope that was meant to keep more would leave the general rules deleting. */
async function noteIfEmpty(context: Context, repository: string, scope: ScopeFlags): Promise<void> {
  if (
    (scope.path ?? scope.packages) === undefined ||
    (await coversAnything(context, await context.connect(), repository, scope))
  )
    return;
  context.status.note(
    scope.path === undefined
      ? `No package matches ${scope.packages ?? ''} now. The packages of a group are GROUP/*.`
      : `No file lies in ${scope.path} now. It names a folder, and is no pattern.`,
  );
}

async function set(context: Context, repository: string, flags: RuleFlags): Promise<Outcome> {
  const edit = parseRuleFlags(flags);
  if (!edit) throw usageError('Give a rule, such as --versions last=10. "sluice retention off" keeps everything.');
  await noteIfEmpty(context, repository, flags);
  return change(context, repository, edit);
}

/** Removing a scope can delete more too, since the general rules then cover it. */
async function change(
  context: Context,
  repository: string,
  edit: (current: Retention | null) => Retention,
): Promise<Outcome> {
  const { signal } = context;
  const { api } = await context.connect();
  const current = await api.getRepository({ repository }, { signal });
  const body = { retention: edit(current.retention) };
  context.status.note(totalsLine(await api.previewRetention({ repository, limit: 1, body }, { signal })));
  await context.confirm(`Delete by these rules in ${repository} every hour`);
  return shown(await api.updateRepository({ repository, body }, { signal, ifMatch: current.version }));
}

async function off(context: Context, repository: string, flags: ScopeFlags): Promise<Outcome> {
  if ((flags.path ?? flags.packages) !== undefined)
    return change(context, repository, (current) => removeScope(current, flags));
  const { api } = await context.connect();
  return shown(await api.updateRepository({ repository, body: { retention: null } }, { signal: context.signal }));
}

async function preview(context: Context, repository: string, flags: RuleFlags): Promise<Listing> {
  const edit = parseRuleFlags(flags);
  await noteIfEmpty(context, repository, flags);
  const { signal } = context;
  const client = await context.connect();
  const retention = edit?.((await client.api.getRepository({ repository }, { signal })).retention);
  const input = { repository, limit: MAX_PAGE_SIZE, body: { retention } };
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
    .description('delete old versions, revisions and files by rule')
    .addHelpText(
      'after',
      examples(
        'sluice retention preview nightly --versions last=10',
        'sluice retention set nightly --versions last=10,downloaded-days=90 --prereleases days=14',
        'sluice retention set nightly --path builds/ --files folders=20',
        'sluice retention set nightly --keep-label keep',
        'sluice retention run nightly',
      ),
    );
  const add = (name: string, about: string): Command =>
    retention.command(name).description(about).argument('<repository>', "the repository's name", parseRepository);
  add('show', "show a repository's rules").action(action(show));
  withRuleFlags(add('set', 'replace its general rules, or those of one folder or pattern')).action(action(set));
  withScopeFlags(add('off', 'remove all its rules, or those of one folder or pattern')).action(action(off));
  withRuleFlags(add('preview', 'list what its rules would delete, with the changes given')).action(action(preview));
  add('run', 'delete now what the preview lists').action(action(run));
}
