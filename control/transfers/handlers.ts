import { randomUUID } from 'node:crypto';
import { type Operations, operations } from '../../shared/api/operations.js';
import { eventOperations, type Transfer } from '../../shared/api/transfers.js';
import { SluiceError } from '../../shared/errors.js';
import { REPEAT_EVENT_MS } from '../../shared/limits.js';
import { isRevoked, isWaiting } from '../../shared/transfer-rules.js';
import {
  type Call,
  type Caller,
  CANCELLED_BY_ADMIN,
  eventsHandler,
  findTransfers,
  type Handler,
  handler,
  moveTransfer,
  startTokenLives,
  transferEnded,
  type TransferRow,
  wrappedWriteHandler,
  writeHandler,
} from '../identity/index.js';
import { type Actor, answer, type Change, only, type Queries, type Transaction } from '../platform/index.js';
import { type Admission, probeQueues, withAdmission } from '../traffic/index.js';
import { createTransfer, isAtSite, planTransfer } from './create.js';
import { admitTransfer } from './lifecycle.js';
import { cancelTransfers, checkIssuer } from './revocation.js';
import { showTransfer } from './show.js';

async function openTransfer(
  sql: Queries,
  { caller, params }: { caller: Caller; params: { id: string } },
): Promise<TransferRow> {
  const [transfer] = await findTransfers(sql, [params.id]);
  const isOwn = caller.transfer
    ? caller.transfer.id === transfer?.id
    : caller.admin || caller.id === transfer?.principalId;
  if (transfer && isOwn) return transfer;
  throw new SluiceError('transfer_not_found', `${caller.name} has no transfer with this id.`);
}

function transferChange(actor: Actor, type: Change['type'], transfer: TransferRow): Change {
  const repository = { id: transfer.repositoryId, name: transfer.repository };
  return { actor, type, repository, object: transfer.id, data: { object: transfer.object }, auditOnly: true };
}

async function resumeTransfer(
  tx: Transaction,
  call: Call<Operations['resumeTransfer']>,
  admission: Admission,
): Promise<TransferRow> {
  const { sql } = tx;
  const transfer = await openTransfer(sql, call);
  if (isRevoked(transfer.state)) throw transferEnded(transfer);
  if (transfer.state !== 'paused') return transfer;
  await checkIssuer(sql, transfer);
  const isAdmitted = admission.take(transfer.size);
  const queued = await moveTransfer(sql, transfer, 'queued');
  tx.record(transferChange(call.actor, 'transfer.resumed', transfer));
  return isAdmitted ? admitTransfer(sql, queued) : queued;
}

function summary(transfer: Transfer | undefined): string {
  return `${transfer?.state ?? ''} ${transfer?.position ?? ''}`;
}

export const transferHandlers: Handler[] = [
  wrappedWriteHandler(operations.createTransfer, async (call, database, commit) => {
    const { caller, body } = call;
    const id = randomUUID();
    // A refusal is left to the transaction, which may find a saved result in its place.
    const plan = await answer(() => database.read(caller.id, (sql) => planTransfer(sql, call)));
    const newcomer =
      'value' in plan && !isAtSite(body)
        ? { ...plan.value, id, direction: body.action, principalId: caller.id }
        : undefined;
    return withAdmission(database, newcomer, (admission) =>
      commit(async (tx) => {
        const transfer = await createTransfer(tx, call, id, await planTransfer(tx.sql, call), admission);
        return showTransfer(tx.sql, transfer, call);
      }),
    );
  }),

  handler(operations.getTransfer, async (call, database) => {
    const wait = { waitMs: call.query.waitSeconds * 1000, signal: call.signal };
    const transfer = await database.signals.until(
      call.params.id,
      wait,
      () => database.read(call.caller.id, (sql) => openTransfer(sql, call)),
      ({ state }) => !isWaiting(state),
    );
    return database.read(call.caller.id, (sql) => showTransfer(sql, transfer, call));
  }),

  eventsHandler(eventOperations.watchTransfer, async function* (call, database) {
    const read = (): Promise<Transfer> =>
      database.read(call.caller.id, async (sql) => showTransfer(sql, await openTransfer(sql, call), call));
    for (let last: Transfer | undefined; !call.signal.aborted && (!last || isWaiting(last.state));) {
      const before = summary(last);
      last = await database.signals.until(
        call.params.id,
        { waitMs: REPEAT_EVENT_MS, signal: call.signal, probe: probeQueues },
        read,
        (now) => summary(now) !== before,
      );
      await call.authenticateAgain();
      yield last;
    }
  }),

  writeHandler(operations.pauseTransfer, async (call, tx) => {
    const transfer = await openTransfer(tx.sql, call);
    if (transfer.state === 'paused') return showTransfer(tx.sql, transfer, call);
    tx.record(transferChange(call.actor, 'transfer.paused', transfer));
    return showTransfer(tx.sql, await moveTransfer(tx.sql, transfer, 'paused'), call);
  }),

  wrappedWriteHandler(operations.resumeTransfer, async (call, database, commit) => {
    const found = await database.read(call.caller.id, (sql) => openTransfer(sql, call));
    return withAdmission(database, found.state === 'paused' ? found : undefined, (admission) =>
      commit(async (tx) => showTransfer(tx.sql, await resumeTransfer(tx, call, admission), call)),
    );
  }),

  writeHandler(operations.renewTransfer, async (call, tx) => {
    const { sql } = tx;
    const transfer = await openTransfer(sql, call);
    if (call.caller.keyId !== transfer.keyId)
      throw new SluiceError('permission_missing', 'Only the key that created this transfer may renew it.');
    if (isRevoked(transfer.state)) throw transferEnded(transfer);
    if (isWaiting(transfer.state))
      throw new SluiceError('not_admitted', `This transfer is ${transfer.state}. It gets a token when it is admitted.`);
    await checkIssuer(sql, transfer);
    tx.record(transferChange(call.actor, 'transfer.renewed', transfer));
    return showTransfer(sql, only(await startTokenLives(sql, [transfer.id], call.body.ttlSeconds)), call);
  }),

  writeHandler(operations.cancelTransfer, async (call, tx) => {
    const transfer = await openTransfer(tx.sql, call);
    if (!isRevoked(transfer.state)) tx.record(transferChange(call.actor, 'transfer.cancelled', transfer));
    await cancelTransfers(tx, [
      { transfer, failure: call.caller.id === transfer.principalId ? null : CANCELLED_BY_ADMIN },
    ]);
    return undefined;
  }),
];
