import { createHash } from 'node:crypto';
import { eachAtOnce } from '../../shared/each.js';
import { isDamage } from '../../shared/errors.js';
import { StoredBlob } from '../../shared/internal/call.js';
import type { BlockIndexer } from '../../shared/node/store/block-index.js';
import { readSegments } from '../../shared/node/store/segment-list.js';
import type { Segment } from '../../shared/node/store/segments.js';
import type { Store } from '../../shared/node/store/store.js';
import { chunksOf, type ReadOptions } from '../copy.js';
import { checkPacked, linesOf, type Packed } from './vault.js';

export const BLOBS_AT_ONCE = 8;

/** A line of an inventory. `keys` are all its objects, in no order. */
export type ListedBlob = StoredBlob & { keys: string[] };

/** What is wrong with a copy of a blob: it has other bytes, or some are missing or cannot be read. */
export type BlobDamage = 'changed' | 'unreadable';

export function parseBlob(line: string): ListedBlob {
  const [id, size, sha256, layout, keys = ''] = line.split('\t');
  return { ...StoredBlob.parse({ id, size: Number(size), sha256, layout }), keys: keys.split(' ') };
}

export function formatBlob({ id, size, sha256, layout, keys }: ListedBlob): string {
  return [id, size, sha256, layout, keys.join(' ')].join('\t');
}

/** In the order of their ids. */
export async function* blobsIn(store: Store, inventory: Packed, signal: AbortSignal): AsyncGenerator<ListedBlob> {
  await checkPacked(store, inventory, 'list of blobs', signal);
  for await (const line of linesOf(store, inventory, signal)) yield parseBlob(line);
}

/** Gives undefined when the object that `work` reads is damaged. */
export function unlessDamaged<Value>(work: Promise<Value>): Promise<Value | undefined> {
  return work.catch((error: unknown) => {
    if (isDamage(error)) return undefined;
    throw error;
  });
}

/** A list with a changed digit still parses, so its keys are compared with the inventory's. */
export async function segmentsOf(store: Store, blob: ListedBlob): Promise<Segment[] | undefined> {
  const keys = new Set(blob.keys);
  const segments = await unlessDamaged(readSegments(store, blob));
  return segments?.every(({ key }) => keys.delete(key)) ? segments : undefined;
}

/** Reads the segments, also into `indexer`, and says what keeps them from being the blob, if anything. */
export async function findFault(
  store: Store,
  { sha256 }: StoredBlob,
  segments: readonly Segment[] | undefined,
  reading: ReadOptions,
  indexer?: BlockIndexer,
): Promise<BlobDamage | undefined> {
  async function digest(all: readonly Segment[]): Promise<string> {
    const hash = createHash('sha256');
    for (const segment of all) {
      for await (const chunk of chunksOf(store, segment, reading)) {
        hash.update(chunk);
        indexer?.update(chunk);
      }
    }
    return hash.digest('hex');
  }
  const found = segments && (await unlessDamaged(digest(segments)));
  if (found === undefined) return 'unreadable';
  return found === sha256 ? undefined : 'changed';
}

export async function isWhole(store: Store, blob: ListedBlob, reading: ReadOptions): Promise<boolean> {
  return !(await findFault(store, blob, await segmentsOf(store, blob), reading));
}

const SAVE_EVERY_MS = 5000;

/**
 * Works on the blobs side by side. Now and then it tells `save` the id up to which all are done, so that a run that is
 * killed need not look at those again.
 */
export async function eachWithCheckpoints<Blob extends ListedBlob>(
  blobs: AsyncIterable<Blob>,
  work: (blob: Blob) => Promise<void>,
  save: (through: string) => Promise<void>,
): Promise<void> {
  /** For each blob under way, in order: the id of the one before it. */
  const running = new Map<string, string>();
  let [latest, savedAt] = ['', performance.now()];
  await eachAtOnce(blobs, BLOBS_AT_ONCE, async (blob) => {
    running.set(blob.id, latest);
    latest = blob.id;
    await work(blob);
    running.delete(blob.id);
    if (performance.now() - savedAt < SAVE_EVERY_MS) return;
    savedAt = Infinity;
    const [through = latest] = running.values();
    await save(through);
    savedAt = performance.now();
  });
}
