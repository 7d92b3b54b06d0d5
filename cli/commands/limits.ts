import type { Command } from 'commander';
import { type Limits, LiveLimits } from '../../shared/api/admin.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { limitRows, parseLimitFlags, withLimitFlags } from '../limit-flags.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { table } from '../terminal/text.js';

function shown(limits: Limits): Outcome {
  const { version, ...values } = limits;
  return { value: limits, lines: table(limitRows(values)) };
}

async function show(context: Context): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getLimits({}, { signal: context.signal }));
}

async function set(context: Context, flags: object): Promise<Outcome> {
  const body = parseLimitFlags(LiveLimits.partial(), flags);
  if (Object.keys(body).length === 0)
    throw usageError('Give a limit to change. "sluice limits set --help" lists them.');
  const { api } = await context.connect();
  return shown(await api.updateLimits({ body }, { signal: context.signal }));
}

export function addLimitsCommands(program: Command): void {
  const limits = program
    .command('limits')
    .description("show and change the installation's limits")
    .addHelpText(
      'after',
      examples('sluice limits', 'sluice limits set --min-free-bytes 10GiB --max-reserved-bytes none'),
    );
  limits.command('show', { isDefault: true }).description('show the limits').action(action(show));
  withLimitFlags(limits.command('set'), LiveLimits)
    .description('change limits, with effect within about a second')
    .action(action(set));
}
