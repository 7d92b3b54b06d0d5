import { createHash } from 'node:crypto';
import { formatSegmentList, readSegments } from '../../gateway/store/segment-list.js';
import type { Segment } from '../../gateway/store/segments.js';
import type { Store } from '../../gateway/store/store.js';
import { isDamage } from '../../shared/errors.js';
import { StoredBlob } from '../../shared/internal/call.js';
import { chunksOf, hashObject, type Reading, writeObject } from '../copy.js';
import { checkPacked, linesOf } from './packed.js';
import type { Packed } from './vault.js';

export const BLOBS_AT_ONCE = 8;

/** A line of an inventory. `keys` are all its objects, in no order. */
export type ListedBlob = StoredBlob & { keys: string[] };

/** In the order of their ids. */
export async function* blobsIn(store: Store, inventory: Packed, signal: AbortSignal): AsyncGenerator<ListedBlob> {
  await checkPacked(store, inventory, 'list of blobs', signal);
  for await (const line of linesOf(store, inventory, signal)) {
    const [id, size, sha256, layout, keys = ''] = line.split('\t');
    yield { ...StoredBlob.parse({ id, size: Number(size), sha256, layout }), keys: keys.split(' ') };
  }
}

function falseIfDamaged(error: unknown): false {
  if (isDamage(error)) return false;
  throw error;
}

export function isWhole(store: Store, blob: StoredBlob, reading: Reading): Promise<boolean> {
  async function check(): Promise<boolean> {
    const hash = createHash('sha256');
    for (const segment of await readSegments(store, blob)) await hashObject(store, segment, hash, reading);
    return hash.digest('hex') === blob.sha256;
  }
  return check().catch(falseIfDamaged);
}

/**
 * Makes `to` hold the blob, and says whether it could: not if `from` has other bytes than the blob's hash. With
 * `mayBeThere`, what an earlier run left is kept if it is right.
 */
export async function copyBlob(
  from: Store,
  to: Store,
  blob: ListedBlob,
  mayBeThere: boolean,
  reading: Reading,
): Promise<boolean> {
  if (mayBeThere) {
    if (await isWhole(to, blob, { ...reading, onBytes: undefined })) {
      await to.settle(blob.keys);
      reading.onBytes?.(blob.size);
      return true;
    }
    await to.remove(blob.keys);
  }
  const hash = createHash('sha256');
  const segments = await readSegments(from, blob).catch(falseIfDamaged);
  let isRead = segments !== false;
  async function* chunks(segment: Segment): AsyncGenerator<Buffer> {
    try {
      yield* chunksOf(from, segment, reading);
    } catch (error) {
      isRead = falseIfDamaged(error);
    }
  }
  for (const segment of segments || []) if (isRead) await writeObject(to, segment.key, chunks(segment), hash);
  if (!segments || !isRead || hash.digest('hex') !== blob.sha256) {
    await to.remove(blob.keys);
    return false;
  }
  if (blob.layout === 'list') await writeObject(to, blob.id, [Buffer.from(formatSegmentList(segments))]);
  return true;
}
