import {
  beginBackup,
  endBackup,
  hasBackedUpTo,
  HOLD_SECONDS,
  type Progress,
  renewHold,
} from '../../control/backups/runs.js';
import { Database } from '../../control/database/database.js';
import { requireKnownSchema } from '../../control/database/migrate.js';
import { readInstallationId } from '../../control/installation.js';
import { openFolder, openStore } from '../../gateway/store/open.js';
import { storeProblem } from '../../gateway/store/stamp.js';
import type { Store } from '../../gateway/store/store.js';
import { messageOf, SluiceError } from '../../shared/errors.js';
import { createLogger } from '../../shared/node/log.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import type { StoreAddress } from '../../shared/node/store-address.js';
import { SettingsError } from '../../shared/node/variables.js';
import type { Reading } from '../copy.js';
import { databaseProblem } from '../database-problem.js';
import { blobsIn, copyBlob, type ListedBlob } from './blobs.js';
import { eachWithCheckpoints } from './checkpoints.js';
import { keysIn, prune, trustedBlobs, UNFINISHED } from './contents.js';
import { keepingAlive } from './keep-alive.js';
import { withVaultLock } from './lock.js';
import { takeSnapshot, withPatientConnection } from './snapshot.js';
import { type Point, type Snapshot, Vault, VAULT_FILE, writeJson } from './vault.js';

export interface BackupOptions extends Reading {
  database: DatabaseAddress;
  store: StoreAddress;
  vault: StoreAddress;
  /** How many of this installation's restore points stay. By default all do. */
  keep?: number | undefined;
  scheduled?: boolean;
  /** Begins a vault where earlier backups went to one that is no longer there. */
  newVault?: boolean | undefined;
}

export interface Backed extends Progress {
  point: Point;
  copiedBlobs: number;
  removedPoints: string[];
}

/** Copies the blobs that the vault lacks, and gives those that the store has lost. */
async function copyNewBlobs(
  store: Store,
  vault: Vault,
  { inventory }: Snapshot,
  reading: Reading,
  progress: Progress & { copiedBlobs: number },
): Promise<string[]> {
  const { signal } = reading;
  const [trusted, present] = [await trustedBlobs(vault, signal), await keysIn(vault.objects)];
  const isThere = ({ id, keys }: ListedBlob): boolean => trusted.has(id) && keys.every((key) => present.has(key));
  const damage = new Set(await vault.knownDamage());
  for await (const blob of blobsIn(vault.objects, inventory, signal)) {
    if (isThere(blob)) continue;
    progress.totalBytes += blob.size;
    if (trusted.has(blob.id)) damage.add(blob.id);
  }
  // A copy that is cut leaves a part under the key, for which an earlier point would vouch.
  await vault.noteDamage([...damage]);
  reading.onTotal?.(progress.totalBytes);

  const onBytes = (bytes: number): void => {
    progress.copiedBytes += bytes;
    reading.onBytes?.(bytes);
  };
  const missing: string[] = [];
  const mended = new Set<string>();
  await eachWithCheckpoints(
    blobsIn(vault.objects, inventory, signal),
    async (blob) => {
      if (isThere(blob)) return;
      const mayBeThere = blob.keys.some((key) => present.has(key));
      if (!(await copyBlob(store, vault.objects, blob, mayBeThere, { ...reading, onBytes })))
        return void missing.push(blob.id);
      progress.copiedBlobs++;
      if (damage.has(blob.id)) mended.add(blob.id);
    },
    (through) => writeJson(vault.folder, `${UNFINISHED}${inventory.key}.json`, { inventory, through, missing }),
  );
  await vault.noteDamage([], mended);
  return missing;
}

/** Only complete points count, and only this installation's: a restored copy must not push out the original's. */
async function dropOldPoints(vault: Vault, made: Point, keep: number): Promise<string[]> {
  // The new one is the latest, even if the clock has gone back.
  const isEarlier = ({ installationId, name }: Point): boolean =>
    installationId === made.installationId && name !== made.name;
  const own = [...(await vault.points()).filter(isEarlier), made];
  const oldestKept = own.filter(({ missing }) => missing.length === 0).at(-keep);
  const old = own.slice(0, oldestKept ? own.indexOf(oldestKept) : 0).map(({ name }) => name);
  for (const name of old) await vault.removePoint(name);
  return old;
}

