import { access, realpath } from 'node:fs/promises';
import { join } from 'node:path';
import { codeOf } from '../shared/errors.js';
import { openLocked } from '../shared/node/lock.js';
import { createLogger } from '../shared/node/log.js';
import { type DatabaseAddress, databaseSetting } from '../shared/node/settings.js';
import { type Environment, SettingsError } from '../shared/node/variables.js';
import { startWithCopy } from './postgres/before-migration.js';
import { openCluster } from './postgres/cluster.js';
import { runningUrl } from './postgres/server.js';

export function hasPrivateDatabase(env: Environment): boolean {
  return !env.SLUICE_DATABASE_URL?.trim();
}

/** Starts the PostgreSQL in a data directory whose lock this process holds, and creates it if need be. */
export async function withOwnPostgres<Result>(
  data: string,
  use: (database: DatabaseAddress) => Promise<Result>,
): Promise<Result> {
  const postgres = await startWithCopy(
    await openCluster(join(await realpath(data), 'postgres')),
    createLogger('serve', 'warn'),
  );
  try {
    await postgres.ready;
    return await use({ url: postgres.url });
  } finally {
    await postgres.stop();
  }
}

/** Uses SLUICE_DATABASE_URL, or the PostgreSQL of a running serve, or else starts that under serve's lock. */
export async function reachDatabase<Result>(
  data: string,
  env: Environment,
  use: (database: DatabaseAddress) => Promise<Result>,
): Promise<Result> {
  if (!hasPrivateDatabase(env)) return use(databaseSetting(env));
  await access(join(data, 'postgres', 'PG_VERSION')).catch((error: unknown) => {
    const advice = 'Name the data directory with --data, as the user who runs Sluice, or set SLUICE_DATABASE_URL.';
    throw new SettingsError(`Cannot find a database in ${data} (${codeOf(error) ?? 'error'}). ${advice}`);
  });
  if (openLocked(join(data, 'serve.lock'), 'exclusive') !== undefined) return withOwnPostgres(data, use);
  return use({ url: await runningUrl(await realpath(join(data, 'postgres'))) });
}
