import { createHash } from 'node:crypto';
import type { MessagePort } from 'node:worker_threads';
import type { StoreLocation } from '../store/store.js';
import { inboxOf } from './inbox.js';
import { type Outcome, outcomeOf } from './outcome.js';
import { storeOfThread } from './thread-store.js';

/** The next bytes, in shared memory or copied; or the end. The worker answers each `Uint8Array` when it is done with it. */
export type Feed = Uint8Array | 'finish' | 'abort';

export interface WriteTask {
  location: StoreLocation;
  /** With none, the body is only hashed. */
  key: string | undefined;
  /** A small body comes whole, which saves a channel and its messages. */
  body: MessagePort | Uint8Array;
}

export interface Written {
  size: number;
  sha256: string;
}

async function write(
  { location, key }: WriteTask,
  next: () => Promise<Feed> | Feed,
  done: () => void,
): Promise<Written | undefined> {
  const hash = createHash('sha256');
  let size = 0;
  const writer = key === undefined ? undefined : await (await storeOfThread(location)).create(key);
  try {
    for (let feed = await next(); feed !== 'finish'; feed = await next()) {
      if (feed === 'abort') return undefined;
      const writing = writer?.write(feed);
      hash.update(feed);
      await writing;
      size += feed.length;
      done();
    }
    await writer?.finish();
    return { size, sha256: hash.digest('hex') };
  } finally {
    await writer?.close();
  }
}

/** Hashes and stores one whole body. It holds no thread while it waits, so many uploads share a worker. */
export default function writeTask(task: WriteTask): Promise<Outcome<Written | undefined>> {
  const { body } = task;
  if (body instanceof Uint8Array) {
    const feeds: Feed[] = [body];
    return outcomeOf(
      write(
        task,
        () => feeds.pop() ?? 'finish',
        () => undefined,
      ),
    );
  }
  return outcomeOf(write(task, inboxOf<Feed>(body, 'abort'), () => body.postMessage(null)).finally(() => body.close()));
}
