// What a site with an offline window remembers of keys and names. While the link is up, it asks again about whatever
// may have changed, so that what it serves in an outage was allowed when the outage began.
import { hash } from 'node:crypto';
import { join } from 'node:path';
import { LRUCache } from 'lru-cache';
import { z } from 'zod';
import type { Artifact } from '../../shared/api/catalog.js';
import { covers, objectOf } from '../../shared/api/grant-scope.js';
import type { Target } from '../../shared/api/rollouts.js';
import { isTransferToken, NO_CREDENTIAL } from '../../shared/credentials.js';
import { ERRORS, SluiceError } from '../../shared/errors.js';
import { MAX_BATCH_ITEMS } from '../../shared/internal/call.js';
import { Located, Question, type Selector } from '../../shared/internal/lookup.js';
import { Pass } from '../../shared/internal/pass.js';
import {
  KeyRights,
  MAX_JUDGED_KEYS,
  siteKeys,
  type SiteLocated,
  siteLookup,
  type Touched,
  type WantedArtifact,
} from '../../shared/internal/sites.js';
import { packageKey } from '../../shared/packages/identity.js';
import type { Origin } from './origin.js';
import { SavedState } from './saved.js';
import type { Standing } from './standing.js';
import type { Wanted } from './wanted.js';

const REMEMBERED = { keys: 10_000, names: 10_000 };
const DEADLINE_MS = 15_000;
/** A key's end can be moved, and a right be gained, with no word of it. */
const KEYS_REFRESH_MS = 60_000;

const KnownKey = z.object({ pass: Pass, proof: z.string(), rights: KeyRights.optional() });
type KnownKey = z.output<typeof KnownKey>;
const KnownName = Question.omit({ credential: true }).extend(Located.pick({ artifact: true, modified: true }).shape);
type KnownName = z.output<typeof KnownName>;
type Found = Pick<Located, 'artifact' | 'modified'>;

const Saved = z.object({
  keys: z.array(z.tuple([z.string(), KnownKey])),
  names: z.array(KnownName),
  refused: z.array(z.tuple([z.string(), z.number()])),
});

function nameOf({ repository, selector }: Omit<Question, 'credential'>): string {
  const parts =
    selector.by === 'id'
      ? [selector.id.toLowerCase()]
      : selector.by === 'path'
        ? [selector.path, selector.revision]
        : [packageKey(selector), selector.version, selector.range, selector.stage, selector.prerelease === true];
  return JSON.stringify([repository, ...parts]);
}

function isNamedBy(selector: Selector, { artifact, isCurrent, stages }: WantedArtifact): boolean {
  if (selector.by === 'id') return artifact.id === selector.id.toLowerCase();
  if (selector.by === 'path')
    return (
      artifact.kind === 'asset' &&
      artifact.path === selector.path &&
      (selector.revision === undefined ? isCurrent : selector.revision === artifact.revision)
    );
  if (artifact.kind !== 'package' || packageKey(artifact) !== packageKey(selector) || selector.range !== undefined)
    return false;
  const isServed = stages.some(({ stage, isRollout }) => stage === selector.stage && !isRollout);
  return selector.version === undefined
    ? isServed
    : selector.version === artifact.version && (isServed || selector.stage === undefined);
}

export class OfflineMemory {
  readonly saved: SavedState<typeof Saved>;
  /** By the SHA-256 of each key. */
  readonly #keys = new LRUCache<string, KnownKey>({ maxSize: REMEMBERED.keys, sizeCalculation: () => 1 });
  readonly #names = new LRUCache<string, KnownName>({ maxSize: REMEMBERED.names, sizeCalculation: () => 1 });
  /** When the main site refused each artifact, by id, before the site had heard why. */
  readonly #refused = new Map<string, number>();
  readonly #doubtedKeys = new Set<string>();
  readonly #doubtedNames = new Set<string>();
  #accessTag: string | undefined;
  #keysDoubtedAt = 0;

