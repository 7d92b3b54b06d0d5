import type { BlockList } from 'node:net';
import { messageOf } from '../errors.js';
import { type StoreAddress, storeSetting } from './store-address.js';
import { Identity } from './tls.js';
import { type Environment, setting, SettingsError, type Variables } from './variables.js';

export const DEFAULT_GATEWAY_LISTEN = '127.0.0.1:8470';
export const DEFAULT_CONTROL_LISTEN = '127.0.0.1:8471';

export interface Address {
  host: string;
  port: number;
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

export function basePathOf(url: string | undefined): string {
  return URL.parse(url ?? '')?.pathname.replace(/\/+$/, '') ?? '';
}

/** `ca` and `identity` count where the URL asks for TLS. */
export interface DatabaseAddress {
  url: string;
  ca?: string | undefined;
  identity?: Identity | undefined;
}

export interface RoleSettings {
  listen: Address;
  logLevel: Variables['SLUICE_LOG_LEVEL'];
  /** How long running requests may take to finish after SIGTERM. */
  drainTimeoutMs: number;
  ca: string | undefined;
  /** With it, the role listens with TLS. */
  tls: Identity | undefined;
}

/** Of the roles at the main site. */
interface MemberSettings {
  clusterSecret: string;
  allowedTargets: BlockList;
}

export interface ControlSettings extends RoleSettings, MemberSettings {
  database: DatabaseAddress;
  /** With it, only a gateway with a certificate from this authority gets a connection. */
  clientCa: string | undefined;
}

/** Of any gateway, also a site's. */
export interface ServerSettings extends RoleSettings {
  /** How long it goes on taking requests after SIGTERM, while it fails readiness. */
  drainDelayMs: number;
  publicUrl: string | undefined;
  /** The path of `publicUrl`, such as "/sluice", or nothing. */
  basePath: string;
  allowedOrigins: string[];
  trustedProxies: BlockList;
  sendfile: boolean;
  outageGraceMs: number;
}

export interface SiteSettings extends ServerSettings {
  originUrl: string;
  siteKey: string;
  cache: string;
  cacheSize: number | undefined;
}

export interface GatewaySettings extends ServerSettings, MemberSettings {
  controlUrls: string[];
  /** The only authority that it trusts for control. */
  clusterCa: string | undefined;
  /** What it shows to control. */
  clientIdentity: Identity | undefined;
  store: StoreAddress;
  jobConcurrency: number;
  jobsOnly: boolean;
  uploadIdleTimeoutMs: number;
  uploadDeadlineMs: number;
  packageCheckWaitMs: number;
}

function identityOf(env: Environment, pair: 'SLUICE_TLS' | 'SLUICE_CLIENT'): Identity | undefined {
  const [cert, key] = [setting(env, `${pair}_CERT`), setting(env, `${pair}_KEY`)];
  if (!cert !== !key) throw new SettingsError(`Give both ${pair}_CERT and ${pair}_KEY, or neither.`);
  if (!cert || !key) return undefined;
  try {
    return new Identity({ cert, key });
  } catch (error) {
    throw new SettingsError(`${pair}_CERT and ${pair}_KEY must be a PEM certificate and its key: ${messageOf(error)}`);
  }
}

function clusterCa(env: Environment): string | undefined {
  return setting(env, 'SLUICE_CLUSTER_CA_FILE') ?? setting(env, 'SLUICE_CA_FILE');
}

export function databaseSetting(env: Environment): DatabaseAddress {
  return {
    url: setting(env, 'SLUICE_DATABASE_URL'),
    ca: clusterCa(env),
    identity: identityOf(env, 'SLUICE_CLIENT'),
  };
}

function roleSettings(env: Environment, listen: string): RoleSettings {
  return {
    listen: parseAddress(listen),
    logLevel: setting(env, 'SLUICE_LOG_LEVEL'),
    drainTimeoutMs: setting(env, 'SLUICE_DRAIN_TIMEOUT_MS'),
    ca: setting(env, 'SLUICE_CA_FILE'),
    tls: identityOf(env, 'SLUICE_TLS'),
  };
}

function memberSettings(env: Environment): MemberSettings {
  return {
    clusterSecret: setting(env, 'SLUICE_CLUSTER_SECRET'),
    allowedTargets: setting(env, 'SLUICE_ALLOWED_TARGETS'),
  };
}

export function controlSettings(env: Environment, listen = DEFAULT_CONTROL_LISTEN): ControlSettings {
  const clientCa = setting(env, 'SLUICE_CLIENT_CA_FILE');
  if (clientCa !== undefined && !identityOf(env, 'SLUICE_TLS'))
    throw new SettingsError('SLUICE_CLIENT_CA_FILE needs SLUICE_TLS_CERT and SLUICE_TLS_KEY.');
  return {
    clientCa,
    database: databaseSetting(env),
    ...roleSettings(env, listen),
    ...memberSettings(env),
  };
}

function serverSettings(env: Environment, listen: string): ServerSettings {
  const publicUrl = setting(env, 'SLUICE_PUBLIC_URL');
  return {
    ...roleSettings(env, listen),
    drainDelayMs: setting(env, 'SLUICE_DRAIN_DELAY_MS') ?? 0,
    publicUrl,
    basePath: basePathOf(publicUrl),
    allowedOrigins: setting(env, 'SLUICE_ALLOWED_ORIGINS'),
    trustedProxies: setting(env, 'SLUICE_TRUSTED_PROXIES'),
    sendfile: setting(env, 'SLUICE_SENDFILE'),
    outageGraceMs: setting(env, 'SLUICE_OUTAGE_GRACE_MS'),
  };
}

export function siteSettings(
  env: Environment,
  cache: Pick<SiteSettings, 'cache' | 'cacheSize'>,
  listen = DEFAULT_GATEWAY_LISTEN,
): SiteSettings {
  const [originUrl, siteKey] = [setting(env, 'SLUICE_ORIGIN_URL'), setting(env, 'SLUICE_SITE_KEY')];
  return { ...serverSettings(env, listen), originUrl, siteKey, cache: cache.cache, cacheSize: cache.cacheSize };
}

export function gatewaySettings(env: Environment, listen = DEFAULT_GATEWAY_LISTEN): GatewaySettings {
  return {
    controlUrls: setting(env, 'SLUICE_CONTROL_URL'),
    ...serverSettings(env, listen),
    ...memberSettings(env),
    clusterCa: clusterCa(env),
    clientIdentity: identityOf(env, 'SLUICE_CLIENT'),
    store: storeSetting(env),
    jobConcurrency: setting(env, 'SLUICE_JOB_CONCURRENCY'),
    jobsOnly: setting(env, 'SLUICE_JOBS_ONLY'),
    uploadIdleTimeoutMs: setting(env, 'SLUICE_UPLOAD_IDLE_TIMEOUT_MS'),
    uploadDeadlineMs: setting(env, 'SLUICE_UPLOAD_DEADLINE_MS'),
    packageCheckWaitMs: setting(env, 'SLUICE_PACKAGE_CHECK_WAIT_MS'),
  };
}
