import type { Command } from 'commander';
import { MAX_CONCURRENCY } from '../../sdk/uploads/session.js';
import { Id } from '../../shared/api/fields.js';
import { MAX_PART_BYTES, MIN_PART_BYTES } from '../../shared/limits.js';
import { parseSize } from '../../shared/sizes.js';
import { countUpTo } from '../arguments.js';
import { variable } from '../connect.js';
import { usageError } from '../exit.js';
import { attemptsOption } from '../help.js';
import { type PropertyFlags, repeated } from '../typed-input.js';

export interface UploadFlags extends PropertyFlags {
  uploadId?: string;
  partSize?: number;
  parallel?: number;
  resend?: boolean;
}

export function parseUploadId(text: string): string {
  if (Id.safeParse(text.trim()).success) return text.trim().toLowerCase();
  throw usageError('Give the id of the upload, as "sluice upload list" shows it.');
}

function parsePartSize(text: string): number {
  const size = Number(parseSize(text));
  if (size >= MIN_PART_BYTES && size <= MAX_PART_BYTES) return size;
  throw usageError('--part-size must be a size from 1MiB to 4GiB.');
}

export function withUploadFlags(command: Command): Command {
  return command
    .option('--label <label>', 'a label; may be repeated', repeated)
    .option('--meta <key=value>', 'metadata, as KEY=TEXT or KEY:=JSON; may be repeated', repeated)
    .option('--metadata-file <file>', 'a JSON object of metadata')
    .option('--upload-id <id>', 'continue this upload session', parseUploadId)
    .option('--part-size <size>', 'the size of the parts of a new session (default: 32MiB)', parsePartSize)
    .option(
      '--parallel <count>',
      `how many parts of a file to send at once, up to ${MAX_CONCURRENCY} (default: 4, and fewer on a slow link)`,
      countUpTo('--parallel', MAX_CONCURRENCY),
    )
    .option('--resend', 'send also what the server has already, which repairs damage that no read has met yet')
    .addOption(attemptsOption());
}

export function givenIdempotencyKey(): string | undefined {
  return variable(process.env, 'SLUICE_IDEMPOTENCY_KEY');
}
