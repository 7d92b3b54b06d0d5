// Lookups while there is no primary. docs/design.md says why their answers are never stale.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Sql } from 'postgres';
import { outcomeUnknown } from '../../shared/errors.js';
import type { Mark } from '../../shared/internal/marks.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import { type Host, WAIT_SECONDS } from './connect.js';
import { missingOf } from './marks.js';
import type { PrimaryWatch, Standby } from './primary.js';
import { only, type Queries } from './queries.js';

/** It outlasts a failover. Writes wait this long at most when a control and its standby are lost together. */
const LEASE_MS = 45_000;
/** The primary's clock may run a little faster than ours. */
const CLOCK_MARGIN = 1.02;
const RENEW_MS = 3000;
const LOOK_MS = 250;
/** A standby that has stopped streaming may only have been the first to see the primary die. */
const PATIENCE_MS = 2000;
const REPLAY_WAIT_MS = 1000;
const POLL_MS = 10;
const FAREWELL_MS = 1000;

/** Resolves once every leased standby has all that the primary has committed by now. */
export async function untilOnLeasedStandbys(primary: Queries): Promise<void> {
  const deadline = performance.now() + WAIT_SECONDS * 1000;
  for (
    let wanted: string | null = null, pauseMs = 1;
    performance.now() < deadline;
    pauseMs = Math.min(2 * pauseMs, 100)
  ) {
    const seen: { position: string; isLacking: boolean } = only(
      await primary<{ position: string; isLacking: boolean }[]>`
        select position::text, exists (
          select from standby_leases
          where expires_at > clock_timestamp() and standby_run <> extract(epoch from pg_postmaster_start_time())
            and (select bool_and(coalesce(flush_lsn >= position, false)) from pg_stat_replication where application_name = standby) is not true
        ) as is_lacking
        from coalesce(${wanted}::text::pg_lsn, pg_current_wal_flush_lsn()) as position`,
    );
    if (!seen.isLacking) return;
    wanted = seen.position;
    await sleep(pauseMs);
  }
  throw outcomeUnknown();
}

interface Connections {
  readonly reads: Sql;
  close(waitSeconds: number): Promise<void>;
}

interface Lease<Database extends Connections = Connections> extends Standby {
  id: string;
  database: Database;
  renewedAt: number;
  /** When it was last seen to be synchronous. */
  fitAt: number;
  rest?: { at: string; since: number };
}

interface Replay {
  received: string | null;
  isReplayed: boolean | null;
  /** Where it stands, while its recovery rests between two tries at a log that ends on a page's edge. */
  restsAt: string | null;
  restMs: number;
  /** Of the lease, if the standby has that and has not restarted. */
  renewedAt: number | null;
}

async function readReplay({ id, run, database }: Lease, wanted: string | null): Promise<Replay> {
  return only(
    await database.reads<Replay[]>`
      select received::text, not pg_is_in_recovery() or pg_last_wal_replay_lsn() >= received as is_replayed,
        (select pg_last_wal_replay_lsn() || ' ' || received from pg_stat_activity
          where backend_type = 'startup' and wait_event = 'RecoveryRetrieveRetryInterval'
            and (received - '0/0') % current_setting('wal_block_size')::int = 0) as rests_at,
        (extract(epoch from current_setting('wal_retrieve_retry_interval')::interval) * 1000)::float8 as rest_ms,
        (select renewed_at from standby_leases where id = ${id} and extract(epoch from pg_postmaster_start_time())::text = ${run})
      from coalesce(${wanted}::text::pg_lsn, pg_last_wal_receive_lsn()) as received`,
  );
}

/** The log may end in the middle of a record. Then recovery stays where it is for longer than one of its rests. */
function hasReplayedAllThatIsWhole(lease: Lease, { restsAt, restMs }: Replay): boolean {
  if (restsAt === null) return false;
  if (lease.rest?.at !== restsAt) lease.rest = { at: restsAt, since: performance.now() };
  return performance.now() - lease.rest.since > restMs + REPLAY_WAIT_MS;
}

