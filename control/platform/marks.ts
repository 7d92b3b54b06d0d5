import { randomUUID } from 'node:crypto';
import type { PendingQuery, Row } from 'postgres';
import { codeOf, outcomeUnknown, SluiceError } from '../../shared/errors.js';
import { formatMark, isLater, type Mark, MarkSet, parseMark, type Position } from '../../shared/internal/marks.js';
import { only, type Queries } from './queries.js';

/** From a primary that has been demoted. */
const UNLOGGED_ON_STANDBY = '0A000';
/** From a copy that is older than the migration which brought the marks. */
const UNDEFINED_TABLE = '42P01';

export function databaseBehind(): SluiceError {
  return new SluiceError(
    'database_behind',
    'The database is behind the store: it lacks changes that Sluice has acknowledged, so nothing is served or removed. ' +
      'An admin must put the right database back, or run "sluice accept-rollback" to go on with this one.',
  );
}

/** Changes when the server is restarted or replaced, or a dump is loaded. Within one run the database cannot go back. */
export function databaseRun(sql: Queries): PendingQuery<Row[]> {
  return sql`extract(epoch from pg_postmaster_start_time()) || ' ' || pg_relation_filepath('segments')`;
}

export function lacks(sql: Queries, { rollbacks, commit, committer }: Omit<Mark, 'time'>): PendingQuery<Row[]> {
  return sql`(
    select rollbacks < ${rollbacks} or rollbacks = ${rollbacks}
      and not exists (select from committers where id = ${committer} and last_commit >= ${commit})
    from installation)`;
}

/** Those of the marks that the database lacks. */
export async function missingOf(sql: Queries, marks: readonly Mark[]): Promise<Mark[]> {
  const answers = await Promise.all(marks.map((mark) => sql`select where ${lacks(sql, mark)}`));
  return marks.filter((_, index) => answers[index]?.length);
}

/** The marks that some control has found the database to lack. */
export async function reportedMarks(sql: Queries): Promise<Mark[]> {
  return (await sql<{ mark: string }[]>`select mark from missing_marks`).flatMap(({ mark }) => parseMark(mark) ?? []);
}

export async function lastCommit(sql: Queries): Promise<Position> {
  return only(
    await sql<
      Position[]
    >`select rollbacks, (select coalesce(max(last_commit), 0) from committers) as commit from installation`,
  );
}

/**
 * Holds the database to the commits that are known to have been acknowledged: this process's own, and the store's
 * marks, which each call of a gateway brings along. It asks the database only after news or a lost connection.
 */
export class RollbackGuard {
  readonly committer = randomUUID();
  /** The last commit of this process that was acknowledged. */
  ownMark: Mark | undefined;
  /** Called while the database is behind, since it will give its ids and versions to other rows. */
  onBehind: () => void = () => undefined;
  readonly #known = new MarkSet();
  #lastHeader: string | undefined;
  #doubts = 1;
  #doubtsSettled = 0;
  #checking: Promise<void> | undefined;
  #run: { name: string; firstSeenAt: Date; hasGateway: boolean } | undefined;

  constructor(private readonly pool: () => Queries) {}

  get newest(): Mark | undefined {
    return this.#known.newest;
  }

  get marks(): Mark[] {
    return this.#known.all;
  }

  /** Whether nothing is in doubt, and a gateway, which alone sees the store's marks, has got through to this database. */
  get isConfirmed(): boolean {
    return this.#doubtsSettled === this.#doubts && this.#run?.hasGateway === true;
  }

  /** Takes note of a gateway's marks. */
  hear(header: string | undefined): void {
    if (header === undefined || header === this.#lastHeader) return;
    this.#lastHeader = header;
    for (const mark of header.split(',').map(parseMark)) if (mark && this.#known.add(mark)) this.doubt();
  }

  /** What a process commits with no gateway's word that this is the right database must not condemn the right one. */
  acknowledge(mark: Mark): void {
    if (this.#lastHeader === undefined) return;
    if (isLater(mark, this.ownMark)) this.ownMark = mark;
    this.#known.add(mark);
  }

  /** The next connection may lead to another database. */
  doubt(): void {
    this.#doubts++;
  }

  /** Throws if the database is behind. */
  async require(): Promise<void> {
    for (const doubts = this.#doubts; this.#doubtsSettled < doubts;) await this.#checkOnce();
  }

  /** Asks again afterwards, also after a failure: the work may have waited for a database that came back older. */
  async around<Result>(work: () => Promise<Result>): Promise<Result> {
    await this.require();
    return work().finally(() => this.require());
  }

  /** Also learns what other replicas have found, and sees a database that was replaced under open connections. */
  async checkNow(): Promise<void> {
    await this.#checking?.catch(() => undefined);
    await this.#checkOnce();
  }

  /** Joins the check that is under way, if there is one. */
  #checkOnce(): Promise<void> {
    return (this.#checking ??= this.#check()
      .catch((error: unknown) => {
        if (codeOf(error) === UNLOGGED_ON_STANDBY) throw outcomeUnknown(error);
        throw codeOf(error) === UNDEFINED_TABLE ? databaseBehind() : error;
      })
      .finally(() => (this.#checking = undefined)));
  }

  async #check(): Promise<void> {
    const [sql, doubts] = [this.pool(), this.#doubts];
    const [reported, facts] = await Promise.all([
      reportedMarks(sql),
      sql<{ run: string; now: Date; gatewaySeenAt: Date | null }[]>`
        select ${databaseRun(sql)} as run, clock_timestamp() as now, (select max(seen_at) from gateways) as gateway_seen_at`,
    ]);
    const { run, now, gatewaySeenAt } = only(facts);
    if (this.#run?.name !== run) this.#run = { name: run, firstSeenAt: now, hasGateway: false };
    this.#run.hasGateway ||= gatewaySeenAt !== null && gatewaySeenAt > this.#run.firstSeenAt;

    for (const mark of reported) this.#known.add(mark);
    const missing = await missingOf(sql, this.#known.all);
    if (missing.length > 0) {
      this.doubt();
      this.onBehind();
      await sql`insert into missing_marks select unnest(${missing.map(formatMark)}::text[]) on conflict do nothing`;
      throw databaseBehind();
    }
    if (reported.length > 0) await sql`delete from missing_marks where mark = any(${reported.map(formatMark)}::text[])`;
    this.#doubtsSettled = doubts;
  }
}
