import { operations } from '../../../shared/api/operations.js';
import type { Retention } from '../../../shared/api/retention.js';
import {
  eventBytes,
  findArtifacts,
  leadingIds,
  openRepository,
  softDelete,
  STEP_ARTIFACTS,
  STEP_BYTES,
} from '../../catalog/index.js';
import { type Changer, downloadedArtifacts, type Handler, handler, requireRight } from '../../identity/index.js';
import { type Actor, type Database, type Queries, SYSTEM, type Transaction } from '../../platform/index.js';
import { CALL_MS } from '../collector/handlers.js';
import { changesSince, readFacts, withRevisionsLeft } from './queries.js';
import { outdates } from './rules.js';
import { type Candidate, RetentionScan } from './scan.js';

const SCHEDULED_MS = 30_000;

/** Who has retention run, and in whose turns. */
interface Applier {
  actor: Actor;
  change: Changer;
  turn: number | string;
}

async function retentionOf(sql: Queries, repositoryId: number): Promise<{ retention: Retention; version: number }> {
  const [row] = await sql<{ retention: Retention | null; version: number }[]>`
    select retention, version from repositories where id = ${repositoryId}`;
  return { retention: row?.retention ?? {}, version: row?.version ?? 0 };
}

/** Of the candidates, those that would be found again now. The scan ran without the lock. */
async function stillGoing(sql: Queries, retention: Retention, candidates: readonly Candidate[]): Promise<Candidate[]> {
  const now = await readFacts(
    sql,
    retention,
    candidates.map(({ facts }) => facts.id),
  );
  const going = candidates.flatMap((candidate) => {
    const facts = now.get(candidate.facts.id);
    const verdict = facts?.name === candidate.facts.name ? candidate.judgeAgain(facts) : undefined;
    return facts && verdict ? { ...candidate, ...verdict, facts } : [];
  });
  const idsOf = (some: readonly Candidate[]): string[] => some.map(({ facts }) => facts.id);
  const staying = await withRevisionsLeft(sql, idsOf(going.filter(({ facts }) => facts.isCurrent)), idsOf(going));
  return going.filter(({ facts }) => !staying.has(facts.id));
}

/** Deletes the leading candidates that fit a step. One that a change may have saved is left to the next scan, and all are if the rules have changed. */
async function deleteSome(
  tx: Transaction,
  actor: Actor,
  scanned: { repositoryId: number; version: number; lastEvent: number },
  candidates: readonly Candidate[],
): Promise<{ taken: number; deleted: number; hasLeftSome: boolean } | 'rules changed'> {
  const { sql } = tx;
  const { repositoryId, lastEvent } = scanned;
  const { retention, version } = await retentionOf(sql, repositoryId);
  if (version !== scanned.version) return 'rules changed';
  const ids = candidates.slice(0, STEP_ARTIFACTS).map(({ facts }) => facts.id);
  const taken = candidates.slice(0, (await leadingIds(sql, ids, STEP_BYTES, eventBytes(sql))).length);
  const changes = await changesSince(sql, repositoryId, lastEvent);
  const undisturbed = taken.filter((each) => changes?.every((change) => !outdates(change, each.facts.name, each)));
  const going = await stillGoing(sql, retention, undisturbed);
  for (const reason of new Set(going.map((each) => each.reason))) {
    const rows = await findArtifacts(
      sql,
      going.flatMap((each) => (each.reason === reason ? each.facts.id : [])),
    );
    await softDelete(tx, actor, rows, { retention: reason });
  }
  return { taken: taken.length, deleted: going.length, hasLeftSome: undisturbed.length < taken.length };
}

/** The deadline counts only after a deletion, so that every call gets further than the last. */
export async function applyRetention(
  database: Database,
  { actor, change, turn }: Applier,
  repositoryId: number,
  deadline: number,
): Promise<{ deleted: number; done: boolean }> {
  await downloadedArtifacts.flush(database);
  const { retention, version } = await retentionOf(database.reads, repositoryId);
  const scan = new RetentionScan(repositoryId, retention);
  let [deleted, done] = [0, true];
  while (!scan.isDone) {
    const candidates = await database.read(turn, (sql) => scan.step(sql));
    const scanned = { repositoryId, version, lastEvent: scan.lastEvent ?? 0 };
    while (candidates.length > 0) {
      if (deleted > 0 && performance.now() > deadline) return { deleted, done: false };
      const step = await change((tx) => deleteSome(tx, actor, scanned, candidates));
      if (step === 'rules changed') return { deleted, done: false };
      candidates.splice(0, step.taken);
      deleted += step.deleted;
      done &&= !step.hasLeftSome;
    }
  }
  return { deleted, done };
}

/** Each repository's retention runs once an hour, and first an hour after it was set, which leaves time for a preview. */
export async function applyDueRetention(database: Database): Promise<void> {
  const [due] = await database.reads<{ id: number }[]>`
    select id from repositories where retention is not null and not read_only and retention_ran_at < now() - interval '1 hour'
    order by retention_ran_at limit 1`;
  const change: Changer = (work) => database.change('applyRetention', work);
  if (
    !due ||
    !(
      await applyRetention(
        database,
        { actor: SYSTEM, change, turn: 'applyRetention' },
        due.id,
        performance.now() + SCHEDULED_MS,
      )
    ).done
  )
    return;
  await change(async ({ sql }) => {
    await sql`update repositories set retention_ran_at = now() where id = ${due.id}`;
  });
}

export const retentionRunHandler: Handler = handler(
  operations.applyRetention,
  async ({ caller, actor, params, change }, database) => {
    const repository = await openRepository(database.reads, caller, params.repository);
    requireRight(caller, repository, 'delete', 'everywhere');
    return applyRetention(database, { actor, change, turn: caller.id }, repository.id, performance.now() + CALL_MS);
  },
);
