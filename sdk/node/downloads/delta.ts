import { assemble, LEAST_DELTA_BYTES } from '../../../shared/node/delta/assemble.js';
import { Base } from '../../../shared/node/delta/base.js';
import type { Download } from '../../downloads/download.js';

/** Gives a download's bytes from an older copy where that has them, and from the server where it does not. */
export class Delta {
  reusedBytes = 0;

  constructor(
    private readonly download: Download,
    private readonly basePath: string,
  ) {}

  async *remainder(offset: number): AsyncGenerator<Uint8Array, void> {
    const { download, basePath } = this;
    const { target, options } = download;
    const { signal } = options;
    const isWorthIt = target.size - offset >= LEAST_DELTA_BYTES && options.entry === undefined;
    const pieces = isWorthIt && (await Base.isUsable(basePath)) ? await download.chunkIndex() : undefined;
    const index = pieces && Buffer.concat(pieces.splice(0));
    const onProgress = (doneBytes: number, totalBytes: number): void =>
      options.onProgress?.({ phase: 'hashing', doneBytes, totalBytes });
    const base = index && (await Base.scan(basePath, index, target.size, { signal, onProgress }));
    if (!base) return yield* download.remainder(offset);
    try {
      for await (const { bytes, reusedBytes } of assemble(index, base, offset, (ranges) => download.ranges(ranges))) {
        signal?.throwIfAborted();
        this.reusedBytes += reusedBytes;
        yield bytes;
      }
    } finally {
      await base.close();
    }
    await download.endDelta();
  }
}
