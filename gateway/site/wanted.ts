import { join } from 'node:path';
import { z } from 'zod';
import { siteWanted, type WantedArtifact, WantedBucket } from '../../shared/internal/sites.js';
import type { Origin } from './origin.js';
import { SavedState } from './saved.js';

const DEADLINE_MS = 35_000;
/** Requests for a prefetch expire with no event. */
const REFRESH_MS = 300_000;
/** It rests this many times as long as the main site took beyond a second. */
const REST_FACTOR = 10;

const Saved = z.array(WantedBucket);

/** A site's copy of the list of what it should hold. */
export class Wanted {
  /** Requested ones first, then staged ones, and of each the newest first. */
  artifacts: WantedArtifact[] = [];
  isStale = true;
  readonly saved: SavedState<typeof Saved>;
  #buckets: WantedBucket[] = [];
  #spared = new Set<string>();
  #readAt = 0;
  #restUntil = 0;

  constructor(
    private readonly origin: Origin,
    directory: string,
  ) {
    this.saved = new SavedState(join(directory, 'wanted.json'), Saved, () => this.#buckets);
  }

  readonly spares = (sha256: string): boolean => this.#spared.has(sha256);

  async load(): Promise<void> {
    this.#adopt((await this.saved.load()) ?? []);
  }

  /** A complete list has all that the site had heard of when the call began. */
  async refresh(): Promise<{ hasChanged: boolean; isComplete: boolean }> {
    const startedAt = performance.now();
    if (startedAt < this.#restUntil || (!this.isStale && startedAt - this.#readAt < REFRESH_MS))
      return { hasChanged: false, isComplete: !this.isStale };
    this.isStale = false;
    const tags = this.#buckets.map(({ tag }) => tag);
    const { buckets: changed, hasMore } = await this.origin
      .call(siteWanted, { tags }, DEADLINE_MS)
      .catch((error: unknown) => {
        this.isStale = true;
        throw error;
      });
    if (hasMore) this.isStale = true;
    this.#readAt = performance.now();
    this.#restUntil = this.#readAt + REST_FACTOR * Math.min(3000, this.#readAt - startedAt - 1000);
    if (changed.every((bucket) => bucket === null)) return { hasChanged: false, isComplete: !hasMore };
    this.#adopt(
      changed.map((bucket, index) => bucket ?? this.#buckets[index] ?? { tag: '', prefetch: [], staged: [] }),
    );
    this.saved.isDirty = true;
    return { hasChanged: true, isComplete: !hasMore };
  }

  #adopt(buckets: WantedBucket[]): void {
    const rank = ({ isRequested, stages }: WantedArtifact): number => (isRequested ? 0 : stages.length > 0 ? 1 : 2);
    const time = ({ artifact }: WantedArtifact): number => Date.parse(artifact.createdAt);
    this.#buckets = buckets;
    this.artifacts = buckets.flatMap(({ prefetch }) => prefetch).sort((a, b) => rank(a) - rank(b) || time(b) - time(a));
    this.#spared = new Set([
      ...buckets.flatMap(({ staged }) => staged),
      ...this.artifacts.map(({ artifact }) => artifact.sha256),
    ]);
  }
}
