import { Database, lastMigration, latestMigration, readLimits } from '../../control/platform/index.js';
import {
  beginBackup,
  endBackup,
  isBackupDue,
  noteRemovedPoints,
  readPaused,
  reportSchedule,
  SCHEDULE_REPORT_MS,
} from '../../control/upkeep/index.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { pacer } from '../../shared/node/pacer.js';
import { NotUpYet, type RunningRole } from '../../shared/node/role.js';
import { databaseSetting } from '../../shared/node/settings.js';
import { storeSetting, vaultAddress } from '../../shared/node/store-address.js';
import { openFolder } from '../../shared/node/store/index.js';
import { type Environment, setting } from '../../shared/node/variables.js';
import { createBackup } from './create.js';
import { pointNamesIn } from './vault.js';

const LOOK_EVERY_MS = 2000;
const LIST_POINTS_EVERY_MS = 60_000;
/** With no schedule, a backup that is asked for rereads as much as a daily one. */
const UNSCHEDULED_HOURS = 24;

/** The backup role: backs up to SLUICE_BACKUP_VAULT as the limits say, and when an admin asks. */
export async function startBackups(env: Environment, log: Logger): Promise<RunningRole> {
  const vault = vaultAddress(setting(env, 'SLUICE_BACKUP_VAULT'), 'SLUICE_BACKUP_VAULT', env);
  const places = { database: databaseSetting(env), store: storeSetting(env), vault };
  const database = new Database(places.database);
  try {
    if ((await lastMigration(database.reads)) < (await latestMigration()))
      throw new NotUpYet('No control of this release has migrated the database yet.');
    await database.follow(log);
  } catch (error) {
    await database.close();
    throw error;
  }
  const stopping = new AbortController();
  const { signal } = stopping;
  let isPaused = false;

  async function backUpIfDue(): Promise<void> {
    const { backups } = await readPaused(database.reads);
    if (backups && !isPaused) log.warn('backups are paused since the restore, until "sluice backup resume"');
    isPaused = backups;
    const { backupEveryHours, backupsKept: keep, backupBytesPerSecond } = await readLimits(database.reads);
    if (!(await isBackupDue(database.reads, backupEveryHours))) return;
    try {
      const pace = pacer(backupBytesPerSecond, signal);
      const { point, copiedBytes, removedPoints, warnings } = await createBackup({
        ...places,
        keep,
        scheduled: true,
        everyHours: backupEveryHours ?? UNSCHEDULED_HOURS,
        signal,
        pace,
      });
      log.info({ point: point.name, copiedBytes, missing: point.missing.length, removedPoints }, 'backed up');
      for (const warning of warnings) log.warn({ vault: vault.name }, warning);
    } catch (err) {
      if (signal.aborted) return;
      log.error({ err }, 'the backup failed');
      // One that failed before it could begin must show in the list too, and be followed by the same pause.
      await database.change('endBackup', async (tx) => {
        if (!(await isBackupDue(tx.sql, backupEveryHours))) return;
        const failure = "The vault or the store could not be opened. The backup's log says why.";
        await endBackup(tx, await beginBackup(tx, vault.name, true), {
          state: 'failed',
          point: null,
          failure,
          totalBytes: 0,
          copiedBytes: 0,
        });
      });
    }
  }

  /** A point may be removed by hand, or go with a disk that is not mounted. */
  async function lookForPoints(): Promise<void> {
    const folder = await openFolder(vault);
    await noteRemovedPoints(database.jobs, folder.name, () => pointNamesIn(folder));
  }

  const loops = [
    new Loop('keeping the backup schedule', () => LOOK_EVERY_MS, backUpIfDue, log),
    new Loop(
      'reporting the backup role',
      () => SCHEDULE_REPORT_MS,
      () => reportSchedule(database.leases),
      log,
    ),
    new Loop('listing the restore points', () => LIST_POINTS_EVERY_MS, lookForPoints, log),
  ];
  return {
    url: vault.name,
    async stop() {
      stopping.abort();
      await Promise.all(loops.map((loop) => loop.stop()));
      await database.close();
    },
  };
}
