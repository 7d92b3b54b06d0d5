import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import type { SluiceClient } from '../sdk/node/client.js';
import { readToken } from './connect.js';
import { usageError } from './exit.js';
import { readSecret } from './terminal/secret.js';

/** The part of a sign-in's life after which it is replaced. */
const RENEW_AFTER = 0.9;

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

/** A credential that outlasts one sign-in: the file is read again each time, since its issuer may have renewed it. */
export function exchanging({ api }: SluiceClient, file: string, signal: AbortSignal): () => Promise<string> {
  let current: Promise<string> | undefined;
  let renewAt = Infinity;
  async function exchange(): Promise<string> {
    renewAt = Infinity;
    try {
      const body = { token: await readToken(file, 'the file that SLUICE_OIDC_TOKEN_FILE names') };
      const { token, expiresAt } = await api.exchangeToken({ body }, { signal });
      renewAt = Date.now() + (Date.parse(expiresAt) - Date.now()) * RENEW_AFTER;
      return token;
    } catch (error) {
      renewAt = 0;
      throw error;
    }
  }
  return () => (current && Date.now() < renewAt ? current : (current = exchange()));
}
