import { type ClassSettings, DEFAULT_LIMITS, type Limits, type LiveLimits } from '../../shared/api/admin.js';
import { byClass, type TrafficClass } from '../../shared/traffic.js';
import { decimalOrNull, only, type Queries } from './queries.js';

/** Only the limits that an admin has set are stored, so the others follow each release's defaults. */
export function withDefaults(stored: Partial<LiveLimits>): LiveLimits {
  return { ...DEFAULT_LIMITS, ...stored };
}

export async function readLimits(sql: Queries): Promise<LiveLimits & { version: number }> {
  const { limits, version } = only(
    await sql<{ limits: Partial<LiveLimits>; version: number }[]>`
      select limits, limits_version as version from installation`,
  );
  return { ...withDefaults(limits), version };
}

export async function storeLimits(sql: Queries, changes: object): Promise<void> {
  await sql`
    update installation
    set limits = limits || ${JSON.stringify(changes)}::text::jsonb, limits_version = limits_version + 1`;
}

export function showLimits(limits: LiveLimits & { version: number }): Limits {
  return {
    ...limits,
    downloadBytesPerSecond: decimalOrNull(limits.downloadBytesPerSecond),
    uploadBytesPerSecond: decimalOrNull(limits.uploadBytesPerSecond),
    totalBytesPerSecond: decimalOrNull(limits.totalBytesPerSecond),
    gatewayBytesPerSecond: decimalOrNull(limits.gatewayBytesPerSecond),
    scrubBytesPerSecond: String(limits.scrubBytesPerSecond),
    backupBytesPerSecond: String(limits.backupBytesPerSecond),
    minFreeBytes: String(limits.minFreeBytes),
    maxReservedBytes: decimalOrNull(limits.maxReservedBytes),
  };
}

export type Classes = Record<TrafficClass, ClassSettings>;

export async function readClasses(sql: Queries): Promise<Classes> {
  const rows = await sql<ClassSettings[]>`select name, weight, admission_wait_seconds, version from classes`;
  return byClass((name) => only(rows.filter((row) => row.name === name)));
}

export async function storeClass(sql: Queries, { name, weight, admissionWaitSeconds }: ClassSettings): Promise<void> {
  await sql`
    update classes set weight = ${weight}, admission_wait_seconds = ${admissionWaitSeconds}, version = version + 1
    where name = ${name}`;
}
