import { type Command, Option } from 'commander';
import { z } from 'zod';
import { parseInput } from '../shared/input.js';
import { formatBytes, formatRate, parseSize } from '../shared/sizes.js';
import { isNone } from './arguments.js';
import { usageError } from './exit.js';

function flagOf(name: string): string {
  return name.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`);
}

function isSize(name: string): boolean {
  return /bytes/i.test(name);
}

function isSwitch(schema: z.core.$ZodType | undefined): boolean {
  return schema !== undefined && z.safeParse(schema, true).success;
}

function parseLimit(name: string, text: string): string | null {
  if (isNone(text)) return null;
  if (!isSize(name)) return text.trim();
  const size = parseSize(name.endsWith('PerSecond') ? text.replace(/\/s\s*$/, '') : text);
  if (size !== undefined) return size;
  throw usageError(`--${flagOf(name)} takes a number of bytes, or a size such as 10GiB or 2TB.`);
}

function formatLimit(name: string, value: string | number | boolean | null): string {
  if (typeof value === 'boolean') return value ? 'on' : 'off';
  if (value === null) return 'none';
  if (!isSize(name)) return String(value);
  return name.endsWith('PerSecond') ? formatRate(value) : formatBytes(value);
}

/** Gives a command one flag for each field of `limits`. */
export function withLimitFlags(command: Command, limits: { shape: Record<string, z.ZodType> }): Command {
  for (const [name, schema] of Object.entries(limits.shape)) {
    const about = (schema.description ?? flagOf(name).replaceAll('-', ' '))
      .replace(/^[A-Z](?=[a-z ])/, (letter) => letter.toLowerCase())
      .replace('; null for none', '')
      .replace(/\bnull\b/, 'none')
      .replace(/\bmax[A-Z]\w+/, flagOf);
    const value = `${isSize(name) ? 'size' : 'number'}${schema.safeParse(null).success ? '|none' : ''}`;
    const option = new Option(`--${flagOf(name)} <${isSwitch(schema) ? 'state' : value}>`, about);
    command.addOption(isSwitch(schema) ? option.choices(['on', 'off']) : option);
  }
  return command;
}

/** Reads those of a command's flags that `withLimitFlags` gave it. */
export function parseLimitFlags<Limits extends z.ZodObject>(limits: Limits, flags: object): z.output<Limits> {
  const given = Object.entries(flags).filter(([name]) => name in limits.shape);
  const shape: z.ZodRawShape = limits.shape;
  const values = Object.fromEntries(
    given.map(([name, text]) => [name, isSwitch(shape[name]) ? text === 'on' : parseLimit(name, String(text))]),
  );
  return parseInput<Limits>(limits, values, 'limit');
}

export function limitRows(values: Record<string, string | number | boolean | null>): string[][] {
  return Object.entries(values).map(([name, value]) => [flagOf(name), formatLimit(name, value)]);
}
