import { createHash, randomUUID } from 'node:crypto';
import type { Sql } from 'postgres';
import { z } from 'zod';
import { checkServer, latestMigration, ownRelations, type Queries } from '../../control/platform/index.js';
import { readPaused, resume, settleRestoredRows } from '../../control/upkeep/index.js';
import type { Paused } from '../../shared/api/backups.js';
import { Id } from '../../shared/api/fields.js';
import { ANONYMOUS } from '../../shared/credentials.js';
import { eachAtOnce } from '../../shared/each.js';
import { SluiceError } from '../../shared/errors.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import type { StoreAddress } from '../../shared/node/store-address.js';
import { openFolder, openStore } from '../../shared/node/store/index.js';
import { readStamp, RESTORE_FILE, STAMP_FILE, stampStore } from '../../shared/node/store/stamp.js';
import type { Store } from '../../shared/node/store/store.js';
import { SettingsError } from '../../shared/node/variables.js';
import { chunksOf, hashObject, type ReadOptions } from '../copy.js';
import { databaseProblem } from '../database-problem.js';
import { BLOBS_AT_ONCE, blobsIn, eachWithCheckpoints, unlessDamaged } from './blobs.js';
import { readHoldings } from './contents.js';
import { copyBlob } from './copy-blob.js';
import { readJson, UNREADABLE, writeJson } from './json-files.js';
import { liftTransactionTimeout, loadSnapshot, withPatientConnection } from './snapshot.js';
import { type SortedLines, withSortedLines } from './sorted-lines.js';
import { type Point, type Vault, vaultDamaged } from './vault.js';
import { checkTables } from './verify.js';

/** Lies in the store while a restore is under way. The inventory's blobs up to `through` are there and whole. */
const Restoring = z.object({ installationId: Id, point: z.string(), through: z.string() });

export interface RestoreOptions extends ReadOptions {
  database: DatabaseAddress;
  store: StoreAddress;
  vault: Vault;
  point?: string | undefined;
  /** Goes on without the blobs that the vault has lost, and marks them as damaged. */
  acceptDamage?: boolean | undefined;
  /** The copy takes the original's place, so its webhooks and backups are not paused. */
  replacesOriginal?: boolean | undefined;
}

export interface Restored {
  installationId: string;
  point: Point;
  damagedBlobs: string[];
  paused: Paused;
}

function notEmpty(what: string): SluiceError {
  return new SluiceError('repository_not_empty', `${what} A restore fills only an empty installation.`);
}

async function installationIn(sql: Queries): Promise<string | undefined> {
  if (
    (await sql`select where to_regclass('installation') is not null and to_regclass('migrations') is not null`)
      .length === 0
  )
    return undefined;
  return (await sql<{ id: string }[]>`select id from installation`)[0]?.id;
}

/** What a first start creates is no data. */
async function requireEmptyDatabase(sql: Queries): Promise<void> {
  const others = await sql`
    select from pg_stat_activity where datname = current_database() and application_name = 'sluice watch'`;
  if (others.length > 0) throw notEmpty('A control is running on this database. Stop it first.');
  const { tables } = await ownRelations();
  const isUsed =
    (await installationIn(sql)) === undefined
      ? await sql`select from unnest(${[...tables, 'migrations']}::text[]) name where to_regclass(name) is not null`
      : await sql`
          select from segments union all select from artifacts
          union all select from principals where name not in ('admin', ${ANONYMOUS}) union all select from groups
          union all select from repositories where name <> 'releases' limit 1`;
  if (isUsed.length > 0) throw notEmpty('The database holds data.');
}

/** Of the objects that a restore of another point has left, removes those whose bytes the vault still has. */
async function removeLeftovers(store: Store, keys: Iterable<string>, { vault, signal }: RestoreOptions): Promise<void> {
  async function isInVault(key: string): Promise<boolean> {
    const [left, kept] = [await store.inspect(key), await vault.objects.inspect(key)];
    if (!left || !kept || left.size > kept.size) return false;
    // A copy that was cut is the beginning of the vault's.
    const hash = createHash('sha256');
    let rest = left.size;
    for await (const chunk of chunksOf(vault.objects, { key, size: kept.size }, { signal })) {
      hash.update(chunk.subarray(0, rest));
      if ((rest -= chunk.length) <= 0) break;
    }
    const own = await hashObject(store, { key, size: left.size }, createHash('sha256'), { signal });
    return own.digest().equals(hash.digest());
  }
  await eachAtOnce(keys, BLOBS_AT_ONCE, async (key) => {
    if (await unlessDamaged(isInVault(key))) await store.remove([key]);
  });
}

