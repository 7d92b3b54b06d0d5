import { readFile } from 'node:fs/promises';
import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { parseBaseUrl } from '../sdk/http/urls.js';
import type { SluiceClient } from '../sdk/node/client.js';
import { codeOf } from '../shared/errors.js';
import type { Environment } from '../shared/node/variables.js';
import { usageError } from './exit.js';
import { DEFAULT_PROFILE, type LoginProfile, Profiles } from './profiles.js';

export interface ConnectionFlags {
  baseUrl?: string;
  tokenFile?: string;
  profile?: string;
}

/** With `oidcFile`, the credential is got by exchanging the token in that file. */
export type ServerAccess = Omit<LoginProfile, 'token'> & { token?: string; oidcFile?: string };

function decodeSecret(bytes: Uint8Array): string {
  return new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8').decode(bytes).trim();
}

/** `named` says where the bytes came from. */
export function decodeToken(bytes: Uint8Array, named: string): string {
  return requireToken(decodeSecret(bytes), named);
}

function requireToken(token: string, named: string): string {
  if (/^[!-~]+$/.test(token)) return token;
  throw usageError(`Cannot use ${named}: ${token ? 'it must hold one token and nothing else' : 'it is empty'}.`);
}

/** `named` stands for the path in messages, since a token given by mistake as the path must not be printed. */
export async function readSecretFile(path: string, named: string): Promise<string> {
  const bytes = await readFile(path).catch((error: unknown) => {
    throw usageError(`Cannot read ${named} (${codeOf(error) ?? 'error'}).`);
  });
  return decodeSecret(bytes);
}

export async function readToken(path: string, named = 'the file that --token-file names'): Promise<string> {
  return requireToken(await readSecretFile(path, named), named);
}

/** An empty variable counts as unset. */
export function variable(env: Environment, name: string): string | undefined {
  const value = env[name]?.trim();
  return value === '' ? undefined : value;
}

export function namedProfile(flags: ConnectionFlags, env: Environment): string | undefined {
  return flags.profile ?? variable(env, 'SLUICE_PROFILE');
}

async function tokenFromVariables(env: Environment): Promise<string | undefined> {
  const token = variable(env, 'SLUICE_TOKEN');
  const file = variable(env, 'SLUICE_TOKEN_FILE');
  if (token && file) throw usageError('Both SLUICE_TOKEN and SLUICE_TOKEN_FILE are set. Unset one of them.');
  return file ? readToken(file, 'the file that SLUICE_TOKEN_FILE names') : token;
}

/** `SLUICE_DATA` names a local server, and as a variable it beats a profile that nobody asked for. */
async function chooseProfile(flags: ConnectionFlags, env: Environment): Promise<LoginProfile | undefined> {
  const name = namedProfile(flags, env);
  const profiles = new Profiles(env);
  if (name === undefined) return variable(env, 'SLUICE_DATA') ? undefined : profiles.load(DEFAULT_PROFILE);
  const profile = await profiles.load(name);
  if (profile) return profile;
  throw usageError('There is no profile of that name. "sluice profiles" lists them, and "sluice login" adds one.');
}

/** A key that was saved for an address, in a profile or by the local server, is never used for another. With no key, what is public can be read. */
export async function chooseServer(flags: ConnectionFlags, env: Environment): Promise<ServerAccess> {
  const variables = flags.profile === undefined ? env : {};
  const named = flags.baseUrl ?? variable(variables, 'SLUICE_BASE_URL');
  const baseUrl = named === undefined ? undefined : parseBaseUrl(named);
  const token = await (flags.tokenFile === undefined ? tokenFromVariables(variables) : readToken(flags.tokenFile));
  if (baseUrl !== undefined && token !== undefined) return { baseUrl, token };
  const oidcFile = variable(variables, 'SLUICE_OIDC_TOKEN_FILE');
  if (baseUrl !== undefined && oidcFile !== undefined) return { baseUrl, oidcFile };

  const profile = await chooseProfile(flags, env);
  if (profile && [undefined, profile.baseUrl].includes(baseUrl)) return { ...profile, token: token ?? profile.token };
  if (baseUrl !== undefined) return { baseUrl };

  const { findLocalServer } = await import('../ops/standalone/local.js');
  const local = await findLocalServer(env);
  if (!local) {
    const advice =
      'Run "sluice login URL", set SLUICE_BASE_URL and SLUICE_TOKEN, or start "sluice serve". If that runs with --data, set SLUICE_DATA to its folder.';
    throw usageError(`No server is named and no local one runs. ${advice}`);
  }
  return { baseUrl: local.url, token: token ?? (await readToken(local.tokenFile, local.tokenFile)) };
}

/** The part of a sign-in's life after which it is replaced. */
const RENEW_AFTER = 0.9;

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
