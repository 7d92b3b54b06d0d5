import { setTimeout as sleep } from 'node:timers/promises';
import type { Sql } from 'postgres';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import type { DatabaseAddress } from '../../shared/node/settings.js';
import { connect, type Host, hostsOf } from './connect.js';
import { only } from './queries.js';

const LOOK_EVERY_MS = 500;
/** Shorter than any failover, and longer than a busy machine's worst pause. */
const SILENCE_MS = 10_000;

/** A host that takes longer to answer is not the first to be asked for a download. */
const OVERDUE_MS = 1000;

/** What a primary says of itself. */
export interface PrimaryStatus {
  /** Synchronous standbys that it has, and that each commit waits for. */
  standbys: number;
  standbysNeeded: number;
  /** The names of the synchronous ones, but for a name that another standby has too. */
  synchronousNames: string[];
  /** All its standbys, synchronous or not. */
  streaming: number;
  /** Standbys whose state our role may not see. */
  hidden: number;
  /** How far the slowest standby is behind. */
  lagBytes: number;
  migration: number;
  /** The last one that earlier releases cannot work with. */
  breakingMigration: number;
}

/** What a standby that is streaming says of itself. */
export interface Standby {
  host: Host;
  /** By which its primary knows it. */
  name: string;
  /** When its server started. */
  run: string;
}

