import { LRUCache } from 'lru-cache';
import type { ResponseOf } from '../../shared/api/operation.js';
import { type Operations, operations } from '../../shared/api/operations.js';
import { type Handler, handler, requireAdmin, requireListAnywhere, searchHandler } from '../identity/index.js';
import type { Database } from '../platform/index.js';
import { listAudit } from './audit.js';
import { type FeedPage, formatCursor, MAX_SCANNED_BYTES, showEvent } from './feed.js';
import { FeedTail } from './tail.js';

type EventsAnswer = ResponseOf<Operations['listEvents']>;

const tails = new WeakMap<Database, FeedTail>();

function tailOf(database: Database): FeedTail {
  const tail = tails.get(database) ?? new FeedTail(database);
  tails.set(database, tail);
  return tail;
}

/** The polls that one event wakes get the same answer. With a copy each, 64 KiB of metadata would take 640 MiB for 10,000. */
const recentAnswers = new LRUCache<string, EventsAnswer>({ maxSize: 3 * MAX_SCANNED_BYTES, ttl: 5000 });

function showPage({ rows, next, more }: FeedPage): EventsAnswer {
  const cursor = formatCursor(next);
  const show = (): EventsAnswer => ({ items: rows.map(showEvent), next: cursor, more });
  if (rows.length === 0) return show();
  // Whoever may see only a part of an event gets it with another type or with less data.
  const key = [cursor, more, ...rows.map(({ id, type, data }) => `${id} ${type} ${data.length}`)].join();
  const known = recentAnswers.get(key);
  if (known) return known;
  const answer = Object.freeze(show());
  recentAnswers.set(key, answer, { size: rows.reduce((sum, row) => sum + row.bytes, 0) });
  return answer;
}

export const historyHandlers: Handler[] = [
  handler(operations.listEvents, (call, database) => {
    requireListAnywhere(call.caller);
    return tailOf(database).poll(call).then(showPage);
  }),

  searchHandler(operations.listAudit, ({ caller, query }, sql) => {
    requireAdmin(caller);
    return listAudit(sql, query);
  }),
];
