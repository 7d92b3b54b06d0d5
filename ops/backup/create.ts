import { Database, databaseBehind, readInstallationId, requireKnownSchema } from '../../control/platform/index.js';
import {
  type BackupRow,
  beginBackup,
  endBackup,
  hasBackedUpTo,
  HOLD_SECONDS,
  noteRemovedPoints,
  noteWarnings,
  type BackupProgress,
  renewHold,
} from '../../control/upkeep/index.js';
import { messageOf, SluiceError } from '../../shared/errors.js';
import { boundGarbage } from '../../shared/node/heap.js';
import { createLogger } from '../../shared/node/log.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import type { StoreAddress, VaultAddress } from '../../shared/node/store-address.js';
import { openFolder, openStore } from '../../shared/node/store/index.js';
import { storeProblem } from '../../shared/node/store/stamp.js';
import type { Store } from '../../shared/node/store/store.js';
import { SettingsError } from '../../shared/node/variables.js';
import { latestMissingMark } from '../accept-rollback.js';
import { databaseProblem } from '../database-problem.js';
import { blobsIn } from './blobs.js';
import { removeUnfinished } from './contents.js';
import { type FillOptions, fillVault } from './fill.js';
import { keepingAlive, type VaultLock, withVaultLock } from './lock.js';
import { dropOldPoints, prune } from './prune.js';
import { takeSnapshot, withPatientConnection } from './snapshot.js';
import { withSortedLines } from './sorted-lines.js';
import { isFailingAsAWhole, reportFaults } from './store-faults.js';
import { holdsVault, type Point, Vault } from './vault.js';

const log = createLogger('backup', 'warn');

export interface BackupOptions extends FillOptions {
  database: DatabaseAddress;
  store: StoreAddress;
  vault: VaultAddress;
  /** How many of this installation's restore points stay. By default all do. */
  keep?: number | undefined;
  scheduled?: boolean;
  /** Begins a vault where earlier backups went to one that is no longer there. */
  newVault?: boolean | undefined;
}

export interface BackupResult extends BackupProgress {
  point: Point;
  /** Why the point is not complete. */
  failure: string | null;
  copiedBlobs: number;
  removedPoints: string[];
  /** What was wrong in the vault or the store, and did not stop the backup. */
  warnings: string[];
}

/** A system error's message holds a path, which the API must not show. */
function withoutPaths(error: unknown): string {
  return error instanceof SluiceError ? error.message : `${messageOf(error).split(/[,:] /)[0] ?? ''}.`;
}

/** One backup, which has the vault's lock and a row in the list of runs. */
interface BackupRun {
  id: string;
  database: Database;
  store: Store;
  vault: Vault;
  lock: VaultLock;
  options: BackupOptions;
  progress: BackupProgress & { copiedBlobs: number };
}

interface NewPoint {
  point: Point;
  /** None of the store's blobs could be read. */
  isStoreFailing: boolean;
}

async function makePoint({ id, database, store, vault, lock, options, progress }: BackupRun): Promise<NewPoint> {
  const renew = (): Promise<boolean> => renewHold(database.jobs, id, progress);
  const hold = { what: 'the hold on the collector', renew, lifeMs: HOLD_SECONDS * 1000, signal: lock.signal };
  return keepingAlive(hold, async (signal) => {
    const snapshot = await withPatientConnection(options.database, (sql) => takeSnapshot(sql, vault.objects, signal));
    const { missing, faults, reread } = await withSortedLines((newList) =>
      fillVault(store, vault, snapshot, { ...options, signal }, progress, newList),
    );
    if (faults.size > 0 && !(await renew())) throw new Error('The hold on the collector lapsed. Run this again.');
    const isStoreFailing = await isFailingAsAWhole(store, blobsIn(vault.objects, snapshot.inventory, signal), faults);
    if (!isStoreFailing && faults.size > 0) {
      await reportFaults(database, faults);
      vault.warnings.add(`Blobs that are damaged or unreadable in the store: ${faults.size}.`);
    }
    await lock.confirm();
    signal.throwIfAborted();
    return { point: await vault.addPoint({ ...snapshot, missing, reread }), isStoreFailing };
  });
}

