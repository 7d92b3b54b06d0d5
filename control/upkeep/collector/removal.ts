import { z } from 'zod';
import { operations } from '../../../shared/api/operations.js';
import { SluiceError } from '../../../shared/errors.js';
import {
  deleteRepository,
  openRepository,
  type RepositoryRow,
  settleStages,
  stagesHolding,
} from '../../catalog/index.js';
import {
  deletePrincipal,
  deleteSomeKeys,
  getPrincipal,
  type Handler,
  handler,
  keepAnAdmin,
  requireAdmin,
  requireRight,
  writeHandler,
} from '../../identity/index.js';
import {
  type Actor,
  FollowUp,
  type Owner,
  type Queries,
  requireWritable,
  type Transaction,
} from '../../platform/index.js';
import { cancelSomeUploads, deleteSomeImports, deleteSomeUploads } from '../../publishing/index.js';
import { cancelSomeTransfersIn } from '../../transfers/index.js';
import { runningBackups } from '../backups/runs.js';
import {
  deletableAtOnce,
  deleteEmptyPackages,
  discardUnusedBlobs,
  ROWS_PER_TRANSACTION,
  shortenHistory,
} from './collector.js';

const NAMES_PER_STEP = 5000;

interface Removed extends Owner {
  id: string;
  blobId: string;
  packageId: number | null;
  /** Zero for one that was deleted or replaced, which gave its space back then. */
  usedBytes: number;
}

async function requireNoReferences({ sql }: Transaction, { id, name }: RepositoryRow): Promise<void> {
  const [reference] = await sql<{ artifactId: string; key: string }[]>`
    select artifact_id, key from artifact_references where repository_id = ${id} limit 1`;
  if (!reference) return;
  const message = `The artifact ${reference.artifactId} in ${name} is referenced by ${JSON.stringify(reference.key)}. Remove the reference first.`;
  throw new SluiceError('referenced', message, { details: { ...reference } });
}

/** A path's current revision goes last, so that a purge that is cut leaves no history without its path. */
async function nextArtifacts(sql: Queries, repositoryId: number): Promise<string[]> {
  const rows = await sql<{ id: string }[]>`
    (select id from artifacts where repository_id = ${repositoryId} and path is not null
      order by path, revision limit ${ROWS_PER_TRANSACTION})
    union all
    select a.id from (select id from packages where repository_id = ${repositoryId} order by key limit ${ROWS_PER_TRANSACTION}) p,
      lateral (select id from artifacts where package_id = p.id limit ${ROWS_PER_TRANSACTION}) a
    limit ${ROWS_PER_TRANSACTION}`;
  return rows.map(({ id }) => id);
}

async function deleteArtifacts(sql: Queries, ids: readonly string[]): Promise<Removed[]> {
  return sql<Removed[]>`
    with unnamed as (delete from assets where artifact_id = any(${ids}::uuid[]))
    delete from artifacts a where id = any(${ids}::uuid[])
    returning id, blob_id, package_id, repository_id, principal_id,
      case when deleted_at is null then (select size from blobs where id = a.blob_id) else 0 end as used_bytes`;
}

async function holdsArtifacts(sql: Queries, repositoryId: number): Promise<boolean> {
  return (await sql`select from artifacts where repository_id = ${repositoryId} order by position limit 1`).length > 0;
}

/** Ends some of the repository's sessions and imports, and deletes their rows. Says whether more may be left. */
async function clearSomeUploads(tx: Transaction, repositoryId: number): Promise<boolean> {
  const here = tx.sql`repository_id = ${repositoryId}`;
  return (
    (await cancelSomeUploads(tx, here)) || (await deleteSomeUploads(tx.sql, here)) || deleteSomeImports(tx.sql, here)
  );
}

