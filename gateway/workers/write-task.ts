import { createHash } from 'node:crypto';
import type { MessagePort } from 'node:worker_threads';
import { LocalStore, type StoreLocation } from '../store/local.js';
import { type Outcome, outcomeOf } from './outcome.js';

/** The next bytes, in shared memory or copied; or the end. The worker answers each `Uint8Array` when it is done with it. */
export type Feed = Uint8Array | 'finish' | 'abort';

export interface WriteTask {
  location: StoreLocation;
  /** With none, the body is only hashed. */
  key: string | undefined;
  port: MessagePort;
}

export interface Written {
  size: number;
  sha256: string;
}

/** The port's messages, one at a time. The sender keeps only a few under way. */
function inboxOf(port: MessagePort): () => Promise<Feed> {
  const inbox: Feed[] = [];
  let wake: (() => void) | undefined;
  const deliver = (feed: Feed): void => {
    inbox.push(feed);
    wake?.();
  };
  port.on('message', deliver).on('close', () => deliver('abort'));
  return async () => {
    if (inbox.length === 0) await new Promise<void>((resolve) => (wake = resolve));
    return inbox.shift() ?? 'abort';
  };
}

async function write({ location, key, port }: WriteTask): Promise<Written | undefined> {
  const next = inboxOf(port);
  const hash = createHash('sha256');
  let size = 0;
  const writer = key === undefined ? undefined : await new LocalStore(location).create(key);
  try {
    for (let feed = await next(); feed !== 'finish'; feed = await next()) {
      if (feed === 'abort') return undefined;
      const writing = writer?.write(feed);
      hash.update(feed);
      await writing;
      size += feed.length;
      port.postMessage(null);
    }
    await writer?.finish();
    return { size, sha256: hash.digest('hex') };
  } finally {
    await writer?.close();
  }
}

/** Hashes and stores one whole body. It holds no thread while it waits, so many uploads share a worker. */
export default function writeTask(task: WriteTask): Promise<Outcome<Written | undefined>> {
  return outcomeOf(write(task).finally(() => task.port.close()));
}
