import type { PendingQuery, Row } from 'postgres';
import type { Protection } from '../../../shared/api/backups.js';
import { only, type Queries, readLimits } from '../../platform/index.js';
import { type BackupRow, runningBackups, showBackup } from './runs.js';

const RETRY_SECONDS = 15 * 60;
export const SCHEDULE_REPORT_MS = 5000;
const SILENT_SECONDS = 30;

/**
 * Selects when the next backup is due: at once if one was asked for, and otherwise when the last is too old. After a
 * failure there is a pause. A run that the clock puts in the future does not count.
 */
function selectDueTime(sql: Queries, everyHours: number | null): PendingQuery<Row[]> {
  return sql`
    select case when exists (select from backups where state = 'requested') then now()
      when ${everyHours !== null} then greatest(now(),
        max(started_at) filter (where state in ('complete', 'damaged')) + make_interval(secs => ${(everyHours ?? 0) * 3600}),
        max(finished_at) filter (where state = 'failed') + make_interval(secs => ${RETRY_SECONDS})) end
    from backups where scheduled and started_at <= clock_timestamp() group by ()`;
}

export async function isBackupDue(sql: Queries, everyHours: number | null): Promise<boolean> {
  const rows = await sql`
    select from installation
    where not backups_paused and not exists (${runningBackups(sql)}) and (${selectDueTime(sql, everyHours)}) <= now()`;
  return rows.length > 0;
}

export async function reportSchedule(sql: Queries): Promise<void> {
  await sql`insert into backup_schedule (seen_at) values (now()) on conflict (only_row) do update set seen_at = now()`;
}

export async function readProtection(sql: Queries): Promise<Protection> {
  const { backupEveryHours } = await readLimits(sql);
  const [lastGood] = await sql<BackupRow[]>`
    select * from backups where state = 'complete' and not removed order by position desc limit 1`;
  const { schedule, dueAt } = only(
    await sql<{ schedule: Protection['schedule']; dueAt: Date | null }[]>`
      select (${selectDueTime(sql, backupEveryHours)}) as due_at, case when backups_paused then 'paused'
        when exists (select from backup_schedule where seen_at > now() - make_interval(secs => ${SILENT_SECONDS})) then 'running'
        else 'absent' end as schedule
      from installation`,
  );
  return {
    lastGood: lastGood ? showBackup(lastGood) : null,
    schedule,
    nextAt: schedule === 'running' && dueAt ? dueAt.toISOString() : null,
  };
}
