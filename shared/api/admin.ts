import { z } from 'zod';
import { GiB, MAX_ADMISSION_WAIT_SECONDS, MAX_BACKUPS_KEPT, MAX_QUEUED, MiB } from '../limits.js';
import { TrafficClass } from './access.js';
import { API, Count, Decimal, EditVersion, pageOf, paging, plain, Rate, Slots, Weight } from './fields.js';
import type { Operation } from './operation.js';

const MAX_DAYS = 3650;
const Days = Count.pipe(z.int().min(1).max(MAX_DAYS));
const WaitSeconds = Count.pipe(z.int().max(MAX_ADMISSION_WAIT_SECONDS));

export const LiveLimits = z.strictObject({
  downloadBytesPerSecond: Rate.nullable().describe("The cluster's cap on downloads; null for none"),
  uploadBytesPerSecond: Rate.nullable().describe("The cluster's cap on uploads; null for none"),
  totalBytesPerSecond: Rate.nullable().describe("The cluster's cap on both directions together; null for none"),
  gatewayBytesPerSecond: Rate.nullable().describe("Each gateway's cap in each direction; null for none"),
  fairSharing: z.boolean().describe('Whether bandwidth is shared fairly where no cap is set'),
  maxDownloads: Slots.describe('Downloads that may run at once'),
  maxUploads: Slots.describe('Uploads that may run at once'),
  maxDownloadsPerPrincipal: Slots.describe('Downloads that one principal may run while others wait'),
  maxUploadsPerPrincipal: Slots.describe('Uploads that one principal may run while others wait'),
  admissionWaitSeconds: WaitSeconds.describe('How long a direct request waits for a slot'),
  maxQueued: Count.pipe(z.int().max(MAX_QUEUED)).describe('Requests and transfers that may wait, in each direction'),
  gcGraceSeconds: Count.pipe(z.int().max(MAX_DAYS * 86_400)).describe('How long what was deleted can be brought back'),
  scrubDays: Days.nullable().describe('How often every blob is hashed again; null for never'),
  scrubBytesPerSecond: Rate.describe('How fast that reads'),
  eventRetentionDays: Days.describe('How long the feed keeps an event'),
  backupEveryHours: Count.pipe(
    z
      .int()
      .min(1)
      .max(MAX_DAYS * 24),
  )
    .nullable()
    .describe('How often the backup role backs up; null for only when asked'),
  backupsKept: Count.pipe(z.int().min(1).max(MAX_BACKUPS_KEPT)).describe('How many restore points it keeps'),
  backupBytesPerSecond: Rate.describe('How fast it reads'),
  minFreeBytes: Count.describe('Free space that uploads must leave on the store'),
  maxReservedBytes: Count.nullable().describe('Space that all unfinished uploads may hold; null for the free space'),
});
export type LiveLimits = z.output<typeof LiveLimits>;

export const DEFAULT_LIMITS: LiveLimits = {
  downloadBytesPerSecond: null,
  uploadBytesPerSecond: null,
  totalBytesPerSecond: null,
  gatewayBytesPerSecond: null,
  fairSharing: true,
  maxDownloads: 1024,
  maxUploads: 128,
  maxDownloadsPerPrincipal: 256,
  maxUploadsPerPrincipal: 32,
  admissionWaitSeconds: 20,
  maxQueued: 10_000,
  gcGraceSeconds: 86_400,
  scrubDays: 30,
  scrubBytesPerSecond: 32 * MiB,
  eventRetentionDays: 90,
  backupEveryHours: 24,
  backupsKept: 14,
  backupBytesPerSecond: 128 * MiB,
  minFreeBytes: GiB,
  maxReservedBytes: null,
};

export const Limits = z
  .object({
    downloadBytesPerSecond: Decimal.nullable(),
    uploadBytesPerSecond: Decimal.nullable(),
    totalBytesPerSecond: Decimal.nullable(),
    gatewayBytesPerSecond: Decimal.nullable(),
    fairSharing: z.boolean(),
    maxDownloads: z.int(),
    maxUploads: z.int(),
    maxDownloadsPerPrincipal: z.int(),
    maxUploadsPerPrincipal: z.int(),
    admissionWaitSeconds: z.int(),
    maxQueued: z.int(),
    gcGraceSeconds: z.int(),
    scrubDays: z.int().nullable(),
    scrubBytesPerSecond: Decimal,
    eventRetentionDays: z.int(),
    backupEveryHours: z.int().nullable(),
    backupsKept: z.int(),
    backupBytesPerSecond: Decimal,
    minFreeBytes: Decimal,
    maxReservedBytes: Decimal.nullable(),
    version: EditVersion,
  })
  .meta({ id: 'Limits' });
export type Limits = z.output<typeof Limits>;

export const ClassSettings = z
  .object({ name: TrafficClass, weight: z.int(), admissionWaitSeconds: z.int().nullable(), version: EditVersion })
  .meta({ id: 'ClassSettings' });
export type ClassSettings = z.output<typeof ClassSettings>;

export const adminOperations = {
  getLimits: {
    ...plain,
    method: 'GET',
    path: `${API}/admin/limits`,
    summary: "Show the installation's limits",
    repeat: 'runs-again',
    status: 200,
    response: Limits,
  },
  updateLimits: {
    ...plain,
    method: 'PATCH',
    path: `${API}/admin/limits`,
    summary: 'Change limits, with effect within about a second',
    repeat: 'runs-again',
    conditional: true,
    body: LiveLimits.partial(),
    status: 200,
    response: Limits,
  },
  listClasses: {
    ...plain,
    method: 'GET',
    path: `${API}/admin/classes`,
    summary: 'List the traffic classes',
    repeat: 'runs-again',
    status: 200,
    query: paging,
    response: pageOf(ClassSettings),
  },
  updateClass: {
    ...plain,
    method: 'PATCH',
    path: `${API}/admin/classes/{name}`,
    summary: "Change a class's weight, or how long its direct requests wait (null: as the limits say)",
    repeat: 'runs-again',
    conditional: true,
    params: z.object({ name: TrafficClass }),
    body: z.strictObject({
      weight: Weight.optional().describe('Its share of bytes and slots against the other classes'),
      admissionWaitSeconds: WaitSeconds.nullable().optional().describe('How long its direct requests wait for a slot'),
    }),
    status: 200,
    response: ClassSettings,
  },
} as const satisfies Record<string, Operation>;
