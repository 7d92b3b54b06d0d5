import type { Artifact } from '../../shared/api/catalog.js';
import { codeOf, messageOf, SluiceError } from '../../shared/errors.js';
import type { Logger } from '../../shared/node/log.js';
import { packageKey } from '../../shared/packages/identity.js';
import type { Entry, Facts } from './cache.js';
import { CacheFailure, Fill, type FillParts } from './fill.js';
import { type LinkUser, PREFETCH } from './link.js';

/** One byte asked of each of many files would otherwise have the whole cache evicted. */
const DESERTED_PER_USER = 8;
/** After a failure of its disk, the cache takes nothing new for so long. */
const REST_MS = 5000;
const TROUBLE_SHOWN_MS = 60_000;

/** Files whose paths differ only in their numbers count as versions of one. */
export function factsOf(artifact: Artifact): Facts {
  const { repository, id, sha256 } = artifact;
  const name =
    artifact.kind === 'package' ? `:${packageKey(artifact)}` : `/${artifact.path.replace(/[\da-f]*\d[\da-f]*/g, '#')}`;
  return { repository, id, sha256, size: Number(artifact.size), lineage: repository + name };
}

/** The running fills, of which each content has at most one. */
export class Fills {
  readonly #running = new Map<Entry, { fill: Fill; begunBy: string }>();
  #failure: { problem: string; at: number } | undefined;
  #isStopped = false;

  constructor(
    private readonly parts: FillParts,
    private readonly log: Logger,
  ) {}

  get problem(): string | undefined {
    return this.#failure && performance.now() - this.#failure.at < TROUBLE_SHOWN_MS ? this.#failure.problem : undefined;
  }

  of(entry: Entry): Fill | undefined {
    return this.#running.get(entry)?.fill;
  }

  isFilling(lineage: string): boolean {
    return [...this.#running.keys()].some((entry) => entry.lineage === lineage);
  }

  /**
   * Gives the entry for this content, with a fill under way unless it is whole. It gives none if the cache has no room.
   * `damagedCopy` is the best base, and the caller must hold it meanwhile.
   */
  open(facts: Facts, user: LinkUser, damagedCopy?: Entry): Entry | undefined {
    const { cache } = this.parts;
    const known = cache.peek(facts.sha256);
    if (known && (known.isWhole || this.#running.has(known))) return known;
    if (!this.#mayBegin(user)) return undefined;
    let base = damagedCopy ?? cache.baseFor(facts);
    if (base) cache.take(base, { isUse: false });
    let entry = known ?? cache.add(facts);
    if (!entry && base) {
      cache.release(base);
      [base, entry] = [undefined, cache.add(facts)];
    }
    if (entry) this.#begin(new Fill(this.parts, cache.take(entry), facts, base), user);
    return entry;
  }

  async stop(): Promise<void> {
    this.#isStopped = true;
    const reason = new SluiceError('shutting_down', 'This gateway is stopping. Ask again shortly.');
    const fills = [...this.#running.values()].map(({ fill }) => fill);
    for (const fill of fills) fill.stop(reason);
    await Promise.allSettled(fills.map(({ done }) => done));
  }

  /** Ends the fills whose files have been deleted. */
  stopDropped(): void {
    for (const [entry, { fill }] of this.#running)
      if (entry.isDropped) fill.stop(new CacheFailure('The cache was deleted'));
  }

  #mayBegin(user: LinkUser): boolean {
    if (this.#isStopped || (this.#failure && performance.now() - this.#failure.at < REST_MS)) return false;
    if (user === PREFETCH) return true;
    let deserted = 0;
    for (const { fill, begunBy } of this.#running.values()) deserted += Number(begunBy === user.key && fill.isDeserted);
    return deserted < DESERTED_PER_USER;
  }

  #begin(fill: Fill, user: LinkUser): void {
    const { entry } = fill;
    this.#running.set(entry, { fill, begunBy: user.key });
    fill.done.then(
      () => this.#running.delete(entry),
      (error: unknown) => {
        this.#running.delete(entry);
        if (this.#isStopped || entry.isDropped) return;
        const cause = error instanceof CacheFailure ? error.cause : error;
        this.log.warn({ artifactId: fill.source.id, cause: messageOf(cause) }, 'a fill has failed');
        if (error instanceof CacheFailure)
          this.#failure = {
            problem: `The cache cannot use its disk (${codeOf(cause) ?? 'error'}).`,
            at: performance.now(),
          };
        // With a new key the site can go on where it was.
        if (!(error instanceof SluiceError && error.reason === 'site_refused')) this.parts.cache.drop(entry);
      },
    );
  }
}