/** Reads `synchronous_standby_names`: a bare list waits for one standby. */
export function standbysNeeded(names: string): number {
  return names.trim() === '' ? 0 : Number(/^\s*(?:any\s+|first\s+)?(\d+)\s*\(/i.exec(names)?.[1] ?? 1);
}

export function canCommit({ standbys, standbysNeeded }: PrimaryStatus): boolean {
  return standbys >= standbysNeeded;
}

interface HostStatus {
  primary?: PrimaryStatus;
  standby?: Standby;
}

async function readStatus(sql: Sql, host: Host): Promise<HostStatus> {
  const { isReadOnly, names, name, run, ...counts } = only(
    await sql<
      (Omit<PrimaryStatus, 'standbysNeeded'> & {
        isReadOnly: boolean;
        names: string;
        name: string | null;
        run: string;
      })[]
    >`
      select pg_is_in_recovery() as is_read_only, current_setting('synchronous_standby_names') as names,
        extract(epoch from pg_postmaster_start_time())::text as run,
        (select coalesce(substring(conninfo from ' application_name=([^ ]+)'), substring(conninfo from 'fallback_application_name=([^ ]+)'))
          from pg_stat_wal_receiver where status = 'streaming') as name,
        array(select application_name from pg_stat_replication group by 1
          having count(*) = 1 and min(sync_state) in ('sync', 'quorum')) as synchronous_names,
        (select max(number) from migrations) as migration,
        (select coalesce(max(number), 0) from migrations where breaking) as breaking_migration,
        count(*) filter (where sync_state in ('sync', 'quorum')) as standbys,
        count(*) filter (where state = 'streaming') as streaming,
        count(*) filter (where state is null) as hidden,
        coalesce(max(case when not pg_is_in_recovery() then pg_current_wal_lsn() - replay_lsn end), 0)::bigint as lag_bytes
      from pg_stat_replication`,
  );
  if (!isReadOnly) return { primary: { ...counts, standbysNeeded: standbysNeeded(names) } };
  return name === null ? {} : { standby: { host, name, run } };
}

/** Keeps asking one host whether it is a primary. */
class HostProbe {
  status: PrimaryStatus | undefined;
  standby: Standby | undefined;
  readonly loop: Loop;
  #sql: Sql;
  #askedAt = Infinity;

  constructor(
    readonly host: Host,
    private readonly open: () => Sql,
    private readonly onLook: (wasSilent: boolean) => void,
    log: Logger,
  ) {
    this.#sql = open();
    this.loop = new Loop(
      `asking the database at ${host.host}`,
      () => LOOK_EVERY_MS,
      () => this.#look(),
      log,
    );
  }

  get isOverdue(): boolean {
    return performance.now() - this.#askedAt > OVERDUE_MS;
  }

  async stop(): Promise<void> {
    await Promise.all([this.loop.stop(), this.#sql.end({ timeout: 0 })]);
  }

  async #look(): Promise<void> {
    const answered = new AbortController();
    const silence = sleep(SILENCE_MS, 'silent' as const, { signal: answered.signal });
    let seen: HostStatus | 'silent' = {};
    this.#askedAt = performance.now();
    try {
      seen = await Promise.race([readStatus(this.#sql, this.host), silence]);
      if (seen !== 'silent') return;
      void this.#sql.end({ timeout: 0 });
      this.#sql = this.open();
      throw new Error(`No answer in ${SILENCE_MS} ms`);
    } finally {
      answered.abort();
      this.#askedAt = Infinity;
      [this.status, this.standby] = seen === 'silent' ? [] : [seen.primary, seen.standby];
      this.onLook(seen === 'silent');
    }
  }
}

export interface Follower {
  /** The connections lead to the wrong host, or may hang. */
  reconnect(host: Host | undefined): void;
  schemaChanged(): void;
  looked(status: PrimaryStatus): void;
  standbyLost(): void;
}

/**
 * Finds the primary among the URL's hosts, and notices when it changes. The driver checks that only as it connects, and
 * waits for ever on a host that has been cut off.
 */
export class PrimaryWatch {
  readonly #probes: HostProbe[];
  #current: HostProbe | undefined;
  /** Of the last primary, also while there is none. */
  last: PrimaryStatus | undefined;

  constructor(
    address: DatabaseAddress,
    private readonly follower: Follower,
    private readonly log: Logger,
  ) {
    const hosts = hostsOf(address);
    this.#probes = hosts.map((host) => {
      const open = (): Sql => connect(address, { purpose: 'watch', max: 1, host: hosts.length > 1 ? host : undefined });
      const probe: HostProbe = new HostProbe(host, open, (wasSilent) => this.#decide(probe, wasSilent), log);
      return probe;
    });
    if (hosts.length === 1) [this.#current] = this.#probes;
  }

  /** Of the primary, unless that has failed to answer, or is late with it. */
  get current(): PrimaryStatus | undefined {
    return this.#current?.isOverdue ? undefined : this.#current?.status;
  }

  /** Those that are streaming, and answer in time. */
  get standbys(): Standby[] {
    return this.#probes.flatMap(({ standby, isOverdue }) => (standby && !isOverdue ? standby : []));
  }

  /** Resolves once every host has been asked. */
  async lookNow(): Promise<void> {
    await Promise.all(this.#probes.map(({ loop }) => loop.runSoon()));
  }

  async stop(): Promise<void> {
    await Promise.all(this.#probes.map((probe) => probe.stop()));
  }

  /** A deposed primary may not know it yet. Only the real one has its standbys. */
  #decide(reporter: HostProbe, wasSilent: boolean): void {
    const candidates = [this.#current, ...this.#probes];
    const best =
      candidates.find((each) => each?.status && canCommit(each.status)) ??
      candidates.find((each) => each?.status) ??
      this.#current;
    if (!best) return;
    if (best !== this.#current || (wasSilent && reporter === best)) {
      if (best !== this.#current) this.log.info(best.host, 'following the primary');
      this.#current = best;
      this.follower.reconnect(this.#probes.length > 1 ? best.host : undefined);
    }

    const [before, now] = [this.last, best.status];
    if (!now) return;
    this.last = now;
    this.follower.looked(now);
    if (before && before.migration !== now.migration) this.follower.schemaChanged();
    if (canCommit(now) === (!before || canCommit(before))) return;
    if (canCommit(now)) this.log.info('the database has its synchronous standby again');
    else this.log.warn('the database has no synchronous standby; writes are refused');
    this.follower.standbyLost();
  }
}
