import { z } from 'zod';
import { API, Decimal, Flag, Id, pageOf, paging, plain, Text, Time, waiting } from './fields.js';
import type { Operation } from './operation.js';

const Moment = z.union([z.iso.datetime({ offset: true }), z.iso.date()], {
  error: 'must be a day in UTC, or an ISO 8601 time',
});
const Data = z.record(z.string(), z.unknown());

/** Each family of events, with its members. */
const EVENT_FAMILIES = {
  artifact:
    'published deleted undeleted moved annotated status-changed flagged staged unstaged referenced unreferenced damaged repaired corrupt',
  stage: 'changed',
  rollout: 'started advanced halted ended',
  repository: 'created updated deleted schema-changed purged',
};

/** What a webhook can ask for: the type of an event, or a whole family. */
export const EVENT_FILTERS = Object.entries(EVENT_FAMILIES).flatMap(([family, members]) =>
  ['*', ...members.split(' ')].map((member) => `${family}.${member}`),
);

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
    artifactId: Id.nullable(),
    data: Data,
    keyName: z.string().optional().describe("Of the actor's key, if that has one"),
    objectName: z.string().optional().describe("Where the object is a key's id: its principal, and its name"),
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
    query: paging.extend({
      ...waiting.shape,
      from: z.enum(['start', 'end']).default('start').describe('Where to begin without a cursor'),
      repository: Text.optional(),
    }),
    status: 200,
    response: z.object({
      items: z.array(Event),
      next: z.string(),
      more: z.boolean().describe('Whether the feed goes on after next'),
    }),
  },
  listAudit: {
    ...plain,
    method: 'GET',
    path: `${API}/audit`,
    summary: 'List who changed what, newest first',
    repeat: 'runs-again',
    query: paging.extend({
      actor: Text.optional(),
      action: Text.optional(),
      repository: Text.optional(),
      object: Text.optional(),
      partial: Flag.optional().describe('Lets those four match any part of the text, in any case'),
      artifactId: Id.optional(),
      since: Moment.optional(),
      until: Moment.optional(),
    }),
    status: 200,
    response: pageOf(AuditRecord),
  },
} as const satisfies Record<string, Operation>;
