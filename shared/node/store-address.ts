import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Environment, setting, SettingsError } from './variables.js';

export interface S3Keys {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

export interface S3Address {
  kind: 's3';
  /** `s3://bucket/prefix` */
  name: string;
  /** Ends with a slash, as `prefix` does unless it is empty. */
  bucketUrl: string;
  prefix: string;
  region: string;
  /** With no keys, AWS's provider finds some, in that profile or wherever else the environment points. */
  credentials: S3Keys | { profile: string | undefined };
  ca: string | undefined;
}

export type StoreAddress = { kind: 'local'; name: string; directory: string } | S3Address;

/** A prefix keeps to characters that need no escaping in a URL, a signature, a listing or `gateway.env`. */
const S3_URL = /^s3:\/\/([a-z0-9][a-z0-9.-]{1,61}[a-z0-9])((?:\/(?!\.\.?(?:\/|$))[\w.=-]+)*)\/?$/;

/** A dot in a bucket's name would not match the wildcard in AWS's certificate. */
function bucketUrlOf(bucket: string, region: string, env: Environment): string {
  const own = setting(env, 'AWS_ENDPOINT_URL_S3') ?? setting(env, 'AWS_ENDPOINT_URL');
  const { protocol, host } = new URL(
    own ?? `https://s3.${region}.amazonaws.com${region.startsWith('cn-') ? '.cn' : ''}`,
  );
  const style =
    setting(env, 'SLUICE_S3_ADDRESSING') ?? (own !== undefined || bucket.includes('.') ? 'path' : 'virtual');
  return style === 'path' ? `${protocol}//${host}/${bucket}/` : `${protocol}//${bucket}.${host}/`;
}

function credentialsOf(env: Environment): S3Address['credentials'] {
  if (!env.AWS_ACCESS_KEY_ID?.trim() && !env.AWS_SECRET_ACCESS_KEY?.trim())
    return { profile: setting(env, 'AWS_PROFILE') };
  const sessionToken = setting(env, 'AWS_SESSION_TOKEN');
  return {
    accessKeyId: setting(env, 'AWS_ACCESS_KEY_ID'),
    secretAccessKey: setting(env, 'AWS_SECRET_ACCESS_KEY'),
    ...(sessionToken && { sessionToken }),
  };
}

function s3Address(text: string, what: string, env: Environment): S3Address {
  const [, bucket, path = ''] = S3_URL.exec(text) ?? [];
  if (bucket === undefined) {
    const form = 's3://bucket/prefix, with a prefix of letters, digits and /_.=-';
    throw new SettingsError(`${what} cannot be used: give a directory, or ${form}.`);
  }
  const region = setting(env, 'AWS_REGION') ?? setting(env, 'AWS_DEFAULT_REGION') ?? 'us-east-1';
  return {
    kind: 's3',
    name: `s3://${bucket}${path}`,
    bucketUrl: bucketUrlOf(bucket, region, env),
    prefix: path && `${path.slice(1)}/`,
    region,
    credentials: credentialsOf(env),
    ca: setting(env, 'AWS_CA_BUNDLE') ?? setting(env, 'SLUICE_CA_FILE'),
  };
}

/** Reads a directory, a `file:` URL or an `s3:` URL. `what` names where the text came from. */
export function parseStoreAddress(text: string, what: string, env: Environment): StoreAddress {
  if (text.trim() === '') throw new SettingsError(`${what} is empty.`);
  if (/^(?!file:)\w+:\/\//.test(text)) return s3Address(text, what, env);
  const directory = text.startsWith('file:') ? fileURLToPath(text) : resolve(text);
  return { kind: 'local', name: directory, directory };
}

export function storeSetting(env: Environment): StoreAddress {
  return parseStoreAddress(setting(env, 'SLUICE_STORE'), 'SLUICE_STORE', env);
}

/** With a key, which is one of age's, the vault is encrypted. */
export type VaultAddress = StoreAddress & { key?: string | undefined };

/** A vault is safest under other credentials than the store's. With any `SLUICE_VAULT_AWS_*` set, it takes only those. */
export function vaultAddress(text: string, what: string, env: Environment): VaultAddress {
  const own = Object.entries(env).flatMap(([name, value]) =>
    name.startsWith('SLUICE_VAULT_AWS_') && value ? [[name.slice('SLUICE_VAULT_'.length), value] as const] : [],
  );
  const { SLUICE_CA_FILE, SLUICE_S3_ADDRESSING } = env;
  const address = parseStoreAddress(
    text,
    what,
    own.length > 0 ? { ...Object.fromEntries(own), SLUICE_CA_FILE, SLUICE_S3_ADDRESSING } : env,
  );
  // AWS's provider would take the store's.
  if (own.length > 0 && address.kind === 's3' && !Object.values(address.credentials).some(Boolean))
    throw new SettingsError(
      'With SLUICE_VAULT_AWS_* settings, set SLUICE_VAULT_AWS_ACCESS_KEY_ID or SLUICE_VAULT_AWS_PROFILE too.',
    );
  return { ...address, key: setting(env, 'SLUICE_VAULT_KEY_FILE') };
}
