import { createHash, randomUUID } from 'node:crypto';
import type { SluiceError } from '../../shared/errors.js';
import type { StreamReport } from '../../shared/internal/renewal.js';
import { CLASS_HEADER, DOWNLOAD_ID_HEADER } from '../../shared/traffic.js';
import { ClientGone, type Exchange } from '../http/exchange.js';
import type { Flow } from '../shaping/flow.js';
import type { Shaper } from '../shaping/shaper.js';

/** Made once, since every stream ends with it and an error's stack is costly. */
const CLOSED = new ClientGone();

export type StreamFacts = Omit<StreamReport, 'id' | 'waiting' | 'heldBack' | 'bytes' | 'bytesPerSecond' | 'ageMs'>;

/** Turns a growing count into a rate. Samples that come close together keep the last one. */
export class RateMeter {
  #count = 0;
  #at: number;
  #rate = 0;

  constructor(startedAt: number) {
    this.#at = startedAt;
  }

  read(count: number, now: number): number {
    if (now - this.#at < 500) return this.#rate;
    this.#rate = Math.round(((count - this.#count) * 1000) / (now - this.#at));
    [this.#count, this.#at] = [count, now];
    return this.#rate;
  }
}

/** A version 8 UUID. The principal goes into it, so that nobody can choose the id of another's download. */
function idOfDownload(principalId: number, downloadId: string): string {
  const hex = createHash('sha256').update(`${principalId} ${downloadId}`).digest('hex');
  return hex.replace(/^(.{8})(.{4})(.{3})(.{3})(.{12}).*/, '$1-$2-8$3-8$4-$5');
}

/** One authorised request that carries an object's bytes, from before its admission to its end. */
export class Stream {
  readonly openedAt = performance.now();
  readonly facts: StreamFacts;
  readonly flow: Flow;
  waiting = false;
  /** Bytes that count towards its transfer's completion, though they did not move. */
  credit = 0;
  #id: string | undefined;
  #meter: RateMeter | undefined;

  constructor(
    shaper: Shaper,
    readonly exchange: Exchange,
    facts: StreamFacts,
  ) {
    // A token's class was settled when it was admitted, and the public would gain a second share.
    const isSettled = facts.pass.transferId !== undefined || facts.pass.class === 'public';
    const isLowered = exchange.header(CLASS_HEADER) === 'background' && !isSettled;
    this.facts = isLowered ? { ...facts, pass: { ...facts.pass, class: 'background' } } : facts;
    this.flow = shaper.flow(facts.direction, this.facts.pass);
    const downloadId = exchange.header(DOWNLOAD_ID_HEADER);
    if (downloadId !== undefined) this.#id = idOfDownload(facts.pass.principalId, downloadId);
    exchange.res.on('close', () => this.flow.close(CLOSED));
  }

  /** Most streams end before a renewal reports them, and never need one. */
  get id(): string {
    return (this.#id ??= randomUUID());
  }

  get moved(): number {
    return this.facts.direction === 'download' ? this.exchange.sent : this.exchange.received;
  }

  interrupt(error: SluiceError): void {
    this.flow.close(error);
    this.exchange.interrupt(error);
  }

  report(now: number): StreamReport {
    this.#meter ??= new RateMeter(this.openedAt);
    const { id, waiting, moved } = this;
    // Spreading the facts of 10,000 streams took 30 ms of each heartbeat.
    const { direction, pass, repository, object, size, uploadId, key, artifactId, blobId, inspecting } = this.facts;
    return {
      direction,
      pass,
      repository,
      object,
      size,
      uploadId,
      key,
      artifactId,
      blobId,
      inspecting,
      id,
      waiting,
      heldBack: this.flow.isHeldBack || undefined,
      bytes: moved,
      bytesPerSecond: this.#meter.read(moved, now),
      ageMs: Math.round(now - this.openedAt),
    };
  }
}