/** Makes the point, and records how that ended. */
async function backUp(run: BackupRun): Promise<NewPoint & Pick<BackupResult, 'failure'>> {
  const end = (outcome: Pick<BackupRow, 'state' | 'point' | 'failure'>): Promise<void> =>
    run.database.change('endBackup', (tx) => endBackup(tx, run.id, { ...outcome, ...run.progress }));
  try {
    const made = await makePoint(run);
    const { name, missing } = made.point;
    const cause = made.isStoreFailing
      ? "None of the store's blobs could be read. Check its disk, and that the backup's user may read it."
      : `The store has lost or changed ${missing.length} of its blobs. "sluice verify" names them.`;
    const failure = missing.length > 0 ? cause : null;
    await end({ state: failure ? 'damaged' : 'complete', point: name, failure });
    return { ...made, failure };
  } catch (error) {
    const failure = `${withoutPaths(error)} The backup's log says more.`;
    await end({ state: 'failed', point: null, failure }).catch(() => undefined);
    throw error;
  }
}

/** Its failure leaves the backup complete. A retry would add a point each time, and push the older ones out. */
async function tidy(
  { database, vault, lock, options: { keep } }: BackupRun,
  { point, isStoreFailing }: NewPoint,
): Promise<string[]> {
  let dropped: Point[] = [];
  try {
    // A point that could take nothing from the store must not push out those that could.
    if (keep !== undefined && !isStoreFailing) dropped = await dropOldPoints(vault, point, keep, lock);
    await noteRemovedPoints(database.jobs, vault.folder.name, () => vault.pointNames());
    await lock.confirm();
    await removeUnfinished(vault);
    await prune(vault, lock, dropped);
  } catch (error) {
    lock.signal.throwIfAborted();
    vault.warnings.add(`The restore point was made, but space could not be freed. ${withoutPaths(error)}`);
  }
  return dropped.map(({ name }) => name);
}

/** An empty place where backups have gone before is more often a disk that is not mounted. */
async function openForWriting({ reads }: Database, { vault, newVault }: BackupOptions): Promise<Vault> {
  const folder = await openFolder(vault);
  if (!newVault && !(await holdsVault(folder)) && (await hasBackedUpTo(reads, folder.name))) {
    const advice = 'Mount it, or begin again with "sluice backup create --new-vault".';
    throw new SettingsError(`The vault ${folder.name} of earlier backups is not there. ${advice}`);
  }
  return Vault.open(vault, { create: true });
}

/** One snapshot of the database, and the blobs that it names, while Sluice goes on serving. */
export async function createBackup(options: BackupOptions): Promise<BackupResult> {
  boundGarbage();
  const database = new Database(options.database);
  try {
    await requireKnownSchema(database.reads).catch((error: unknown) => {
      throw databaseProblem(error);
    });
    await database.follow(log);
    const store = await openStore({ address: options.store, installationId: await readInstallationId(database.reads) });
    const problem = await storeProblem(store);
    if (problem !== undefined) throw new SettingsError(problem);
    if (await latestMissingMark(database.reads, store)) throw databaseBehind();
    const vault = await openForWriting(database, options);
    return await withVaultLock(vault, options.signal, async (lock) => {
      const id = await database.change('beginBackup', (tx) =>
        beginBackup(tx, vault.folder.name, options.scheduled ?? false),
      );
      const progress = { totalBytes: 0, copiedBytes: 0, copiedBlobs: 0 };
      const run = { id, database, store, vault, lock, options, progress };
      const made = await backUp(run);
      const [removedPoints, warnings] = [await tidy(run, made), [...vault.warnings]];
      // The caller gets them in any case, and the point is made.
      if (warnings.length > 0) await noteWarnings(database.jobs, id, warnings).catch(() => undefined);
      return { point: made.point, failure: made.failure, ...progress, removedPoints, warnings };
    });
  } finally {
    await database.close();
  }
}
