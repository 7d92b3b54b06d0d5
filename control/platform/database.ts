import type { Sql } from 'postgres';
import { Histogram, Registry } from 'prom-client';
import { outcomeUnknown, SluiceError } from '../../shared/errors.js';
import { FairQueue } from '../../shared/node/fair-queue.js';
import type { Logger } from '../../shared/node/log.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import { SettingsError } from '../../shared/node/variables.js';
import { connect, type Host, type PoolListeners, WAIT_SECONDS } from './connect.js';
import { explain } from './errors.js';
import { databaseBehind, RollbackGuard } from './marks.js';
import { latestMigration, outdatedBy } from './migrate.js';
import { canCommit, type PrimaryStatus, PrimaryWatch } from './primary.js';
import type { Queries } from './queries.js';
import { Signals } from './signals.js';
import { StandbyReader, untilOnLeasedStandbys } from './standby.js';
import { type CommitHooks, Transaction } from './transaction.js';

/** Whose turn some work takes: a principal's id, or a name for work that no one principal asks for. */
export type TurnKey = number | string;

export interface ChangeOptions {
  /** By default, each operation takes turns as one. */
  turn?: TurnKey;
  /** Runs first under the lock, since a revocation may have been ahead of this change in the queue. */
  checkCaller?: (sql: Queries) => Promise<void>;
  evenIfBehind?: boolean;
}

const READ_WAIT_MS = 30_000;
const LOCK_BUCKETS_SECONDS = [0.005, 0.025, 0.1, 0.25, 1, 5];

function refuseHook(): never {
  throw new Error('Only a running control may make a change that concerns transfers or artifacts');
}

type Pools = Record<
  'reads' | 'requests' | 'lookups' | 'slowLookups' | 'leases' | 'searches' | 'scans' | 'writes' | 'jobs',
  Sql
>;

function openPools(address: DatabaseAddress, host: Host | undefined, listeners: PoolListeners): Pools {
  const pool = (purpose: keyof Pools, max: number, settings: Record<string, string | number> = {}): Sql =>
    connect(address, { purpose, max, host, settings, ...listeners });
  return {
    reads: pool('reads', 4),
    requests: pool('requests', 6),
    // Planning a lookup afresh for each call would cost more than running it.
    lookups: pool('lookups', 1, { plan_cache_mode: 'force_generic_plan' }),
    slowLookups: pool('slowLookups', 2),
    searches: pool('searches', 6, { statement_timeout: WAIT_SECONDS * 1000, plan_cache_mode: 'force_custom_plan' }),
    scans: pool('scans', 2),
    // Even reading can prune a logged page, and the commit would then wait for a standby.
    leases: pool('leases', 4, { synchronous_commit: 'off' }),
    writes: pool('writes', 2, { synchronous_commit: 'on' }),
    jobs: pool('jobs', 2, { synchronous_commit: 'on' }),
  };
}

async function end(pools: Pools, timeout: number): Promise<void> {
  await Promise.all(Object.values(pools).map((pool) => pool.end({ timeout })));
}

/**
 * Control's connections. Each kind of work has its own, so that none waits behind another's locks. They are replaced
 * when the primary changes, so ask for a pool each time.
 */
