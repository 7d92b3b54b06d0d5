import { readFile } from 'node:fs/promises';
import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { codeOf } from '../shared/errors.js';
import type { Environment } from '../shared/node/settings.js';
import { CliError, usageError } from './exit.js';

export interface ConnectionFlags {
  baseUrl?: string;
  tokenFile?: string;
}

export interface Server {
  baseUrl: string;
  token: string;
}

/** `named` stands for the path in messages, since a token given by mistake as the path must not be printed. */
async function readToken(path: string, named: string): Promise<string> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw usageError(`Cannot read ${named} (${codeOf(error) ?? 'error'}).`);
  });
  const token = new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8').decode(bytes).trim();
  if (/^[!-~]+$/.test(token)) return token;
  throw usageError(`Cannot use ${named}: ${token ? 'it must hold one token and nothing else' : 'it is empty'}.`);
}

/** An empty variable counts as unset. */
function variable(env: Environment, name: string): string | undefined {
  const value = env[name]?.trim();
  return value === '' ? undefined : value;
}

async function givenToken(flags: ConnectionFlags, env: Environment): Promise<string | undefined> {
  if (flags.tokenFile !== undefined) return readToken(flags.tokenFile, 'the file that --token-file names');
  const token = variable(env, 'SLUICE_TOKEN');
  const file = variable(env, 'SLUICE_TOKEN_FILE');
  if (token && file) throw usageError('Both SLUICE_TOKEN and SLUICE_TOKEN_FILE are set. Unset one of them.');
  return file ? readToken(file, 'the file that SLUICE_TOKEN_FILE names') : token;
}

/** The local server's admin key is read only together with that server's own address. */
export async function chooseServer(flags: ConnectionFlags, env: Environment): Promise<Server> {
  const baseUrl = flags.baseUrl ?? variable(env, 'SLUICE_BASE_URL');
  const token = await givenToken(flags, env);
  if (baseUrl !== undefined) {
    if (token !== undefined) return { baseUrl, token };
    throw new CliError('unauthorized', 'A server is named, but no key for it. Set SLUICE_TOKEN or SLUICE_TOKEN_FILE.');
  }

  const { findLocalServer } = await import('../ops/standalone/local.js');
  const local = await findLocalServer(env);
  if (!local) {
    throw usageError(
      'No server is named and no local one runs. Set SLUICE_BASE_URL and SLUICE_TOKEN, or start "sluice serve".',
    );
  }
  return { baseUrl: local.url, token: token ?? (await readToken(local.tokenFile, local.tokenFile)) };
}
