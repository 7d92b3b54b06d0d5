import { resolve } from 'node:path';
import { InvalidArgumentError, Option } from 'commander';
import { defaultDataDirectory } from '../ops/standalone/local.js';
import { countUpTo, parseTtl } from './arguments.js';

const DEFAULT_JOBS = 8;
const MAX_JOBS = 32;
const MAX_ATTEMPTS = 10;

export function examples(...lines: string[]): string {
  return `\nExamples:\n${lines.map((line) => `  ${line}`).join('\n')}`;
}

export function attemptsOption(): Option {
  return new Option(
    '--attempts <count>',
    `how often to try each request, up to ${MAX_ATTEMPTS} (default: 5, and a failover is waited out)`,
  ).argParser(countUpTo('--attempts', MAX_ATTEMPTS));
}

export function ttlOption(otherwise: string): Option {
  return new Option('--ttl <span>', `the token's life, from 1s to 24h (default: ${otherwise})`).argParser((text) =>
    parseTtl(text),
  );
}

export function timeoutOption(description: string, minutes: number): Option {
  return new Option('--timeout <span>', description)
    .argParser((text) => parseTtl(text, '--timeout'))
    .default(minutes * 60, `${minutes}m`);
}

export function jobsOption(): Option {
  return new Option('-j, --jobs <count>', `how many files to move at once, up to ${MAX_JOBS}`)
    .argParser(countUpTo('--jobs', MAX_JOBS))
    .default(DEFAULT_JOBS);
}

/** An unset shell variable must not come to mean the current directory. */
export function parsePath(text: string): string {
  if (text.trim() === '') throw new InvalidArgumentError('The path is empty.');
  return resolve(text);
}

export function dataOption(): Option {
  return new Option('--data <dir>', 'the data directory')
    .argParser(parsePath)
    .default(defaultDataDirectory(process.env));
}
