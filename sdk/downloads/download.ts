import { type ByteOperation, byteOperations } from '../../shared/api/bytes.js';
import { type Artifact, catalogOperations } from '../../shared/api/catalog.js';
import { contentTag } from '../../shared/etags.js';
import { MAX_CHUNK_INDEX_BYTES } from '../../shared/limits.js';
import { DOWNLOAD_ID_HEADER } from '../../shared/traffic.js';
import { SluiceClientError, SluiceHttpError, SluiceIntegrityError, SluiceNetworkError } from '../errors.js';
import { callOnce } from '../http/api.js';
import type { Reply } from '../http/attempt.js';
import type { Connection } from '../http/connection.js';
import type { RetryBudget } from '../http/retry-budget.js';
import { pathOf, type UrlValues } from '../http/urls.js';
import type { TransferOptions } from '../options.js';
import { hashSource } from '../platform.js';
import type { ByteSource } from '../source.js';
import { scopeOfToken } from '../transfers/token.js';
import { artifactProblem, type ByteRange, type Expected, rangeProblem, wrongSize } from './checks.js';
import { describeEntry } from './entries.js';
import { SiteRoute } from './site.js';

/** An artifact's id, or its record, which saves looking that up. */
export type ArtifactRef = string | Pick<Artifact, 'id' | 'size' | 'sha256'>;

export interface DownloadTarget extends Expected {
  repository: string;
  id: string;
}

interface ContentRequest {
  range: ByteRange | undefined;
  ifRange?: string;
  downloadId?: string;
  signal: AbortSignal | undefined;
}

function requestContent(
  connection: Pick<Connection, 'send'>,
  { repository, id }: Pick<DownloadTarget, 'repository' | 'id'>,
  { range, ifRange, downloadId, signal }: ContentRequest,
): Promise<Reply> {
  const headers = {
    'accept-encoding': 'identity',
    range: range && `bytes=${range.start}-${range.end ?? ''}`,
    'if-range': range && ifRange,
    [DOWNLOAD_ID_HEADER]: downloadId,
  };
  return connection.send({
    method: 'GET',
    path: pathOf(byteOperations.downloadArtifact.path, { repository, id }),
    headers,
    signal,
  });
}

function unless(problem: Error | undefined, reply: Reply): Reply {
  if (!problem) return reply;
  reply.close();
  throw problem;
}

/** One request for an artifact's bytes, with no check of their hash. */
export async function openOnce(
  connection: Connection,
  artifact: Pick<DownloadTarget, 'repository' | 'id'>,
  request: ContentRequest,
): Promise<Reply> {
  const { start = 0, end = start } = request.range ?? {};
  if (!Number.isSafeInteger(start) || !Number.isSafeInteger(end) || start < 0 || end < start) {
    throw new SluiceClientError('invalid_argument', 'A range needs whole numbers with 0 <= start <= end.');
  }
  const reply = await requestContent(connection, artifact, request);
  return unless(rangeProblem(reply, request.range), reply);
}

export interface EntryOption {
  /** One file of a package, in place of the whole: its path as `listEntries` gives it, with or without `package/`. */
  entry?: string | undefined;
}

/** The bytes from `offset` to the end. */
export type Remainder = (offset: number) => AsyncIterable<Uint8Array>;

/** The verified download of an artifact or of an entry, on one budget from the look-up to the last range. */
export class Download {
  readonly #id = crypto.getRandomValues(new Uint32Array(4)).join('-');
  readonly #route: SiteRoute;

  private constructor(
    private readonly connection: Connection,
    private readonly budget: RetryBudget,
    readonly options: TransferOptions & EntryOption,
    readonly target: DownloadTarget,
  ) {
    this.#route = new SiteRoute(connection, target);
  }

  static async prepare(
    connection: Connection,
    repository: string,
    artifact: ArtifactRef,
    options: TransferOptions & EntryOption,
  ): Promise<Download> {
    const budget = connection.budget(options);
    const { entry, signal } = options;
    const id = typeof artifact === 'string' ? artifact : artifact.id;
    async function lookUp(): Promise<{ size: string; sha256: string }> {
      if (entry !== undefined) return describeEntry(connection, { repository, id, path: entry }, signal);
      if (typeof artifact !== 'string') return artifact;
      // A download token carries the record, and so works while the catalog is down.
      const carried = scopeOfToken(await connection.token())?.artifact;
      if (carried?.id === id) return carried;
      return callOnce(connection, catalogOperations.getArtifact, { repository, id }, { signal });
    }
    const { size, sha256 } = await budget.run(lookUp);
    return new Download(connection, budget, options, { repository, id, size: Number(size), sha256 });
  }

  /** Whether `source` is the whole artifact. */
  async matches(source: ByteSource): Promise<boolean> {
    if (source.size !== this.target.size) return false;
    return (await hashSource(this.connection.platform, source, this.options)).hex() === this.target.sha256;
  }

