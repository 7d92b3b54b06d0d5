import { randomUUID } from 'node:crypto';
import { LRUCache } from 'lru-cache';
import type { z } from 'zod';
import { SluiceError } from '../../shared/errors.js';
import { IDLE_RENEWAL_MS } from '../../shared/internal/renewal.js';
import { MAX_HEARTBEAT_ITEMS, siteHeartbeat, type SiteReport, type SiteStream } from '../../shared/internal/sites.js';
import type { Logger } from '../../shared/node/log.js';
import { Loop } from '../../shared/node/loop.js';
import type { Exchange } from '../http/exchange.js';
import type { Stream } from '../streams/stream.js';
import type { Streams } from '../streams/streams.js';
import type { Answered } from './locator.js';
import type { Origin } from './origin.js';
import type { Prefetcher } from './prefetcher.js';
import type { Standing } from './standing.js';

/** A link that is full may queue a packet for seconds. */
const DEADLINE_MS = 5000;
const REMEMBERED_TRANSFERS = 20_000;

export type HeartbeatReply = z.output<typeof siteHeartbeat.response>;

export interface HeartbeatParts {
  origin: Origin;
  standing: Standing;
  streams: Streams;
  prefetcher: Prefetcher;
  report: () => SiteReport;
  onReply: (reply: HeartbeatReply) => void;
  onFailure: (error: SluiceError) => void;
  log: Logger;
}

function some(items: Set<string>): string[] {
  return [...items].slice(0, MAX_HEARTBEAT_ITEMS);
}

/** Tells the main site each second what this site is doing, and hears what must stop and what has changed. */
export class SiteHeartbeat {
  readonly #gateway = randomUUID();
  readonly #loop: Loop;
  readonly #proofs = new WeakMap<Exchange, string>();
  /** The bytes that each unfinished transfer has got. */
  readonly #sent = new LRUCache<string, number>({ max: REMEMBERED_TRANSFERS });
  readonly #completed = new Set<string>();
  readonly #downloaded = new Set<string>();
  /** What the main site has told, and need not tell again. */
  #known: Pick<z.input<typeof siteHeartbeat.request>, 'configTag' | 'trustVersion' | 'feedPosition'> = {};
  #knownDeliveries: string | undefined;
  /** Where the next heartbeat goes on, if one cannot name all the streams. */
  #offset = 0;

  constructor(private readonly parts: HeartbeatParts) {
    const pauseMs = (): number => (this.#offset > 0 && !parts.standing.failure ? 0 : IDLE_RENEWAL_MS);
    this.#loop = new Loop('sending the heartbeat', pauseMs, () => this.#beat(), parts.log);
  }

  sendSoon(): Promise<void> {
    return this.#loop.runSoon();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  located(exchange: Exchange, { proof, artifact, isStale }: Answered): void {
    this.#proofs.set(exchange, proof);
    if (isStale) this.#downloaded.add(artifact.id);
  }

  ended({ facts: { pass, size = 0 }, moved, credit, exchange }: Stream): void {
    const proof = this.#proofs.get(exchange);
    if (pass.transferId === undefined || proof === undefined) return;
    const sent = (this.#sent.get(pass.transferId) ?? 0) + moved + credit;
    this.#sent.set(pass.transferId, sent < size ? sent : undefined);
    if (sent >= size && this.#completed.size < REMEMBERED_TRANSFERS) this.#completed.add(proof);
  }

  /** Those with the same credential and artifact are judged as one. */
  #nextStreams(): { question: SiteStream; streams: Stream[] }[] {
    const groups = new Map<string, { question: SiteStream; streams: Stream[] }>();
    for (const stream of this.parts.streams.open) {
      const { repository, artifactId = '', inspecting } = stream.facts;
      const question = { proof: this.#proofs.get(stream.exchange) ?? '', repository, artifactId, inspecting };
      const key = `${question.proof} ${artifactId} ${inspecting}`;
      const group = groups.get(key) ?? { question, streams: [] };
      groups.set(key, group);
      group.streams.push(stream);
    }
    const next = [...groups.values()].slice(this.#offset, (this.#offset += MAX_HEARTBEAT_ITEMS));
    if (this.#offset >= groups.size) this.#offset = 0;
    return next;
  }

  async #beat(): Promise<void> {
    const { standing, streams, onFailure } = this.parts;
    try {
      await this.#send();
    } catch (thrown) {
      const error = SluiceError.from(thrown);
      // A database that comes back older may give these versions to other states.
      [this.#known, this.#knownDeliveries] = [{}, undefined];
      standing.fail(error);
      if (!standing.isWithinGrace) streams.stopAll(error);
      onFailure(error);
      throw thrown;
    }
  }

  async #send(): Promise<void> {
    const { origin, standing, prefetcher, report, onReply } = this.parts;
    const [groups, completed, downloaded] = [this.#nextStreams(), some(this.#completed), some(this.#downloaded)];
    const { deliveries } = prefetcher;
    const [sentAt, text] = [Date.now(), JSON.stringify(deliveries)];
    const request = {
      ...this.#known,
      ...{ gateway: this.#gateway, report: report(), completed, downloaded },
      streams: groups.map(({ question }) => question),
      deliveries: text === this.#knownDeliveries ? undefined : deliveries,
    };
    const reply = await origin.call(siteHeartbeat, request, DEADLINE_MS);

    standing.hear(sentAt, reply);
    const { configTag, feedPosition } = reply;
    this.#known = { configTag, feedPosition, trustVersion: reply.trust?.version ?? this.#known.trustVersion };
    this.#knownDeliveries = reply.hasDeliveries ? text : undefined;
    for (const proof of completed) this.#completed.delete(proof);
    for (const id of downloaded) this.#downloaded.delete(id);
    for (const { index, failure } of reply.stop)
      for (const stream of groups[index]?.streams ?? [])
        if (!stream.exchange.res.writableEnded) stream.interrupt(SluiceError.fromFailure(failure));
    onReply(reply);
  }
}
