import type { Artifact } from '../../../shared/api/catalog.js';
import type { Page } from '../../../shared/api/fields.js';
import { operations } from '../../../shared/api/operations.js';
import { MiB } from '../../../shared/limits.js';
import { eventBytes, findArtifacts, leadingIds, openRepository, showArtifact, withRules } from '../../catalog/index.js';
import { downloadedArtifacts, type Handler, handler, requireRight } from '../../identity/index.js';
import { decodeCursor, pageFrom, type Queries } from '../../platform/index.js';
import { readOwnBlobs, ScanPosition } from './queries.js';
import { type Candidate, RetentionScan } from './scan.js';

/** Adds up what a scan finds. A blob's bytes count as freed only if all its artifacts go. */
class Totals {
  count = 0;
  freedBytes = 0;
  /** For the blobs of which only some artifacts have been found so far: how many. */
  readonly #partlyFound = new Map<string, number>();

  async add(sql: Queries, repositoryId: number, candidates: readonly Candidate[]): Promise<void> {
    if (candidates.length === 0) return;
    this.count += candidates.length;
    const ids = candidates.map(({ facts }) => facts.id);
    for (const { blobId, size, given, users } of await readOwnBlobs(sql, repositoryId, ids)) {
      const found = given + (this.#partlyFound.get(blobId) ?? 0);
      this.#partlyFound.delete(blobId);
      if (found < users) this.#partlyFound.set(blobId, found);
      else this.freedBytes += size;
    }
  }
}

async function pageOfCandidates(
  sql: Queries,
  found: readonly Candidate[],
  limit: number,
): Promise<Page<{ artifact: Artifact; reason: string }>> {
  const ids = await leadingIds(
    sql,
    found.slice(0, limit).map(({ facts }) => facts.id),
    MiB,
    eventBytes(sql),
  );
  const rows = new Map((await findArtifacts(sql, ids)).map((row) => [row.id, row]));
  const { items, next } = pageFrom(
    found,
    ids.length,
    (each) => each.position,
    (each) => each,
  );
  return {
    items: items.flatMap(({ facts, reason }) => {
      const row = rows.get(facts.id);
      return row ? { artifact: showArtifact(row), reason } : [];
    }),
    next,
  };
}

export const retentionPreviewHandler: Handler = handler(
  operations.previewRetention,
  async ({ caller, params, query: { after, limit }, body, signal }, database) => {
    const repository = await database.read(caller.id, async (sql) =>
      withRules(sql, await openRepository(sql, caller, params.repository)),
    );
    requireRight(caller, repository, 'list', 'everywhere');
    await downloadedArtifacts.flush(database);
    const from = decodeCursor(ScanPosition, after);
    const scan = new RetentionScan(repository.id, body.retention ?? repository.retention ?? {}, from);
    const totals = from ? undefined : new Totals();
    const found: Candidate[] = [];
    while (!scan.isDone && !signal.aborted && (totals !== undefined || found.length <= limit)) {
      await database.read(caller.id, async (sql) => {
        const candidates = await scan.step(sql);
        found.push(...candidates.slice(0, limit + 1 - found.length));
        await totals?.add(sql, repository.id, candidates);
      });
    }
    const page = await database.read(caller.id, (sql) => pageOfCandidates(sql, found, limit));
    return { ...page, ...(totals && { count: totals.count, freedBytes: String(totals.freedBytes) }) };
  },
);
