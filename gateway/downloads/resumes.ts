import { createHash, randomUUID } from 'node:crypto';
import type { Socket } from 'node:net';
import { LRUCache } from 'lru-cache';
import { SluiceError } from '../../shared/errors.js';
import type { Answer } from '../../shared/internal/call.js';
import type { Located, Selector } from '../../shared/internal/lookup.js';
import { type DownloadStep, type NamedDownload, UNCERTAIN_TAIL_BYTES } from '../../shared/internal/resumes.js';
import { KiB } from '../../shared/limits.js';
import type { Logger } from '../../shared/node/log.js';
import { packageKey } from '../../shared/packages/identity.js';
import { Batcher } from '../cluster/batcher.js';
import { controlUnavailable } from '../cluster/client.js';
import type { Exchange } from '../http/exchange.js';
import { isOutage } from './locator.js';
import type { ByteRange } from './range.js';

/** A download up to this size is seldom cut, and a record would cost more than sending it. */
const UNRECORDED_BYTES = 256 * KiB;
const REMEMBERED_REFUSALS = 1000;
const REFUSAL_MS = 3_600_000;
const UNWRITTEN_RECORDS = 10_000;
const REWRITE_MS = 500;
const PROXY_HEADERS = ['x-forwarded-for', 'forwarded', 'via'];

type Name = Exclude<Selector, { by: 'id' }>;

/** Runs `send`, which sends that range of the file, and keeps the client's record around it. */
export type Tracker = (range: ByteRange, send: () => Promise<void>) => Promise<void>;

/** Where a request continues that asks for all the rest of a file, and does not say of which bytes. */
function resumeOffset(exchange: Exchange): number | undefined {
  const range = exchange.header('range');
  if (range === undefined || (exchange.header('if-range') ?? exchange.header('if-match')) !== undefined)
    return undefined;
  const offset = Number(/^bytes=(\d+)-$/i.exec(range)?.[1]);
  return Number.isSafeInteger(offset) && offset > 0 ? offset : undefined;
}

/** The same for every route and spelling of a name, and whether a gateway listens on IPv4 or on both protocols. */
function keyOf(address: string, repository: string, name: Name): string {
  const parts =
    name.by === 'path'
      ? [name.path, name.revision]
      : [packageKey(name), name.version, name.range, name.stage, name.prerelease === true];
  const text = JSON.stringify([address.replace(/^::ffff:/, ''), repository, ...parts]);
  return createHash('sha256').update(text).digest('base64url');
}

/**
 * Keeps `curl -C -` and `wget -c`, which send no validator, from joining two files when a name has moved on. Control
 * records a download before its first byte, so the record is there for a retry at any gateway, however this one ends.
 */
export class ResumeGuard {
  readonly #steps: Batcher<DownloadStep, boolean>;
  /** For each connection, the last download whose bytes have all gone to the kernel. */
  readonly #unconfirmed = new WeakMap<Socket, NamedDownload | undefined>();
  /** The files that a resume was just refused. Even a small one gets a record, to replace the one that caused that. */
  readonly #refused = new LRUCache<string, true>({ max: REMEMBERED_REFUSALS, ttl: REFUSAL_MS });
  /** By principal and name: the starts that fell into an outage. */
  readonly #unwritten = new LRUCache<string, DownloadStep>({ max: UNWRITTEN_RECORDS });
  #rewriting: NodeJS.Timeout | undefined;

