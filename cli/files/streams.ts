import { stat, writeFile } from 'node:fs/promises';
import { unlessMissing } from '../../shared/errors.js';
import { STANDARD_STREAM } from '../arguments.js';
import { writeOut } from '../terminal/print.js';

export function isStdout(out: string | undefined): boolean {
  return [STANDARD_STREAM, '/dev/stdout', '/dev/fd/1'].includes(out ?? '');
}

/** Whether a shell user expects this to be written to, and not replaced: stdout, a descriptor, a pipe or a device such as /dev/null. */
export async function isStream(out: string): Promise<boolean> {
  if (isStdout(out) || /^\/dev\/(fd\/\d+|stderr)$/.test(out)) return true;
  const found = await unlessMissing(stat(out));
  return found !== undefined && (found.isFIFO() || found.isCharacterDevice());
}

export async function writeStream(
  out: string,
  chunks: AsyncIterable<Uint8Array> | Iterable<Uint8Array>,
): Promise<void> {
  if (!isStdout(out)) return writeFile(out, chunks, { flag: 'a' });
  for await (const chunk of chunks) await writeOut(chunk);
}
