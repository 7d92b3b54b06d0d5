import { readdir, readFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sql } from 'postgres';
import { codeOf } from '../../shared/errors.js';
import { NotUpYet } from '../../shared/node/role.js';
import { SettingsError } from '../../shared/node/variables.js';
import { only, type Queries } from './queries.js';

export const MIGRATIONS = new URL('../../../sql/', import.meta.url);
const MIGRATION_LOCK = 0x51_01ce;
const LOCK_NOT_AVAILABLE = '55P03';
const RETRY_MS = 2000;
/** The last migration of release 0.1.0. */
const FIRST_RELEASE = 10;
const OLDEST_SERVER = 150_000;

/** The first line of a migration that does more than add. Earlier releases refuse to start after it. */
const BREAKING = '-- breaking';

function numberOf(file: string): number {
  return Number.parseInt(file, 10);
}

export async function checkServer(sql: Queries): Promise<void> {
  const { version, encoding } = only(
    await sql<{ version: number; encoding: string }[]>`
      select current_setting('server_version_num')::int as version, current_setting('server_encoding') as encoding`,
  );
  if (version < OLDEST_SERVER) throw new SettingsError('Sluice needs PostgreSQL 15 or later.');
  if (encoding !== 'UTF8') {
    throw new SettingsError(`The database's encoding is ${encoding}. Create it with ENCODING 'UTF8'.`);
  }
}

async function filesIn(directory: URL): Promise<string[]> {
  return (await readdir(directory)).filter((name) => /^\d{3}-.*\.sql$/.test(name)).sort();
}

export async function latestMigration(): Promise<number> {
  return Math.max(...(await filesIn(MIGRATIONS)).map(numberOf));
}

/** What the migrations create. The schema may hold other people's tables too. */
export async function ownRelations(): Promise<Record<'tables' | 'views' | 'functions', string[]>> {
  const texts = await Promise.all(
    (await filesIn(MIGRATIONS)).map((file) => readFile(new URL(file, MIGRATIONS), 'utf8')),
  );
  const named = (statement: RegExp): string[] => texts.join('\n').match(statement) ?? [];
  return {
    tables: named(/(?<=^create (?:unlogged )?table )\w+/gm),
    views: named(/(?<=^create view )\w+/gm),
    functions: named(/(?<=^create function )\w+(?=\()/gm),
  };
}

export async function lastMigration(sql: Queries): Promise<number> {
  return only(await sql<{ number: number }[]>`select max(number) as number from migrations`).number;
}

/** For a backup, which must know every table. Gives the number of the last migration. */
export async function requireKnownSchema(sql: Queries): Promise<number> {
  const number = await lastMigration(sql);
  if (number === (await latestMigration())) return number;
  throw new SettingsError('The database belongs to another release of Sluice. Use the release that control runs.');
}

export function outdatedBy(migration: number): SettingsError {
  return new SettingsError(
    `A later release has changed the database (migration ${migration}) in a way that this one cannot work with. Update Sluice.`,
  );
}

/** Applies the numbered files that the database has not seen, within the caller's transaction. */
export async function applyMigrations(
  sql: Queries,
  { directory = MIGRATIONS, through = Infinity } = {},
): Promise<void> {
  const files = await filesIn(directory);
  await sql`set local lock_timeout = 0`;
  await sql`select pg_advisory_xact_lock(${MIGRATION_LOCK})`;
  // Every lookup queues behind a migration that waits for its table, as it must during a backup's snapshot.
  await sql`set local lock_timeout = 500`;
  await sql`
      create table if not exists migrations (
        number integer primary key,
        breaking boolean not null,
        applied_at timestamptz not null default clock_timestamp()
      )`;
  const applied = await sql<{ number: number; breaking: boolean }[]>`select number, breaking from migrations`;
  const unknown = applied.find(({ number, breaking }) => breaking && !files.some((file) => numberOf(file) === number));
  if (unknown) throw outdatedBy(unknown.number);
  for (const file of files.filter((name) => !applied.some(({ number }) => number === numberOf(name)))) {
    if (numberOf(file) > through) break;
    const text = await readFile(new URL(file, directory), 'utf8');
    await sql.unsafe(text);
    await sql`insert into migrations (number, breaking) values (${numberOf(file)}, ${text.startsWith(BREAKING)})`;
  }
}

/** Later releases stop by themselves at a breaking migration. */
async function requireNoFirstRelease(sql: Queries): Promise<void> {
  const watching = await sql`
    select from pg_stat_activity where datname = current_database() and application_name = 'sluice watch'
      and state_change > now() - interval '15 seconds' and to_regclass('migrations') is not null`;
  if (watching.length === 0 || (await lastMigration(sql)) > FIRST_RELEASE) return;
  throw new NotUpYet('A control or a backup role of release 0.1.0 is running on this database. Stop it, or update it.');
}

/** All or none. Processes that start at once take turns. */
export async function migrate(pool: Sql, directory: URL = MIGRATIONS): Promise<void> {
  await checkServer(pool);
  await requireNoFirstRelease(pool);
  for (;;) {
    try {
      await pool.begin((sql) => applyMigrations(sql, { directory }));
      return;
    } catch (error) {
      if (codeOf(error) !== LOCK_NOT_AVAILABLE) throw error;
      await sleep(RETRY_MS);
    }
  }
}

export async function readInstallationId(sql: Queries): Promise<string> {
  return only(await sql<{ id: string }[]>`select id from installation`).id;
}