async function copyBlobs(
  store: Store,
  point: Point,
  restoring: z.output<typeof Restoring>,
  options: RestoreOptions,
  newList: () => SortedLines,
): Promise<string[]> {
  const { vault, signal } = options;
  await store.prepare();
  const holdings = await readHoldings(store, () => blobsIn(vault.objects, point.inventory, signal), newList);
  let done = '';
  for await (const { id, keys, heldKeys } of holdings.blobs()) {
    if (id > restoring.through || heldKeys < keys.length) break;
    done = id;
  }
  // A copy that is cut leaves a part under the key, so the checkpoint goes back before anything is copied again.
  await writeJson(store.folder, RESTORE_FILE, { ...restoring, through: done });
  await removeLeftovers(store, holdings.otherKeys(), options);

  const damaged: string[] = [];
  options.onTotal?.(point.bytes);
  await eachWithCheckpoints(
    holdings.blobs(),
    async (blob) => {
      if (blob.id <= done) return options.onBytes?.(blob.size);
      if (!(await copyBlob(vault.objects, store, blob, blob.heldKeys > 0, options)).isWhole) damaged.push(blob.id);
    },
    async (through) => {
      // What is left of a damaged blob stays, so the checkpoint must not pass it.
      if (through > done && damaged.every((id) => id > through))
        await writeJson(store.folder, RESTORE_FILE, { ...restoring, through });
    },
  );
  return damaged;
}

async function restoreInto(sql: Sql, options: RestoreOptions): Promise<Restored> {
  const { vault, signal } = options;
  await checkServer(sql).catch((error: unknown) => {
    throw databaseProblem(error);
  });
  const folder = await openFolder(options.store);
  const record = await readJson(folder, RESTORE_FILE, Restoring);
  const begun = record === UNREADABLE ? undefined : record;
  const wanted = options.point ?? begun?.point;
  const point = await (wanted === undefined ? vault.obviousPoint() : vault.point(wanted));
  if (point.missing.length > 0 && !options.acceptDamage) {
    const complete = (await vault.points()).points.findLast(({ missing }) => missing.length === 0);
    const other = complete ? `Take --point ${complete.name}, or add` : 'Add';
    throw vaultDamaged(
      `${point.name} lacks ${point.missing.length} of its blobs. ${other} --accept-damage to go on without them`,
    );
  }
  if (point.migration > (await latestMigration()))
    throw new SettingsError('This backup comes from a later release of Sluice.');

  const installationId = begun?.installationId ?? randomUUID();
  const restoring = { installationId, point: point.name, through: begun?.point === point.name ? begun.through : '' };
  const store = await openStore({ address: options.store, installationId });
  const existing = await installationIn(sql);
  if (existing !== installationId || begun?.point !== point.name) {
    if (existing === installationId) throw notEmpty('The database holds another restore point.');
    await requireEmptyDatabase(sql);
    const stamp = await readStamp(folder);
    if (stamp === point.installationId) {
      const advice = 'Keep it as it is, since it may hold later uploads, and restore to another place.';
      throw notEmpty(`${folder.name} is the store of the installation that was backed up. ${advice}`);
    }
    if (stamp !== undefined && stamp !== existing) throw notEmpty(`${folder.name} belongs to another installation.`);
    if (!record) {
      await store.prepare();
      if ((await store.list(1).next()).value?.length) throw notEmpty(`${folder.name} holds objects.`);
    }
    await checkTables(vault, point, signal);
    await writeJson(folder, RESTORE_FILE, restoring);
    await folder.remove(STAMP_FILE);

    const damaged = await withSortedLines((newList) => copyBlobs(store, point, restoring, options, newList));
    if (damaged.length > 0 && !options.acceptDamage) {
      const advice =
        'Nothing was restored. Mend the vault, take another --point, or add --accept-damage to go on without them';
      throw vaultDamaged(
        `${damaged.length} of its blobs are missing or have changed, such as ${damaged[0] ?? ''}. ${advice}`,
      );
    }
    await sql.begin(async (tx) => {
      await liftTransactionTimeout(tx);
      await requireEmptyDatabase(tx);
      await loadSnapshot(tx, vault.objects, point, signal);
      await settleRestoredRows(tx, installationId, damaged);
    });
  }
  if (options.replacesOriginal) await resume(sql, undefined);
  await stampStore(folder, installationId);
  await folder.remove(RESTORE_FILE);
  const damaged = await sql<{ id: string }[]>`select id from blobs where damaged_at is not null`;
  return { installationId, point, damagedBlobs: damaged.map(({ id }) => id), paused: await readPaused(sql) };
}

/**
 * The bytes come first, each checked against its hash; then the rows, in one transaction; and last the stamp, without
 * which nothing serves. Running it again goes on where it stopped.
 */
export function restoreBackup(options: RestoreOptions): Promise<Restored> {
  return withPatientConnection(options.database, (sql) => restoreInto(sql, options));
}
