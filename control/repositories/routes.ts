import { Name } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import { requireAdmin, requireRight } from '../access/rights.js';
import type { Transaction } from '../database/transaction.js';
import { decodeCursor, pageFrom } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { cancelUploadsOf } from '../uploads/sessions.js';
import { purgeSome } from './purge.js';
import {
  deleteRepository,
  insertRepository,
  openRepository,
  repositoriesAfter,
  showRepository,
  updateRepository,
} from './repositories.js';

export const repositoryRoutes: Route[] = [
  serving(operations.listRepositories, async ({ caller, query }, { reads }) => {
    const rows = await repositoriesAfter(reads, caller, decodeCursor(Name, query.after) ?? '', query.limit + 1);
    return pageFrom(rows, query.limit, (row) => row.name, showRepository);
  }),

  changing(operations.createRepository, async ({ caller, actor, body }, tx) => {
    requireAdmin(caller);
    return showRepository(await insertRepository(tx, actor, body));
  }),

  serving(operations.getRepository, async ({ caller, params }, { reads }) =>
    showRepository(await openRepository(reads, caller, params.repository)),
  ),

  changing(operations.updateRepository, async ({ caller, actor, params, body, expectVersion }, tx) => {
    const repository = await openRepository(tx.sql, caller, params.repository);
    requireRight(caller, repository, 'manage', 'everywhere');
    // Retention deletes in the name of whoever sets it.
    if (body.retention) requireRight(caller, repository, 'delete', 'everywhere');
    expectVersion(repository);
    return showRepository(await updateRepository(tx, actor, repository, body));
  }),

  serving(operations.deleteRepository, async ({ caller, actor, params, query, expectVersion }, database) => {
    async function step(tx: Transaction): Promise<'deleted' | 'unfinished'> {
      const repository = await openRepository(tx.sql, caller, params.repository);
      if (query.purge) requireAdmin(caller);
      requireRight(caller, repository, 'manage', 'everywhere');
      expectVersion(repository);
      if (query.purge && (await purgeSome(tx, actor, repository)) === 'more') return 'unfinished';
      await cancelUploadsOf(tx, 'repository_id', repository.id);
      await deleteRepository(tx, actor, repository);
      return 'deleted';
    }
    while ((await database.write(step)) === 'unfinished');
    return undefined;
  }),
];
