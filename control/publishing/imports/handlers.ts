import type { BlockList } from 'node:net';
import { z } from 'zod';
import type { ImportItem } from '../../../shared/api/imports.js';
import { operations } from '../../../shared/api/operations.js';
import { checkTarget, withoutSecrets } from '../../../shared/node/targets.js';
import { openRepository } from '../../catalog/index.js';
import {
  type Handler,
  handler,
  preparedWriteHandler,
  readHandler,
  requireAdmin,
  writeHandler,
} from '../../identity/index.js';
import { probeFailedJobs } from '../../journal/index.js';
import { decodeCursor, pageFrom, requireWritable } from '../../platform/index.js';
import {
  endImport,
  getImport,
  importItemsAfter,
  importsBefore,
  insertImport,
  type ItemRow,
  keepImporting,
  showImport,
} from './imports.js';

/** Only the last item for a path is fetched, so items need no order, and a repeat of the list replaces nothing. */
function rowsOf(items: readonly ImportItem[]): Pick<ItemRow, 'index' | 'item' | 'outcome' | 'message'>[] {
  const last = new Map(items.map(({ path }, index) => [path, index]));
  return items.map((item, index) =>
    item.path === undefined || last.get(item.path) === index
      ? { index, item, outcome: 'waiting', message: null }
      : { index, item, outcome: 'heldBack', message: 'A later item has the same path.' },
  );
}

export function importHandlers(allowedTargets: BlockList): Handler[] {
  return [
    preparedWriteHandler(operations.createImport, async ({ caller, actor, params, body: { items } }, database) => {
      requireAdmin(caller);
      await database.read(caller.id, (sql) => openRepository(sql, caller, params.repository));
      for (const { url } of items) checkTarget(url, allowedTargets);
      const rows = JSON.stringify(rowsOf(items));
      return async (tx) => {
        const repository = await openRepository(tx.sql, caller, params.repository);
        requireWritable(repository);
        const id = await insertImport(tx.sql, repository.id, actor, rows);
        tx.record({
          actor,
          type: 'import.created',
          repository,
          object: id,
          data: { items: items.length },
          auditOnly: true,
        });
        return showImport(await getImport(tx.sql, id));
      };
    }),

    readHandler(operations.listImports, async ({ caller, query }, sql) => {
      requireAdmin(caller);
      const before = decodeCursor(z.int(), query.after) ?? Number.MAX_SAFE_INTEGER;
      const rows = await importsBefore(sql, before, query.limit + 1);
      return pageFrom(rows, query.limit, (row) => row.position, showImport);
    }),

    handler(operations.getImport, async ({ caller, params: { id }, query, signal }, database) => {
      requireAdmin(caller);
      const wait = { waitMs: query.waitSeconds * 1000, signal, probe: probeFailedJobs };
      return showImport(
        await database.signals.until(
          id,
          wait,
          () => database.read(caller.id, (sql) => getImport(sql, id)),
          (row) => Boolean(row.finishedAt ?? row.failure),
        ),
      );
    }),

    readHandler(
      operations.listImportItems,
      async ({ caller, params, query: { after, limit, outcome = null } }, sql) => {
        requireAdmin(caller);
        const { id } = await getImport(sql, params.id);
        const rows = await importItemsAfter(sql, id, outcome, decodeCursor(z.int32(), after) ?? -1, limit + 1);
        return pageFrom(
          rows,
          limit,
          (row) => row.index,
          ({ item, outcome, artifactId, repaired, message }) => ({
            url: withoutSecrets(item.url),
            path: item.path ?? null,
            outcome,
            artifactId,
            repaired,
            message,
          }),
        );
      },
    ),

    writeHandler(operations.cancelImport, async ({ caller, actor, params: { id } }, tx) => {
      requireAdmin(caller);
      if ((await getImport(tx.sql, id)).finishedAt === null) {
        await endImport(tx.sql, id, 'cancelled');
        await keepImporting(tx.sql);
        tx.record({ actor, type: 'import.cancelled', object: id, data: {} });
      }
      return showImport(await getImport(tx.sql, id));
    }),
  ];
}
