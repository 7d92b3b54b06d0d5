import type { Retention } from '../../shared/api/retention.js';
import { downloadedArtifacts } from '../access/last-use.js';
import { type ArtifactRow, selectArtifacts } from '../catalog/artifacts.js';
import type { Database } from '../database/database.js';
import type { Transaction } from '../database/transaction.js';
import { softDelete } from '../deletion/deletion.js';
import { type Actor, SYSTEM } from '../history/changes.js';
import { type Candidate, reasonFor, selectCandidates } from './candidates.js';

const PER_TRANSACTION = 500;
const PER_SCAN = 20_000;
const SCHEDULED_MS = 30_000;

async function retentionOf(sql: Transaction['sql'], repositoryId: number): Promise<Retention> {
  const [row] = await sql<
    { retention: Retention | null }[]
  >`select retention from repositories where id = ${repositoryId}`;
  return row?.retention ?? {};
}

/** The scan ran without the lock, so each artifact is judged again here, under the rules as they are now. */
async function deleteSome(
  tx: Transaction,
  actor: Actor,
  repositoryId: number,
  found: readonly Candidate[],
): Promise<number> {
  const { sql } = tx;
  const retention = await retentionOf(sql, repositoryId);
  const rows = await sql<(ArtifactRow & { rule: Candidate['kind'] })[]>`
    select still.kind as rule, artifact.*
    from (${selectCandidates(
      sql,
      repositoryId,
      retention,
      found.map((each) => each.guardKey),
    )}) still,
      lateral (${selectArtifacts(sql)} where a.id = still.id limit 1) artifact
    where still.id = any(${found.map((each) => each.id)}::uuid[])`;
  for (const rule of new Set(rows.map((row) => row.rule))) {
    await softDelete(
      tx,
      actor,
      rows.filter((row) => row.rule === rule),
      { retention: reasonFor(retention, rule) },
    );
  }
  return rows.length;
}

export async function applyRetention(
  database: Database,
  actor: Actor,
  repositoryId: number,
  deadline: number,
): Promise<{ deleted: number; done: boolean }> {
  const { scans } = database;
  await downloadedArtifacts.flush(database);
  const found = await scans<Candidate[]>`
    select * from (${selectCandidates(scans, repositoryId, await retentionOf(scans, repositoryId))}) found order by guard_key limit ${PER_SCAN}`;
  const isAll = found.length < PER_SCAN;
  let deleted = 0;
  while (found.length > 0) {
    const batch = found.splice(0, PER_TRANSACTION);
    deleted += await database.write((tx) => deleteSome(tx, actor, repositoryId, batch));
    if (performance.now() > deadline) break;
  }
  return { deleted, done: isAll && found.length === 0 };
}

/** Each repository's retention runs once an hour, and first an hour after it was set, which leaves time for a preview. */
export async function applyDueRetention(database: Database): Promise<void> {
  const [due] = await database.reads<{ id: number }[]>`
    select id from repositories where retention is not null and not read_only and retention_ran_at < now() - interval '1 hour'
    order by retention_ran_at limit 1`;
  if (!due || !(await applyRetention(database, SYSTEM, due.id, performance.now() + SCHEDULED_MS)).done) return;
  await database.write(async ({ sql }) => {
    await sql`update repositories set retention_ran_at = now() where id = ${due.id}`;
  });
}
