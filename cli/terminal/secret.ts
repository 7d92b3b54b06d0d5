import { createInterface } from 'node:readline';
import { addAbortSignal } from 'node:stream';
import { KiB } from '../../shared/limits.js';
import { CliError, usageError } from '../exit.js';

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
