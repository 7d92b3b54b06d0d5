// What the main site last told this site, and how long that may be acted on.
import { join } from 'node:path';
import { z } from 'zod';
import type { SluiceError } from '../../shared/errors.js';
import type { Pass } from '../../shared/internal/pass.js';
import { type PublicKey, Trust } from '../../shared/internal/renewal.js';
import { SiteConfig, SiteCounters } from '../../shared/internal/sites.js';
import type { SiteSettings } from '../../shared/node/settings.js';
import { partyKey } from '../../shared/traffic.js';
import { isOutage, type TokenTrust } from '../downloads/locator.js';
import type { LinkUser } from './link.js';
import { SavedState } from './saved.js';

/** A clock that is set back by more than this would lengthen the offline window. */
const CLOCK_TOLERANCE_MS = 5000;

const Saved = z.object({
  originUrl: z.string(),
  config: SiteConfig.optional(),
  trust: Trust.optional(),
  heardAt: z.number(),
  settledAt: z.number(),
  counters: SiteCounters,
});

function isWithin(since: number, spanMs: number): boolean {
  const ageMs = Date.now() - since;
  return spanMs > 0 && ageMs > -CLOCK_TOLERANCE_MS && ageMs < spanMs;
}

export class Standing implements TokenTrust {
  config: SiteConfig | undefined;
  counters: SiteCounters = { countedSince: new Date().toISOString(), hits: 0, misses: 0, servedBytes: 0, linkBytes: 0 };
  /** Of the last heartbeat. */
  failure: SluiceError | undefined;
  readonly saved: SavedState<typeof Saved>;
  readonly outageGraceMs: number;
  #trust: Trust | undefined;
  /** Transfers and principals, by id. */
  #barred = new Set<string | number>();
  #weights = new Map<number, number>();
  /** When the last heartbeat that was answered went out, by the wall clock, since it must outlast a restart. */
  #heardAt = 0;
  /** The same for the last heartbeats whose news has been followed up. */
  #settled = { wanted: 0, doubts: 0 };

  constructor(private readonly settings: SiteSettings) {
    this.outageGraceMs = settings.outageGraceMs;
    this.saved = new SavedState(join(settings.cache, 'standing.json'), Saved, () => ({
      originUrl: settings.originUrl,
      config: this.config,
      trust: this.#trust,
      heardAt: this.#heardAt,
      settledAt: this.settledAt,
      counters: this.counters,
    }));
  }

  async load(): Promise<void> {
    const saved = await this.saved.load();
    if (saved?.originUrl !== this.settings.originUrl) return;
    this.hear(saved.heardAt, saved);
    this.#settled = { wanted: saved.settledAt, doubts: saved.settledAt };
    this.counters = saved.counters;
  }

  get publicKeys(): readonly PublicKey[] {
    return this.#trust?.publicKeys ?? [];
  }

  get outage(): SluiceError | undefined {
    return isOutage(this.failure) ? this.failure : undefined;
  }

  get isCutOff(): boolean {
    return this.outage !== undefined;
  }

  get heardAt(): number {
    return this.#heardAt;
  }

  /** What the site knows of keys and names held at this time. */
  get settledAt(): number {
    return Math.min(this.#heardAt, this.#settled.wanted, this.#settled.doubts);
  }

  get staleSeconds(): number {
    return Math.max(0, Math.round((Date.now() - (this.settledAt || this.#heardAt)) / 1000));
  }

  /** Whether keys may be served by what is known of them. */
  get isWithinWindow(): boolean {
    return isWithin(this.settledAt, 1000 * (this.config?.offlineSeconds ?? 0));
  }

  /** Whether running downloads and issued tokens go on. */
  get isWithinGrace(): boolean {
    return this.isWithinWindow || isWithin(this.#heardAt, this.outageGraceMs);
  }

  vouchesFor({ transferId, principalId }: { transferId: string; principalId: number }): boolean {
    return this.isWithinGrace && !this.#barred.has(transferId) && !this.#barred.has(principalId);
  }

  reads(repository: string): boolean {
    return this.config !== undefined && (this.config.repositories?.includes(repository) ?? true);
  }

  linkUserOf(pass: Pass): LinkUser {
    const [weight = 1, classWeight = 1] = [this.#weights.get(pass.principalId), this.config?.classWeights[pass.class]];
    return { key: String(partyKey(pass)), weight, class: pass.class, classWeight };
  }

  hear(sentAt: number, { config, trust }: { config?: SiteConfig | undefined; trust?: Trust | undefined }): void {
    this.#heardAt = sentAt;
    this.failure = undefined;
    if (config) [this.config, this.#weights] = [config, new Map(config.weights)];
    if (trust) [this.#trust, this.#barred] = [trust, new Set([...trust.barred, ...(trust.barredPrincipals ?? [])])];
    if (config ?? trust) this.saved.isDirty = true;
  }

  settle(what: 'wanted' | 'doubts', heardAt: number): void {
    this.#settled[what] = heardAt;
  }

  /** A refusal of the site's key, or a database that is behind, ends all that it may do by itself. */
  fail(error: SluiceError): void {
    this.failure = error;
    if (!['site_refused', 'database_behind'].includes(error.reason) || this.#heardAt === 0) return;
    [this.#heardAt, this.#settled] = [0, { wanted: 0, doubts: 0 }];
    this.saved.isDirty = true;
  }
}
