// A version's file list says what its folder held when it was installed. It has one line of JSON for each path.
import { createHash } from 'node:crypto';
import { createReadStream, writeFileSync } from 'node:fs';
import { lstat, open, readFile, readlink } from 'node:fs/promises';
import { createInterface } from 'node:readline';
import { z } from 'zod';
import { codeOf, unlessMissing } from '../../../shared/errors.js';
import { KiB, MiB } from '../../../shared/limits.js';
import { decodeName } from '../../../shared/node/archive/records.js';
import { onDisk, walk } from './disk.js';
import type { Extracted } from './extract.js';
import { hasModes } from './platforms.js';

const Line = z.tuple([z.string(), z.enum(['file', 'folder', 'link']), z.int(), z.string().nullable()]);

export interface Drift {
  path: string;
  change: 'changed' | 'mode' | 'missing' | 'added';
}

/** Runs `work`, and durably writes what that lists into a new file. */
export async function writingList<Result>(
  file: string,
  work: (add: (extracted: Extracted) => void) => Promise<Result>,
): Promise<Result> {
  const list = await open(file, 'w');
  try {
    let unwritten = '';
    const result = await work(({ path, type, mode, content }) => {
      unwritten += `${JSON.stringify([path, type, mode, content])}\n`;
      if (unwritten.length < 64 * KiB) return;
      writeFileSync(list.fd, unwritten);
      unwritten = '';
    });
    writeFileSync(list.fd, unwritten);
    await list.sync();
    return result;
  } finally {
    await list.close();
  }
}

async function hashOf(file: string | Buffer, size: number, signal: AbortSignal | undefined): Promise<string> {
  const hash = createHash('sha256');
  const pieces: AsyncIterable<Buffer> | Buffer[] =
    size <= MiB ? [await readFile(file)] : createReadStream(file, { highWaterMark: MiB, signal });
  for await (const piece of pieces) hash.update(piece);
  return hash.digest('hex');
}

async function changeOf(
  root: string,
  [path, type, mode, content]: z.output<typeof Line>,
  signal: AbortSignal | undefined,
): Promise<Drift['change'] | undefined> {
  const place = onDisk(root, path);
  const seen = await unlessMissing(lstat(place)).catch((error: unknown) => {
    if (codeOf(error) !== 'ENOTDIR') throw error;
  });
  if (!seen) return 'missing';
  if (type === 'link')
    return seen.isSymbolicLink() && decodeName(await readlink(place, 'buffer')) === content ? undefined : 'changed';
  const isSame =
    type === 'folder' ? seen.isDirectory() : seen.isFile() && (await hashOf(place, seen.size, signal)) === content;
  if (!isSame) return 'changed';
  return hasModes(process.platform) && (seen.mode & 0o7777) !== mode ? 'mode' : undefined;
}

/** Reads every file of a version's folder, and gives what is not as its list says. */
export async function* driftOf(root: string, list: string, signal?: AbortSignal): AsyncGenerator<Drift, void> {
  const listed = new Set<string>();
  const input = createReadStream(list);
  try {
    for await (const text of createInterface({ input })) {
      signal?.throwIfAborted();
      const line = Line.parse(JSON.parse(text));
      listed.add(line[0]);
      const change = await changeOf(root, line, signal);
      if (change) yield { path: line[0], change };
    }
  } finally {
    input.destroy();
  }
  if (!(await unlessMissing(lstat(root)))) return;
  for (const path of walk(root)) if (!listed.has(path)) yield { path, change: 'added' };
}
