import { z } from 'zod';
import { type Operations, operations } from '../../../shared/api/operations.js';
import {
  type Call,
  type Handler,
  holds,
  readHandler,
  requireRight,
  searchHandler,
  writeHandler,
} from '../../identity/index.js';
import { decodeCursor, type Queries, requireWritable } from '../../platform/index.js';
import { pageOfArtifacts, showArtifact } from '../artifacts.js';
import { authorOf, requireNoJobOn } from '../bulk/jobs.js';
import { jobHandler, type Planner, waitingHandler } from '../bulk/requests.js';
import { openArtifact } from '../locate.js';
import { requireUnserved } from '../releases/gates.js';
import { openRepository } from '../repositories.js';
import { deletedBefore, type DeletionCursor, pageOfDeletions } from './deleted.js';
import { planDeletion, requireUnreferenced, softDelete } from './deletion.js';
import { planFolderUndeletion } from './folder-undeletion.js';
import { planMove } from './move.js';
import { planUndeletion } from './undeletion.js';

type Asking = 'caller' | 'actor' | 'params' | 'body';

const move: Planner<Pick<Call<Operations['moveAssets']>, Asking | 'conditions'>> = async (call, tx) =>
  planMove(tx, await authorOf(tx.sql, call), call.body, call.conditions);

const undelete: Planner<Pick<Call<Operations['undeleteArtifact']>, Asking>> = async (call, tx) =>
  planUndeletion(tx, await authorOf(tx.sql, call), call.params.id);

async function openDeleted(
  sql: Queries,
  { caller, params, query }: Call<Operations['listDeleted' | 'listDeletions']>,
): Promise<{ repositoryId: number; before: DeletionCursor | undefined }> {
  const repository = await openRepository(sql, caller, params.repository);
  if (!holds(caller, repository.id, 'delete', 'anywhere')) requireRight(caller, repository, 'list', 'anywhere');
  return { repositoryId: repository.id, before: decodeCursor(z.tuple([z.int(), z.int()]), query.after) };
}

export const treeHandlers: Handler[] = [
  waitingHandler(operations.moveAssets, move, ({ moved = 0 }) => ({ moved })),

  jobHandler(operations.moveAssetsAsync, move),

  writeHandler(operations.deleteArtifact, async (call, tx) => {
    const { sql } = tx;
    const {
      caller,
      actor,
      query: { force, reason },
    } = call;
    const { repository, row } = await openArtifact(sql, call, ['delete']);
    // Forcing helps against neither of these, so they are named first.
    requireWritable(repository);
    await requireUnreferenced(sql, [row]);
    await (row.kind === 'asset'
      ? requireNoJobOn(sql, repository.id, [row.path])
      : requireUnserved(sql, { caller, repository }, row, force));
    await softDelete(tx, actor, [row], { reason });
    return undefined;
  }),

  waitingHandler(
    operations.deleteAsset,
    async (call, tx) => planDeletion(tx, await authorOf(tx.sql, call), call.query.path, call.conditions),
    () => undefined,
  ),

  waitingHandler(
    operations.deleteFolder,
    async (call, tx) => planDeletion(tx, await authorOf(tx.sql, call), call.query.prefix, call.conditions),
    () => undefined,
  ),

  jobHandler(operations.deleteAssetsAsync, async (call, tx) =>
    planDeletion(tx, await authorOf(tx.sql, call), call.body.path, call.conditions),
  ),

  waitingHandler(operations.undeleteArtifact, undelete, (_result, call, database) =>
    database.read(call.caller.id, async (sql) => showArtifact((await openArtifact(sql, call, ['delete'])).row)),
  ),

  jobHandler(operations.undeleteArtifactAsync, undelete),

  jobHandler(operations.undeleteFolderAsync, async (call, tx) =>
    planFolderUndeletion(tx, await authorOf(tx.sql, call), call.body),
  ),

  searchHandler(operations.listDeletions, async (call, sql) => {
    const { repositoryId, before } = await openDeleted(sql, call);
    return pageOfDeletions(sql, call.caller, repositoryId, { ...call.query, before });
  }),

  readHandler(operations.listDeleted, async (call, sql) => {
    const { caller, query } = call;
    const { repositoryId, before } = await openDeleted(sql, call);
    return pageOfArtifacts(
      await deletedBefore(sql, caller, repositoryId, before, query.limit + 1),
      query.limit,
      (row) => [row.micros, row.position],
      (row) => ({ artifact: showArtifact(row), deletedAt: row.deletedAt.toISOString() }),
    );
  }),
];
