import { type Command, Option } from 'commander';
import type { SluiceClient } from '../../sdk/node/client.js';
import { type Host, HostState, type RolloutStatus } from '../../shared/api/rollouts.js';
import { identityProblem } from '../../shared/packages/identity.js';
import { quote } from '../../shared/quote.js';
import { type PackageInRepository, parsePackageName } from '../artifact-name.js';
import { CliError, EXIT, usageError } from '../exit.js';
import { examples, timeoutOption } from '../help.js';
import { action, type Context } from '../run.js';
import { collect, type Outcome } from '../terminal/print.js';
import { counted, formatTime, table } from '../terminal/text.js';
import { describeRollout, describeStage } from './stage.js';

interface RolloutFlags {
  wait?: boolean;
  timeout: number;
  state?: HostState;
  forget?: string;
  halt?: boolean;
  reason?: string;
}

const WORST_FIRST: HostState[] = ['failed', 'silent', 'pending', 'current'];

function countsOf({ hosts }: RolloutStatus): string {
  const states = WORST_FIRST.filter((state) => hosts[state] > 0);
  const total = states.reduce((sum, state) => sum + hosts[state], 0);
  if (total === 0) return 'No host has reported. Agents do so when they install with --stage.';
  return `${counted(total, 'host')}: ${states.map((state) => `${hosts[state]} ${state}`).join(', ')}`;
}

function hostLines(hosts: Host[]): string[] {
  if (hosts.length === 0) return [];
  const rows = hosts
    .toSorted((a, b) => WORST_FIRST.indexOf(a.state) - WORST_FIRST.indexOf(b.state))
    .map(({ host, principal, state, running, wanted, reportedAt, problem }) => [
      ...[host, principal, state, running?.version ?? '-', wanted ?? '-'],
      ...[formatTime(reportedAt), problem ?? '-'],
    ]);
  return table([['HOST', 'PRINCIPAL', 'STATE', 'RUNS', 'WANTED', 'REPORTED', 'PROBLEM'], ...rows]);
}

function wait(
  context: Context,
  client: SluiceClient,
  { repository, ...stage }: PackageInRepository & { stage: string },
  seconds: number,
  version: string | undefined,
): Promise<RolloutStatus> {
  let shown = '';
  function onProgress(status: RolloutStatus): void {
    const line = (status.stage.rollout ? `At ${status.stage.rollout.percent}%. ` : '') + countsOf(status);
    if (line !== shown) context.status.note((shown = line));
  }
  return client.waitForRollout(repository, stage, {
    ...context.patiently,
    version,
    timeoutMs: seconds * 1000,
    onProgress,
  });
}

async function rollout(context: Context, text: string, stage: string, flags: RolloutFlags): Promise<Outcome> {
  const [named = '', version] = flags.wait ? text.split(/@(.*)/s) : [text];
  const { repository, group, name } = parsePackageName(named);
  const problem = version === undefined ? undefined : identityProblem('version', version);
  if (problem !== undefined) throw usageError(`Name one exact version to wait for. The version ${problem}.`);
  if (flags.reason !== undefined && !flags.halt) throw usageError('--reason goes with --halt.');
  const of = { repository, group, name, stage };
  const { signal } = context;
  const client = await context.connect();
  if (flags.halt) {
    const body = { group, name, stage, reason: flags.reason };
    const value = await client.api.haltRollout({ repository, body }, { signal });
    return { value, lines: [describeStage(value), ...describeRollout(value)] };
  }
  if (flags.forget !== undefined) {
    const hosts = await collect(client.all.listHosts(of, context.patiently));
    if (!hosts.some(({ host }) => host === flags.forget))
      throw new CliError('not_found', `${stage} has no host ${quote(flags.forget)}.`);
    await client.api.forgetHost({ ...of, host: flags.forget }, { signal });
    return {
      value: { ...of, host: flags.forget, forgotten: true },
      lines: [`Forgot the host ${flags.forget} of ${stage}`],
    };
  }

  const status = await (flags.wait
    ? wait(context, client, of, flags.timeout, version)
    : client.api.getRollout(of, { signal }));
  const items = await collect(client.all.listHosts({ ...of, state: flags.state }, context.patiently));
  const lines = [describeStage(status.stage), ...describeRollout(status.stage), countsOf(status), ...hostLines(items)];
  if (!flags.wait) return { value: { ...status, items }, lines };
  const { outcome } = status;
  const verdict =
    outcome === 'waiting'
      ? `The rollout has not ended within ${flags.timeout} s.`
      : `The rollout${version === undefined ? '' : ` of ${version}`} has ${outcome}.`;
  const exitCode = { succeeded: EXIT.done, failed: EXIT.other, waiting: EXIT.temporary }[outcome];
  return { value: { ...status, items }, lines: [...lines, verdict], exitCode };
}

export function addRolloutCommand(program: Command): void {
  program
    .command('rollout <package> <stage>')
    .description("show what a stage's hosts run, who has failed and who is silent")
    .option(
      '--wait',
      'wait until the hosts have the version, which may follow the package after @, and exit with an error if any fails',
    )
    .addOption(timeoutOption('how long --wait waits', 30))
    .addOption(new Option('--state <state>', 'list only these hosts').choices(HostState.options))
    .addOption(new Option('--forget <host>', 'drop a host that is gone for good').conflicts(['wait', 'state']))
    .addOption(new Option('--halt', 'give the version to no further host').conflicts(['wait', 'state', 'forget']))
    .option('--reason <text>', 'why you halt it')
    .addHelpText(
      'after',
      examples(
        'sluice rollout releases:web/shop prod',
        'sluice rollout releases:web/shop@1.5.0 prod --wait --timeout 10m',
      ),
    )
    .action(action(rollout));
}
