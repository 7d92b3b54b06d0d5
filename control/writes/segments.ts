import { SluiceError } from '../../shared/errors.js';
import type { StoredBlob } from '../../shared/internal/call.js';
import type { Claim } from '../../shared/internal/writes.js';
import type { Queries } from '../database/database.js';
import type { Transaction } from '../database/transaction.js';
import type { Owner } from './space.js';

export interface SegmentRow extends Owner {
  key: string;
  state: 'writing' | 'stored' | 'deleting';
  reservedBytes: number;
}

export interface NewSegment extends Claim, Owner {
  reserved: number;
}

/** Names the keys before any byte is written to them, so that whatever a crash leaves behind is known. */
export async function registerSegments(sql: Queries, segments: readonly NewSegment[]): Promise<void> {
  if (segments.length === 0) return;
  await sql`
    insert into segments (state, key, gateway_id, gateway_sequence, reserved_bytes, repository_id, principal_id)
    select 'writing', * from json_to_recordset(${JSON.stringify(segments)}::text::json)
      as s (key uuid, gateway uuid, sequence bigint, reserved bigint, "repositoryId" integer, "principalId" integer)`;
}

export async function findSegments(sql: Queries, keys: readonly string[]): Promise<Map<string, SegmentRow>> {
  const rows = await sql<SegmentRow[]>`
    select key, state, reserved_bytes, repository_id, principal_id from segments where key = any(${keys}::uuid[])`;
  return new Map(rows.map((row) => [row.key, row]));
}

/** Only a key that is still being written can go on: any other may already have been removed from the store. */
export function requireWriting(segment: SegmentRow | undefined): SegmentRow {
  if (segment?.state === 'writing') return segment;
  const message = 'The gateway was cut off from control for too long, and the upload was given up. Send it again.';
  throw new SluiceError('write_expired', message);
}

/** A gateway that woke up after its key was swept may have created the object again, so it is swept once more. */
export async function sweepAgain(sql: Queries, key: string): Promise<void> {
  await sql`insert into segments (key, state, sweep_after) values (${key}, 'deleting', now()) on conflict do nothing`;
}

/** Makes a written segment a blob, and ends its reservation. */
export async function storeSegment(tx: Transaction, segment: SegmentRow, blob: StoredBlob): Promise<void> {
  tx.space.adjust(segment, { reserved: -segment.reservedBytes });
  segment.state = 'stored';
  await tx.sql`
    with blob as (
      insert into blobs (id, size, sha256, layout) values (${blob.id}, ${blob.size}, ${blob.sha256}, ${blob.layout})
    )
    update segments set state = 'stored', blob_id = ${blob.id}, size = ${blob.layout === 'single' ? blob.size : 0},
      reserved_bytes = 0, repository_id = null, principal_id = null, gateway_id = null, gateway_sequence = null
    where key = ${segment.key}`;
}
