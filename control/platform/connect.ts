import { setTimeout as sleep } from 'node:timers/promises';
import postgres, { type Sql } from 'postgres';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import { trustingOnly } from '../../shared/node/tls.js';
import { openSession } from './session.js';

export const WAIT_SECONDS = 10;
const INT8 = 20;
const RECONNECT_MS = 100;
/** After a failure on an open connection, such as a refused `listen`. */
const RETRY_SECONDS = 0.5;

/** One of the URL's hosts. */
export interface Host {
  host: string;
  port: number;
}

export interface PoolListeners {
  onClose?: () => void;
  /** Someone has cancelled a commit's wait for its standby. PostgreSQL only warns of that, and then reports success. */
  onUnreplicatedCommit?: () => void;
}

export interface PoolOptions extends PoolListeners {
  /** Shows in `pg_stat_activity`. */
  purpose: string;
  max: number;
  /** With none, the first of the URL's hosts that is a primary. */
  host?: Host | undefined;
  settings?: Record<string, string | number>;
}

/** Reads the URL as the driver does, with libpq's variables. A pool connects only when it is first used. */
function optionsOf(url: string): Sql['options'] {
  return postgres(url).options;
}

export function hostsOf({ url }: DatabaseAddress): Host[] {
  const { host: names, port: ports } = optionsOf(url);
  return names.map((host, index) => ({ host, port: ports[index] ?? 0 }));
}

/**
 * Whatever `sslmode` asks for TLS gets the full check: the driver's `require` and `prefer` would accept anyone. With no
 * `sslmode`, it takes TLS unchecked where the server offers it, as libpq does.
 */
function tlsOf({ url, ca }: DatabaseAddress): object | 'prefer' | false {
  const { ssl, path } = optionsOf(url);
  if (ssl) return trustingOnly(ca);
  const isDisabled = /[?&]ssl(mode)?=/.test(url) || Boolean(process.env.PGSSLMODE);
  return !isDisabled && !path && 'prefer';
}

export function connect(
  address: DatabaseAddress,
  { purpose, max, host, settings, onClose, onUnreplicatedCommit }: PoolOptions,
): Sql {
  const ssl = tlsOf(address);
  const allSettings = {
    lock_timeout: WAIT_SECONDS * 1000,
    jit: 'off',
    client_min_messages: 'warning',
    // A frozen control must not keep the other replicas from writing.
    idle_in_transaction_session_timeout: WAIT_SECONDS * 1000,
    ...settings,
  };
  // During its own backoff the driver answers with the last failure, also when the database is back. So we pause here.
  let pause: Promise<unknown> | undefined;
  async function open(options: object, ...rest: unknown[]): Promise<unknown> {
    await pause;
    const identity = typeof ssl === 'object' && { ssl: { ...ssl, ...address.identity?.pair } };
    return openSession(allSettings, { ...options, ...identity }, ...rest).catch((error: unknown) => {
      pause ??= sleep(RECONNECT_MS).then(() => (pause = undefined));
      throw error;
    });
  }
  return postgres(address.url, {
    ...(host ?? { target_session_attrs: 'primary' }),
    ...{ ssl, open },
    max,
    connect_timeout: 3,
    backoff: () => (pause ? 0 : RETRY_SECONDS),
    queue_timeout: WAIT_SECONDS,
    // It would cancel a commit that waits for its standby.
    query_timeout: 0,
    onnotice: ({ routine }) => {
      if (routine === 'SyncRepWaitForLSN') onUnreplicatedCommit?.();
    },
    onclose: onClose,
    transform: { column: { from: postgres.toCamel } },
    // Sizes are checked to be safe integers on their way in, and ids stay far below 2^53.
    types: { int8: { to: INT8, from: [INT8], serialize: String, parse: Number } },
    connection: { application_name: `sluice ${purpose}` },
  });
}

/**
 * PostgreSQL's timeout for idle transactions does not run between the messages of one statement. A control that is cut
 * off or frozen just there would keep its locks until TCP gives up, so the others end its session.
 */
export async function endAbandonedTransactions(sql: Sql): Promise<void> {
  await sql`
    select pg_terminate_backend(pid) from pg_stat_activity
    where datname = current_database() and usename = current_user
      and application_name in ('sluice writes', 'sluice jobs', 'sluice leases')
      and state = 'active' and wait_event_type = 'Client' and state_change < now() - ${WAIT_SECONDS} * interval '1 s'`;
}
