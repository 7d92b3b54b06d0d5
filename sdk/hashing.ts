import type { TransferOptions } from './options.js';
import type { Platform, Sha256 } from './platform.js';
import type { Source } from './source.js';

/** Reads all of `source` into a hash that is left open for more. */
export async function hashSource(platform: Platform, source: Source, options: TransferOptions): Promise<Sha256> {
  const hash = await platform.createSha256();
  let doneBytes = 0;
  for await (const chunk of source.chunks()) {
    options.signal?.throwIfAborted();
    hash.update(chunk);
    doneBytes += chunk.length;
    options.onProgress?.({ phase: 'hashing', doneBytes, totalBytes: source.size });
  }
  return hash;
}