export class Database {
  readonly signals = new Signals();
  readonly guard = new RollbackGuard(() => this.leases);
  readonly metrics = new Registry();
  readonly #lockSeconds = new Histogram({
    name: 'sluice_write_lock_seconds',
    help: 'How long a transaction held the write lock.',
    labelNames: ['operation'],
    buckets: LOCK_BUCKETS_SECONDS,
    registers: [this.metrics],
  });
  // No principal fills a pool. Of two changes, one holds the lock, and the other is already waiting for it.
  readonly #readTurns = new FairQueue<TurnKey>({ concurrency: 4, perKey: 2, maxWaitMs: READ_WAIT_MS });
  readonly #searchTurns = new FairQueue<TurnKey>({ concurrency: 3, perKey: 1, maxWaitMs: READ_WAIT_MS });
  readonly #lookupTurns = new FairQueue<TurnKey>({ concurrency: 2, perKey: 1, maxWaitMs: WAIT_SECONDS * 1000 });
  readonly #changeTurns = new FairQueue<TurnKey>({ concurrency: 2, perKey: 1, maxWaitMs: WAIT_SECONDS * 1000 });
  readonly #outdating = new AbortController();
  /** Aborts, with the cause, when a later release has changed the schema so that this one must stop. */
  readonly outdated: AbortSignal = this.#outdating.signal;
  #pools: Pools;
  #watch: PrimaryWatch | undefined;
  #standby: StandbyReader<Database> | undefined;
  /** Tells each running write that its commit may never reach a standby. */
  readonly #writing = new Set<(error: SluiceError) => void>();
  readonly #listeners: PoolListeners = {
    onClose: () => this.guard.doubt(),
    onUnreplicatedCommit: () => this.#giveUpWrites(),
  };

  constructor(
    private readonly address: DatabaseAddress,
    private readonly hooks: CommitHooks = {
      revokeTransfers: refuseHook,
      indexArtifacts: refuseHook,
      touchPackages: refuseHook,
    },
    /** By default, whichever is the primary. */
    host?: Host,
  ) {
    this.#pools = openPools(address, host, this.#listeners);
  }

  /** For short queries whose cost no caller decides: authentication, the gateways' calls and background work. */
  get reads(): Sql {
    return this.#pools.reads;
  }

  /** One connection, so that a batch's queries travel together and wake one server process. */
  get lookups(): Sql {
    return this.#pools.lookups;
  }

  /** For rows whose last changes may be lost: these connections wait for neither the disk nor a standby. */
  get leases(): Sql {
    return this.#pools.leases;
  }

  /** For background work that reads whole tables. */
  get scans(): Sql {
    return this.#pools.scans;
  }

  /** Like `jobs`, it is refused while a commit could not end. */
  get writes(): Sql {
    this.#requireStandby();
    return this.#pools.writes;
  }

  /** For claims and heartbeats, which do not take the installation's lock. */
  get jobs(): Sql {
    this.#requireStandby();
    return this.#pools.jobs;
  }

  get primary(): PrimaryStatus | undefined {
    return this.#watch?.last;
  }

  get hasLeasedStandby(): boolean {
    return this.#standby?.hasLease ?? false;
  }

  /** For a process that stays: from now on it follows the primary, and hears signals. */
  async follow(log: Logger): Promise<void> {
    const known = await latestMigration();
    // A waiter that hears nothing still looks by itself.
    const listen = (): void =>
      void this.signals.listen(this.reads).catch((err: unknown) => log.warn({ err }, 'cannot listen'));
    await this.signals.listen(this.reads);
    this.#watch = new PrimaryWatch(
      this.address,
      {
        reconnect: (host) => {
          void end(this.#pools, 0);
          this.guard.doubt();
          this.#pools = openPools(this.address, host, this.#listeners);
          listen();
        },
        // A statement that was prepared before a table gained a column fails once.
        schemaChanged: () => Object.values(this.#pools).forEach((pool) => void pool.close()),
        looked: ({ breakingMigration }) => {
          if (breakingMigration > known) this.#outdating.abort(outdatedBy(breakingMigration));
        },
        standbyLost: () => this.#giveUpWrites(),
      },
      log,
    );
    await this.#watch.lookNow();
    const { primary } = this;
    if (primary && primary.standbysNeeded > 0 && primary.hidden > 0) {
      throw new SettingsError(
        "The database has synchronous standbys, and Sluice's role cannot see them. Grant it pg_read_all_stats.",
      );
    }
  }

  /** For a control that follows the primary: from now on a synchronous standby can answer lookups in its place. */
  leaseStandby(log: Logger): void {
    const open = (host: Host): Database => new Database(this.address, this.hooks, host);
    this.#standby = this.#watch && new StandbyReader(this.#watch, () => this.leases, open, log);
  }

  /** Reads for a principal, in its turn. */
  read<Result>(turn: TurnKey, work: (sql: Queries) => Promise<Result>): Promise<Result> {
    return this.#readTurns.run(turn, () => work(this.#pools.requests));
  }

  /** Like `read`, for queries that may scan much of the catalog. They are cut off in time, and hold up no other kind. */
  search<Result>(turn: TurnKey, work: (sql: Queries) => Promise<Result>): Promise<Result> {
    return this.#searchTurns.run(turn, () => work(this.#pools.searches));
  }

  /** Like `read`, for a download whose lookup would hold up a batch. */
  lookUpSlowly<Result>(turn: TurnKey, work: (sql: Queries) => Promise<Result>): Promise<Result> {
    return this.#lookupTurns.run(turn, () => work(this.#pools.slowLookups));
  }

  /**
   * For work that only reads, and may run twice. It sees every acknowledged write: in this database, under the guard,
   * or when the primary fails in that of the leased standby.
   */
  throughFailover<Result>(work: (database: Database) => Promise<Result>): Promise<Result> {
    const standby = this.#standby;
    const onPrimary = (): Promise<Result> => this.guard.around(() => work(this));
    if (!standby?.hasLease) return onPrimary();
    const onStandby = (): Promise<Result> => standby.read(this.guard.marks, work);
    const [first, second] = this.#watch?.current ? [onPrimary, onStandby] : [onStandby, onPrimary];
    return first().catch((error: unknown) => {
      if (explain(error).reason !== 'database_unavailable') throw error;
      return second();
    });
  }

  /**
   * The one way to change the catalog. It waits for its turn, takes the lock that orders the writers of all replicas,
   * checks the caller, runs `work`, and records what that has changed. Everyone waits meanwhile, so `work` must be
   * bounded: prepare before it, and split what is large into steps.
   *
   * Sluice never cancels it, since others would then see a commit that no standby has. When the standby goes, or an
   * admin cancels the wait for it, the caller hears that the outcome is unknown.
   */
  async change<Result>(
    operation: string,
    work: (tx: Transaction) => Promise<Result>,
    { turn = operation, checkCaller, evenIfBehind = false }: ChangeOptions = {},
  ): Promise<Result> {
    const { result, tx, reads } = await this.#changeTurns.run(turn, () => {
      let stopTimer: (() => void) | undefined;
      const { reads } = this;
      const committing = this.writes.begin(async (sql) => {
        const tx = await Transaction.open(sql, this.guard);
        stopTimer = this.#lockSeconds.startTimer({ operation });
        if (tx.isBehind && !evenIfBehind) {
          this.guard.doubt();
          throw databaseBehind();
        }
        await checkCaller?.(sql);
        const result = await work(tx);
        await tx.flush(this.hooks);
        return { result, tx, reads };
      });
      return this.#unlessStandbyLost(committing.finally(() => stopTimer?.()));
    });
    if (tx.hasLeasedStandby) await untilOnLeasedStandbys(reads);
    this.guard.acknowledge(tx.mark);
    for (const goOn of tx.afterCommit) await goOn((step) => this.change(operation, step, { turn, evenIfBehind }));
    return result;
  }

  async close(waitSeconds = WAIT_SECONDS): Promise<void> {
    await this.#standby?.stop();
    await this.#watch?.stop();
    await end(this.#pools, waitSeconds);
  }

  #unlessStandbyLost<Result>(committing: Promise<Result>): Promise<Result> {
    return new Promise((resolve, reject) => {
      this.#writing.add(reject);
      void committing.then(resolve, reject).finally(() => this.#writing.delete(reject));
    });
  }

  #giveUpWrites(): void {
    for (const giveUp of this.#writing) giveUp(outcomeUnknown());
  }

  #requireStandby(): void {
    if (!this.primary || canCommit(this.primary)) return;
    throw new SluiceError(
      'standby_missing',
      'The database has no synchronous standby, so nothing can be written. Downloads go on. Try again shortly.',
    );
  }
}
