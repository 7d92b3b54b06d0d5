import { writeExpired } from '../../shared/internal/writes.js';
import type { OpenKey } from '../cluster/lease.js';
import type { Gateway } from '../gateway.js';
import { readBody } from '../http/body.js';
import type { Stream } from '../streams/stream.js';
import type { Written } from '../workers/write-task.js';
import { SegmentFeed } from './segment-feed.js';

/** How many bytes a body may have so far. `extend` makes room for `needed` or refuses, and gives the new limit. */
export interface Room {
  bytes: number;
  extend: (needed: number) => Promise<number>;
}

/**
 * Hashes the request's body and, given a key, stores it durably. Whatever happens, the worker has let go of the key
 * when it ends.
 */
export async function receive(
  gateway: Gateway,
  stream: Stream,
  key: OpenKey | undefined,
  room: Room,
): Promise<Written> {
  const { exchange, flow } = stream;
  const feed = new SegmentFeed(gateway.workers, gateway.blocks, key?.claim.key);
  if (key) {
    key.progress = () => feed.written;
    key.onGivenUp = () => stream.interrupt(writeExpired());
  }
  let allowed = room.bytes;

  async function extendThenPush(chunk: Buffer): Promise<void> {
    allowed = await room.extend(exchange.received);
    await feed.push(chunk);
  }

  const push = (chunk: Buffer): Promise<void> | undefined =>
    exchange.received > allowed ? extendThenPush(chunk) : feed.push(chunk);

  try {
    await readBody(
      exchange,
      gateway.settings,
      (chunk) => flow.takeAll(chunk.length)?.then(() => push(chunk)) ?? push(chunk),
    );
  } catch (error) {
    await feed.abort();
    throw error;
  }
  return feed.finish();
}
