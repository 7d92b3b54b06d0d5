import { spawn } from 'node:child_process';
import { createHash, randomBytes, randomInt } from 'node:crypto';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Dispatcher, request } from 'undici';
import { SluiceHttpError, SluiceIntegrityError } from '../../sdk/errors.js';
import type { SluiceClient } from '../../sdk/node/client.js';
import { API } from '../../shared/api/fields.js';
import { messageOf } from '../../shared/errors.js';
import { KiB, MiB } from '../../shared/limits.js';
import type { Arrival, RecordedRequest } from './history.js';
import { type Cluster, ENTRY } from './cluster.js';

const PROBE_EVERY_MS = 250;
const PROBE_TIMEOUT_MS = 3000;
const PAUSE_MS = 200;
const CURL_SECONDS = 45;
/** Sluice gives these only before it has stored anything. */
const REFUSALS = ['standby_missing', 'storage_full', 'no_slot'];

type TestFile = Pick<RecordedRequest, 'path' | 'size' | 'sha256'>;
type RecordedAnswer = NonNullable<RecordedRequest['answer']>;

/** An answer that was no success. Its message is the error's reason. */
class Refused extends Error {}

function causeOf(error: unknown): string {
  if (error instanceof SluiceIntegrityError) return 'integrity';
  return (error instanceof SluiceHttpError ? error.reason : undefined) ?? messageOf(error);
}

/** A new connection each time, as a client that has just arrived would make. It throws unless the answer is a success. */
export async function askOnce(
  method: string,
  url: string,
  token: string,
  body?: Buffer | string,
): Promise<Dispatcher.ResponseData> {
  const headers = {
    authorization: `Bearer ${token}`,
    ...(method === 'POST' && { 'content-type': 'application/json' }),
  };
  const signal = AbortSignal.timeout(PROBE_TIMEOUT_MS);
  const answer = await request(url, { method, headers, body: body ?? null, reset: true, signal });
  if (answer.statusCode < 300) return answer;
  await answer.body.dump();
  throw new Refused(String(answer.headers['x-error-reason'] ?? answer.statusCode));
}

/** Clients that read and write through the entry address until they are stopped, and note all that they see. */
export class DrillClients {
  readonly operations: RecordedRequest[] = [];
  readonly downloaded: Arrival[] = [];
  readonly #published: (TestFile & { id: string })[] = [];
  readonly #sdk: SluiceClient;
  readonly #token: string;
  #clients: Promise<void>[] = [];
  #stopped = false;
  #count = 0;

  constructor(
    private readonly repository: string,
    cluster: Cluster,
  ) {
    // These ride out the loss of a gateway too, also with the SDK of the last release.
    this.#sdk = cluster.client({ maxAttempts: 10, maxRetries: 100, maxDelayMs: 15_000 });
    this.#token = cluster.token;
  }

