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
    removed: z.boolean().describe('Whether that point has since been found gone from the vault'),
    startedAt: Time.nullable(),
    finishedAt: Time.nullable(),
    totalBytes: Decimal.describe('What the vault lacked'),
    copiedBytes: Decimal,
    failure: z.string().nullable(),
    warnings: z.array(z.string()).describe('What was wrong in the vault or the store, and did not stop it'),
  })
  .meta({ id: 'Backup' });
export type Backup = z.output<typeof Backup>;

export const Protection = z
  .object({
    lastGood: Backup.nullable().describe('The latest complete backup whose restore point is still there'),
    schedule: z.enum(['running', 'paused', 'absent']).describe('absent: no backup role is running'),
    nextAt: Time.nullable().describe('When the next backup is due, if one will be made'),
  })
  .meta({ id: 'Protection' });
export type Protection = z.output<typeof Protection>;

/** Two sentences, which the command and the console both show. */
export function describeProtection(
  { lastGood, schedule, nextAt }: Protection,
  format: (time: string) => string,
): string[] {
  const noNext = {
    running: 'No backup is scheduled, since the hours between backups are not set.',
    paused: 'No backup is scheduled, since a restore has paused them.',
    absent:
      'No backup is scheduled. Set SLUICE_BACKUP_VAULT on the server, or run "sluice backup schedule" in a cluster.',
  };
  return [
    lastGood?.startedAt
      ? `The last good backup is of ${format(lastGood.startedAt)}.`
      : 'Not protected: there is no complete backup.',
    nextAt === null ? noNext[schedule] : `The next is due at ${format(nextAt)}.`,
  ];
}

export const Paused = z
  .object({
    backups: z.boolean().describe('Whether the backup role is paused'),
    webhooks: z.int().describe('How many webhooks are paused'),
  })
  .meta({ id: 'Paused' });
export type Paused = z.output<typeof Paused>;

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
  getProtection: {
    ...plain,
    method: 'GET',
    path: `${API}/admin/protection`,
    summary: 'Show the last good backup, and when the next is due',
    repeat: 'runs-again',
    status: 200,
    response: Protection,
  },
  getPaused: {
    ...plain,
    method: 'GET',
    path: `${API}/admin/paused`,
    summary: 'Show what a restore has paused',
    repeat: 'runs-again',
    status: 200,
    response: Paused,
  },
  resumeAfterRestore: {
    ...plain,
    method: 'POST',
    path: `${API}/admin/resume`,
    summary: 'Resume the backups and the webhooks that a restore has paused. The answer shows what is still paused.',
    repeat: 'runs-again',
    body: z.strictObject({ only: z.enum(['backups', 'webhooks']).optional() }),
    status: 200,
    response: Paused,
  },
} as const satisfies Record<string, Operation>;