/** Takes one short step towards an empty repository. Says whether more may be left. */
async function purgeSome(tx: Transaction, actor: Actor, repository: RepositoryRow): Promise<boolean> {
  const { sql } = tx;
  const { id, name } = repository;
  if (!repository.scratch)
    throw new SluiceError('not_scratch', `${name} was not created with "scratch": true, so it cannot be purged.`);
  await requireNoReferences(tx, repository);
  // A step that is refused later would not bring back what the earlier ones have ended.
  if (await holdsArtifacts(sql, id)) requireWritable(repository);
  const cause = new SluiceError('repository_not_found', `${name} was purged.`).toFailure();
  if ((await clearSomeUploads(tx, id)) || (await cancelSomeTransfersIn(tx, id, cause))) return true;

  const next = await nextArtifacts(sql, id);
  if (await shortenHistory(sql, next[0])) return true;
  const ids = await deletableAtOnce(sql, next);
  const stages = await stagesHolding(sql, ids);
  const removed = await deleteArtifacts(sql, ids);
  if (removed.length === 0) return false;
  await settleStages(tx, { actor, action: 'deleted', reason: 'The repository was purged' }, stages);
  for (const artifact of removed) tx.space.adjust(artifact, { used: -artifact.usedBytes });
  const blobIds = removed.map((artifact) => artifact.blobId);
  const isHeld = (await sql`${runningBackups(sql)}`).length > 0;
  // The collector takes them once the backup has ended.
  if (isHeld) await sql`update blobs set unused_since = 'epoch' where id = any(${blobIds}::uuid[])`;
  else await discardUnusedBlobs(tx, blobIds);
  await deleteEmptyPackages(sql, removed);
  const artifactIds = removed.map((artifact) => artifact.id);
  tx.record({ actor, type: 'repository.purged', repository, object: name, data: { name, artifactIds } });
  return holdsArtifacts(sql, id);
}

/** Only once the repository is gone, since until then they keep its versions and revisions from other bytes. */
export const pastNameRemoval = new FollowUp('remove-past-names', z.int(), async ({ sql }, repositoryId) => {
  for (const table of [sql('past_revisions'), sql('past_versions')]) {
    const { count } = await sql`
      delete from ${table} where ctid = any(array(select ctid from ${table} where repository_id = ${repositoryId} limit ${NAMES_PER_STEP}))`;
    if (count === NAMES_PER_STEP) return repositoryId;
  }
  return undefined;
});

/** The sessions and keys of a principal that is gone. Its other rows expire by themselves. */
export const principalRemoval = new FollowUp('remove-principal', z.int(), async (tx, id) =>
  (await cancelSomeUploads(tx, tx.sql`principal_id = ${id}`)) || (await deleteSomeKeys(tx.sql, id)) ? id : undefined,
);

export const removalHandlers: Handler[] = [
  handler(operations.deleteRepository, async ({ caller, actor, params, query, expectVersion, change }) => {
    async function step(tx: Transaction): Promise<'deleted' | 'unfinished'> {
      const repository = await openRepository(tx.sql, caller, params.repository);
      if (query.purge) requireAdmin(caller);
      requireRight(caller, repository, 'manage', 'everywhere');
      expectVersion(repository);
      if (query.purge && (await purgeSome(tx, actor, repository))) return 'unfinished';
      // One that is not empty keeps its sessions, and is refused below.
      if (!(await holdsArtifacts(tx.sql, repository.id)) && (await clearSomeUploads(tx, repository.id)))
        return 'unfinished';
      await deleteRepository(tx, actor, repository);
      await pastNameRemoval.start(tx, repository.id);
      return 'deleted';
    }
    while ((await change(step)) === 'unfinished');
    return undefined;
  }),

  writeHandler(operations.deletePrincipal, async ({ caller, actor, params, expectVersion }, tx) => {
    requireAdmin(caller);
    const current = await getPrincipal(tx.sql, params.name);
    expectVersion(current);
    await deletePrincipal(tx, actor, current);
    await keepAnAdmin(tx.sql);
    await principalRemoval.start(tx, current.id);
    tx.restrict(current.id);
    return undefined;
  }),
];
