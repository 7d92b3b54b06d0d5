import postgres, { type ISql, type Sql } from 'postgres';
import { Signals } from './signals.js';
import { Transaction } from './transaction.js';

/** Anything that runs queries: a pool or a transaction. */
export type Queries = ISql;

const INT8 = 20;
const WAIT_SECONDS = 10;

function connect(url: string, purpose: string, max: number, settings: Record<string, string | number> = {}): Sql {
  return postgres(url, {
    max,
    connect_timeout: 3,
    backoff: (attempt) => Math.min(0.05 * 2 ** attempt, 0.5),
    queue_timeout: WAIT_SECONDS,
    onnotice: () => undefined,
    transform: { column: { from: postgres.toCamel } },
    // Sizes are checked to be safe integers on their way in, and ids stay far below 2^53.
    types: { int8: { to: INT8, from: [INT8], serialize: String, parse: Number } },
    connection: {
      application_name: `sluice ${purpose}`,
      lock_timeout: WAIT_SECONDS * 1000,
      ...settings,
      jit: 'off',
      // A frozen control must not keep the other replicas from writing.
      idle_in_transaction_session_timeout: WAIT_SECONDS * 1000,
    },
  });
}

/** Control's connections. Each kind of work has its own, so that none waits behind another's locks. */
export class Database {
  readonly reads: Sql;
  /** One connection, so that a batch's queries travel together and wake one server process. */
  readonly lookups: Sql;
  /** For unlogged tables only: these connections must never wait for a standby. */
  readonly leases: Sql;
  /** The only queries whose cost a caller decides. They are cut off in time, and hold up no others. */
  readonly searches: Sql;
  /** For background work that reads whole tables. */
  readonly scans: Sql;
  readonly writes: Sql;
  /** For claims and heartbeats, which do not take the installation's lock. */
  readonly jobs: Sql;
  readonly signals = new Signals();

  constructor(url: string) {
    this.reads = connect(url, 'reads', 6);
    // Planning a lookup afresh for each call would cost more than running it.
    this.lookups = connect(url, 'lookups', 1, { plan_cache_mode: 'force_generic_plan' });
    this.searches = connect(url, 'searches', 4, {
      statement_timeout: WAIT_SECONDS * 1000,
      plan_cache_mode: 'force_custom_plan',
    });
    this.scans = connect(url, 'scans', 2);
    this.leases = connect(url, 'leases', 4);
    this.writes = connect(url, 'writes', 3);
    this.jobs = connect(url, 'jobs', 2);
  }

  /**
   * Changes the catalog, one writer at a time across all replicas. No timeout may cancel it: the driver would report
   * a commit that no standby has as a success.
   */
  async write<Result>(work: (tx: Transaction) => Promise<Result>): Promise<Result> {
    const { result } = await this.writes.begin(async (sql) => {
      const tx = await Transaction.open(sql);
      const result = await work(tx);
      await tx.flush();
      return { result };
    });
    return result;
  }

  async close(): Promise<void> {
    await Promise.all(
      [this.reads, this.scans, this.searches, this.lookups, this.leases, this.writes, this.jobs].map((pool) =>
        pool.end({ timeout: WAIT_SECONDS }),
      ),
    );
  }
}
