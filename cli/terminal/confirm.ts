import { createInterface } from 'node:readline';
import { CliError, usageError } from '../exit.js';
import { safe } from './text.js';

/** Asks before `step`, such as "Delete the repository x", and throws unless the answer is yes. */
export async function confirm(step: string, signal: AbortSignal): Promise<void> {
  if (!process.stdin.isTTY || !process.stderr.isTTY) {
    throw usageError(`${step}? There is no terminal to ask on, so add --yes to go ahead.`);
  }
  process.stderr.write(`${safe(step)}? [y/N] `);
  // With `terminal` off the terminal itself edits the line, and Ctrl+C stays a signal.
  const input = createInterface({ input: process.stdin, terminal: false, signal });
  const answer = await input[Symbol.asyncIterator]().next();
  input.close();
  if (answer.done || !/^y(es)?$/i.test(answer.value.trim())) throw new CliError('declined', 'Nothing was changed.');
}
