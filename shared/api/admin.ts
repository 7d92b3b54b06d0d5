import { z } from 'zod';
import { GiB } from '../limits.js';
import { API, Count, Decimal, EditVersion, plain } from './fields.js';
import type { Operation } from './operation.js';

export const LiveLimits = z.strictObject({
  minFreeBytes: Count.describe('Free space that uploads must leave on the store'),
  maxReservedBytes: Count.nullable().describe('Space that all unfinished uploads may hold; null for the free space'),
});
export type LiveLimits = z.output<typeof LiveLimits>;

export const DEFAULT_LIMITS: LiveLimits = { minFreeBytes: GiB, maxReservedBytes: null };

export const Limits = z
  .object({ minFreeBytes: Decimal, maxReservedBytes: Decimal.nullable(), version: EditVersion })
  .meta({ id: 'Limits' });
export type Limits = z.output<typeof Limits>;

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
    summary: 'Change limits, with effect at once',
    repeat: 'runs-again',
    conditional: true,
    body: LiveLimits.partial(),
    status: 200,
    response: Limits,
  },
} as const satisfies Record<string, Operation>;
