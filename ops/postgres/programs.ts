import { execFile } from 'node:child_process';
import { existsSync, readdirSync } from 'node:fs';
import { delimiter, join, resolve } from 'node:path';
import { promisify } from 'node:util';
import type { SystemUser } from './account.js';

export const OLDEST_POSTGRES = 15;

/** Where packages put each version's programs, off PATH: a folder, its entries, and the way on from those. */
const VERSIONED_FOLDERS = [
  ['/usr/lib/postgresql', /^\d+$/, 'bin'], // Debian, Ubuntu
  ['/usr', /^pgsql-\d+$/, 'bin'], // postgresql.org's RPMs
  ['/usr/lib', /^postgresql\d+$/, 'bin'], // SUSE
  ['/usr/libexec', /^postgresql\d+$/, '.'], // Alpine
  ['/opt/homebrew/opt', /^postgresql@\d+$/, 'bin'],
  ['/usr/local/opt', /^postgresql@\d+$/, 'bin'],
  ['/Applications/Postgres.app/Contents/Versions', /^\d+$/, 'bin'],
] as const;

/** One installed version's server programs. */
export interface Programs {
  folder: string;
  major: number;
}

function usualFolders(): string[] {
  const onPath = (process.env.PATH ?? '').split(delimiter).filter(Boolean);
  const versioned = VERSIONED_FOLDERS.filter(([parent]) => existsSync(parent)).flatMap(([parent, pattern, rest]) =>
    readdirSync(parent)
      .filter((name) => pattern.test(name))
      .map((name) => join(parent, name, rest)),
  );
  return [...onPath, ...versioned].map((folder) => resolve(folder));
}

async function inspect(folder: string, account: SystemUser | undefined): Promise<Programs> {
  const { stdout } = await promisify(execFile)(join(folder, 'postgres'), ['--version'], { ...account, cwd: '/' });
  return { folder, major: Number(/\) (\d+)/.exec(stdout)?.[1]) };
}

/** The supported versions that `account` can run, newest first. */
export function installedPrograms(account?: SystemUser): Promise<Programs[]> {
  const chosen = process.env.SLUICE_POSTGRES_BIN?.trim();
  return programsIn(chosen ? [resolve(chosen)] : usualFolders(), account);
}

async function programsIn(candidates: string[], account: SystemUser | undefined): Promise<Programs[]> {
  const folders = candidates.filter((folder) => existsSync(join(folder, 'initdb')));
  const results = await Promise.allSettled(folders.map((folder) => inspect(folder, account)));
  return results
    .flatMap((result) => (result.status === 'fulfilled' && result.value.major >= OLDEST_POSTGRES ? [result.value] : []))
    .sort((a, b) => b.major - a.major);
}

/** The programs for an existing cluster, which only its own major version can open, or else the newest. */
export async function findPrograms(account: SystemUser | undefined, major?: number): Promise<Programs> {
  const installed = await installedPrograms(account);
  const [newest] = installed;
  if (major === undefined) {
    if (newest) return newest;
    throw new Error(
      `Cannot find the server programs of PostgreSQL ${OLDEST_POSTGRES} or later. Install them (apt-get install postgresql, ` +
        'dnf install postgresql-server, brew install postgresql@17), name their folder in SLUICE_POSTGRES_BIN, ' +
        'or set SLUICE_DATABASE_URL to use another server.',
    );
  }
  // SLUICE_POSTGRES_BIN may name the version to upgrade to.
  const isOwn = (programs: Programs): boolean => programs.major === major;
  const found = installed.find(isOwn) ?? (newest && (await programsIn(usualFolders(), account)).find(isOwn));
  if (found) return found;
  const next =
    newest && newest.major > major ? ` Keep ${newest.major} too: "sluice serve" then upgrades the database to it.` : '';
  throw new Error(
    `Cannot find the server programs of PostgreSQL ${major}, which made this database. Install exactly that version ` +
      `(apt-get install postgresql-${major}, dnf install postgresql${major}-server, brew install postgresql@${major}), ` +
      `if need be from postgresql.org's repository.${next}`,
  );
}