  constructor(
    private readonly origin: Origin,
    private readonly standing: Standing,
    private readonly wanted: Wanted,
    directory: string,
  ) {
    this.saved = new SavedState(join(directory, 'known.json'), Saved, () => ({
      keys: [...this.#keys].reverse(),
      names: [...this.#names.values()].reverse(),
      refused: [...this.#refused],
    }));
  }

  async load(): Promise<void> {
    const { keys = [], names = [], refused = [] } = (await this.saved.load()) ?? {};
    for (const [digest, key] of keys) this.#keys.set(digest, key);
    for (const name of names) this.#names.set(nameOf(name), name);
    for (const [id, at] of refused) this.#refused.set(id, at);
  }

  /** Notes a question that the main site has answered. */
  learn({ credential, ...question }: Question, { artifact, modified, pass, proof }: SiteLocated): void {
    const { standing } = this;
    if (!standing.config?.offlineSeconds || credential === NO_CREDENTIAL || isTransferToken(credential)) return;
    const digest = hash('sha256', credential);
    if (!this.#keys.get(digest)) {
      this.#keys.set(digest, { pass, proof });
      this.#doubtedKeys.add(digest);
    }
    const name = nameOf(question);
    if (
      !standing.reads(artifact.repository) ||
      artifact.status === 'quarantined' ||
      this.#names.get(name)?.artifact.id === artifact.id
    )
      return;
    this.#names.set(name, { ...question, artifact, modified });
    // The news of a change may have overtaken this answer.
    this.#doubtedNames.add(name);
  }

  /** Notes a question that the main site has refused. Its news may be lost with the link. */
  learnRefusal(question: Question, { status }: SluiceError): void {
    const digest = hash('sha256', question.credential);
    if (!this.#keys.has(digest)) return;
    const served = [403, 404].includes(status) ? this.locate(question) : undefined;
    if (served) this.#refused.set(served.artifact.id, Date.now());
    if (status === 401) this.#keys.delete(digest);
    if (served || status === 401) this.saved.isDirty = true;
  }

  /** Takes a heartbeat's news. */
  doubt(accessTag: string, touched: readonly Touched[] | null): void {
    if (!this.standing.config?.offlineSeconds && this.#keys.size + this.#names.size > 0) {
      this.#keys.clear();
      this.#names.clear();
      this.saved.isDirty = true;
    }
    if (accessTag !== this.#accessTag || performance.now() - this.#keysDoubtedAt > KEYS_REFRESH_MS) {
      for (const digest of this.#keys.keys()) this.#doubtedKeys.add(digest);
      [this.#accessTag, this.#keysDoubtedAt] = [accessTag, performance.now()];
    }
    if (touched?.length === 0) return;
    const marks = new Set(
      touched?.flatMap(({ repository, key, artifactId }) => [`${repository} ${key ?? ''}`, artifactId]),
    );
    for (const [name, { repository, artifact }] of this.#names.entries())
      if (
        !touched ||
        [`${repository} `, `${repository} ${objectOf(artifact).key}`, artifact.id].some((mark) => marks.has(mark))
      )
        this.#doubtedNames.add(name);
  }

  /** Asks the main site about all that is in doubt. */
  async settle(): Promise<void> {
    for (const [id, at] of this.#refused)
      if (at < this.standing.settledAt) this.saved.isDirty = this.#refused.delete(id);
    await inBatches(this.#doubtedKeys, MAX_JUDGED_KEYS, (digests) => this.#judgeKeys(digests));
    await inBatches(this.#doubtedNames, MAX_BATCH_ITEMS, (names) => this.#lookUpNames(names));
  }

  /** Gives nothing unless the key is known, and its known grants let it read what the name last stood for. */
  locate({ credential, ...question }: Question): SiteLocated | undefined {
    const found: Found | undefined =
      this.#prefetched(question.repository).find((each) => isNamedBy(question.selector, each)) ??
      this.#names.get(nameOf(question)) ??
      [...this.#names.values()].find(
        ({ artifact }) =>
          artifact.repository === question.repository &&
          isNamedBy(question.selector, { artifact, isRequested: false, isCurrent: false, stages: [] }),
      );
    const key = found && this.#keyThatReads(credential, found.artifact);
    if (!key) return undefined;
    const { artifact, modified } = found;
    const blob = { id: artifact.id, size: Number(artifact.size), sha256: artifact.sha256, layout: 'single' } as const;
    return { artifact, modified, blob, pass: key.pass, proof: key.proof };
  }

  /** A rollout gains no host meanwhile, and loses none. */
  target(
    credential: string,
    repository: string,
    query: { group: string; name: string; stage: string; running?: string | undefined },
  ): { target: Target; principal: string } | undefined {
    const candidates = this.#prefetched(repository).flatMap(({ artifact, stages }) =>
      artifact.kind === 'package' && packageKey(artifact) === packageKey(query)
        ? stages.filter(({ stage }) => stage === query.stage).map((staged) => ({ artifact, ...staged }))
        : [],
    );
    const chosen =
      candidates.find(({ artifact }) => artifact.id === query.running) ??
      candidates.find(({ isRollout }) => !isRollout);
    const key = chosen && this.#keyThatReads(credential, chosen.artifact);
    if (!key) return undefined;
    const { artifact, staging } = chosen;
    const { id, version, size, sha256 } = artifact;
    const target: Target = {
      artifact: { id, version, size, sha256, staging },
      quarantined: [],
      stale: true,
      cursor: `stale-${staging}`,
    };
    return { target, principal: key.pass.principal };
  }

  #prefetched(repository: string): WantedArtifact[] {
    return this.wanted.artifacts.filter(({ artifact }) => artifact.repository === repository);
  }

  #keyThatReads(credential: string, artifact: Artifact): KnownKey | undefined {
    const key = this.#keys.get(hash('sha256', credential));
    if (!key?.rights || !this.standing.isWithinWindow || !this.standing.reads(artifact.repository)) return undefined;
    if (this.#refused.has(artifact.id)) return undefined;
    const { grants, expiresAt } = key.rights;
    const mayRead = grants.some(
      ({ repository, pathPrefix }) =>
        (repository ?? artifact.repository) === artifact.repository && covers(pathPrefix, objectOf(artifact)),
    );
    return mayRead && Date.now() < (expiresAt ?? Infinity) ? key : undefined;
  }

  async #judgeKeys(digests: readonly string[]): Promise<void> {
    const keys = digests.flatMap((digest) => {
      const key = this.#keys.peek(digest);
      return key ? { digest, key } : [];
    });
    const verdicts = await this.origin.call(
      siteKeys,
      keys.map(({ key }) => key.proof),
      DEADLINE_MS,
    );
    for (const [index, { digest, key }] of keys.entries()) {
      const rights = verdicts[index];
      if (JSON.stringify(rights) !== JSON.stringify(key.rights)) this.saved.isDirty = true;
      if (rights) key.rights = rights;
      else this.#keys.delete(digest);
    }
  }

  async #lookUpNames(names: readonly string[]): Promise<void> {
    const known = names.flatMap((name) => this.#names.peek(name) ?? []);
    const questions = known.map(({ repository, selector }) => ({ credential: this.origin.key, repository, selector }));
    const answers = await this.origin.call(siteLookup, questions, DEADLINE_MS);
    for (const [index, name] of known.entries()) {
      const answer = answers[index];
      if (answer && 'value' in answer)
        Object.assign(name, { artifact: answer.value.artifact, modified: answer.value.modified });
      else if (answer && ERRORS[answer.failure.reason][1] === 503) throw SluiceError.fromFailure(answer.failure);
      else this.#names.delete(nameOf(name));
      this.saved.isDirty = true;
    }
  }
}

/** Takes the items out as it goes, and puts those of a failed batch back. */
async function inBatches(items: Set<string>, size: number, work: (batch: string[]) => Promise<void>): Promise<void> {
  for (const all = [...items]; all.length > 0;) {
    const batch = all.splice(0, size);
    for (const item of batch) items.delete(item);
    await work(batch).catch((error: unknown) => {
      for (const item of batch) items.add(item);
      throw error;
    });
  }
}
