import { z } from 'zod';
import { operations } from '../../../shared/api/operations.js';
import { SluiceError } from '../../../shared/errors.js';
import { type Handler, readHandler, requireAdmin, writeHandler } from '../../identity/index.js';
import { decodeCursor, pageFrom } from '../../platform/index.js';
import { readPaused, resume } from './pauses.js';
import { backupsBefore, requestBackup, showBackup } from './runs.js';
import { readProtection } from './schedule.js';

export const backupHandlers: Handler[] = [
  readHandler(operations.listBackups, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    const before = decodeCursor(z.int(), query.after) ?? Number.MAX_SAFE_INTEGER;
    const rows = await backupsBefore(sql, before, query.limit + 1);
    return pageFrom(rows, query.limit, (row) => row.position, showBackup);
  }),

  writeHandler(operations.requestBackup, async ({ caller, actor }, tx) => {
    requireAdmin(caller);
    if ((await readPaused(tx.sql)).backups)
      throw new SluiceError('paused', 'Backups have been paused since the restore. Run "sluice backup resume" first.');
    return showBackup(await requestBackup(tx, actor));
  }),

  readHandler(operations.getProtection, ({ caller }, sql) => {
    requireAdmin(caller);
    return readProtection(sql);
  }),

  readHandler(operations.getPaused, ({ caller }, sql) => {
    requireAdmin(caller);
    return readPaused(sql);
  }),

  writeHandler(operations.resumeAfterRestore, async ({ caller, actor, body }, tx) => {
    requireAdmin(caller);
    const resumed = await resume(tx.sql, body.only);
    if (resumed.backups || resumed.webhooks > 0)
      tx.record({ actor, type: 'installation.resumed', object: 'installation', data: resumed });
    return readPaused(tx.sql);
  }),
];