  constructor(
    track: (batch: string) => Promise<Answer<boolean>[]>,
    private readonly log: Logger,
    private readonly isCutOff: () => boolean = () => false,
  ) {
    this.#steps = new Batcher(track, {
      ownerOf: (step) => String(step.principalId),
    });
  }

  /** Rejects a request that would join two files. One that needs no record, as a small one, gets no promise to wait for. */
  check(exchange: Exchange, selector: Selector, { artifact, blob, pass }: Located): Promise<Tracker> | undefined {
    if (selector.by === 'id' || exchange.req.method !== 'GET') return undefined;
    const offset = resumeOffset(exchange);
    if (offset === undefined && blob.size <= UNRECORDED_BYTES && !this.#refused.has(blob.sha256)) return undefined;
    const key = keyOf(exchange.address, artifact.repository, selector);
    const { sha256, size } = blob;
    return this.#track(
      exchange,
      { principalId: pass.principalId, key, sha256, size, responseId: randomUUID() },
      offset,
    );
  }

  async #track(exchange: Exchange, download: NamedDownload, offset: number | undefined): Promise<Tracker> {
    const confirming = this.#confirm(exchange.req.socket);
    if (offset !== undefined) {
      await confirming;
      await this.#writeUnwritten(download);
      await this.#requireSameFile(download, offset);
    }
    return async ({ start, end }, send) => {
      const isWhole = end - start === download.size;
      // Not before it has its slot: a client that is turned away still holds its earlier file.
      if (isWhole) await this.#record({ ...download, step: 'start' });
      try {
        await send();
      } finally {
        if ((isWhole || offset !== undefined) && exchange.sent === end - start) this.#awaitReceipt(exchange, download);
      }
    };
  }

  /** A resume is not judged while the record that would refuse it still waits here. */
  async #writeUnwritten({ principalId, key }: NamedDownload): Promise<void> {
    const step = this.#unwritten.get(`${principalId} ${key}`);
    if (step) await this.#record(step);
    if (this.#unwritten.has(`${principalId} ${key}`)) throw controlUnavailable();
  }

  async #requireSameFile(download: NamedDownload, offset: number): Promise<void> {
    const mayResume = await this.#steps.ask({ ...download, step: 'resume', offset }).catch((cause: unknown) => {
      throw controlUnavailable(cause);
    });
    if (mayResume) return;
    this.#refused.set(download.sha256, true);
    throw new SluiceError(
      'precondition_failed',
      'This name has other bytes than when you began to download it. Delete the partial file, and download it from the start. To read a range of the new bytes, send "If-Match: *".',
    );
  }

  /** Downloads go on when the record cannot be written, as on a database whose disk is full. */
  async #record(step: DownloadStep): Promise<void> {
    // A name has one record, so of starts that go together any one will do.
    const key = step.step === 'start' ? `${step.principalId} ${step.key} ${step.sha256}` : step.responseId;
    if (this.isCutOff()) {
      this.#recordLater(step);
      return;
    }
    if (step.step === 'start') this.#unwritten.delete(`${step.principalId} ${step.key}`);
    await this.#steps.ask(step, key).catch((err: unknown) => {
      if (isOutage(err)) this.#recordLater(step);
      else this.log.warn({ err }, 'cannot record a download by name');
    });
  }

  /** No name can change before the database is back. A receipt may be dropped, which only leaves more offsets guarded. */
  #recordLater(step: DownloadStep): void {
    if (step.step !== 'start') return;
    this.#unwritten.set(`${step.principalId} ${step.key}`, step);
    this.#rewriting ??= setInterval(() => this.#rewrite(), REWRITE_MS).unref();
  }

  #rewrite(): void {
    const steps = [...this.#unwritten.values()];
    if (!this.isCutOff()) for (const step of steps) void this.#record(step);
    if (steps.length > 0) return;
    clearInterval(this.#rewriting);
    this.#rewriting = undefined;
  }

  /**
   * Megabytes may still lie in buffers. A client that dies with bytes unread resets its connection, while one that has
   * read them closes it in order or asks again. A proxy does that for a dead client too, so it proves nothing.
   */
  #awaitReceipt(exchange: Exchange, download: NamedDownload): void {
    if (download.size <= UNCERTAIN_TAIL_BYTES || PROXY_HEADERS.some((name) => exchange.header(name) !== undefined))
      return;
    const { socket } = exchange.req;
    if (!this.#unconfirmed.has(socket)) socket.once('end', () => void this.#confirm(socket));
    this.#unconfirmed.set(socket, download);
    if (socket.readableEnded) void this.#confirm(socket);
  }

  async #confirm(socket: Socket): Promise<void> {
    const download = this.#unconfirmed.get(socket);
    if (!download) return;
    this.#unconfirmed.set(socket, undefined);
    await this.#record({ ...download, step: 'received' });
  }
}