  async start(): Promise<void> {
    const bySdk = (size: number): Promise<void> =>
      this.#write('sdk', size, (path, bytes) => this.#putBySdk(path, bytes));
    // Every reader needs something of its size from the start.
    await Promise.all([bySdk(KiB), bySdk(2 * MiB)]);
    const large = (): number => randomInt(MiB, 4 * MiB);
    const loop = async (pauseMs: number, step: () => Promise<void>): Promise<void> => {
      while (!this.#stopped) await step().then(() => sleep(pauseMs));
    };
    const sdkReader = (): Promise<void> =>
      this.#read('sdk', true, (file) => this.#hash(this.#sdk.downloadChunks(this.repository, file.id)));
    this.#clients = [
      loop(PAUSE_MS, () => bySdk(large())),
      loop(PAUSE_MS, () => this.#write('curl', large(), (path, bytes) => this.#curl(path, bytes))),
      loop(0, sdkReader),
      loop(0, sdkReader),
      loop(PAUSE_MS, () => this.#read('curl', true, ({ path }) => this.#curl(path))),
      loop(PROBE_EVERY_MS, () => this.#write('probe', KiB, (path, bytes) => this.#probe(path, bytes))),
      loop(PROBE_EVERY_MS, () => this.#read('probe', false, ({ path }) => this.#probe(path))),
    ];
  }

  /** Lets what is under way come to its end. */
  async stop(): Promise<void> {
    this.#stopped = true;
    await Promise.all(this.#clients);
  }

  urlOf(path: string): string {
    return `${ENTRY}${API}/repositories/${this.repository}/raw/${path}`;
  }

  async #record(
    kind: RecordedRequest['kind'],
    client: RecordedRequest['client'],
    file: TestFile,
    work: () => Promise<RecordedAnswer>,
  ): Promise<RecordedAnswer | undefined> {
    const { path, size, sha256 } = file;
    const begun = { kind, client, path, size, sha256, startedAt: performance.now() };
    try {
      const answer = await work();
      this.operations.push({ ...begun, endedAt: performance.now(), outcome: 'done', answer });
      return answer;
    } catch (error) {
      const cause = causeOf(error);
      const isSure = kind === 'read' || (error instanceof Refused && REFUSALS.includes(cause));
      this.operations.push({ ...begun, endedAt: performance.now(), outcome: isSure ? 'failed' : 'unknown', cause });
      await sleep(PAUSE_MS);
      return undefined;
    }
  }

  async #write(
    client: RecordedRequest['client'],
    size: number,
    put: (path: string, bytes: Buffer) => Promise<RecordedAnswer>,
  ): Promise<void> {
    const bytes = randomBytes(size);
    const file = { path: `${client}/${++this.#count}`, size, sha256: createHash('sha256').update(bytes).digest('hex') };
    const id = (await this.#record('write', client, file, () => put(file.path, bytes)))?.artifactId;
    if (id !== undefined) this.#published.push({ ...file, id });
  }

  /** One of the latest few, which a failover would be the first to lose. */
  async #read(
    client: RecordedRequest['client'],
    large: boolean,
    get: (file: TestFile & { id: string }) => Promise<RecordedAnswer>,
  ): Promise<void> {
    const latest = this.#published.filter(({ size }) => size > KiB === large).slice(-3);
    const file = latest[randomInt(latest.length)];
    if (file) await this.#record('read', client, file, () => get(file));
  }

  async #putBySdk(path: string, bytes: Buffer): Promise<RecordedAnswer> {
    const session = { idempotencyKey: `${this.repository}/${path}`, partSize: MiB };
    const { id, sha256 } = await this.#sdk.put(this.repository, path, new Blob([bytes]), session);
    return { artifactId: id, sha256 };
  }

  async #hash(chunks: AsyncIterable<Uint8Array>): Promise<RecordedAnswer> {
    const hash = createHash('sha256');
    for await (const chunk of chunks) {
      hash.update(chunk);
      this.downloaded.push({ at: performance.now(), bytes: chunk.length });
    }
    return { sha256: hash.digest('hex') };
  }

  async #curl(path: string, upload?: Buffer): Promise<RecordedAnswer> {
    const report = '%{stderr}%{http_code} %header{x-error-reason} %header{x-artifact-id} %header{etag}';
    const options = ['-fs', '-m', String(CURL_SECONDS), '-H', `Authorization: Bearer ${this.#token}`, '-w', report];
    const curl = spawn('curl', [...options, ...(upload ? ['-T', '-', '-o', '/dev/null'] : []), this.urlOf(path)]);
    curl.stdin.on('error', () => undefined).end(upload);
    const [received, said] = await Promise.all([this.#hash(curl.stdout), text(curl.stderr), once(curl, 'close')]);
    const [status, reason, artifactId = '', tag = ''] = said.split(' ');
    if (curl.exitCode !== 0)
      throw reason ? new Refused(reason) : new Error(`curl's exit ${String(curl.exitCode)}, status ${String(status)}`);
    return upload ? { artifactId, sha256: tag.slice('"sha256:'.length, -1) } : received;
  }

  async #probe(path: string, upload?: Buffer): Promise<RecordedAnswer> {
    const { headers, body } = await askOnce(upload ? 'PUT' : 'GET', this.urlOf(path), this.#token, upload);
    if (!upload) return this.#hash(body);
    await body.dump();
    return { artifactId: String(headers['x-artifact-id']), sha256: String(headers.etag).slice('"sha256:'.length, -1) };
  }
}
