import { Name } from '../../shared/api/fields.js';
import { operations } from '../../shared/api/operations.js';
import { type Handler, readHandler, requireAdmin, requireRight, writeHandler } from '../identity/index.js';
import { decodeCursor, pageWithinBytes } from '../platform/index.js';
import {
  insertRepository,
  openRepository,
  repositoriesAfter,
  showRepository,
  showRepositoryTo,
  updateRepository,
  withRules,
} from './repositories.js';

/** With its schema and its rules, each may have 200 KB. */
const REPOSITORIES_AT_ONCE = 50;

export const repositoryHandlers: Handler[] = [
  readHandler(operations.listRepositories, async ({ caller, query }, sql) => {
    const rows = repositoriesAfter(sql, caller, decodeCursor(Name, query.after) ?? '', query.limit + 1);
    return pageWithinBytes(
      rows,
      query.limit,
      (row) => row.name,
      (row) => showRepositoryTo(caller, row),
      REPOSITORIES_AT_ONCE,
    );
  }),

  writeHandler(operations.createRepository, async ({ caller, actor, body }, tx) => {
    requireAdmin(caller);
    return showRepository(await insertRepository(tx, actor, body));
  }),

  readHandler(operations.getRepository, async ({ caller, params }, sql) =>
    showRepositoryTo(caller, await withRules(sql, await openRepository(sql, caller, params.repository))),
  ),

  writeHandler(operations.updateRepository, async ({ caller, actor, params, body, expectVersion }, tx) => {
    const repository = await openRepository(tx.sql, caller, params.repository);
    requireRight(caller, repository, 'manage', 'everywhere');
    // Retention deletes in the name of whoever sets it.
    if (body.retention) requireRight(caller, repository, 'delete', 'everywhere');
    expectVersion(repository);
    return showRepository(await updateRepository(tx, actor, await withRules(tx.sql, repository), body));
  }),
];
