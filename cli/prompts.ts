import { createInterface } from 'node:readline';
import { addAbortSignal } from 'node:stream';
import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { KiB } from '../shared/limits.js';
import { safe } from '../shared/quote.js';
import { CliError, usageError } from './exit.js';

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

const MAX_SECRET_BYTES = 16 * KiB;

/** An interface with no output takes the terminal's line and echoes none of it. */
async function ask(prompt: string, signal: AbortSignal): Promise<string> {
  const input = createInterface({ input: process.stdin, terminal: true, historySize: 0, signal });
  process.stderr.write(prompt);
  try {
    return await new Promise<string>((resolve, reject) => {
      input.on('line', resolve).on('close', () => resolve(''));
      input.on('SIGINT', () => reject(new CliError('interrupted', 'Interrupted.')));
    });
  } finally {
    input.close();
    process.stderr.write('\n');
  }
}

/** Reads a secret from the terminal without showing it, or else all of stdin. */
export async function readSecret(prompt: string, signal: AbortSignal): Promise<Uint8Array> {
  if (process.stdin.isTTY) return Buffer.from(await ask(prompt, signal));
  const chunks: AsyncIterable<Uint8Array> = addAbortSignal(signal, process.stdin);
  let secret = Buffer.alloc(0);
  for await (const chunk of chunks) {
    secret = Buffer.concat([secret, chunk]);
    if (secret.length > MAX_SECRET_BYTES) throw usageError('What is piped in is too long to be a key.');
  }
  return secret;
}

/** Asks for each on a terminal. From a pipe, each is one line. */
export async function readPasswords(prompts: string[], signal: AbortSignal): Promise<string[]> {
  const read = async (prompt: string): Promise<string> => {
    const bytes = await readSecret(`${prompt}: `, signal);
    return new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8').decode(bytes);
  };
  if (process.stdin.isTTY) {
    const answers: string[] = [];
    for (const prompt of prompts) answers.push(await read(prompt));
    return answers;
  }
  const lines = (await read('')).split(/\r?\n/).filter(Boolean);
  if (lines.length === prompts.length) return lines;
  throw usageError(`Pipe in one line for each of these: ${prompts.join('; ')}.`);
}
