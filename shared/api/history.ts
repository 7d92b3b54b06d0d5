import { z } from 'zod';
import { API, Decimal, Id, pageOf, paging, plain, Time } from './fields.js';
import type { Operation } from './operation.js';

const Data = z.record(z.string(), z.unknown());

export const Event = z
  .object({ id: Decimal, type: z.string(), time: Time, repository: z.string(), artifactId: Id.optional(), data: Data })
  .meta({ id: 'Event' });
export type Event = z.output<typeof Event>;

export const AuditRecord = z
  .object({
    id: Decimal,
    time: Time,
    actor: z.string(),
    keyId: Id.nullable(),
    address: z.string().nullable(),
    requestId: z.string().nullable(),
    action: z.string(),
    repository: z.string().nullable(),
    object: z.string(),
    data: Data,
  })
  .meta({ id: 'AuditRecord' });
export type AuditRecord = z.output<typeof AuditRecord>;

export const historyOperations = {
  listEvents: {
    ...plain,
    method: 'GET',
    path: `${API}/events`,
    summary: 'Follow the changes that the caller may list, in commit order. `next` is a cursor also at the end.',
    repeat: 'runs-again',
    query: paging,
    status: 200,
    response: z.object({ items: z.array(Event), next: z.string() }),
  },
  listAudit: {
    ...plain,
    method: 'GET',
    path: `${API}/audit`,
    summary: 'List who changed what, newest first',
    repeat: 'runs-again',
    query: paging,
    status: 200,
    response: pageOf(AuditRecord),
  },
} as const satisfies Record<string, Operation>;
