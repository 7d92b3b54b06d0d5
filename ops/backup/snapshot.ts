import { pipeline } from 'node:stream/promises';
import type { Sql } from 'postgres';
import {
  applyMigrations,
  connect,
  only,
  ownRelations,
  type Queries,
  requireKnownSchema,
} from '../../control/platform/index.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import type { Store } from '../../shared/node/store/store.js';
import { pack, type Snapshot, unpack, vaultDamaged } from './vault.js';

/** Its transaction waits for the vault between two tables, and its locks for a migration. */
export async function withPatientConnection<Result>(
  address: DatabaseAddress,
  use: (sql: Sql) => Promise<Result>,
): Promise<Result> {
  const settings = {
    idle_in_transaction_session_timeout: '0',
    lock_timeout: '0',
    statement_timeout: '0',
    idle_session_timeout: '0',
    DateStyle: 'ISO',
    synchronous_commit: 'on',
  };
  const sql = connect(address, { purpose: 'backup', max: 1, settings });
  return use(sql).finally(() => sql.end({ timeout: 0 }));
}

/** Call it first in a long transaction. PostgreSQL before 17 lacks this setting, and refuses a connection that names it. */
export async function liftTransactionTimeout(sql: Queries): Promise<void> {
  await sql`select set_config('transaction_timeout', '0', true) where current_setting('transaction_timeout', true) <> '0'`;
}

/** The logged tables, each after those that it refers to. */
async function loggedTables(sql: Queries): Promise<{ name: string; columns: string[] }[]> {
  const waiting = [
    ...(await sql<{ name: string; columns: string[]; parents: string[] }[]>`
      select c.relname::text as name,
        array(select attname::text from pg_attribute where attrelid = c.oid and attnum > 0 and not attisdropped and attgenerated = '' order by attnum) as columns,
        array(select p.relname::text from pg_constraint f join pg_class p on p.oid = f.confrelid where f.conrelid = c.oid and p.oid <> c.oid) as parents
      from pg_class c
      where c.relkind = 'r' and c.relpersistence = 'p' and c.relnamespace = current_schema()::regnamespace
        and c.relname = any(${(await ownRelations()).tables}::text[])
      order by 1`),
  ];
  const ordered: typeof waiting = [];
  while (waiting.length > 0) {
    const free = waiting.findIndex(({ parents }) => !waiting.some(({ name }) => parents.includes(name)));
    ordered.push(...waiting.splice(free, 1));
  }
  return ordered.map(({ name, columns }) => ({ name, columns }));
}

/** Names come from a vault too, so they are quoted here rather than trusted. */
function target({ name, columns }: { name: string; columns: string[] }): string {
  const quoted = (identifier: string): string => `"${identifier.replaceAll('"', '""')}"`;
  return `${quoted(name)} (${columns.map(quoted).join(', ')})`;
}

/** Writes every table, and the list of the blobs that they name, as one moment saw them. */
export async function takeSnapshot(pool: Sql, vault: Store, signal: AbortSignal): Promise<Snapshot> {
  const { snapshot } = await pool.begin('isolation level repeatable read read only', async (sql) => {
    await liftTransactionTimeout(sql);
    const migration = await requireKnownSchema(sql);
    const used = sql`from blobs b where exists (select from artifacts where blob_id = b.id)`;
    const { takenAt, ...facts } = only(
      await sql<{ installationId: string; takenAt: Date; blobs: number; bytes: number }[]>`
        select id as installation_id, now() as taken_at, (select count(*) ${used}) as blobs,
          (select coalesce(sum(size), 0)::bigint ${used}) as bytes
        from installation`,
    );
    const tables: Snapshot['tables'] = [];
    for (const table of await loggedTables(sql)) {
      signal.throwIfAborted();
      const packed = await pack(vault, await sql.unsafe(`copy ${target(table)} to stdout`).readable());
      const { rows } = only(await sql<{ rows: number }[]>`select count(*) as rows from ${sql(table.name)}`);
      tables.push({ ...table, rows, ...packed });
    }
    const listing = sql`
      copy (select id, size, sha256, layout, (select string_agg(key::text, ' ') from segments where blob_id = b.id) ${used} order by id)
      to stdout`;
    const inventory = await pack(vault, await listing.readable());
    const counters = await sql<{ name: string; last: string }[]>`
      select sequencename::text as name, last_value::text as last from pg_sequences s
      where schemaname = current_schema() and last_value is not null and exists (
        select from pg_depend d join pg_class t on t.oid = d.refobjid
        where d.objid = format('%I.%I', schemaname, sequencename)::regclass and t.relname = any(${tables.map(({ name }) => name)}::text[]))`;
    const sequences = Object.fromEntries(counters.map(({ name, last }) => [name, last]));
    return { snapshot: { ...facts, takenAt: takenAt.toISOString(), migration, tables, sequences, inventory } };
  });
  return snapshot;
}

/** Replaces Sluice's tables: builds the schema that the snapshot had, loads it, and migrates from there. */
export async function loadSnapshot(sql: Queries, vault: Store, snapshot: Snapshot, signal: AbortSignal): Promise<void> {
  const { tables, views, functions } = await ownRelations();
  for (const name of views) await sql`drop view if exists ${sql(name)}`;
  for (const name of [...tables, 'migrations']) await sql`drop table if exists ${sql(name)} cascade`;
  for (const name of functions) await sql`drop function if exists ${sql(name)}`;
  await applyMigrations(sql, { through: snapshot.migration });
  for (const { name } of snapshot.tables) await sql`delete from ${sql(name)}`;

  for (const table of snapshot.tables) {
    const copying = sql.unsafe(`copy ${target(table)} from stdin`);
    await pipeline(unpack(vault, table, signal), await copying.writable());
    const { rows } = only(await sql<{ rows: number }[]>`select count(*) as rows from ${sql(table.name)}`);
    if (rows !== table.rows) throw vaultDamaged(`the table ${table.name} has ${rows} rows, not ${table.rows}`);
    await sql`analyze ${sql(table.name)}`;
  }
  for (const [name, last] of Object.entries(snapshot.sequences))
    await sql`select setval(quote_ident(${name}), ${last}::text::bigint)`;
  await applyMigrations(sql);
}
