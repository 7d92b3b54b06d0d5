import { LRUCache } from 'lru-cache';
import { isTransferToken } from '../../shared/credentials.js';
import { SluiceError } from '../../shared/errors.js';
import { type Deferred, type Located, type Question, slowLookup } from '../../shared/internal/lookup.js';
import type { PublicKey } from '../../shared/internal/renewal.js';
import { requireUnexpired, type TokenClaims, TokenVerifier } from '../../shared/node/tokens.js';
import { Batcher } from '../cluster/batcher.js';
import type { ControlClient } from '../cluster/client.js';
import { principalOwner } from '../cluster/quota.js';

const SLOW_LOOKUP_DEADLINE_MS = 15_000;

/** What control said at the gateway's last heartbeat. */
export interface TokenTrust {
  readonly publicKeys: readonly PublicKey[];
  readonly isCutOff: boolean;
  vouchesFor(pass: { transferId: string; principalId: number }): boolean;
}

/** Only control knows what a name stands for now, so without it a token works at the URL by id alone. */
function asksFor({ repository, selector }: Question, { artifact }: NonNullable<TokenClaims['download']>): boolean {
  return repository === artifact.repository && selector.by === 'id' && selector.id === artifact.id;
}

/** Whether control could not be asked. One whose database is behind has answered, and a site's key is no outage. */
export function isOutage(error: unknown): boolean {
  return (
    error instanceof SluiceError &&
    error.code === 'unavailable' &&
    !['database_behind', 'site_refused'].includes(error.reason)
  );
}

/** Control is asked whenever it can be. Only in an outage does a token speak for itself. */
export class TokenLocator {
  readonly #verifier = new TokenVerifier();

  constructor(private readonly trust: TokenTrust) {}

  async locate<Answer>(
    question: Question,
    ask: (owner: string | undefined) => Promise<Answer>,
  ): Promise<Answer | Located> {
    // A token whose signing key is newer than our last renewal is left to control.
    const claims = await this.#verifier.verify(question.credential, this.trust.publicKeys);
    if (claims) requireUnexpired(claims);
    const vouched = (): Located | undefined =>
      claims?.download && asksFor(question, claims.download) && this.trust.vouchesFor(claims.pass)
        ? { ...claims.download, pass: claims.pass }
        : undefined;
    try {
      return (
        (this.trust.isCutOff ? vouched() : undefined) ?? (await ask(claims && principalOwner(claims.pass.principal)))
      );
    } catch (error) {
      const located = isOutage(error) ? vouched() : undefined;
      if (located) return located;
      throw error;
    }
  }
}

/** Answers a download's question. */
export class Locator {
  readonly #tokens: TokenLocator;
  /** By principal, so that each waits only for its own. */
  readonly #slowLookups = new LRUCache<number, Batcher<Question, Located>>({
    max: 1000,
    memoMethod: (principalId) =>
      new Batcher((batch) =>
        this.control.post(slowLookup, `{"principalId":${principalId},"questions":${batch}}`, SLOW_LOOKUP_DEADLINE_MS),
      ),
  });

  constructor(
    private readonly lookups: Batcher<Question, Located | Deferred>,
    private readonly control: Pick<ControlClient, 'post'>,
    trust: TokenTrust,
  ) {
    this.#tokens = new TokenLocator(trust);
  }

  /** Questions with the same `key` are asked once. */
  locate(question: Question, key: string, owner?: string): Promise<Located> {
    if (!isTransferToken(question.credential)) return this.#ask(question, key, owner);
    return this.#tokens.locate(question, (issuer) => this.#ask(question, key, owner ?? issuer));
  }

  async #ask(question: Question, key: string, owner?: string): Promise<Located> {
    const answer = await this.lookups.ask(question, key, owner);
    return 'deferredFor' in answer ? this.#slowLookups.memo(answer.deferredFor).ask(question, key) : answer;
  }
}
