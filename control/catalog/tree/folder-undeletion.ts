import type { PendingQuery, Row } from 'postgres';
import { SluiceError } from '../../../shared/errors.js';
import type { Queries, Transaction } from '../../platform/index.js';
import type { AssetRow } from '../artifacts.js';
import { findSameJob, requireNoJobOn, type StepOutcome, type UndeleteFolderTask } from '../bulk/jobs.js';
import type { ChangePlan } from '../bulk/requests.js';
import type { Author } from '../repositories.js';
import { deletedWithFolder, findDeleted, findDeletedFolder } from './deleted.js';
import { requireRightToDelete } from './subtree.js';
import { bringBack, requireNameFree, stepOfDeleted, surveyUndeletion } from './undeletion.js';

const HIGHEST_LINEAGE = 'ffffffff-ffff-ffff-ffff-ffffffffffff';

/** Whether the path of the revision `a` holds another file now. */
function isTaken(sql: Queries): PendingQuery<Row[]> {
  return sql`(a.lineage <> (
    select lineage from artifacts where id = (select artifact_id from assets s where s.repository_id = a.repository_id and s.path = a.path))) is true`;
}

async function requirePathsFree(sql: Queries, revisions: PendingQuery<Row[]>): Promise<void> {
  const taken = await sql<{ id: string }[]>`select id from ${revisions} and ${isTaken(sql)} limit 1`;
  const ids = taken.map(({ id }) => id);
  for (const row of await findDeleted(sql, ids)) await requireNameFree(sql, row);
}

/** A repeated deletion may have taken two files of one path. The second is left to the next step, which finds its path taken. */
async function nextFiles(sql: Queries, task: UndeleteFolderTask): Promise<{ rows: AssetRow[]; isAll: boolean }> {
  const { rows, isAll } = await stepOfDeleted(
    sql,
    sql`${deletedWithFolder(sql, task, task.isLineageSkipped ? sql`lineage < ${task.lineage}` : sql`lineage <= ${task.lineage}`)} order by lineage desc, revision desc`,
  );
  const lineages = new Map(rows.map(({ path, lineage }) => [path, lineage]));
  const clash = rows.findLastIndex(({ path, lineage }) => lineages.get(path) !== lineage);
  return { rows: rows.slice(clash + 1), isAll: isAll && clash < 0 };
}

/** Gives those that have come back. */
async function bringBackFiles(
  tx: Transaction,
  author: Author,
  { skipTaken }: UndeleteFolderTask,
  rows: readonly AssetRow[],
): Promise<AssetRow[]> {
  const { sql } = tx;
  const taken = await sql<{ id: string }[]>`
    select id from artifacts a where id = any(${rows.map(({ id }) => id)}::uuid[]) and ${isTaken(sql)}`;
  const takenIds = new Set(taken.map(({ id }) => id));
  const refused = skipTaken ? undefined : rows.find(({ id }) => takenIds.has(id));
  if (refused) await requireNameFree(sql, refused);
  const free = rows.filter(({ id }) => !takenIds.has(id));
  await bringBack(tx, author, free);
  return free;
}

export async function undeleteSomeOfFolder(
  tx: Transaction,
  author: Author,
  task: UndeleteFolderTask,
): Promise<StepOutcome> {
  requireRightToDelete(author, task.path);
  const { rows } = await nextFiles(tx.sql, task);
  const [last] = rows;
  if (!last) return { artifacts: 0 };
  const back = await bringBackFiles(tx, author, task, rows);
  const { lineage, path, revision } = last;
  return {
    artifacts: back.length,
    next: { ...task, lineage, isLineageSkipped: !back.includes(last), cursor: { path, revision } },
  };
}

export async function planFolderUndeletion(
  tx: Transaction,
  author: Author,
  asked: { path: string; deletionId?: string | undefined; skipTaken?: boolean | undefined },
): Promise<ChangePlan> {
  const { sql } = tx;
  const [{ repository }, { path, skipTaken }] = [author, asked];
  requireRightToDelete(author, path);
  const deletionId = await findDeletedFolder(sql, repository.id, asked);
  if (deletionId === undefined) {
    const message = `${repository.name} has no deletion of the folder ${JSON.stringify(path)} that can be undone. See the list of deletions.`;
    throw new SluiceError('artifact_not_found', message);
  }
  const task = {
    kind: 'undelete-folder',
    path,
    deletionId,
    skipTaken,
    lineage: HIGHEST_LINEAGE,
    cursor: { path },
  } as const;
  const about = { author, kind: task.kind, description: `Undelete ${repository.name}/${path}` };
  const running = await findSameJob(sql, author, task);
  if (running) return { ...about, running };
  await requireNoJobOn(sql, repository.id, [path]);
  const { rows, isAll } = await nextFiles(sql, task);
  if (isAll) return { ...about, done: { artifacts: (await bringBackFiles(tx, author, task, rows)).length } };
  return {
    ...about,
    task,
    survey: (read) =>
      read(async (sql) => {
        if (!skipTaken) await requirePathsFree(sql, deletedWithFolder(sql, task));
        return surveyUndeletion(sql, repository.id, sql`${deletedWithFolder(sql, task)} and not ${isTaken(sql)}`);
      }),
  };
}
