import { readFileSync } from 'node:fs';
import { BlockList, isIP } from 'node:net';
import { resolve } from 'node:path';
import { fileURLToPath } from 'node:url';
import { z } from 'zod';
import { messageOf } from '../errors.js';
import { OUTAGE_GRACE_MS } from '../limits.js';

export const DEFAULT_GATEWAY_LISTEN = '127.0.0.1:8470';
export const DEFAULT_CONTROL_LISTEN = '127.0.0.1:8471';

export type Environment = Record<string, string | undefined>;

export interface Address {
  host: string;
  port: number;
}

/** A setting is missing or wrong. The message names it. */
export class SettingsError extends Error {
  override readonly name = 'SettingsError';
}

export function parseAddress(text: string): Address {
  const [, bracketed, bare, port] = /^(?:\[(.+)\]|([^:\s]+)):(\d{1,5})$/.exec(text) ?? [];
  const host = bracketed ?? bare;
  if (host === undefined || Number(port) > 65_535) {
    throw new SettingsError(`Cannot listen on ${JSON.stringify(text)}: give HOST:PORT, such as 127.0.0.1:8470.`);
  }
  return { host, port: Number(port) };
}

export function formatAddress({ host, port }: Address): string {
  return host.includes(':') ? `[${host}]:${port}` : `${host}:${port}`;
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

function networks(list: string): BlockList {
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

function storeDirectory(text: string): string {
  if (text.startsWith('file:')) return fileURLToPath(text);
  if (/^\w+:\/\//.test(text)) throw new Error('give a directory; this release has no other kind of store');
  return resolve(text);
}

const file = variable((path) => readFileSync(path));
const milliseconds = z.coerce
  .number('must be a number of milliseconds')
  .int()
  .min(1)
  .max(2 ** 31 - 1);

const variables = z.object({
  SLUICE_LOG_LEVEL: z.enum(['debug', 'info', 'warn', 'error', 'silent']).default('info'),
  SLUICE_DRAIN_TIMEOUT_MS: milliseconds.default(60_000),
  SLUICE_CLUSTER_SECRET: z.string('is not set').regex(/^[!-~]{16,}$/, 'must be at least 16 visible ASCII characters'),
  SLUICE_DATABASE_URL: z.string('is not set').regex(/^postgres(ql)?:\/\//, 'must begin with postgres://'),
  SLUICE_CONTROL_URL: variable((list) => items(list).map(origin)),
  SLUICE_STORE: variable(storeDirectory),
  SLUICE_TLS_CERT: file.optional(),
  SLUICE_TLS_KEY: file.optional(),
  SLUICE_CA_FILE: file.optional(),
  SLUICE_PUBLIC_URL: variable(origin).optional(),
  SLUICE_ALLOWED_TARGETS: variable(networks).prefault(''),
  SLUICE_TRUSTED_PROXIES: variable(networks).prefault(''),
  SLUICE_JOB_CONCURRENCY: z.coerce.number('must be a number').int().min(0).max(64).default(4),
  SLUICE_SENDFILE: z.stringbool('must be true or false').default(true),
  SLUICE_JOBS_ONLY: z.stringbool('must be true or false').default(false),
  SLUICE_OUTAGE_GRACE_MS: milliseconds.max(OUTAGE_GRACE_MS).default(OUTAGE_GRACE_MS),
  SLUICE_UPLOAD_IDLE_TIMEOUT_MS: milliseconds.default(30_000),
  SLUICE_UPLOAD_DEADLINE_MS: milliseconds.default(30 * 60_000),
});
type Variables = z.output<typeof variables>;
const schemas: { [Name in keyof Required<Variables>]: z.ZodType<Variables[Name]> } = variables.shape;

/** Reads one variable. An empty one counts as unset. */
export function setting<Name extends keyof Variables>(env: Environment, name: Name): Variables[Name] {
  const result = schemas[name].safeParse(env[name]?.trim() === '' ? undefined : env[name]?.trim());
  if (result.success) return result.data;
  throw new SettingsError(`${name} ${result.error.issues.map((issue) => issue.message).join('; ')}.`);
}

export interface RoleSettings {
  listen: Address;
  clusterSecret: string;
  logLevel: Variables['SLUICE_LOG_LEVEL'];
  /** How long running requests may take to finish after SIGTERM. */
  drainTimeoutMs: number;
  ca: Buffer | undefined;
}

export interface ControlSettings extends RoleSettings {
  databaseUrl: string;
  allowedTargets: BlockList;
}

export interface GatewaySettings extends RoleSettings {
  controlUrls: string[];
  store: string;
  tls: { cert: Buffer; key: Buffer } | undefined;
  publicUrl: string | undefined;
  trustedProxies: BlockList;
  jobConcurrency: number;
  jobsOnly: boolean;
  sendfile: boolean;
  outageGraceMs: number;
  uploadIdleTimeoutMs: number;
  uploadDeadlineMs: number;
}

function roleSettings(env: Environment, listen: string): RoleSettings {
  return {
    listen: parseAddress(listen),
    clusterSecret: setting(env, 'SLUICE_CLUSTER_SECRET'),
    logLevel: setting(env, 'SLUICE_LOG_LEVEL'),
    drainTimeoutMs: setting(env, 'SLUICE_DRAIN_TIMEOUT_MS'),
    ca: setting(env, 'SLUICE_CA_FILE'),
  };
}

export function controlSettings(env: Environment, listen = DEFAULT_CONTROL_LISTEN): ControlSettings {
  return {
    databaseUrl: setting(env, 'SLUICE_DATABASE_URL'),
    allowedTargets: setting(env, 'SLUICE_ALLOWED_TARGETS'),
    ...roleSettings(env, listen),
  };
}

export function gatewaySettings(env: Environment, listen = DEFAULT_GATEWAY_LISTEN): GatewaySettings {
  const cert = setting(env, 'SLUICE_TLS_CERT');
  const key = setting(env, 'SLUICE_TLS_KEY');
  if (!cert !== !key) throw new SettingsError('HTTPS needs both SLUICE_TLS_CERT and SLUICE_TLS_KEY.');
  return {
    controlUrls: setting(env, 'SLUICE_CONTROL_URL'),
    ...roleSettings(env, listen),
    store: setting(env, 'SLUICE_STORE'),
    tls: cert && key && { cert, key },
    publicUrl: setting(env, 'SLUICE_PUBLIC_URL'),
    trustedProxies: setting(env, 'SLUICE_TRUSTED_PROXIES'),
    jobConcurrency: setting(env, 'SLUICE_JOB_CONCURRENCY'),
    sendfile: setting(env, 'SLUICE_SENDFILE'),
    jobsOnly: setting(env, 'SLUICE_JOBS_ONLY'),
    outageGraceMs: setting(env, 'SLUICE_OUTAGE_GRACE_MS'),
    uploadIdleTimeoutMs: setting(env, 'SLUICE_UPLOAD_IDLE_TIMEOUT_MS'),
    uploadDeadlineMs: setting(env, 'SLUICE_UPLOAD_DEADLINE_MS'),
  };
}