async function backUp(
  database: Database,
  store: Store,
  vault: Vault,
  options: BackupOptions,
): Promise<Omit<Backed, 'removedPoints'>> {
  const id = await database.write((tx) => beginBackup(tx, vault.folder.name, options.scheduled ?? false));
  const progress = { totalBytes: 0, copiedBytes: 0, copiedBlobs: 0 };
  const renew = (): Promise<boolean> => renewHold(database.jobs, id, progress);
  try {
    const hold = { what: 'the hold on the collector', renew, lifeMs: HOLD_SECONDS * 1000, signal: options.signal };
    const point = await keepingAlive(hold, async (signal) => {
      const snapshot = await withPatientConnection(options.database, (sql) => takeSnapshot(sql, vault.objects, signal));
      const missing = await copyNewBlobs(store, vault, snapshot, { ...options, signal }, progress);
      if (missing.length > 0 && !(await renew())) throw new Error('The hold on the collector lapsed. Run this again.');
      signal.throwIfAborted();
      return vault.addPoint({ ...snapshot, missing });
    });
    const lost = point.missing.length;
    const failure =
      lost === 0 ? null : `The store has lost or changed ${lost} of its blobs. "sluice verify" names them.`;
    await database.write((tx) =>
      endBackup(tx, id, { state: failure ? 'damaged' : 'complete', point: point.name, failure, ...progress }),
    );
    return { point, ...progress };
  } catch (error) {
    // A system error's message holds a path, which the API must not show.
    const failure =
      error instanceof SluiceError
        ? error.message
        : `${messageOf(error).split(/[,:] /)[0] ?? ''}. The backup's log says more.`;
    await database
      .write((tx) => endBackup(tx, id, { state: 'failed', point: null, failure, ...progress }))
      .catch(() => undefined);
    throw error;
  }
}

/** Its failure leaves the backup complete. A retry would add a point each time, and push the older ones out. */
async function tidy(vault: Vault, point: Point, { keep, signal }: BackupOptions): Promise<string[]> {
  try {
    const removed = keep === undefined ? [] : await dropOldPoints(vault, point, keep);
    await prune(vault, signal, { dropUnfinished: true });
    return removed;
  } catch (error) {
    if (!(error instanceof SluiceError)) throw error;
    throw new SluiceError(
      error.reason,
      `The restore point ${point.name} was made, but no space was freed. ${error.message}`,
      { cause: error.cause },
    );
  }
}

/** An empty place where backups have gone before is more often a disk that is not mounted. */
async function openForWriting({ reads }: Database, { vault, newVault }: BackupOptions): Promise<Vault> {
  const folder = await openFolder(vault);
  if (!newVault && !(await folder.read(VAULT_FILE)) && (await hasBackedUpTo(reads, folder.name))) {
    const advice = 'Mount it, or begin again with "sluice backup create --new-vault".';
    throw new SettingsError(`The vault ${folder.name} of earlier backups is not there. ${advice}`);
  }
  return Vault.open(vault, { create: true });
}

/** One snapshot of the database, and the blobs that it names, while Sluice goes on serving. */
export async function createBackup(options: BackupOptions): Promise<Backed> {
  const database = new Database(options.database);
  try {
    await requireKnownSchema(database.reads).catch((error: unknown) => {
      throw databaseProblem(error);
    });
    await database.follow(createLogger('backup', 'warn'));
    const store = await openStore({ address: options.store, installationId: await readInstallationId(database.reads) });
    const problem = await storeProblem(store);
    if (problem !== undefined) throw new SettingsError(problem);
    const vault = await openForWriting(database, options);
    return await withVaultLock(vault.folder, options.signal, async (signal) => {
      const backed = await backUp(database, store, vault, { ...options, signal });
      return { ...backed, removedPoints: await tidy(vault, backed.point, { ...options, signal }) };
    });
  } finally {
    await database.close();
  }
}
