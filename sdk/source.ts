import { MiB } from '../shared/limits.js';
import { SluiceClientError } from './errors.js';

export const CHUNK_BYTES = MiB;

/** Bytes to read from their start, again for each attempt, so that a retry buffers nothing. */
export interface RequestBody {
  readonly size: number;
  /** A chunk's memory may be used again as soon as the next is asked for. */
  chunks(): AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  /** The same bytes, for a transport that can send only a Blob. */
  readonly blob?: Blob | undefined;
  /** For that transport to call with the bytes that have gone out. */
  readonly onSent?: (bytes: number) => void;
}

/** A file, or a range of one. Reading it fails with `file_changed` once it is not what it was. */
export interface ByteSource extends RequestBody {
  slice(start: number, end: number): ByteSource;
  /** For bytes that are hashed and then sent: what `first` has read, `again` may give from memory until `release`. */
  twice?(): { first: RequestBody; again: ByteSource; release: () => void };
}

export function fileChanged(name = 'The file'): SluiceClientError {
  return new SluiceClientError(
    'file_changed',
    `${name} changed while it was being read. Try again once it is complete.`,
  );
}

/** A Blob that stands for a file refuses to be read once that has changed or gone. */
async function readBlob(blob: Blob): Promise<Uint8Array> {
  try {
    return new Uint8Array(await blob.arrayBuffer());
  } catch (error) {
    throw error instanceof DOMException && /^Not(Readable|Found)Error$/.test(error.name) ? fileChanged() : error;
  }
}

export function blobSource(blob: Blob): ByteSource {
  return {
    size: blob.size,
    blob,
    slice: (start, end) => blobSource(blob.slice(start, end)),
    async *chunks() {
      for (let start = 0; start < blob.size; start += CHUNK_BYTES) {
        yield await readBlob(blob.slice(start, start + CHUNK_BYTES));
      }
    },
  };
}

export function bytesSource(bytes: Uint8Array): ByteSource {
  return {
    size: bytes.length,
    slice: (start, end) => bytesSource(bytes.subarray(start, end)),
    *chunks() {
      for (let start = 0; start < bytes.length; start += CHUNK_BYTES) yield bytes.subarray(start, start + CHUNK_BYTES);
    },
  };
}

/** `body`, telling `onSent` how many of its bytes a transport has taken. */
export function observed(body: RequestBody, onSent: (bytes: number) => void): RequestBody {
  return {
    ...body,
    onSent,
    async *chunks() {
      let sent = 0;
      for await (const chunk of body.chunks()) {
        yield chunk;
        onSent((sent += chunk.length));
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
