import { createHash, randomBytes } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { GiB, MiB } from '../../shared/limits.js';

export const LARGE_FILE_BYTES = 2 * GiB;

export interface LargeFile {
  file: string;
  size: number;
  sha256: string;
  /** The machine's SHA-256 speed in MiB/s. */
  hashRate: number;
}

export async function writeLargeFile(file: string, size = LARGE_FILE_BYTES): Promise<LargeFile> {
  const hash = createHash('sha256');
  let hashingMs = 0;
  function* blocks(): Generator<Buffer> {
    for (let written = 0; written < size; written += MiB) {
      const block = randomBytes(MiB);
      const startedAt = performance.now();
      hash.update(block);
      hashingMs += performance.now() - startedAt;
      yield block;
    }
  }
  await writeFile(file, blocks(), { flush: true });
  const hashRate = size / MiB / (hashingMs / 1000);
  return { file, size, sha256: hash.digest('hex'), hashRate };
}
