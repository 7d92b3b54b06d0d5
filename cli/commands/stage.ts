import type { Command } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import type { Stage } from '../../shared/api/stages.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { versionKey } from '../../shared/packages/version.js';
import { parseRepository } from '../arguments.js';
import {
  at,
  isPathName,
  nameOf,
  openArtifact,
  type PackageInRepository,
  parsePackageName,
  statusOf,
} from '../artifact-name.js';
import { CliError, usageError } from '../exit.js';
import { formatDeclaredStage, lostGates, parseDeclaredStages, STAGE_HELP } from '../gates.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import { type Listing, listing, type Outcome } from '../terminal/print.js';
import { formatTime } from '../terminal/text.js';

interface ChangeFlags {
  reason?: string;
  from?: string;
}

interface PutFlags extends ChangeFlags {
  percent?: string;
  maxFailures?: string;
}

const NOTHING = 'nothing';

export function describeStage({ repository, group, name, stage, serves }: Stage): string {
  return `${stage} of ${repository}:${formatIdentity({ group, name })} serves ${serves?.version ?? NOTHING}`;
}

export function describeRollout({ rollout }: Stage): string[] {
  if (!rollout) return [];
  const { artifact, percent, steps, halted } = rollout;
  if (halted !== null) return [`The rollout of ${artifact.version} has halted at ${percent}%. ${halted}`];
  const later = steps.filter((step) => step > percent).map((step) => `, then ${step}%`);
  return [`${artifact.version} goes to ${percent}% of the hosts${later.join('')}`];
}

/** The change that follows sends this stage's version, so it fails if someone else's comes between. */
async function lookAt(
  { signal }: Context,
  { api }: SluiceClient,
  { repository, group, name }: PackageInRepository,
  stage: string,
  { from }: ChangeFlags,
): Promise<Stage> {
  const current = await api.getStage({ repository, group, name, stage }, { signal });
  const keyOf = (version = NOTHING): string => (version === NOTHING ? version : versionKey(version));
  if (from === undefined || keyOf(from) === keyOf(current.serves?.version)) return current;
  throw new CliError('conflict', `${describeStage(current)}, not ${from}. Nothing was changed.`);
}

async function openVersion(
  context: Context,
  text: string,
  stage: string,
  flags: ChangeFlags,
): Promise<Awaited<ReturnType<typeof openArtifact>> & { before: Stage }> {
  const opened = await openArtifact(context, text);
  const { client, artifact } = opened;
  if (artifact.kind === 'asset') throw usageError(`${nameOf(artifact)} is a file. Only package versions have stages.`);
  return { ...opened, before: await lookAt(context, client, artifact, stage, flags) };
}

async function put(context: Context, text: string, stage: string, flags: PutFlags): Promise<Outcome> {
  const { client, artifact, options, before } = await openVersion(context, text, stage, flags);
  const { reason, percent, maxFailures } = flags;
  const value = await client.api.stageVersion(
    { ...at(artifact), stage, reason, percent: percent?.replace(/[%\s]/g, ''), maxFailures },
    { ...options, ifMatch: before.version },
  );
  if (value.flagged) context.status.note('Another copy of these bytes has been quarantined. "sluice show" says why.');
  if (value.stage.rollout) return { value, lines: [describeStage(value.stage), ...describeRollout(value.stage)] };
  const replaced = before.serves && before.serves.id !== value.id ? `, in place of ${before.serves.version}` : '';
  return { value, lines: [`${nameOf(value)} is at the top of ${stage}${replaced}`] };
}

async function remove(context: Context, text: string, stage: string, flags: ChangeFlags): Promise<Outcome> {
  const { client, artifact, options, before } = await openVersion(context, text, stage, flags);
  const left = (before.serves?.id === artifact.id ? before.previous : before.serves)?.version ?? NOTHING;
  await context.confirm(`Take ${nameOf(artifact)} out of ${stage}, which then serves ${left}`);
  await client.api.unstageVersion(
    { ...at(artifact), stage, reason: flags.reason },
    { ...options, ifMatch: before.version },
  );
  return {
    value: { ...at(artifact), stage, removed: true },
    lines: [`${nameOf(artifact)} is out of ${stage}, which serves ${left}`],
  };
}

async function rollBack(context: Context, text: string, stage: string, flags: ChangeFlags): Promise<Outcome> {
  const { repository, group, name } = parsePackageName(text);
  const client = await context.connect();
  const { serves, previous, rollout, version } = await lookAt(
    context,
    client,
    { repository, group, name },
    stage,
    flags,
  );
  // Otherwise the server refuses, and says why.
  if (serves && rollout)
    await context.confirm(
      `End the rollout of ${rollout.artifact.version} in ${stage}, whose hosts go back to ${serves.version}`,
    );
  else if (serves && previous)
    await context.confirm(`Roll ${stage} of ${text} back from ${serves.version} to ${previous.version}`);
  const body = { group, name, stage, reason: flags.reason };
  const value = await client.api.rollBackStage({ repository, body }, { signal: context.signal, ifMatch: version });
  return { value, lines: [`${stage} now serves ${nameOf(value)}`] };
}

