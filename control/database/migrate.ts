import { readdir, readFile } from 'node:fs/promises';
import type { Sql } from 'postgres';
import { SettingsError } from '../../shared/node/variables.js';
import { only } from './rows.js';

const MIGRATIONS = new URL('../../../sql/', import.meta.url);
const MIGRATION_LOCK = 0x51_01ce;
const OLDEST_SERVER = 150_000;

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
export async function migrate(pool: Sql, directory: URL = MIGRATIONS): Promise<void> {
  await checkServer(pool);
  const files = (await readdir(directory)).filter((name) => /^\d{3}-.*\.sql$/.test(name)).sort();
  await pool.begin(async (sql) => {
    await sql`set local lock_timeout = 0`;
    await sql`select pg_advisory_xact_lock(${MIGRATION_LOCK})`;
    await sql`
      create table if not exists migrations (
        number integer primary key,
        applied_at timestamptz not null default clock_timestamp()
      )`;
    const applied = await sql<{ number: number }[]>`select number from migrations`;
    for (const file of files) {
      const number = Number.parseInt(file, 10);
      if (applied.some((row) => row.number === number)) continue;
      await sql.unsafe(await readFile(new URL(file, directory), 'utf8'));
      await sql`insert into migrations (number) values (${number})`;
    }
  });
}
