import { z } from 'zod';
import { API, Decimal, Id, pageOf, paging, plain, Time } from './fields.js';
import type { Operation } from './operation.js';

export const Backup = z
  .object({
    id: Id,
    state: z
      .enum(['requested', 'running', 'complete', 'damaged', 'failed'])
      .describe('A damaged one has a restore point, which lacks blobs that the store had lost'),
    scheduled: z.boolean(),
    point: z.string().nullable().describe('The name of its restore point'),
    startedAt: Time.nullable(),
    finishedAt: Time.nullable(),
    totalBytes: Decimal.describe('What the vault lacked'),
    copiedBytes: Decimal,
    failure: z.string().nullable(),
  })
  .meta({ id: 'Backup' });
export type Backup = z.output<typeof Backup>;

export const backupOperations = {
  listBackups: {
    ...plain,
    method: 'GET',
    path: `${API}/admin/backups`,
    summary: 'List the runs of backups, newest first',
    repeat: 'runs-again',
    query: paging,
    status: 200,
    response: pageOf(Backup),
  },
  requestBackup: {
    ...plain,
    method: 'POST',
    path: `${API}/admin/backups`,
    summary: 'Ask the backup role for a backup now. One request waits at a time.',
    repeat: 'saved-result',
    status: 202,
    response: Backup,
  },
} as const satisfies Record<string, Operation>;
