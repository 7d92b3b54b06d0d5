import { createHash } from 'node:crypto';
import type { MessagePort } from 'node:worker_threads';
import { MiB } from '../../shared/limits.js';
import { BlobReader, type PlacedSegment } from '../store/blob-reader.js';
import { LocalStore, type StoreLocation } from '../store/local.js';
import { Allowance } from './allowance.js';
import { type Outcome, outcomeOf } from './outcome.js';

export interface ReadTask {
  location: StoreLocation;
  segments: readonly PlacedSegment[];
  /** Where the task gets its allowance. It gives up when this closes. */
  port: MessagePort;
}

/** Asking for each MiB would keep a read from overlapping with the hashing of the one before. */
const ASK_AHEAD_BYTES = 16 * MiB;

async function hashBlob(reader: BlobReader, allowance: Allowance): Promise<string> {
  const hash = createHash('sha256');
  const length = Math.min(MiB, reader.size);
  let [filling, spare] = [Buffer.allocUnsafeSlow(length), Buffer.allocUnsafeSlow(length)];
  let filled = spare.subarray(0, 0);
  for (let position = 0; position < reader.size; position += filled.length) {
    const next = filling.subarray(0, Math.min(length, reader.size - position));
    await allowance.take(next.length, Math.min(ASK_AHEAD_BYTES, reader.size - position));
    const reading = reader.read(next, position);
    // The read must have reached the disk's queue before hashing takes the thread.
    await Promise.resolve();
    hash.update(filled);
    await reading;
    [filled, filling, spare] = [next, spare, filling];
  }
  return hash.update(filled).digest('hex');
}

/** The SHA-256 of stored bytes. */
export default function hashTask({ location, segments, port }: ReadTask): Promise<Outcome<string>> {
  const reader = new BlobReader(new LocalStore(location), segments);
  return outcomeOf(hashBlob(reader, new Allowance(port)).finally(() => reader.close()));
}
