import type { Command } from 'commander';
import type { Status } from '../../shared/api/catalog.js';
import type { StatusChange } from '../../shared/api/releases.js';
import { parseRepository } from '../arguments.js';
import { ARTIFACT_HELP, at, openArtifact, titleOf } from '../artifact-name.js';
import { CliError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { describeStage } from './stage.js';

const STATUS_COMMANDS = [
  ['approve', 'approved', 'mark an artifact as approved'],
  ['deprecate', 'deprecated', 'serve a version only to those who name it exactly'],
  ['quarantine', 'quarantined', 'stop serving an artifact and its promoted copies, and end their downloads'],
] as const;

interface StatusFlags {
  clear?: boolean;
  reason?: string;
  force?: boolean;
}

function consequences({ copies, stages }: StatusChange): string[] {
  const some = (count: number): string => (count === 1 ? '1 copy is' : `${count} copies are`);
  return [
    ...(copies?.quarantined ? [`${some(copies.quarantined)} quarantined too`] : []),
    ...(copies?.flagged
      ? [`${some(copies.flagged)} still served where you may not promote, and flagged to the owners`]
      : []),
    ...stages.map(describeStage),
  ];
}

function mark(status: Status) {
  return async (context: Context, text: string, { clear, reason, force }: StatusFlags): Promise<Outcome> => {
    const { client, artifact, options } = await openArtifact(context, text);
    const title = titleOf(artifact);
    const held = artifact.status ?? status;
    if (clear && held !== status) throw new CliError('conflict', `${title} is ${held}, not ${status}.`);
    if (held === 'quarantined' && held !== status) await context.confirm(`Release ${title} from quarantine`);
    if (status === 'quarantined' && !clear)
      await context.confirm(`Quarantine ${title} and its copies, and end their downloads`);
    const from = { status: artifact.status, statusReason: artifact.statusReason, flagged: artifact.flagged };
    const value = await client.api.setStatus(
      { ...at(artifact), body: { status: clear ? null : status, reason, force, from } },
      options,
    );
    return { value, lines: [clear ? `${title} has no status` : `${title} is ${status}`, ...consequences(value)] };
  };
}

async function promote(
  context: Context,
  text: string,
  where: string,
  { ifAbsent }: { ifAbsent?: boolean },
): Promise<Outcome> {
  const body = { repository: parseRepository(where), replaces: ifAbsent ? null : undefined };
  const { client, artifact, options } = await openArtifact(context, text);
  const value = await client.api.promoteArtifact({ ...at(artifact), body }, options);
  const line =
    value.outcome === 'unchanged'
      ? `${titleOf(value)} has these bytes already${value.status ? `, and is ${value.status}` : ''}. Nothing was changed.`
      : `Promoted ${titleOf(artifact)} to ${titleOf(value)}${value.outcome === 'replaced' ? ', in place of other bytes' : ''}`;
  return { value, lines: [line] };
}

export function addReleaseCommands(program: Command): void {
  for (const [name, status, description] of STATUS_COMMANDS) {
    const command = program
      .command(`${name} <artifact>`)
      .description(description)
      .option('--clear', 'take this status away')
      .option('--reason <text>', 'why, which is shown with the artifact')
      .addHelpText('after', ARTIFACT_HELP)
      .addHelpText(
        'after',
        examples(`sluice ${name} releases:web/shop@1.4.0`, `sluice ${name} releases/app.zip --clear`),
      )
      .action(action(mark(status)));
    if (status === 'deprecated') command.option('-f, --force', 'do it even if a stage serves the version');
  }
  program
    .command('promote <artifact> <repo>')
    .description('publish an artifact in another repository, without copying its bytes')
    .option('--if-absent', 'fail if the name is taken there')
    .addHelpText('after', ARTIFACT_HELP)
    .addHelpText('after', examples('sluice promote nightly:web/shop@1.4.0 releases'))
    .action(action(promote));
}
