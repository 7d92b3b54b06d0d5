import type { Stats } from 'node:fs';
import { type FileHandle, open, stat } from 'node:fs/promises';
import { codeOf } from '../../shared/errors.js';
import { CHUNK_BYTES, fileChanged, type Source } from '../source.js';

const MAX_SPARE_BUFFERS = 10;
const spareBuffers: Buffer[] = [];

/** Gives undefined when the file that `work` needs is not there. */
export async function unlessMissing<Value>(work: Promise<Value>): Promise<Value | undefined> {
  try {
    return await work;
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    throw error;
  }
}

/** Only the change time shows a write that put the old modification time back, as `cp -p` does. */
async function isAsSeen(path: string, file: FileHandle, seen: Stats): Promise<boolean> {
  const now = await unlessMissing(stat(path));
  const facts = ['size', 'mtimeMs', 'ctimeMs', 'ino'] as const;
  if (!facts.every((fact) => now?.[fact] === seen[fact])) return false;
  // The files of /proc claim to be empty.
  return seen.size > 0 || (await file.read(Buffer.alloc(1), 0, 1, 0)).bytesRead === 0;
}

async function* read(path: string, seen: Stats, start: number, end: number): AsyncGenerator<Uint8Array> {
  const file = await unlessMissing(open(path));
  if (!file) throw fileChanged(path);
  const buffer = spareBuffers.pop() ?? Buffer.allocUnsafeSlow(CHUNK_BYTES);
  try {
    let position = start;
    do {
      const { bytesRead } = await file.read(buffer, 0, Math.min(CHUNK_BYTES, end - position), position);
      position += bytesRead;
      if (position === end ? !(await isAsSeen(path, file, seen)) : bytesRead === 0) throw fileChanged(path);
      yield buffer.subarray(0, bytesRead);
    } while (position < end);
    // After a break the reader may still hold the last chunk, so only this path gives the buffer back.
    if (spareBuffers.length < MAX_SPARE_BUFFERS) spareBuffers.push(buffer);
  } finally {
    await file.close();
  }
}

/** A regular file that must stay as `seen`. A change is found before the last chunk of any range is handed out. */
export function fileSource(path: string, seen: Stats, start = 0, end = seen.size): Source {
  return {
    size: end - start,
    chunks: () => read(path, seen, start, end),
    slice: (from, to) => fileSource(path, seen, start + from, Math.min(start + to, end)),
  };
}
