import { z } from 'zod';
import type { Activity, GatewayStatus } from '../../shared/api/monitor.js';
import { operations } from '../../shared/api/operations.js';
import { SluiceError } from '../../shared/errors.js';
import type { GatewayReport, StreamReport } from '../../shared/internal/renewal.js';
import { isRevoked } from '../../shared/transfer-rules.js';
import { hasEnded } from '../../shared/upload-rules.js';
import {
  CANCELLED_BY_ADMIN,
  findTransfers,
  type Handler,
  preparedWriteHandler,
  readHandler,
  requireAdmin,
  type TransferRow,
} from '../identity/index.js';
import { decimalOrNull, decodeCursor, FIRST_ID, pageFrom, type Queries } from '../platform/index.js';
import { describeTarget, endUploads, findUpload, selectUploads, type UploadRow } from '../publishing/index.js';
import { type LeasedRates, readLeasedRates } from '../traffic/index.js';
import { cancelTransfers } from './revocation.js';

const SILENT_AFTER_SECONDS = 5;

export interface GatewayRow {
  id: string;
  seenAt: Date;
  silent: boolean;
  freeBytes: number;
  report: GatewayReport;
}

export async function readGateways(sql: Queries): Promise<GatewayRow[]> {
  return sql<GatewayRow[]>`
    select id, seen_at, free_bytes, report, seen_at < now() - make_interval(secs => ${SILENT_AFTER_SECONDS}) as silent
    from gateways order by id`;
}

export function showGateway(
  { id, seenAt, silent, freeBytes, report }: GatewayRow,
  leased: LeasedRates | undefined,
): GatewayStatus {
  const streams = silent ? [] : report.streams;
  const heldTo = silent ? undefined : report.heldTo;
  const running = streams.filter((stream) => !stream.waiting);
  return {
    id,
    name: report.name,
    state: silent ? 'silent' : report.draining ? 'draining' : 'up',
    store: report.store ?? 'writable',
    seenAt: seenAt.toISOString(),
    freeBytes: String(freeBytes),
    downloads: running.filter((stream) => stream.direction === 'download').length,
    uploads: running.filter((stream) => stream.direction === 'upload').length,
    waiting: streams.length - running.length,
    downloadBytesPerSecond: String(silent ? 0 : report.bytesPerSecond.download),
    uploadBytesPerSecond: String(silent ? 0 : report.bytesPerSecond.upload),
    leasedDownloadBytesPerSecond: decimalOrNull(leased?.download ?? null),
    leasedUploadBytesPerSecond: decimalOrNull(leased?.upload ?? null),
    heldToDownloadBytesPerSecond: decimalOrNull(heldTo?.download ?? null),
    heldToUploadBytesPerSecond: decimalOrNull(heldTo?.upload ?? null),
  };
}

function withStream(before: Activity | undefined, gateway: GatewayRow, stream: StreamReport): Activity {
  const { pass, uploadId } = stream;
  const since = new Date(gateway.seenAt.getTime() - stream.ageMs).toISOString();
  return {
    id: pass.transferId ?? uploadId ?? stream.id,
    kind: pass.transferId !== undefined ? 'transfer' : uploadId !== undefined ? 'upload' : 'request',
    state: stream.waiting && before?.state !== 'running' ? 'queued' : 'running',
    action: stream.direction,
    principal: pass.principal,
    class: pass.class,
    repository: stream.repository,
    object: stream.object,
    size: decimalOrNull(stream.size ?? null),
    bytes: String(Number(before?.bytes ?? 0) + stream.bytes),
    bytesPerSecond: String(Number(before?.bytesPerSecond ?? 0) + stream.bytesPerSecond),
    heldBack: before?.heldBack === true || stream.heldBack === true,
    connections: (before?.connections ?? 0) + 1,
    gateways: [...new Set([...(before?.gateways ?? []), gateway.id])],
    since: before && before.since < since ? before.since : since,
  };
}

/** What has an open connection. The connections of one transfer or session make one item. */
export function connectedActivity(gateways: readonly GatewayRow[]): Map<string, Activity> {
  const items = new Map<string, Activity>();
  for (const gateway of gateways.filter(({ silent }) => !silent)) {
    for (const stream of gateway.report.streams) {
      const id = stream.pass.transferId ?? stream.uploadId ?? stream.id;
      items.set(id, withStream(items.get(id), gateway, stream));
    }
  }
  return items;
}

