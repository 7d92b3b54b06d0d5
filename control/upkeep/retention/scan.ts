import type { Retention, RetentionScope } from '../../../shared/api/retention.js';
import type { Queries } from '../../platform/index.js';
import {
  changesSince,
  type NameQuestion,
  readFollowing,
  readLastEvent,
  readLastFolders,
  readNameFacts,
  type ScanPosition,
} from './queries.js';
import {
  type Facts,
  folderOf,
  judge,
  mayGo,
  type NameFacts,
  type Rules,
  rulesFor,
  shiftsFolders,
  type Verdict,
} from './rules.js';

export interface Candidate extends Verdict {
  facts: Facts;
  /** Gives the verdict again, for the artifact's facts as they are later. */
  judgeAgain: (facts: Facts) => Verdict | undefined;
  position: ScanPosition;
}

function keyOf({ kind, name }: Facts): string {
  return `${kind} ${name}`;
}

/** Goes through a repository in short steps and without the lock, and finds what its retention would delete. */
export class RetentionScan {
  /** What the last step found was judged no earlier than this event. */
  lastEvent: number | undefined;
  #position: ScanPosition | undefined;
  /** Of the name at which the last step ended, by kind. */
  #nameFacts = new Map<string, NameFacts>();
  readonly #keptFolders = new Map<string, Set<string>>();

  constructor(
    private readonly repositoryId: number,
    private readonly retention: Retention,
    from: ScanPosition = { part: 'packages', name: '', rank: '' },
  ) {
    this.#position = from;
  }

  get isDone(): boolean {
    return this.#position === undefined;
  }

  async step(sql: Queries): Promise<Candidate[]> {
    const from = this.#position;
    if (!from) return [];
    const { repositoryId, retention } = this;
    await this.#catchUp(sql, from.name);
    const { rows, next } = this.#hasRules(from)
      ? await readFollowing(sql, repositoryId, retention, from)
      : { rows: [], next: undefined };
    const due = rows
      .map((facts) => ({ facts, rules: rulesFor(retention, facts) }))
      .filter(({ facts, rules }) => mayGo(facts, rules));
    await this.#learn(sql, due);

    const candidates = due.flatMap(({ facts, rules }) => {
      const ofName = this.#nameFacts.get(keyOf(facts));
      const keptFolders = this.#keptFolders.get(rules.files?.path ?? '');
      const judgeAgain = (now: Facts): Verdict | undefined => ofName && judge(now, rules, ofName, keptFolders);
      const verdict = judgeAgain(facts);
      return verdict
        ? { ...verdict, facts, judgeAgain, position: { part: from.part, name: facts.name, rank: facts.rank } }
        : [];
    });
    this.#nameFacts = new Map([...this.#nameFacts].filter(([key]) => key.slice(key.indexOf(' ') + 1) === next?.name));
    this.#position = next ?? (from.part === 'packages' ? { part: 'files', name: '', rank: '' } : undefined);
    return candidates;
  }

  #hasRules({ part }: ScanPosition): boolean {
    const all: RetentionScope[] = [this.retention, ...(this.retention.scopes ?? [])];
    return all.some((rules) =>
      part === 'files' ? (rules.revisions ?? rules.files) : (rules.versions ?? rules.prereleases),
    );
  }

  /** Forgets what the changes since the last step may have made untrue. */
  async #catchUp(sql: Queries, name: string): Promise<void> {
    const since = this.lastEvent;
    this.lastEvent = await readLastEvent(sql);
    if (since === undefined || since === this.lastEvent) return;
    const changes = await changesSince(sql, this.repositoryId, since);
    if (changes?.some((change) => change.name === name) ?? true) this.#nameFacts.clear();
    for (const [path, kept] of this.#keptFolders) {
      if (changes?.some((change) => shiftsFolders(path, change)) ?? true) this.#keptFolders.delete(path);
      // A folder that was published into is the newest. The one that it pushes out is left to the next scan.
      else for (const change of changes ?? []) kept.add(folderOf(path, change.name) ?? '');
    }
  }

  async #learn(sql: Queries, due: readonly { facts: Facts; rules: Rules }[]): Promise<void> {
    const questions = new Map<string, NameQuestion>();
    for (const {
      facts,
      rules: { rule, files },
    } of due) {
      const key = keyOf(facts);
      if (!this.#nameFacts.has(key))
        questions.set(key, { id: facts.id, keepLast: rule?.keepLast, wholeFile: files !== undefined });
      if (files?.keepLastFolders !== undefined && !this.#keptFolders.has(files.path))
        this.#keptFolders.set(
          files.path,
          await readLastFolders(sql, this.repositoryId, files.path, files.keepLastFolders),
        );
    }
    const answers = await readNameFacts(sql, this.retention, [...questions.values()]);
    for (const [key, { id }] of questions) {
      const answer = answers.get(id);
      if (answer) this.#nameFacts.set(key, answer);
    }
  }
}
