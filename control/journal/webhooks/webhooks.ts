import { randomBytes, randomUUID } from 'node:crypto';
import type { BlockList } from 'node:net';
import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery, Row } from 'postgres';
import type { Dispatcher } from 'undici';
import { z } from 'zod';
import { EVENT_FILTERS } from '../../../shared/api/history.js';
import { type Operations, operations } from '../../../shared/api/operations.js';
import type { Webhook } from '../../../shared/api/webhooks.js';
import { SluiceError } from '../../../shared/errors.js';
import { parseInput } from '../../../shared/input.js';
import { MAX_WEBHOOKS } from '../../../shared/limits.js';
import { checkTarget } from '../../../shared/node/targets.js';
import { quote } from '../../../shared/quote.js';
import {
  type Caller,
  type Handler,
  readHandler,
  requireAdmin,
  wrappedWriteHandler,
  writeHandler,
} from '../../identity/index.js';
import { type Actor, type Change, only, pageOfAll, type Queries, type Transaction } from '../../platform/index.js';
import { cursorAt, endOfFeed, type EventRow, formatCursor, positionOf } from '../feed.js';
import { deliver, type Receiver } from './delivery.js';

/** Within the time for which a gateway waits for control. */
const TEST_TIMEOUT_MS = 10_000;

type Filters = Pick<Webhook, 'types' | 'repositories'>;

export interface WebhookRow extends Receiver, Filters, Pick<Webhook, 'id' | 'enabled' | 'paused' | 'version'> {
  deliveredAt: Date | null;
  deliveredEvent: number | null;
  position: number;
  failingEvent: number | null;
  failures: number;
  failure: string | null;
  dueAt: Date;
  generation: number;
  createdAt: Date;
}

/** In the form that the Standard Webhooks libraries take. */
export function newWebhookSecret(): string {
  return `whsec_${randomBytes(32).toString('base64')}`;
}

export function wants({ types, repositories }: WebhookRow, { type, repository }: EventRow): boolean {
  const family = `${type.slice(0, type.indexOf('.'))}.*`;
  return (
    (types.length === 0 || types.includes(type) || types.includes(family)) &&
    (repositories.length === 0 || repositories.includes(repository))
  );
}

export async function showWebhook(sql: Queries, row: WebhookRow): Promise<Webhook> {
  const { id, url, types, repositories, enabled, paused, version, failingEvent } = row;
  const failure =
    failingEvent === null
      ? undefined
      : {
          eventId: String(failingEvent),
          attempts: row.failures,
          message: row.failure ?? '',
          nextAttemptAt: row.dueAt.toISOString(),
        };
  return {
    id,
    url,
    types,
    repositories,
    enabled,
    paused,
    cursor: formatCursor(await cursorAt(sql, row.position)),
    failure,
    lastDelivery: row.deliveredAt
      ? { eventId: String(row.deliveredEvent), time: row.deliveredAt.toISOString() }
      : undefined,
    createdAt: row.createdAt.toISOString(),
    version,
  };
}

async function openWebhook(
  sql: Queries,
  { caller, params }: { caller: Caller; params: { id: string } },
): Promise<WebhookRow> {
  requireAdmin(caller);
  const [row] = await sql<WebhookRow[]>`select * from webhooks where id = ${params.id}`;
  if (!row) throw new SluiceError('webhook_not_found', 'There is no webhook with this id.');
  return row;
}

export async function webhookTag(sql: Queries, id: string): Promise<string | undefined> {
  const [row] = await sql<{ version: number }[]>`select version from webhooks where id = ${id}`;
  return row && `"${row.version}"`;
}

async function allWebhooks(sql: Queries): Promise<WebhookRow[]> {
  return sql<WebhookRow[]>`select * from webhooks order by created_at`;
}

/** A mistyped filter would deliver nothing, with no sign of that. What a webhook has `already` may stay. */
async function requireKnownFilters(sql: Queries, filters: Filters, already?: Filters): Promise<void> {
  const existing = await sql<
    { name: string }[]
  >`select name from repositories where name = any(${filters.repositories}::text[])`;
  const among = (field: keyof Filters, known: string[], what: string): z.ZodType =>
    z.array(
      z.string().refine((item) => known.includes(item) || already?.[field].includes(item), {
        error: ({ input }) => `names ${quote(String(input))}, which is no ${what}`,
      }),
    );
  const schema = z.object({
    types: among('types', EVENT_FILTERS, 'type of event, such as artifact.published or artifact.*'),
    repositories: among(
      'repositories',
      existing.map(({ name }) => name),
      'repository',
    ),
  });
  parseInput(schema, filters, 'webhook');
}

/** It begins at the end of the feed. */
async function insertWebhook(
  sql: Queries,
  { url, types, repositories, enabled }: Pick<WebhookRow, 'url' | 'types' | 'repositories' | 'enabled'>,
): Promise<WebhookRow> {
  if ((await sql`select from webhooks`).length >= MAX_WEBHOOKS)
    throw new SluiceError('too_many', `There are ${MAX_WEBHOOKS} webhooks. Delete one first.`);
  return only(
    await sql<WebhookRow[]>`
      insert into webhooks (url, types, repositories, enabled, secret, position)
      values (${url}, ${types}::text[], ${repositories}::text[], ${enabled}, ${newWebhookSecret()}, ${await endOfFeed(sql)}) returning *`,
  );
}

async function deleteWebhook(sql: Queries, id: string): Promise<void> {
  await sql`delete from webhooks where id = ${id}`;
}

/** A URL's path and query often hold the receiver's own secret. */
function forAudit<Settings extends { url?: string | undefined }>(settings: Settings): Settings {
  return { ...settings, url: settings.url && new URL(settings.url).origin };
}

