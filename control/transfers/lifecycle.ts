import { SLOT_IDLE_SECONDS } from '../../shared/limits.js';
import { findTransfers, type Move, moveTransfers, startTokenLives, type TransferRow } from '../identity/index.js';
import { type Database, only, type Queries, type Transaction } from '../platform/index.js';
import { admitQueuedUploads } from '../publishing/index.js';
import { grantedClaimants, grantQueued } from '../traffic/index.js';
import { judgeTransfers } from './revocation.js';

/** A token's life starts here. Resuming gives a new one only if the last has run out. */
export async function admitTransfers(sql: Queries, moves: readonly Move[]): Promise<TransferRow[]> {
  const admitted = await moveTransfers(sql, moves, 'admitted');
  const now = Date.now();
  const hasToken = ({ tokenExpiresAt }: TransferRow): boolean => (tokenExpiresAt?.getTime() ?? 0) > now;
  const tokenless = admitted.flatMap((transfer) => (hasToken(transfer) ? [] : transfer.id));
  return [...admitted.filter(hasToken), ...(await startTokenLives(sql, tokenless))];
}

export async function admitTransfer(sql: Queries, transfer: TransferRow): Promise<TransferRow> {
  return only(await admitTransfers(sql, [{ transfer }]));
}

/** Downloads of which the gateways have sent as many bytes as the artifact has. */
async function finishedDownloads(sql: Queries): Promise<TransferRow[]> {
  return sql<TransferRow[]>`
    select t.* from holds h join transfers t on t.id = h.id
    where h.expires_at > statement_timestamp() and h.direction = 'download' and t.state = 'admitted' and h.moved_bytes >= t.size
    limit 100`;
}

/** For downloads that a site has served. They complete like those that a gateway here has sent. */
export async function countAsSent(sql: Queries, transferIds: readonly string[]): Promise<void> {
  if (transferIds.length === 0) return;
  await sql`
    insert into holds (id, direction, class, principal_id, granted_at, expires_at, moved_bytes)
    select id, direction, class, principal_id, now(), now() + make_interval(secs => ${SLOT_IDLE_SECONDS}), size
    from transfers where id = any(${transferIds}::uuid[]) and direction = 'download' order by id
    on conflict (id) do update set expires_at = excluded.expires_at, moved_bytes = excluded.moved_bytes`;
}

/** The queues are searched before the lock is taken, so only those transfers move that are still as they were found. */
async function advance(
  { sql }: Transaction,
  finishedIds: readonly string[],
  grantedIds: readonly string[],
): Promise<void> {
  const finished = (await findTransfers(sql, finishedIds)).filter(({ state }) => state === 'admitted');
  await moveTransfers(
    sql,
    finished.map((transfer) => ({ transfer })),
    'completed',
  );
  if (grantedIds.length === 0) return;
  const granted = await grantedClaimants(sql, grantedIds);
  const verdicts = await judgeTransfers(sql, await findTransfers(sql, granted));
  await moveTransfers(
    sql,
    verdicts.filter(({ failure }) => failure),
    'failed',
  );
  await admitTransfers(
    sql,
    verdicts.filter(({ failure }) => !failure),
  );
  await admitQueuedUploads(sql, granted);
}

/** Moves the durable queues on. It writes logged rows only when something has changed. */
export async function advanceQueues(database: Database): Promise<void> {
  await grantQueued(database);
  const [granted, finished] = await Promise.all([grantedClaimants(database.reads), finishedDownloads(database.reads)]);
  if (granted.length + finished.length === 0) return;
  await database.change('advanceQueues', (tx) =>
    advance(
      tx,
      finished.map(({ id }) => id),
      granted,
    ),
  );
}
