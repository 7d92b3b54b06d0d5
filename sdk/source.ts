import { KiB } from '../shared/limits.js';

export const CHUNK_BYTES = 256 * KiB;

/** Bytes to read from their start, again for each attempt, so that a retry buffers nothing. */
export interface Source {
  /** Undefined for a stream, which can be read only once. */
  readonly size: number | undefined;
  chunks(): AsyncIterable<Uint8Array>;
  /** The same bytes, for a transport that can send only a Blob. */
  readonly blob?: Blob | undefined;
}

export interface SizedSource extends Source {
  readonly size: number;
}

export function blobSource(blob: Blob): SizedSource {
  return {
    size: blob.size,
    blob,
    async *chunks() {
      for (let start = 0; start < blob.size; start += CHUNK_BYTES) {
        yield new Uint8Array(await blob.slice(start, start + CHUNK_BYTES).arrayBuffer());
      }
    },
  };
}

/** Reads `chunks` only as fast as the stream is read. `cancel` must release whatever they hold. */
export function streamOf(chunks: AsyncIterable<Uint8Array>, cancel: () => void): ReadableStream<Uint8Array> {
  const iterator = chunks[Symbol.asyncIterator]();
  return new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        const step = await iterator.next();
        if (step.done) controller.close();
        else controller.enqueue(step.value);
      },
      cancel,
    },
    { highWaterMark: 0 },
  );
}
