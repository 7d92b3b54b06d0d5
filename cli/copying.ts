import type { Command } from 'commander';
import type { Reading } from '../ops/copy.js';
import { pacer } from '../shared/node/pacer.js';
import { dataOption } from './commands/server.js';
import { rate } from './quantities.js';
import type { Context } from './run.js';

export interface CopyingFlags {
  data: string;
  rate?: number;
}

/** For the commands that copy a store's bytes themselves. */
export function copyingOptions(command: Command): Command {
  return command
    .addOption(dataOption())
    .option('--rate <rate>', 'read no faster than this, such as 100MB/s', rate('--rate'));
}

export async function readingOf(
  { signal, status }: Context,
  flags: Pick<CopyingFlags, 'rate'>,
): Promise<Reading & { onTotal: (bytes: number) => void }> {
  let doneBytes = 0;
  let totalBytes: number | undefined;
  await status.enableBar();
  return {
    signal,
    pace: flags.rate === undefined ? undefined : pacer(flags.rate, signal),
    onBytes: (bytes) => status.update({ phase: 'copying', doneBytes: (doneBytes += bytes), totalBytes }),
    onTotal: (bytes) => ([doneBytes, totalBytes] = [0, bytes]),
  };
}