async function listRepository(context: Context, repository: string, stage: string | undefined): Promise<Listing> {
  const client = await context.connect();
  return listing(client.all.listRepositoryStages({ repository, stage }, { signal: context.signal }), {
    header: ['PACKAGE', 'STAGE', 'SERVES', 'STATUS', 'PREVIOUS', 'CHANGED', 'BY'],
    cells: ({ group, name, stage, serves, previous, rollout, changedAt, changedBy }) => [
      formatIdentity({ group, name }),
      stage,
      (serves?.version ?? NOTHING) +
        (rollout
          ? ` (${rollout.artifact.version} ${rollout.halted === null ? 'to' : 'halted at'} ${rollout.percent}%)`
          : ''),
      serves ? statusOf(serves) : '-',
      previous?.version ?? '-',
      formatTime(changedAt ?? '-'),
      changedBy ?? '-',
    ],
    whenEmpty: `Nothing in ${repository} has been ${stage === undefined ? 'staged' : `in ${stage}`}.`,
  });
}

async function list(context: Context, text: string, stage: string | undefined): Promise<Listing> {
  if (isPathName(text)) return listRepository(context, parseRepository(text), stage);
  const query = { ...parsePackageName(text), stage };
  const client = await context.connect();
  return listing(client.all.listStages(query, { signal: context.signal }), {
    header: ['STAGE', 'VERSION', 'STATUS', 'SERVED', 'REASON'],
    cells: ({ stage, artifact, served }) => [
      stage,
      artifact.version,
      statusOf(artifact),
      served ? 'served' : '-',
      artifact.statusReason ?? '-',
    ],
    whenEmpty: `No version of ${text} is in ${stage ?? 'a stage'}.`,
  });
}

async function history(context: Context, text: string, stage: string | undefined): Promise<Listing> {
  const query = { ...parsePackageName(text), stage };
  const client = await context.connect();
  return listing(client.all.listStageHistory(query, { signal: context.signal }), {
    header: ['TIME', 'STAGE', 'CHANGE', 'VERSION', 'BY', 'THEN SERVED', 'REASON'],
    cells: ({ time, stage, action, version, actor, serves, reason }) => [
      ...[formatTime(time), stage, action, version, actor],
      serves === undefined ? '?' : (serves?.version ?? NOTHING),
      reason ?? '-',
    ],
    whenEmpty: `No version of ${text} has been in ${stage ?? 'a stage'}.`,
  });
}

async function declare(
  context: Context,
  repository: string,
  texts: string[],
  { any }: { any?: boolean },
): Promise<Outcome> {
  if (Boolean(any) === texts.length > 0)
    throw usageError('Name the stages in their order, or give --any to allow every name.');
  const body = { stages: any ? null : parseDeclaredStages(texts) };
  const { api } = await context.connect();
  const { signal } = context;
  const current = await api.getRepository({ repository }, { signal });
  const lost = lostGates(current.stages ?? [], body.stages ?? []);
  if (lost.length > 0) await context.confirm(`Remove these gates from ${repository}: ${lost.join(' ')}`);
  const { stages } = await api.updateRepository({ repository, body }, { signal, ifMatch: current.version });
  const line = stages
    ? `${repository} has the stages ${stages.map(formatDeclaredStage).join(' ')}`
    : `${repository} takes any stage, with no gates`;
  return { value: { repository, stages }, lines: [line] };
}

function withChangeFlags(command: Command): Command {
  return command
    .option('--from <version>', `do it only if the stage serves this version, or "${NOTHING}"`)
    .option('--reason <text>', "why, for the stage's history");
}

export function addStageCommands(program: Command): void {
  const stage = program
    .command('stage')
    .description('choose which version of a package each stage serves')
    .addHelpText('after', examples('sluice stage put releases:web/shop@1.4.0 prod', 'sluice stage list releases'));
  withChangeFlags(stage.command('put <version> <stage>'))
    .description('move a version to the top of a stage, or give it to some of its hosts first')
    .option('--percent <steps>', 'give it only to this share of the hosts; 10,50,100 goes on by itself as they succeed')
    .option('--max-failures <count>', 'how many of those hosts may fail before it halts (default: 0)')
    .action(action(put));
  withChangeFlags(stage.command('remove <version> <stage>'))
    .alias('rm')
    .description('take a version out of a stage')
    .action(action(remove));
  stage
    .command('list <repo-or-package> [stage]')
    .alias('ls')
    .description("list what a repository's stages serve, or all staged versions of REPO:PACKAGE")
    .action(action(list));
  stage.command('history <package> [stage]').description('list the changes, newest first').action(action(history));
  stage
    .command('declare')
    .description("replace a repository's list of stages and their gates")
    .argument('<repo>', "the repository's name", parseRepository)
    .argument('[stage...]', 'its stages, in order')
    .option('--any', 'allow stages of any name again, with no gates')
    .addHelpText('after', STAGE_HELP)
    .addHelpText(
      'after',
      examples('sluice stage declare releases test prod:approved,after=test,group=release-managers'),
    )
    .action(action(declare));

  withChangeFlags(program.command('rollback <package> <stage>'))
    .description("end a stage's rollout, or make it serve the version that it served before")
    .addHelpText(
      'after',
      examples('sluice rollback releases:web/shop prod', 'sluice rollback releases:web/shop prod --from 1.4.0 --yes'),
    )
    .action(action(rollBack));
}
