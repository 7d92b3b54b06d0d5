import type { ClassSettings } from '../../shared/api/admin.js';
import type { TrafficClass } from '../../shared/traffic.js';
import type { Queries } from '../database/database.js';
import { only } from '../database/rows.js';

export type Classes = Record<TrafficClass, ClassSettings>;

export async function readClasses(sql: Queries): Promise<Classes> {
  const rows = await sql<ClassSettings[]>`select name, weight, admission_wait_seconds, version from classes`;
  const named = (name: TrafficClass): ClassSettings => only(rows.filter((row) => row.name === name));
  return {
    deploy: named('deploy'),
    interactive: named('interactive'),
    ci: named('ci'),
    background: named('background'),
  };
}

export async function storeClass(sql: Queries, { name, weight, admissionWaitSeconds }: ClassSettings): Promise<void> {
  await sql`
    update classes set weight = ${weight}, admission_wait_seconds = ${admissionWaitSeconds}, version = version + 1
    where name = ${name}`;
}
