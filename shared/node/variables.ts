import { accessSync, constants, readFileSync } from 'node:fs';
import { BlockList, isIP } from 'node:net';
import { getBOMEncoding } from '@exodus/bytes/encoding-lite.js';
import { z } from 'zod';
import { messageOf } from '../errors.js';
import { OUTAGE_GRACE_MS } from '../limits.js';

export type Environment = Record<string, string | undefined>;

/** A setting is missing or wrong. The message names it. */
export class SettingsError extends Error {
  override readonly name = 'SettingsError';
  readonly code = 'invalid_input';
}

/** A variable whose text `read` turns into a value, or throws over. */
function variable<Value>(read: (text: string) => Value): z.ZodType<Value, string> {
  return z.string('is not set').transform((text, context) => {
    try {
      return read(text);
    } catch (error) {
      context.addIssue({ code: 'custom', message: `cannot be used: ${messageOf(error)}` });
      // eslint-disable-next-line @typescript-eslint/no-unsafe-never -- zod's marker for a refused value
      return z.NEVER;
    }
  });
}

function items(list: string): string[] {
  return list.split(/[\s,]+/).filter(Boolean);
}

function origin(text: string): string {
  const url = URL.parse(text);
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== `${url.origin}/`) {
    throw new Error('give a URL with no path, such as https://sluice.example.com');
  }
  return url.origin;
}

function baseUrl(text: string): string {
  const url = URL.parse(text);
  if (!url || !/^https?:$/.test(url.protocol) || url.href !== url.origin + url.pathname)
    throw new Error('give a URL such as https://sluice.example.com');
  return url.href.replace(/\/+$/, '');
}

/** A gateway takes requests with the path and without, so it must not look like one of the gateway's own. */
function publicUrl(text: string): string {
  const url = baseUrl(text);
  const [, own] = /^\/(api|client|console|health|metrics|site)(\/|$)/.exec(new URL(url).pathname) ?? [];
  if (own !== undefined) throw new Error(`its path must not begin with /${own}, which Sluice uses itself`);
  return url;
}

export function networks(list: string): BlockList {
  const result = new BlockList();
  for (const item of items(list)) {
    const [, address = '', bits] = /^([^/]+)(?:\/(\d+))?$/.exec(item) ?? [];
    if (!isIP(address)) throw new Error(`${item} is neither an address nor a network such as 10.0.0.0/8`);
    const family = isIP(address) === 6 ? 'ipv6' : 'ipv4';
    if (bits === undefined) result.addAddress(address, family);
    else result.addSubnet(address, Number(bits), family);
  }
  return result;
}

/** The file may hold comments too, as that of age-keygen does. */
function ageKey(path: string): string {
  if (/AGE-SECRET-KEY/i.test(path)) throw new Error('give the path of a file, and not the key itself');
  const bytes = readFileSync(path);
  const keys = new Set(
    new TextDecoder(getBOMEncoding(bytes) ?? 'utf-8').decode(bytes).match(/\bAGE-SECRET-KEY-1[\dA-Z]{58}\b/g),
  );
  const [key] = keys;
  if (key === undefined || keys.size > 1) throw new Error('give a file with one key from "sluice backup keygen"');
  return key;
}

const file = variable((path) => readFileSync(path, 'utf8'));
const readablePath = variable((path) => {
  accessSync(path, constants.R_OK);
  return path;
});
const required = z.string('is not set');
const region = z.string().regex(/^[\w-]+$/, 'must be a name such as eu-central-1');
const milliseconds = z.coerce
  .number('must be a number of milliseconds')
  .int()
  .min(1)
  .max(2 ** 31 - 1);

const variables = z.object({
  SLUICE_LOG_LEVEL: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
  SLUICE_DRAIN_TIMEOUT_MS: milliseconds.default(60_000),
  SLUICE_DRAIN_DELAY_MS: milliseconds.optional(),
  SLUICE_CLUSTER_SECRET: z.string('is not set').regex(/^[!-~]{16,}$/, 'must be at least 16 visible ASCII characters'),
  SLUICE_DATABASE_URL: z.string('is not set').regex(/^postgres(ql)?:\/\//, 'must begin with postgres://'),
  SLUICE_CONTROL_URL: variable((list) => items(list).map(origin)),
  SLUICE_ORIGIN_URL: variable(baseUrl),
  SLUICE_SITE_KEY: z
    .string('is not set')
    .regex(/^sluice_[\w-]{43}$/, 'must be the key that "sluice site create" printed'),
  SLUICE_STORE: required,
  SLUICE_BACKUP_VAULT: required,
  SLUICE_VAULT_KEY_FILE: variable(ageKey).optional(),
  SLUICE_S3_ADDRESSING: z.enum(['path', 'virtual'], 'must be path or virtual').optional(),
  AWS_ACCESS_KEY_ID: required,
  AWS_SECRET_ACCESS_KEY: required,
  AWS_PROFILE: z.string().optional(),
  AWS_SESSION_TOKEN: z.string().optional(),
  AWS_REGION: region.optional(),
  AWS_DEFAULT_REGION: region.optional(),
  AWS_ENDPOINT_URL: variable(origin).optional(),
  AWS_ENDPOINT_URL_S3: variable(origin).optional(),
  AWS_CA_BUNDLE: file.optional(),
  SLUICE_TLS_CERT: readablePath.optional(),
  SLUICE_TLS_KEY: readablePath.optional(),
  SLUICE_CA_FILE: file.optional(),
  SLUICE_CLIENT_CA_FILE: file.optional(),
  SLUICE_CLUSTER_CA_FILE: file.optional(),
  SLUICE_CLIENT_CERT: readablePath.optional(),
  SLUICE_CLIENT_KEY: readablePath.optional(),
  SLUICE_PUBLIC_URL: variable(publicUrl).optional(),
  SLUICE_ALLOWED_ORIGINS: variable((list) => items(list).map(origin)).prefault(''),
  SLUICE_ALLOWED_TARGETS: variable(networks).prefault(''),
  SLUICE_TRUSTED_PROXIES: variable(networks).prefault(''),
  SLUICE_JOB_CONCURRENCY: z.coerce.number('must be a number').int().min(0).max(64).default(4),
  SLUICE_SENDFILE: z.stringbool('must be true or false').default(true),
  SLUICE_JOBS_ONLY: z.stringbool('must be true or false').default(false),
  SLUICE_OUTAGE_GRACE_MS: milliseconds.max(OUTAGE_GRACE_MS).default(OUTAGE_GRACE_MS),
  SLUICE_UPLOAD_IDLE_TIMEOUT_MS: milliseconds.default(30_000),
  SLUICE_UPLOAD_DEADLINE_MS: milliseconds.default(30 * 60_000),
  SLUICE_PACKAGE_CHECK_WAIT_MS: milliseconds.default(28_000),
});
export type Variables = z.output<typeof variables>;
const schemas: { [Name in keyof Required<Variables>]: z.ZodType<Variables[Name]> } = variables.shape;

/** Reads one variable. An empty one counts as unset. */
export function setting<Name extends keyof Variables>(env: Environment, name: Name): Variables[Name] {
  const result = schemas[name].safeParse(env[name]?.trim() === '' ? undefined : env[name]?.trim());
  if (result.success) return result.data;
  throw new SettingsError(`${name} ${result.error.issues.map((issue) => issue.message).join('; ')}.`);
}
