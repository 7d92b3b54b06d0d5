import type { LiveLimits } from '../../shared/api/admin.js';
import { withDefaults } from '../admin/limits.js';
import { appendChanges, type Change } from '../history/changes.js';
import { checkChange } from '../repositories/read-only.js';
import { refreshEntries } from '../search/entries.js';
import { Space } from '../writes/space.js';
import type { Queries } from './database.js';
import { only } from './rows.js';

/**
 * A change to the catalog, holding the installation's lock. Counters, search entries, events and audit records gather here and are
 * written once, just before the commit.
 */
export class Transaction {
  readonly #changes: Change[] = [];

  private constructor(
    readonly sql: Queries,
    readonly limits: LiveLimits,
    readonly space: Space,
    readonly hasDamage: boolean,
    private readonly readOnlyIds: readonly number[],
  ) {}

  /** Taking the lock is itself a write, so even a repeat that changes nothing waits for the synchronous standby. */
  static async open(sql: Queries): Promise<Transaction> {
    // A statement that has waited for a lock still reads other tables as they were before its wait. So these are two.
    const [locked, facts] = await Promise.all([
      sql<
        { reservedBytes: number; limits: Partial<LiveLimits> }[]
      >`select reserved_bytes, limits from installation for no key update`,
      sql<{ hasDamage: boolean; readOnlyIds: number[] }[]>`
        select exists (select from blobs where damaged_at is not null) as has_damage,
          array(select id from repositories where read_only) as read_only_ids`,
    ]);
    const row = { ...only(locked), ...only(facts) };
    const limits = withDefaults(row.limits);
    return new Transaction(sql, limits, new Space(sql, limits, row.reservedBytes), row.hasDamage, row.readOnlyIds);
  }

  /** Every publication asks, so a store without damage answers with no query. */
  async damagedBlobsWith(sha256: string): Promise<string[]> {
    if (!this.hasDamage) return [];
    const rows = await this.sql<
      { id: string }[]
    >`select id from blobs where sha256 = ${sha256} and damaged_at is not null`;
    return rows.map((row) => row.id);
  }

  record(change: Change): void {
    checkChange(change, this.readOnlyIds);
    this.#changes.push(change);
  }

  async flush(): Promise<void> {
    const changed = this.#changes.flatMap((change) => change.artifact?.id ?? []);
    await Promise.all([this.space.flush(), refreshEntries(this.sql, changed), appendChanges(this.sql, this.#changes)]);
  }
}
