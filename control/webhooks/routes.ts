import { isDeepStrictEqual } from 'node:util';
import type { PendingQuery, Row } from 'postgres';
import { operations } from '../../shared/api/operations.js';
import type { Webhook } from '../../shared/api/webhooks.js';
import { SluiceError } from '../../shared/errors.js';
import { MAX_WEBHOOKS } from '../../shared/limits.js';
import { checkTarget } from '../../shared/node/outbound.js';
import type { Caller } from '../access/callers.js';
import { requireAdmin } from '../access/rights.js';
import type { Queries } from '../database/database.js';
import { only } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import type { Actor, Change } from '../history/changes.js';
import { endOfFeed, positionOf } from '../history/feed.js';
import { pageOfAll } from '../http/paging.js';
import { changing, type Route, serving } from '../http/route.js';
import { newWebhookSecret, showWebhook, type WebhookRow } from './webhooks.js';

async function openWebhook(
  sql: Queries,
  { caller, params }: { caller: Caller; params: { id: string } },
): Promise<WebhookRow> {
  requireAdmin(caller);
  const [row] = await sql<WebhookRow[]>`select * from webhooks where id = ${params.id}`;
  if (!row) throw new SluiceError('webhook_not_found', 'There is no webhook with this id.');
  return row;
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

export const webhookRoutes: Route[] = [
  serving(operations.listWebhooks, async ({ caller, query }, { reads }) => {
    requireAdmin(caller);
    const { items, next } = pageOfAll(await reads<WebhookRow[]>`select * from webhooks order by created_at`, query);
    return { items: await Promise.all(items.map((row) => showWebhook(reads, row))), next };
  }),

  changing(operations.createWebhook, async ({ caller, actor, body }, tx, { allowedTargets }) => {
    const { sql } = tx;
    const { url, types = [], repositories = [], enabled = true } = body;
    requireAdmin(caller);
    checkTarget(url, allowedTargets);
    if ((await sql`select from webhooks`).length >= MAX_WEBHOOKS)
      throw new SluiceError('too_many', `There are ${MAX_WEBHOOKS} webhooks. Delete one first.`);
    const row = only(
      await sql<WebhookRow[]>`
        insert into webhooks (url, types, repositories, enabled, secret, position)
        values (${url}, ${types}::text[], ${repositories}::text[], ${enabled}, ${newWebhookSecret()}, ${await endOfFeed(sql)}) returning *`,
    );
    tx.record({ actor, type: 'webhook.created', object: row.id, data: forAudit(body) });
    return { ...(await showWebhook(sql, row)), secret: row.secret };
  }),

  serving(operations.getWebhook, async (call, { reads }) => showWebhook(reads, await openWebhook(reads, call))),

  changing(operations.updateWebhook, async (call, tx, { allowedTargets }) => {
    const row = await openWebhook(tx.sql, call);
    call.expectVersion(row);
    if (isDeepStrictEqual({ ...row, ...call.body }, row)) return showWebhook(tx.sql, row);
    const { url = row.url, types = row.types, repositories = row.repositories, enabled = row.enabled } = call.body;
    if (url !== row.url) checkTarget(url, allowedTargets);
    const columns = tx.sql`url = ${url}, types = ${types}::text[], repositories = ${repositories}::text[], enabled = ${enabled}, version = version + 1`;
    return change(tx, call.actor, row.id, 'webhook.updated', forAudit(call.body), columns);
  }),

  changing(operations.deleteWebhook, async (call, tx) => {
    const { id } = await openWebhook(tx.sql, call);
    await tx.sql`delete from webhooks where id = ${id}`;
    tx.record({ actor: call.actor, type: 'webhook.deleted', object: id, data: {} });
    return undefined;
  }),

  changing(operations.rotateWebhookSecret, async (call, tx) => {
    const [{ id }, secret] = [await openWebhook(tx.sql, call), newWebhookSecret()];
    const columns = tx.sql`old_secret = secret, secret = ${secret}, old_secret_until = now() + make_interval(secs => ${call.body.overlapSeconds})`;
    return { ...(await change(tx, call.actor, id, 'webhook.rotated', call.body, columns)), secret };
  }),

  changing(operations.retryWebhook, async (call, tx) => {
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

  changing(operations.skipWebhookEvent, async (call, tx) => {
    const { id, failingEvent } = await openWebhook(tx.sql, call);
    if (failingEvent === null)
      throw new SluiceError('not_retryable', 'No event is holding this webhook up, so there is none to skip.');
    return change(
      tx,
      call.actor,
      id,
      'webhook.skipped',
      { eventId: String(failingEvent) },
      goOnFrom(tx.sql, failingEvent),
    );
  }),

  changing(operations.replayWebhook, async (call, tx) => {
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
