import { z } from 'zod';
import type { AuditRecord, Event } from '../../shared/api/history.js';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import type { Caller } from '../access/callers.js';
import { holds, type Guarded, requireAdmin } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { decodeCursor, encodeCursor, pageFrom } from '../http/paging.js';
import { type Route, serving } from '../http/route.js';

/** How many events one call looks at, so that a caller who may see few of them costs no more than any other. */
const EVENTS_SCANNED = 5000;

const FeedCursor = z.tuple([z.string(), z.int().nonnegative()]);

interface EventRow {
  id: number;
  time: Date;
  type: string;
  repositoryId: number;
  repository: string;
  kind: Guarded['kind'] | null;
  object: string | null;
  artifactId: string | null;
  data: Record<string, unknown>;
}

function maySee(caller: Caller, { repositoryId, kind, object }: EventRow): boolean {
  return holds(caller, repositoryId, 'list', kind && object !== null ? { kind, key: object } : 'anywhere');
}

function showEvent({ id, type, time, repository, artifactId, data }: EventRow): Event {
  return { id: String(id), type, time: time.toISOString(), repository, artifactId: artifactId ?? undefined, data };
}

async function readFeed(
  sql: Queries,
  caller: Caller,
  after: number,
  limit: number,
): Promise<{ items: Event[]; position: number }> {
  const items: Event[] = [];
  let position = after;
  for (let scanned = 0; scanned < EVENTS_SCANNED;) {
    const batch = Math.max(limit, scanned);
    const rows = await sql<EventRow[]>`select * from events where id > ${position} order by id limit ${batch}`;
    for (const row of rows) {
      position = row.id;
      if (maySee(caller, row)) items.push(showEvent(row));
      if (items.length === limit) return { items, position };
    }
    if (rows.length < batch) break;
    scanned += batch;
  }
  return { items, position };
}

export const historyRoutes: Route[] = [
  serving(operations.listEvents, async ({ caller, query }, { reads }, { installationId: id }) => {
    const [installation, after] = decodeCursor(FeedCursor, query.after) ?? [id, 0];
    if (installation !== id) {
      const message = 'This cursor comes from another installation. Read the catalog afresh and start with no cursor.';
      throw new SluiceError('cursor_expired', message);
    }
    const { items, position } = await readFeed(reads, caller, after, query.limit);
    return { items, next: encodeCursor([id, position]) };
  }),

  serving(operations.listAudit, async ({ caller, query }, { reads }) => {
    requireAdmin(caller);
    const before = decodeCursor(z.int(), query.after) ?? Number.MAX_SAFE_INTEGER;
    const rows = await reads<(Omit<AuditRecord, 'id' | 'time'> & { id: number; time: Date })[]>`
      select * from audit where id < ${before} order by id desc limit ${query.limit + 1}`;
    return pageFrom(
      rows,
      query.limit,
      (row) => row.id,
      (row) => ({ ...row, id: String(row.id), time: row.time.toISOString() }),
    );
  }),
];
