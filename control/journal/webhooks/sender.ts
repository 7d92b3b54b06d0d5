import { setMaxListeners } from 'node:events';
import PQueue from 'p-queue';
import type { Dispatcher } from 'undici';
import { KiB, MAX_WEBHOOKS, WEBHOOK_TIMEOUT_MS } from '../../../shared/limits.js';
import type { Logger } from '../../../shared/node/log.js';
import { type Database, SYSTEM } from '../../platform/index.js';
import { cursorAt, type EventRow, readPage, showEvent } from '../feed.js';
import { deliver, type Failure } from './delivery.js';
import { wants, type WebhookRow } from './webhooks.js';

const LEASE_SECONDS = (2 * WEBHOOK_TIMEOUT_MS) / 1000;
/** Every webhook may hold this much at once. */
const READ_LIMITS = { limit: 100, maxBytes: 256 * KiB };
const WEBHOOKS_TURN = 'webhooks';
const LONGEST_BACKOFF_SECONDS = 300;
const LONGEST_RETRY_AFTER_SECONDS = 3600;

/** One second, doubling to five minutes, spread over its upper half. It never gives up: an admin decides that. */
export function retrySeconds(failures: number, random: number): number {
  return (Math.min(2 ** Math.min(failures - 1, 20), LONGEST_BACKOFF_SECONDS) * (1 + random)) / 2;
}

/**
 * Delivers the feed to webhooks. Each is a reader with its own place, held by one control at a time, so its events
 * arrive in order; and each runs by itself, so a slow receiver holds up no other. No publication waits for any of it.
 */
export class WebhookSender {
  readonly #running = new Set<Promise<void>>();
  readonly #stopping = new AbortController();
  /** The webhooks together take one connection of the pool on which the gateways extend their jobs' leases. */
  readonly #updates = new PQueue({ concurrency: 1 });

  constructor(
    private readonly database: Database,
    private readonly agent: Dispatcher,
    private readonly installationId: string,
    private readonly log: Logger,
  ) {
    setMaxListeners(MAX_WEBHOOKS, this.#stopping.signal);
  }

  async takeDue(): Promise<void> {
    const { reads, jobs } = this.database;
    const isDue = (): ReturnType<typeof reads> =>
      reads`enabled and not paused and greatest(due_at, held_until) <= statement_timestamp() and position < (select max(id) from events)`;
    if ((await reads`select from webhooks where ${isDue()} limit 1`).length === 0) return;
    const taken = await jobs<WebhookRow[]>`
      update webhooks set generation = generation + 1, held_until = clock_timestamp() + make_interval(secs => ${LEASE_SECONDS})
      where id in (select id from webhooks where ${isDue()} for update skip locked) returning *`;
    for (const webhook of taken) {
      const run = this.#catchUp(webhook)
        .then(() => this.#release(webhook))
        .catch((err: unknown) =>
          this.log.warn({ webhook: webhook.id, err }, 'delivery stopped; it goes on when its lease lapses'),
        )
        .finally(() => this.#running.delete(run));
      this.#running.add(run);
    }
  }

  async stop(): Promise<void> {
    this.#stopping.abort();
    await Promise.all(this.#running);
    await this.agent.destroy();
  }

  async #catchUp(webhook: WebhookRow): Promise<void> {
    const { signal } = this.#stopping;
    const pick = (row: EventRow): EventRow | undefined => (wants(webhook, row) ? row : undefined);
    for (let more = true; more && !signal.aborted;) {
      const page = await this.database.read(WEBHOOKS_TURN, async (sql) =>
        readPage(sql, await cursorAt(sql, webhook.position), { ...READ_LIMITS, pick }),
      );
      for (const event of page.rows) {
        const failure = await this.#post(webhook, event);
        if (failure !== undefined)
          return this.#stopping.signal.aborted ? undefined : this.#fail(webhook, event, failure);
        if (!(await this.#advance(webhook, event.id, { isDelivered: true }))) return;
      }
      if (page.next.id > webhook.position && !(await this.#advance(webhook, page.next.id))) return;
      more = page.more;
    }
  }

  #post(webhook: WebhookRow, event: EventRow): Promise<Failure | undefined> {
    const message = { messageId: `evt_${this.installationId.slice(0, 8)}_${event.id}`, event: showEvent(event) };
    return deliver(this.agent, webhook, message, { timeoutMs: WEBHOOK_TIMEOUT_MS, signal: this.#stopping.signal });
  }

  /** False when another control has taken the webhook over, or an admin has moved its place or changed its settings. */
  async #advance(webhook: WebhookRow, position: number, { isDelivered = false } = {}): Promise<boolean> {
    const { id, generation, version } = webhook;
    const [now] = await this.#updates.add(
      () => this.database.jobs<WebhookRow[]>`
      update webhooks set position = ${position}, failing_event = null, failures = 0, failure = null,
        delivered_at = case when ${isDelivered} then clock_timestamp() else delivered_at end,
        delivered_event = case when ${isDelivered} then ${position} else delivered_event end,
        held_until = clock_timestamp() + make_interval(secs => ${LEASE_SECONDS})
      where id = ${id} and generation = ${generation} and position = ${webhook.position} returning *`,
    );
    Object.assign(webhook, now);
    return now?.version === version;
  }

  /** An attempt that began before an admin's change does not make the next one wait. */
  async #fail(webhook: WebhookRow, event: EventRow, failure: Failure): Promise<void> {
    const { id, generation, position, version, failures } = webhook;
    const askedSeconds = Math.min((failure.retryAfterMs ?? 0) / 1000, LONGEST_RETRY_AFTER_SECONDS);
    const waitSeconds = Math.max(askedSeconds, retrySeconds(failures + 1, Math.random()));
    await this.#updates.add(
      () => this.database.jobs`
      update webhooks set failing_event = ${event.id}, failures = ${failures + 1}, failure = ${failure.message},
        due_at = clock_timestamp() + make_interval(secs => ${waitSeconds})
      where id = ${id} and generation = ${generation}
        and position = ${position} and version = ${version} and failures = ${failures}`,
    );
    if (failure.isGone) await this.#disable(webhook);
  }

  async #disable({ id, version }: WebhookRow): Promise<void> {
    await this.database.change('disableWebhook', async (tx) => {
      const { count } =
        await tx.sql`update webhooks set enabled = false, version = version + 1 where id = ${id} and version = ${version}`;
      if (count > 0) tx.record({ actor: SYSTEM, type: 'webhook.updated', object: id, data: { enabled: false } });
    });
  }

  async #release({ id, generation }: WebhookRow): Promise<void> {
    await this.#updates.add(
      () => this.database.jobs`update webhooks set held_until = null where id = ${id} and generation = ${generation}`,
    );
  }
}