/** Throws unless the standby shows every write that was acknowledged before this call. */
async function requireCurrent(lease: Lease, marks: readonly Mark[]): Promise<void> {
  const askedAt = performance.now();
  for (let wanted: string | null = null; performance.now() < askedAt + REPLAY_WAIT_MS;) {
    if (wanted !== null) await sleep(POLL_MS);
    const replay = await readReplay(lease, wanted);
    wanted = replay.received;
    if (wanted === null && !replay.isReplayed) break;
    if (!replay.isReplayed && !hasReplayedAllThatIsWhole(lease, replay)) continue;
    const isLeased = askedAt < (replay.renewedAt ?? -Infinity) + LEASE_MS;
    if (isLeased && (await missingOf(lease.database.reads, marks)).length === 0) return;
    break;
  }
  throw outcomeUnknown();
}

/** Keeps a lease on one synchronous standby, and reads there. */
export class StandbyReader<Database extends Connections> {
  readonly #loop: Loop;
  #lease: Lease<Database> | undefined;
  /** Leases that are no longer used, and whose rows still hold writes up. */
  readonly #ended = new Set<string>();

  constructor(
    private readonly watch: PrimaryWatch,
    private readonly primary: () => Sql,
    private readonly open: (host: Host) => Database,
    private readonly log: Logger,
  ) {
    this.#loop = new Loop(
      'leasing a standby',
      () => LOOK_MS,
      () => this.#keepLease(),
      log,
    );
  }

  get hasLease(): boolean {
    return performance.now() - (this.#lease?.renewedAt ?? -Infinity) < LEASE_MS;
  }

  /** The standby must hold the `marks` too, or it belongs to a database that was set back. */
  async read<Result>(marks: readonly Mark[], work: (database: Database) => Promise<Result>): Promise<Result> {
    const lease = this.#lease;
    if (!lease) throw outcomeUnknown();
    await requireCurrent(lease, marks);
    // A standby that restarts meanwhile opens before it has replayed all that it had.
    return work(lease.database).finally(() => requireCurrent(lease, marks));
  }

  async stop(): Promise<void> {
    const givingUp = this.#loop.stop().then(() => {
      this.#end();
      return this.#deleteEnded();
    });
    // If the primary cannot be told, the lease lapses.
    await Promise.race([givingUp.catch(() => undefined), sleep(FAREWELL_MS, undefined, { ref: false })]);
    this.#end();
  }

  async #keepLease(): Promise<void> {
    const primary = this.watch.current;
    if (!primary) return;
    const fit = this.watch.standbys.filter(({ name }) => primary.synchronousNames.includes(name));
    const [lease, now] = [this.#lease, performance.now()];
    if (lease && fit.some(({ run }) => run === lease.run)) lease.fitAt = now;
    else if (lease && (!primary.synchronousNames.includes(lease.name) || now - lease.fitAt > PATIENCE_MS)) this.#end();
    await this.#deleteEnded();
    if (this.#lease) await this.#renew(this.#lease);
    else if (fit[0]) await this.#begin(fit[0]);
  }

  /** Under the installation's lock, so each write either sees the row, or lies before it in the log. */
  async #begin(standby: Standby): Promise<void> {
    const [id, now] = [randomUUID(), performance.now()];
    this.#ended.add(id);
    await this.primary()`
      insert into standby_leases
      select ${id}::uuid, ${standby.name}, ${standby.run}::text::numeric, ${now}::float8,
        clock_timestamp() + make_interval(secs => ${(LEASE_MS * CLOCK_MARGIN) / 1000})
      from installation for no key update`;
    this.#ended.delete(id);
    this.#lease = { ...standby, id, database: this.open(standby.host), renewedAt: now, fitAt: now };
    this.log.info(standby.host, 'this standby can authorise downloads during a failover');
  }

  async #renew(lease: Lease): Promise<void> {
    const now = performance.now();
    if (now - lease.renewedAt < RENEW_MS) return;
    const { count } = await this.primary()`
      update standby_leases
      set renewed_at = ${now}, expires_at = clock_timestamp() + make_interval(secs => ${(LEASE_MS * CLOCK_MARGIN) / 1000})
      where id = ${lease.id} and expires_at > clock_timestamp()`;
    if (count === 0) this.#end();
    else lease.renewedAt = now;
  }

  /** Reading ends before the row goes. */
  #end(): void {
    if (!this.#lease) return;
    void this.#lease.database.close(0);
    this.#ended.add(this.#lease.id);
    this.#lease = undefined;
  }

  async #deleteEnded(): Promise<void> {
    if (this.#ended.size === 0) return;
    await this.primary()`delete from standby_leases where id = any(${[...this.#ended]}::uuid[])`;
    this.#ended.clear();
  }
}
