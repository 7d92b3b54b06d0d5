import { messageOf } from '../../shared/errors.js';
import type { Delivery, SiteReport } from '../../shared/internal/sites.js';
import { MAX_PROBLEM_LENGTH, MAX_REQUESTED_PREFETCHES } from '../../shared/limits.js';
import { LEAST_DELTA_BYTES } from '../../shared/node/delta/assemble.js';
import type { Cache, Facts } from './cache.js';
import { factsOf, type Fills } from './fills.js';
import { PREFETCH } from './link.js';
import type { Wanted } from './wanted.js';

/** Releases have lanes of their own, so that they never wait for a folder of large files. */
const LANES = { releases: 2, others: 4 };
const RETRY_MS = 15_000;
const NO_ROOM = "The site's cache has no room for it.";

interface Pending {
  facts: Facts;
  lane: keyof typeof LANES;
  /** Not wanted, but left unfinished by an earlier process. */
  isLeftover: boolean;
  since: number;
  problem?: string | undefined;
  retryAt: number;
}

/** Fetches what the site should hold, and finishes the fills that a restart has cut short. */
export class Prefetcher {
  /** By SHA-256, in the order of their turns. */
  #pending = new Map<string, Pending>();
  readonly #running = new Map<string, Pending['lane']>();

  constructor(
    private readonly cache: Cache,
    private readonly fills: Fills,
    private readonly wanted: Wanted,
    private readonly onEnd: () => void,
  ) {}

  get report(): Pick<SiteReport, 'lagSeconds' | 'pendingArtifacts' | 'pendingBytes'> & { problem: string | undefined } {
    const pending = [...this.#pending.values()].filter(
      ({ facts, isLeftover }) => !isLeftover && !this.cache.peek(facts.sha256)?.isWhole,
    );
    const now = performance.now();
    const problem = pending.find((each) => each.problem !== undefined)?.problem;
    return {
      lagSeconds: Math.floor(pending.reduce((most, { since }) => Math.max(most, now - since), 0) / 1000),
      pendingArtifacts: pending.length,
      pendingBytes: pending.reduce(
        (sum, { facts }) => sum + facts.size - (this.cache.peek(facts.sha256)?.storedBytes ?? 0),
        0,
      ),
      problem: problem && `A prefetch has failed. ${problem}`.slice(0, MAX_PROBLEM_LENGTH).toWellFormed(),
    };
  }

  /** A list that has come only in part may have old requests beside the new ones. */
  get deliveries(): Delivery[] {
    return this.wanted.artifacts
      .filter(({ isRequested }) => isRequested)
      .slice(0, MAX_REQUESTED_PREFETCHES.perSite)
      .map(({ artifact: { id, sha256 } }) => {
        const entry = this.cache.peek(sha256);
        if (entry?.isWhole) return { id, state: 'ready', doneBytes: entry.size, problem: null };
        const problem = this.#pending.get(sha256)?.problem ?? null;
        return { id, state: problem === null ? 'waiting' : 'failed', doneBytes: entry?.storedBytes ?? 0, problem };
      });
  }

  /** Compares the cache with the list. */
  review(): void {
    const pending = new Map<string, Pending>();
    const add = (facts: Facts, lane: Pending['lane'], isLeftover = false): void => {
      const before = this.#pending.get(facts.sha256) ?? { since: performance.now(), retryAt: 0 };
      if (!pending.has(facts.sha256)) pending.set(facts.sha256, Object.assign(before, { facts, lane, isLeftover }));
    };
    for (const { artifact, isRequested, stages } of this.wanted.artifacts)
      if (!this.cache.peek(artifact.sha256)?.isWhole)
        add(factsOf(artifact), isRequested || stages.length > 0 ? 'releases' : 'others');
    for (const entry of this.cache.unfinished()) if (!this.fills.of(entry)) add(entry, 'others', true);
    this.#pending = pending;
    this.#beginNext();
  }

  #beginNext(): void {
    const now = performance.now();
    const free = { ...LANES };
    for (const lane of this.#running.values()) free[lane]--;
    for (const pending of this.#pending.values()) {
      const { facts, lane, retryAt } = pending;
      if (free.others <= 0 && (free.releases <= 0 || lane === 'others')) return;
      if (free[lane] <= 0 || now < retryAt || this.#running.has(facts.sha256)) continue;
      // The other version will be this one's base.
      if (facts.size >= LEAST_DELTA_BYTES && !this.cache.peek(facts.sha256) && this.fills.isFilling(facts.lineage))
        continue;
      free[lane] -= Number(this.#begin(pending));
    }
  }

  #begin(pending: Pending): boolean {
    const { facts, lane } = pending;
    const fail = (problem: string): void => {
      pending.problem = problem
        .replace(/\p{Cc}/gu, ' ')
        .slice(0, MAX_PROBLEM_LENGTH)
        .toWellFormed();
      pending.retryAt = performance.now() + RETRY_MS;
    };
    const entry = this.fills.open(facts, PREFETCH);
    const fill = entry && this.fills.of(entry);
    if (!entry) fail(this.fills.problem ?? NO_ROOM);
    if (!fill) return false;
    pending.problem = undefined;
    this.#running.set(facts.sha256, lane);
    void fill.done
      .then(
        () => this.#pending.delete(facts.sha256),
        (error: unknown) => fail(this.fills.problem ?? messageOf(error)),
      )
      .then(() => {
        this.#running.delete(facts.sha256);
        if (lane === 'releases') this.onEnd();
        this.#beginNext();
      });
    return true;
  }
}
