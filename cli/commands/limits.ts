import { type Command, Option } from 'commander';
import type { z } from 'zod';
import { type Limits, LiveLimits } from '../../shared/api/admin.js';
import { parseInput } from '../../shared/input.js';
import { isNone, parseSize } from '../arguments.js';
import { usageError } from '../exit.js';
import { examples } from '../help.js';
import { action, type Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { formatBytes, table } from '../terminal/text.js';

function flagOf(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

function isSize(name: string): boolean {
  return /bytes/i.test(name);
}

function parseLimit(name: string, text: string): string | null {
  if (isNone(text)) return null;
  if (!isSize(name)) return text.trim();
  const size = parseSize(name.endsWith('PerSecond') ? text.replace(/\/s\s*$/, '') : text);
  if (size !== undefined) return size;
  throw usageError(`--${flagOf(name)} takes a number of bytes, or a size such as 10GiB or 2TB.`);
}

function formatLimit(name: string, value: string | number | null): string {
  if (value === null) return 'none';
  return isSize(name) ? `${formatBytes(value)}${name.endsWith('PerSecond') ? '/s' : ''}` : String(value);
}

function optionFor([name, schema]: [string, z.ZodType]): Option {
  const about = (schema.description ?? flagOf(name).replaceAll('-', ' '))
    .replace(/^[A-Z](?=[a-z ])/, (letter) => letter.toLowerCase())
    .replace('; null for none', '')
    .replace(/\bnull\b/, 'none');
  const value = `${isSize(name) ? 'size' : 'number'}${schema.safeParse(null).success ? '|none' : ''}`;
  return new Option(`--${flagOf(name)} <${value}>`, about);
}

function shown(limits: Limits): Outcome {
  const { version, ...values } = limits;
  const rows = Object.entries(values).map(([name, value]) => [flagOf(name), formatLimit(name, value)]);
  return { value: limits, lines: table(rows) };
}

async function show(context: Context): Promise<Outcome> {
  const { api } = await context.connect();
  return shown(await api.getLimits({}, { signal: context.signal }));
}

async function set(context: Context, flags: Record<string, string>): Promise<Outcome> {
  const given = Object.entries(flags).filter(([name]) => name in LiveLimits.shape);
  if (given.length === 0) throw usageError('Give a limit to change. "sluice limits set --help" lists them.');
  const values = Object.fromEntries(given.map(([name, text]) => [name, parseLimit(name, text)]));
  const body = parseInput(LiveLimits.partial(), values, 'limit');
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
  const setting = limits.command('set').description('change limits, with effect at once').action(action(set));
  for (const limit of Object.entries(LiveLimits.shape)) setting.addOption(optionFor(limit));
}