/** The first transfers and sessions after `id` that wait with no connection. */
export async function waitingActivity(
  sql: Queries,
  states: readonly string[],
  id: string,
  limit: number,
): Promise<Activity[]> {
  const [transfers, uploads] = await Promise.all([
    sql<TransferRow[]>`
      select * from transfers where state in ('queued', 'paused') and state = any(${states}::text[]) and id > ${id}
      order by id limit ${limit}`,
    sql<(UploadRow & Pick<Activity, 'principal' | 'class'>)[]>`
      select u.*, p.name as principal, p.class
      from (${selectUploads(sql)} where u.state = 'queued' and u.state = any(${states}::text[]) and u.id > ${id}
        order by u.id limit ${limit}) u
        join principals p on p.id = u.principal_id
      order by u.id limit ${limit}`,
  ]);
  const idle = (
    row: Pick<Activity, 'id' | 'principal' | 'class' | 'repository'> & { size: number | null },
    since: Date,
  ): Omit<Activity, 'kind' | 'state' | 'action' | 'object'> => ({
    id: row.id,
    principal: row.principal,
    class: row.class,
    repository: row.repository,
    size: decimalOrNull(row.size),
    bytes: '0',
    bytesPerSecond: '0',
    heldBack: false,
    connections: 0,
    gateways: [],
    since: since.toISOString(),
  });
  return [
    ...transfers.map((row): Activity => {
      const state = row.state === 'paused' ? 'paused' : 'queued';
      return { ...idle(row, row.queuedAt), kind: 'transfer', state, action: row.direction, object: row.object };
    }),
    ...uploads.map((row): Activity => ({
      ...idle(row, row.createdAt),
      kind: 'upload',
      state: 'queued',
      action: 'upload',
      object: describeTarget(row.target),
    })),
  ];
}

async function cutStream(sql: Queries, id: string): Promise<void> {
  await sql`insert into cut_streams (id) values (${id}) on conflict do nothing`;
}

export const monitorHandlers: Handler[] = [
  readHandler(operations.listGateways, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    const after = decodeCursor(z.guid(), query.after) ?? FIRST_ID;
    const rows = (await readGateways(sql)).filter(({ id }) => id > after);
    const leased = await readLeasedRates(sql);
    return pageFrom(
      rows,
      query.limit,
      (row) => row.id,
      (row) => showGateway(row, leased.get(row.id)),
    );
  }),

  readHandler(operations.listActivity, async ({ caller, query }, sql) => {
    requireAdmin(caller);
    const after = decodeCursor(z.guid(), query.after) ?? FIRST_ID;
    const states = query.state ? [query.state] : ['running', 'queued', 'paused'];
    const items = connectedActivity(await readGateways(sql));
    for (const item of await waitingActivity(sql, states, after, query.limit + 1)) items.set(item.id, item);
    const wanted = [...items.values()].filter(({ id, state }) => id > after && states.includes(state));
    wanted.sort((a, b) => (a.id < b.id ? -1 : 1));
    return pageFrom(
      wanted,
      query.limit,
      (item) => item.id,
      (item) => item,
    );
  }),

  preparedWriteHandler(operations.cancelActivity, async ({ caller, actor, params: { id } }, database) => {
    requireAdmin(caller);
    const connected = connectedActivity(await database.read(caller.id, readGateways)).get(id);
    return async (tx) => {
      const [[transfer], upload] = await Promise.all([findTransfers(tx.sql, [id]), findUpload(tx.sql, id)]);
      if (transfer && !isRevoked(transfer.state))
        await cancelTransfers(tx, [{ transfer, failure: CANCELLED_BY_ADMIN }]);
      else if (upload && !hasEnded(upload.state)) await endUploads(tx, [upload.id], 'cancelled', CANCELLED_BY_ADMIN);
      else if (connected?.kind === 'request') await cutStream(tx.sql, id);
      else throw new SluiceError('transfer_not_found', 'Nothing with this id is moving or waiting.');
      tx.record({ actor, type: 'transfer.cancelled', object: id, data: {} });
      return undefined;
    };
  }),
];
