import { byteOperations, type PackageEntry } from '../../shared/api/bytes.js';
import type { Page } from '../../shared/api/fields.js';
import { MAX_PAGE_SIZE } from '../../shared/limits.js';
import { SluiceHttpError } from '../errors.js';
import type { Reply } from '../http/attempt.js';
import type { Connection } from '../http/connection.js';
import { readAnswer, unexpectedAnswer } from '../http/replies.js';
import { pathOf } from '../http/urls.js';
import type { RetryOptions } from '../options.js';

export async function* listEntries(
  connection: Connection,
  artifact: { repository: string; id: string },
  options: RetryOptions,
): AsyncGenerator<PackageEntry, void> {
  const { path, response } = byteOperations.listEntries;
  async function read(after: string): Promise<Page<PackageEntry>> {
    const query = { ...artifact, after, limit: MAX_PAGE_SIZE };
    const reply = await connection.send({ method: 'GET', path: pathOf(path, query), signal: options.signal });
    return readAnswer(reply, response);
  }
  for (let next: string | null = ''; next !== null;) {
    const after: string = next;
    const page = await connection.budget(options).run(() => read(after));
    yield* page.items;
    ({ next } = page);
  }
}

export async function describeEntry(
  connection: Connection,
  entry: { repository: string; id: string; path: string },
  signal: AbortSignal | undefined,
): Promise<{ size: string; sha256: string }> {
  const path = pathOf(byteOperations.downloadEntry.path, entry);
  const ask = (method: string): Promise<Reply> => connection.send({ method, path, signal });
  const reply = await ask('HEAD').catch((error: unknown) => {
    // A refusal of HEAD comes without its message.
    if (error instanceof SluiceHttpError && error.status < 500) return ask('GET');
    throw error;
  });
  reply.close();
  const [size, sha256] = [reply.header('content-length'), reply.header('x-checksum-sha256')];
  if (size === undefined || sha256 === undefined) throw unexpectedAnswer(reply);
  return { size, sha256 };
}