  /**
   * Yields the bytes that follow `prefix`. The last chunk is held back until the hash is right, so that a reader never
   * holds a wrong file of the right length.
   */
  async *chunks(
    prefix: ByteSource | undefined,
    remainder: Remainder = (offset) => this.remainder(offset),
  ): AsyncGenerator<Uint8Array, void> {
    const { connection, options, target } = this;
    let offset = prefix?.size ?? 0;
    if (offset > target.size) {
      const message = `The saved start has ${offset} bytes, but the whole artifact has only ${target.size}.`;
      throw new SluiceClientError('size_mismatch', message);
    }
    const { platform } = connection;
    const hash = await (prefix ? hashSource(platform, prefix, options) : platform.createSha256());
    const checkHash = (): void => {
      if (hash.hex() === target.sha256) return;
      const suspects = prefix?.size ? 'The saved start is wrong, or the rest was' : 'It was';
      const message = `The download's SHA-256 is not the artifact's. ${suspects} damaged on the way or in the store.`;
      throw new SluiceIntegrityError('sha256_mismatch', message);
    };
    if (offset === target.size) {
      checkHash();
      // An empty file is still asked for: only that shows the right to read it.
      if (offset > 0) return;
    }

    for await (const chunk of remainder(offset)) {
      hash.update(chunk);
      offset += chunk.length;
      if (offset === target.size) checkHash();
      options.onProgress?.({ phase: 'receiving', doneBytes: offset, totalBytes: target.size });
      yield chunk;
    }
  }

  /** All the rest from the server, with no check of its hash. */
  remainder(offset: number): AsyncGenerator<Uint8Array, void> {
    return this.#receive(this.target.size - offset, (received) => this.#open(offset + received));
  }

  /** The bytes of up to `MAX_RANGES` rising ranges, one after another. Each runs up to, and without, its `end`. */
  ranges(ranges: readonly { start: number; end: number }[]): AsyncGenerator<Uint8Array, void> {
    const total = ranges.reduce((sum, { start, end }) => sum + end - start, 0);
    return this.#receive(total, async (received) => {
      let skipped = received;
      const left = ranges.flatMap(({ start, end }) => {
        const from = start + Math.max(0, skipped);
        skipped -= end - start;
        return from < end ? `${from}-${end - 1}` : [];
      });
      const reply = await this.#get(byteOperations.downloadRanges, { bytes: left.join('_') });
      return unless(rangeProblem(reply, undefined), reply).body;
    });
  }

  /** In pieces. Gives nothing if the server has none to give. */
  chunkIndex(): Promise<Uint8Array[] | undefined> {
    const read = async (): Promise<Uint8Array[] | undefined> => {
      const pieces: Uint8Array[] = [];
      let size = 0;
      for await (const piece of (await this.#get(byteOperations.downloadChunkIndex)).body) {
        if ((size += piece.length) > MAX_CHUNK_INDEX_BYTES) return undefined;
        await this.options.pace?.(piece.length);
        pieces.push(piece);
      }
      return pieces;
    };
    return this.budget.run(read).catch((error: unknown) => {
      if (error instanceof SluiceHttpError && error.status === 404) return undefined;
      throw error;
    });
  }

  /** Completes a token's transfer, for which the server would wait until it had sent as many bytes as the artifact has. */
  async endDelta(): Promise<void> {
    const { size } = this.target;
    if (scopeOfToken(this.#route.token ?? (await this.connection.token())))
      for (const last = this.ranges([{ start: size - 1, end: size }]); !(await last.next()).done;);
  }

  /** Yields `total` bytes. After a cut, it has `open` ask for those that follow the ones received. */
  async *#receive(
    total: number,
    open: (received: number) => Promise<AsyncIterable<Uint8Array>>,
  ): AsyncGenerator<Uint8Array, void> {
    const { connection, options } = this;
    for (let attempt = 1, received = 0; ;) {
      try {
        for await (const chunk of await open(received)) {
          if (chunk.length === 0) continue;
          if ((received += chunk.length) > total) throw wrongSize(this.target);
          // What remains is another request, with attempts of its own.
          attempt = 1;
          await options.pace?.(chunk.length);
          yield chunk;
        }
        if (received === total) return;
        throw new SluiceNetworkError('connection_failed', `The download from ${connection.baseUrl} ended early.`);
      } catch (error) {
        if (error instanceof SluiceNetworkError && received === total && total > 0) return;
        attempt = await this.budget.recover(error, attempt);
      }
    }
  }

  #get({ path }: ByteOperation, query: UrlValues = {}): Promise<Reply> {
    const { repository, id } = this.target;
    return this.#route.send({
      method: 'GET',
      path: pathOf(path, { repository, id, ...query }),
      headers: { 'accept-encoding': 'identity', [DOWNLOAD_ID_HEADER]: this.#id },
      signal: this.options.signal,
    });
  }

  async #open(offset: number): Promise<AsyncIterable<Uint8Array>> {
    const { entry, signal } = this.options;
    if (entry !== undefined) {
      const reply = await this.#get(byteOperations.downloadEntry, { path: entry });
      return skipping(offset, unless(artifactProblem(reply, this.target, 0), reply).body);
    }
    const range = offset > 0 ? { start: offset } : undefined;
    const request = { range, ifRange: contentTag(this.target.sha256), downloadId: this.#id, signal };
    const reply = await requestContent(this.#route, this.target, request);
    return unless(artifactProblem(reply, this.target, offset), reply).body;
  }
}

/** An entry can be sent only from its start. */
async function* skipping(bytes: number, body: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  let left = bytes;
  for await (const chunk of body) {
    yield chunk.subarray(left);
    left = Math.max(0, left - chunk.length);
  }
}
