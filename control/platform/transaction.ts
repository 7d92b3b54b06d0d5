import type { LiveLimits } from '../../shared/api/admin.js';
import type { Mark } from '../../shared/internal/marks.js';
import { appendChanges, type Change, checkChange, recordAccessChanges } from './changes.js';
import { withDefaults } from './limits.js';
import { lacks, type RollbackGuard } from './marks.js';
import { only, type Queries } from './queries.js';
import { Space } from './space.js';

/** What higher modules must do in every transaction that concerns them. They are handed to the database at start-up. */
export interface CommitHooks {
  /** Cancels the transfers of these principals and artifacts that could no longer be created. */
  revokeTransfers: (tx: Transaction, of: { principalIds: number[]; artifactIds: string[] }) => Promise<void>;
  indexArtifacts: (sql: Queries, ids: readonly string[]) => Promise<void>;
  touchPackages: (sql: Queries, artifactIds: readonly string[]) => Promise<void>;
}

/** Work that goes on after a commit. `change` runs a further transaction in the same turn, whoever the caller is by then. */
export type AfterCommit = (
  change: <Result>(work: (tx: Transaction) => Promise<Result>) => Promise<Result>,
) => Promise<void>;

const BARRING: readonly Change['type'][] = ['artifact.deleted', 'artifact.moved', 'artifact.status-changed'];
const INDEXED: readonly Change['type'][] = [
  'artifact.published',
  'artifact.deleted',
  'artifact.undeleted',
  'artifact.moved',
  'artifact.annotated',
];

const CHOOSING: readonly Change['type'][] = [
  'artifact.published',
  'artifact.deleted',
  'artifact.undeleted',
  'artifact.status-changed',
  'artifact.corrupt',
  'artifact.staged',
  'artifact.unstaged',
];

/**
 * A change to the catalog, holding the installation's lock. Counters, search entries, events and audit records gather here and are
 * written once, just before the commit.
 */
export class Transaction {
  /** `Database.change` runs these in order once it has let go of the lock, and before it returns. */
  readonly afterCommit: AfterCommit[] = [];
  readonly #changes: Change[] = [];
  readonly #restricted = new Set<number>();
  #defersIndexing = false;

  private constructor(
    readonly sql: Queries,
    readonly limits: LiveLimits,
    readonly space: Space,
    readonly hasDamage: boolean,
    private readonly readOnlyIds: readonly number[],
    /** Names this transaction, once its commit has been acknowledged. */
    readonly mark: Mark,
    readonly isBehind: boolean,
    readonly hasLeasedStandby: boolean,
  ) {}

  /** Its number is a write, so even a repeat that changes nothing waits for the synchronous standby. */
  static async open(sql: Queries, { committer, newest }: RollbackGuard): Promise<Transaction> {
    // A statement that has waited for a lock still reads other tables as they were before its wait. So these are two.
    const [locked, facts] = await Promise.all([
      sql<
        { reservedBytes: number; limits: Partial<LiveLimits>; rollbacks: number }[]
      >`select reserved_bytes, limits, rollbacks from installation for no key update`,
      sql<
        { hasDamage: boolean; readOnlyIds: number[]; commit: number; isBehind: boolean; hasLeasedStandby: boolean }[]
      >`
        with numbered as (
          insert into committers (id) values (${committer})
          on conflict (id) do update set last_commit = excluded.last_commit returning last_commit
        )
        select (select last_commit from numbered) as commit,
          exists (select from missing_marks) or ${newest ? lacks(sql, newest) : sql`false`} as is_behind,
          exists (select from blobs where damaged_at is not null) as has_damage,
          exists (select from standby_leases) as has_leased_standby,
          array(select id from repositories where read_only) as read_only_ids`,
    ]);
    const row = { ...only(locked), ...only(facts) };
    const limits = withDefaults(row.limits);
    const space = new Space(sql, limits, row.reservedBytes);
    const mark = { rollbacks: row.rollbacks, commit: row.commit, time: Date.now(), committer };
    return new Transaction(
      sql,
      limits,
      space,
      row.hasDamage,
      row.readOnlyIds,
      mark,
      row.isBehind,
      row.hasLeasedStandby,
    );
  }

  record(change: Change): void {
    checkChange(change, this.readOnlyIds);
    this.#changes.push(change);
  }

  /** Says that a principal may have lost a right or a key. Its transfers and its waiting polls are judged again. */
  restrict(principalId: number): void {
    this.#restricted.add(principalId);
  }

  /** For a change of many artifacts, which sees to their search entries itself. */
  deferIndexing(): void {
    this.#defersIndexing = true;
  }

  async flush(hooks: CommitHooks): Promise<void> {
    const [principalIds, artifactIds] = [[...this.#restricted], this.#artifactsOf(BARRING)];
    if (principalIds.length + artifactIds.length > 0) await hooks.revokeTransfers(this, { principalIds, artifactIds });
    const indexed = this.#defersIndexing ? [] : this.#artifactsOf(INDEXED);
    const versions = this.#artifactsOf(CHOOSING, 'package');
    await Promise.all([
      this.space.flush(),
      versions.length > 0 && hooks.touchPackages(this.sql, versions),
      indexed.length > 0 && hooks.indexArtifacts(this.sql, indexed),
      appendChanges(this.sql, this.#changes),
      recordAccessChanges(this.sql, principalIds),
    ]);
  }

  #artifactsOf(types: readonly Change['type'][], kind?: 'package'): string[] {
    const changes = this.#changes.filter(({ type, guard }) => types.includes(type) && (!kind || guard?.kind === kind));
    return changes.flatMap(({ artifactId }) => artifactId ?? []);
  }
}
