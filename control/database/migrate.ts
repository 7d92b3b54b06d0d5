import { readdir, readFile } from 'node:fs/promises';
import type { Sql } from 'postgres';
import { SettingsError } from '../../shared/node/variables.js';
import { only } from './rows.js';

export const MIGRATIONS = new URL('../../../sql/', import.meta.url);
const MIGRATION_LOCK = 0x51_01ce;
const OLDEST_SERVER = 150_000;

/** The first line of a migration that does more than add. Earlier releases refuse to start after it. */
const BREAKING = '-- breaking';

function numberOf(file: string): number {
  return Number.parseInt(file, 10);
}

async function checkServer(sql: Sql): Promise<void> {
  const { version, encoding } = only(
    await sql<{ version: number; encoding: string }[]>`
      select current_setting('server_version_num')::int as version, current_setting('server_encoding') as encoding`,
  );
  if (version < OLDEST_SERVER) throw new SettingsError('Sluice needs PostgreSQL 15 or later.');
  if (encoding !== 'UTF8') {
    throw new SettingsError(`The database's encoding is ${encoding}. Create it with ENCODING 'UTF8'.`);
  }
}

/** Applies the numbered files that the database has not seen, all or none. Processes that start at once take turns. */
export async function migrate(pool: Sql, directory: URL = MIGRATIONS, through = Infinity): Promise<void> {
  await checkServer(pool);
  const files = (await readdir(directory)).filter((name) => /^\d{3}-.*\.sql$/.test(name)).sort();
  await pool.begin(async (sql) => {
    await sql`set local lock_timeout = 0`;
    await sql`select pg_advisory_xact_lock(${MIGRATION_LOCK})`;
    await sql`
      create table if not exists migrations (
        number integer primary key,
        breaking boolean not null,
        applied_at timestamptz not null default clock_timestamp()
      )`;
    const applied = await sql<{ number: number; breaking: boolean }[]>`select number, breaking from migrations`;
    const unknown = applied.find(
      ({ number, breaking }) => breaking && !files.some((file) => numberOf(file) === number),
    );
    if (unknown) {
      throw new SettingsError(
        `A later release has changed the database (migration ${unknown.number}) in a way that this one cannot work with. Update Sluice.`,
      );
    }
    for (const file of files.filter((name) => !applied.some(({ number }) => number === numberOf(name)))) {
      if (numberOf(file) > through) break;
      const text = await readFile(new URL(file, directory), 'utf8');
      await sql.unsafe(text);
      await sql`insert into migrations (number, breaking) values (${numberOf(file)}, ${text.startsWith(BREAKING)})`;
    }
  });
}
