import type { ImportOutcome } from '../../shared/api/imports.js';
import { SluiceError } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import { beginImportItem, finishImportItem, finishImportShare } from '../../shared/internal/imports.js';
import type { Hold, ImportShare } from '../../shared/internal/jobs.js';
import type { Content } from '../../shared/internal/writes.js';
import { MiB } from '../../shared/limits.js';
import { callerOfActor } from '../access/callers.js';
import type { Queries } from '../database/database.js';
import { only } from '../database/rows.js';
import type { Transaction } from '../database/transaction.js';
import { internal, type InternalRoute } from '../http/internal.js';
import { type JobRow, requireHold } from '../jobs/queue.js';
import { openRepository } from '../repositories/repositories.js';
import { findCurrent, type Publisher } from '../writes/checks.js';
import { nameOf, publish } from '../writes/publish.js';
import { findSegments, registerSegments, requireWriting, storeSegment, sweepAgain } from '../writes/segments.js';
import { endImport, getImport, type ItemRow, keepImporting } from './imports.js';

const ITEMS_PER_JOB = 100;

/** What an item's hash shows to be in place already is not fetched. */
export async function describeImport(sql: Queries, { subject }: JobRow): Promise<ImportShare> {
  await sql`
    update import_items t set outcome = 'unchanged', artifact_id = a.id
    from imports i, blobs b join artifacts a on a.blob_id = b.id
    where t.import_id = ${subject} and t.outcome = 'waiting' and i.id = t.import_id
      and b.sha256 = t.item ->> 'sha256' and b.damaged_at is null and a.repository_id = i.repository_id and a.deleted_at is null
      and a.path is not distinct from t.item ->> 'path' and (a.path is null or exists (select from assets where artifact_id = a.id))`;
  const rows = await sql<ItemRow[]>`
    select index, item from import_items where import_id = ${subject} and outcome = 'waiting' order by index limit ${ITEMS_PER_JOB}`;
  return {
    kind: 'import',
    items: rows.map(({ index, item: { url, path, sha256 } }) => ({ index, url, path, sha256 })),
  };
}

async function openItem(sql: Queries, hold: Hold, index: number): Promise<ItemRow & { importId: string }> {
  const { subject } = await requireHold(sql, hold);
  const [row] = await sql<
    (ItemRow & { importId: string })[]
  >`select * from import_items where import_id = ${subject} and index = ${index}`;
  if (!row) throw new SluiceError('job_lost', 'This import has gone with its repository.');
  return row;
}

async function publisherOf(sql: Queries, { importId, item }: ItemRow & { importId: string }): Promise<Publisher> {
  const { actor, repository: name } = await getImport(sql, importId);
  const caller = await callerOfActor(sql, actor);
  const { labels, metadata } = item;
  return {
    caller,
    actor,
    repository: await openRepository(sql, caller, name),
    conditions: {},
    properties: { labels, metadata },
  };
}

type Ending = Pick<ItemRow, 'outcome'> & Partial<Pick<ItemRow, 'artifactId' | 'message'>>;

async function publishItem(
  tx: Transaction,
  item: ItemRow & { importId: string },
  content: Content,
): Promise<Ending | { blob: StoredBlob }> {
  const { sql } = tx;
  const { blob } = content;
  try {
    const publisher = await publisherOf(sql, item);
    const current = await findCurrent(sql, publisher.repository.id, nameOf(content));
    if (current && current.sha256 !== blob.sha256 && content.name.kind === 'asset' && !item.item.overwrite) {
      const brought =
        await sql`select from import_items where artifact_id = ${current.id} and outcome in ('added', 'replaced')`;
      if (brought.length === 0)
        return {
          outcome: 'heldBack',
          message: 'The repository has other bytes, which may be newer. "overwrite" replaces them.',
        };
    }
    const publication = await publish(tx, publisher, content, async () =>
      storeSegment(tx, requireWriting((await findSegments(sql, [blob.id])).get(blob.id)), blob),
    );
    if (publication.outcome === 'duplicate') return publication;
    const change: ImportOutcome = current ? 'replaced' : 'added';
    return { outcome: publication.outcome === 'created' ? change : 'unchanged', artifactId: publication.artifact.id };
  } catch (error) {
    if (!(error instanceof SluiceError) || error.code === 'unavailable') throw error;
    return { outcome: error.reason === 'version_exists' ? 'heldBack' : 'failed', message: error.message };
  }
}

export const importWorkRoutes: InternalRoute[] = [
  internal(beginImportItem, ({ hold, index, claim, size }, database) =>
    database.write(async (tx) => {
      const { caller, repository } = await publisherOf(tx.sql, await openItem(tx.sql, hold, index));
      const begun = (await findSegments(tx.sql, [claim.key])).get(claim.key);
      if (begun) return { reserved: begun.reservedBytes };
      const payer = { repositoryId: repository.id, principalId: caller.id };
      const reserved = await tx.space.reserve(payer, {
        needed: size ?? 0,
        wanted: size ?? MiB,
        freeBytes: claim.freeBytes,
      });
      await registerSegments(tx.sql, [{ ...claim, ...payer, reserved }]);
      return { reserved };
    }),
  ),

  internal(finishImportItem, async ({ hold, index, result }, database) => {
    if ('content' in result) await sweepAgain(database.jobs, result.content.blob.id);
    return database.write(async (tx) => {
      const item = await openItem(tx.sql, hold, index);
      if (item.outcome !== 'waiting') return { outcome: 'recorded' };
      const ending =
        'content' in result
          ? await publishItem(tx, item, result.content)
          : ({ outcome: 'failed', message: result.problem } as const);
      if ('blob' in ending) return { outcome: 'duplicate', blob: ending.blob };
      const { outcome, artifactId = null, message = null }: Ending = ending;
      await tx.sql`
        update import_items set outcome = ${outcome}, artifact_id = ${artifactId}, message = ${message}
        where import_id = ${item.importId} and index = ${index}`;
      return { outcome: 'recorded' };
    });
  }),

  internal(finishImportShare, (hold, database) =>
    database.write(async ({ sql }) => {
      const { id, subject } = await requireHold(sql, hold);
      await sql`delete from jobs where id = ${id}`;
      const { left } = only(
        await sql<
          { left: number }[]
        >`select count(*) as left from import_items where import_id = ${subject} and outcome = 'waiting'`,
      );
      if (left === 0 && subject !== null) await endImport(sql, subject, 'finished');
      await keepImporting(sql);
      return {};
    }),
  ),
];
