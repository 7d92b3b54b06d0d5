import { stat } from 'node:fs/promises';
import { setImmediate } from 'node:timers/promises';
import type { FileInput } from '../../sdk/node/client.js';
import { sourceAt } from '../../sdk/node/files.js';
import { STANDARD_STREAM } from '../arguments.js';
import { usageError } from '../exit.js';

async function* untilEnd(pipe: AsyncIterable<Uint8Array>, signal: AbortSignal): AsyncGenerator<Uint8Array> {
  yield* pipe;
  // Ctrl+C also ends the program that feeds the pipe, and that must not pass for the end of the file. Node takes
  // signals after input, in the same turn of its loop or the next.
  await setImmediate();
  await setImmediate();
  signal.throwIfAborted();
}

/** Runs `upload` on the file that `source` names, or on stdin for "-". */
export async function withInput<Value>(
  source: string,
  signal: AbortSignal,
  upload: (input: FileInput) => Promise<Value>,
): Promise<Value> {
  if (source !== STANDARD_STREAM) {
    if (!(await stat(source)).isFIFO()) return upload(source);
    return upload(untilEnd((await sourceAt(source)).chunks(), signal));
  }
  if (process.stdin.isTTY) throw usageError('"-" uploads what is piped in, but nothing is. Give a file, or a pipe.');
  // A read that still waits after a refusal would keep the process alive.
  return upload(untilEnd(process.stdin, signal)).finally(() => process.stdin.destroy());
}
