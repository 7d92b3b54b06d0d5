import { access, open, realpath, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { newKeySecret } from '../control/access/secrets.js';
import { withInstallation } from '../control/installation.js';
import { codeOf } from '../shared/errors.js';
import { createLogger } from '../shared/node/log.js';
import { type Environment, setting, SettingsError } from '../shared/node/variables.js';
import { databaseProblem } from './database-problem.js';
import { syncDirectory, writeSecretFile } from '../shared/node/files.js';
import { openCluster } from './postgres/cluster.js';
import { runningUrl, startPostgres } from './postgres/server.js';
import { TOKEN_FILE } from './standalone/local.js';
import { openLocked } from './standalone/lock.js';

export interface RecoveryOptions {
  data: string;
  /** Must not exist. By default the key replaces the data directory's own, or goes to the current directory. */
  tokenFile?: string | undefined;
}

async function writeNewFile(path: string, text: string): Promise<void> {
  const file = await open(path, 'wx', 0o600).catch((error: unknown) => {
    if (codeOf(error) !== 'EEXIST') throw error;
    throw new SettingsError(`${path} exists. Move it away, or name another file with --token-file.`);
  });
  try {
    await file.writeFile(text);
    await file.sync();
  } catch (error) {
    await rm(path);
    throw error;
  } finally {
    await file.close();
  }
  await syncDirectory(dirname(path));
}

/** The key is on disk before it is committed, so no working key is ever lost. */
async function recover(databaseUrl: string, save: (text: string) => Promise<void>): Promise<void> {
  let opened = false;
  await withInstallation(databaseUrl, async (installation) => {
    opened = true;
    if (!(await installation.isSeeded())) throw new SettingsError('This database was never set up. Run "sluice init".');
    const secret = newKeySecret();
    await save(`${secret}\n`);
    await installation.recoverAdmin(secret);
  }).catch((error: unknown) => {
    throw opened ? error : databaseProblem(error);
  });
}

/** Uses the PostgreSQL of a running serve, or else starts it under serve's lock. */
async function withPrivateDatabase(data: string, use: (url: string) => Promise<void>): Promise<void> {
  await access(join(data, 'postgres', 'PG_VERSION')).catch((error: unknown) => {
    const advice = 'Name the data directory with --data, as the user who runs Sluice, or set SLUICE_DATABASE_URL.';
    throw new SettingsError(`Cannot find a database in ${data} (${codeOf(error) ?? 'error'}). ${advice}`);
  });
  const directory = await realpath(join(data, 'postgres'));
  if (openLocked(join(data, 'serve.lock'), 'exclusive') === undefined) return use(await runningUrl(directory));
  const postgres = await startPostgres(await openCluster(directory), createLogger('serve', 'warn'));
  try {
    await postgres.ready;
    await use(postgres.url);
  } finally {
    await postgres.stop();
  }
}

/** Gives the principal `admin` a new key, and returns the file that holds it. */
export async function recoverAdmin({ data, tokenFile }: RecoveryOptions, env: Environment): Promise<string> {
  const isPrivate = !env.SLUICE_DATABASE_URL?.trim();
  const file = tokenFile ?? join(isPrivate ? data : process.cwd(), TOKEN_FILE);
  const write = isPrivate && tokenFile === undefined ? writeSecretFile : writeNewFile;
  const use = (url: string): Promise<void> => recover(url, (text) => write(file, text));
  await (isPrivate ? withPrivateDatabase(data, use) : use(setting(env, 'SLUICE_DATABASE_URL')));
  return file;
}
