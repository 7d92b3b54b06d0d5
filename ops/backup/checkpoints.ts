import { eachAtOnce } from '../../shared/each.js';
import { BLOBS_AT_ONCE, type ListedBlob } from './blobs.js';

const SAVE_EVERY_MS = 5000;

/**
 * Works on the blobs side by side. Now and then it tells `save` the id up to which all are done, so that a run that is
 * killed need not look at those again.
 */
export async function eachWithCheckpoints(
  blobs: AsyncIterable<ListedBlob>,
  work: (blob: ListedBlob) => Promise<void>,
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
