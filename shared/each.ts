import PQueue from 'p-queue';

/** Works on several items at once, and takes the next only when there is room. The first failure ends it, once the others have ended. */
export async function eachAtOnce<Item>(
  items: AsyncIterable<Item> | Iterable<Item>,
  concurrency: number,
  work: (item: Item) => Promise<void>,
): Promise<void> {
  const queue = new PQueue({ concurrency });
  const failed = new AbortController();
  try {
    for await (const item of items) {
      if (failed.signal.aborted) break;
      void queue.add(() => work(item)).catch((error: unknown) => failed.abort(error));
      await queue.onSizeLessThan(1);
    }
  } finally {
    await queue.onIdle();
  }
  failed.signal.throwIfAborted();
}
