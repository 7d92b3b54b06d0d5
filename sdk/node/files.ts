import { createReadStream, type Stats } from 'node:fs';
import { stat } from 'node:fs/promises';
import { codeOf } from '../../shared/errors.js';
import { SluiceClientError } from '../errors.js';
import { CHUNK_BYTES, type SizedSource, type Source } from '../source.js';

/** Gives undefined when the file that `work` needs is not there. */
export async function unlessMissing<Value>(work: Promise<Value>): Promise<Value | undefined> {
  try {
    return await work;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

function read(path: string, size: number): AsyncIterable<Buffer> {
  return createReadStream(path, { highWaterMark: Math.min(size + 1, CHUNK_BYTES) });
}

/** A regular file that must stay as `seen`. A change is found before its last chunk is handed out. */
export function fileSource(path: string, seen: Stats): SizedSource {
  const { size } = seen;
  const changed = (): Error =>
    new SluiceClientError('file_changed', `${path} changed while it was being read. Try again once it is complete.`);
  return {
    size,
    async *chunks() {
      let offset = 0;
      for await (const chunk of read(path, size)) {
        offset += chunk.length;
        if (offset > size) throw changed();
        if (offset === size) {
          const now = await unlessMissing(stat(path));
          if (now?.size !== size || now.mtimeMs !== seen.mtimeMs || now.ino !== seen.ino) throw changed();
        }
        yield chunk;
      }
      if (offset < size) throw changed();
    },
  };
}

export function streamSource(stream: AsyncIterable<Uint8Array>): Source {
  return { size: undefined, chunks: () => stream };
}

/** A regular file, or else a pipe or device to read once. */
export async function sourceAt(path: string): Promise<Source> {
  const seen = await stat(path);
  if (seen.isDirectory()) throw new SluiceClientError('invalid_argument', `${path} is a folder, not a file.`);
  return seen.isFile() ? fileSource(path, seen) : { size: undefined, chunks: () => read(path, Infinity) };
}