/** The change holds from the next event on. A delivery that is under way ends first, so that two never overlap. */
async function change(
  tx: Transaction,
  actor: Actor,
  id: string,
  type: Change['type'],
  data: object,
  columns: PendingQuery<Row[]>,
): Promise<Webhook> {
  const rows = await tx.sql<WebhookRow[]>`
    update webhooks set ${columns}, due_at = clock_timestamp() where id = ${id} returning *`;
  tx.record({ actor, type, object: id, data });
  return showWebhook(tx.sql, only(rows));
}

function goOnFrom(sql: Queries, position: number): PendingQuery<Row[]> {
  return sql`position = ${position}, failing_event = null, failures = 0, failure = null`;
}

export function webhookHandlers(allowedTargets: BlockList, agent: Dispatcher): Handler[] {
  return [
    readHandler(operations.listWebhooks, async ({ caller, query }, sql) => {
      requireAdmin(caller);
      const { items, next } = pageOfAll(await allWebhooks(sql), query);
      const shown: Webhook[] = [];
      // One after another, since a turn stands for one connection.
      for (const row of items) shown.push(await showWebhook(sql, row));
      return { items: shown, next };
    }),

    writeHandler(operations.createWebhook, async ({ caller, actor, body }, tx) => {
      const { url, types = [], repositories = [], enabled = true } = body;
      requireAdmin(caller);
      checkTarget(url, allowedTargets);
      await requireKnownFilters(tx.sql, { types, repositories });
      const row = await insertWebhook(tx.sql, { url, types, repositories, enabled });
      tx.record({ actor, type: 'webhook.created', object: row.id, data: forAudit(body) });
      return { ...(await showWebhook(tx.sql, row)), secret: row.secret };
    }),

    readHandler(operations.getWebhook, async (call, sql) => showWebhook(sql, await openWebhook(sql, call))),

    writeHandler(operations.updateWebhook, async (call, tx) => {
      const row = await openWebhook(tx.sql, call);
      call.expectVersion(row);
      if (isDeepStrictEqual({ ...row, ...call.body }, row)) return showWebhook(tx.sql, row);
      const { url = row.url, types = row.types, repositories = row.repositories, enabled = row.enabled } = call.body;
      if (url !== row.url) checkTarget(url, allowedTargets);
      await requireKnownFilters(tx.sql, { types, repositories }, row);
      const columns = tx.sql`url = ${url}, types = ${types}::text[], repositories = ${repositories}::text[], enabled = ${enabled}, version = version + 1`;
      return change(tx, call.actor, row.id, 'webhook.updated', forAudit(call.body), columns);
    }),

    writeHandler(operations.deleteWebhook, async (call, tx) => {
      const { id } = await openWebhook(tx.sql, call);
      await deleteWebhook(tx.sql, id);
      tx.record({ actor: call.actor, type: 'webhook.deleted', object: id, data: {} });
      return undefined;
    }),

    writeHandler(operations.rotateWebhookSecret, async (call, tx) => {
      const [{ id }, secret] = [await openWebhook(tx.sql, call), newWebhookSecret()];
      const columns = tx.sql`old_secret = secret, secret = ${secret}, old_secret_until = now() + make_interval(secs => ${call.body.overlapSeconds})`;
      return { ...(await change(tx, call.actor, id, 'webhook.rotated', call.body, columns)), secret };
    }),

    wrappedWriteHandler<Operations['testWebhook'], string>(operations.testWebhook, async (call, database, commit) => {
      // It changes no row, but is held to the caller's rights and to If-Match as a change is.
      await commit(async (tx) => (await openWebhook(tx.sql, call)).id);
      const row = await database.read(call.caller.id, (sql) => openWebhook(sql, call));
      const event = { type: 'webhook.test', time: new Date().toISOString(), data: { webhookId: row.id } };
      const options = { timeoutMs: TEST_TIMEOUT_MS, signal: call.signal };
      const failure = await deliver(agent, row, { messageId: `test_${randomUUID()}`, event }, options);
      return { delivered: !failure, message: failure?.message ?? 'The receiver took the test event.' };
    }),

    writeHandler(operations.retryWebhook, async (call, tx) => {
      const row = await openWebhook(tx.sql, call);
      if (row.failingEvent === null) return showWebhook(tx.sql, row);
      return change(
        tx,
        call.actor,
        row.id,
        'webhook.retried',
        { eventId: String(row.failingEvent) },
        tx.sql`failures = 0`,
      );
    }),

    writeHandler(operations.skipWebhookEvent, async (call, tx) => {
      const { id, failingEvent } = await openWebhook(tx.sql, call);
      if (failingEvent === null)
        throw new SluiceError('not_retryable', 'No event is holding this webhook up, so there is none to skip.');
      const { eventId = String(failingEvent) } = call.query;
      if (eventId !== String(failingEvent)) {
        const message = `The event ${failingEvent} is holding this webhook up now, not ${eventId}. Nothing was skipped.`;
        throw new SluiceError('precondition_failed', message);
      }
      return change(tx, call.actor, id, 'webhook.skipped', { eventId }, goOnFrom(tx.sql, failingEvent));
    }),

    writeHandler(operations.replayWebhook, async (call, tx) => {
      const { id } = await openWebhook(tx.sql, call);
      const position = await positionOf(tx.sql, call.body.after);
      return change(
        tx,
        call.actor,
        id,
        'webhook.replayed',
        { afterEventId: String(position) },
        goOnFrom(tx.sql, position),
      );
    }),
  ];
}
