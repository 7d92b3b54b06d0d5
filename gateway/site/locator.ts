import { isTransferToken } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import type { Answer } from '../../shared/internal/call.js';
import type { Question } from '../../shared/internal/lookup.js';
import { type SiteLocated, siteLookup } from '../../shared/internal/sites.js';
import { Batcher } from '../cluster/batcher.js';
import { isOutage, TokenLocator } from '../downloads/locator.js';
import type { OfflineMemory } from './offline.js';
import type { Origin } from './origin.js';
import type { Standing } from './standing.js';

/** A batch waits for the one before it, which across the link would cost a second round trip. So several run side by side. */
const LANES = 4;
const DEADLINE_MS = 5000;

export interface Answered extends SiteLocated {
  /** The main site could not be asked. */
  isStale?: true;
}

interface Lane {
  batcher: Batcher<Question, SiteLocated>;
  /** Of the call that is under way. */
  sentAt: number;
}

/** Answers a download's question at a site. The main site is asked whenever it can be, so no right or name is cached. */
export class SiteLocator {
  readonly #lanes: Lane[];
  readonly #tokens: TokenLocator;

  constructor(
    private readonly origin: Origin,
    private readonly standing: Standing,
    private readonly offline: OfflineMemory,
    ownerOf: (credential: string) => string,
  ) {
    this.#tokens = new TokenLocator(standing);
    this.#lanes = Array.from({ length: LANES }, () => {
      const send = (batch: string): Promise<Answer<SiteLocated>[]> => {
        lane.sentAt = performance.now();
        return this.#send(batch).finally(() => (lane.sentAt = -Infinity));
      };
      const lane: Lane = {
        batcher: new Batcher(send, { ownerOf: ({ credential }) => ownerOf(credential) }),
        sentAt: -Infinity,
      };
      return lane;
    });
  }

  /** Keeps a connection open for each lane. */
  async warmUp(): Promise<void> {
    await Promise.all(this.#lanes.map(() => this.#send('[]')));
  }

  async locate(question: Question, key: string): Promise<Answered> {
    const { credential } = question;
    if (isTransferToken(credential)) {
      const located = await this.#tokens.locate(question, (owner) => this.#ask(question, key, owner));
      return 'proof' in located ? located : { ...located, proof: credential, isStale: true };
    }
    try {
      const located = await this.#ask(question, key);
      this.offline.learn(question, located);
      return located;
    } catch (error) {
      if (error instanceof SluiceError) this.offline.learnRefusal(question, error);
      const located = isOutage(error) ? this.offline.locate(question) : undefined;
      if (!located) throw error;
      return { ...located, isStale: true };
    }
  }

  #send(batch: string): Promise<Answer<SiteLocated>[]> {
    return this.origin.post(siteLookup, batch, DEADLINE_MS);
  }

  /** The heartbeat finds out within a second when an outage is over. */
  #ask(question: Question, key: string, owner?: string): Promise<SiteLocated> {
    const { outage } = this.standing;
    if (outage) return Promise.reject(outage);
    return this.#lanes
      .reduce((best, lane) => (lane.sentAt < best.sentAt ? lane : best))
      .batcher.ask(question, key, owner);
  }
}
