import type { SluiceClient } from '../../sdk/node/client.js';
import { SluiceHttpError } from '../../sdk/errors.js';
import type { RetryOptions } from '../../sdk/options.js';
import { MAX_WHOLE_BYTES } from '../../sdk/uploads/put.js';
import type { Published } from '../../sdk/uploads/session.js';
import { type Conditions, fitsQuery } from '../../sdk/uploads/whole.js';
import type { Artifact } from '../../shared/api/catalog.js';
import { contentTag } from '../../shared/etags.js';
import type { Pace } from '../../shared/node/pacer.js';
import { CliError } from '../exit.js';
import { Checkpoint } from '../uploads/checkpoint.js';
import { continueOrStart } from '../uploads/continuing.js';
import { packageTarget } from '../uploads/existing.js';
import { type Fact, isUnnamed, type Item } from './inventory.js';
import type { Noted } from './journal.js';
import { describe, nameOf } from './names.js';
import { Overtaken, unlessOvertaken } from './overtaking.js';
import type { Report } from './report.js';
import { isUrl } from './rows.js';
import { propertyChanges, statusChange, type Stored, whyHeldBack } from './rules.js';
import type { Sources } from './sources.js';

/** `arrived` says that a package from a URL has turned out to have this name. */
export type Known = Fact | { name: string; stored: Stored } | { name: string; arrived: true };

export interface ImportParts {
  client: SluiceClient;
  repository: string;
  sources: Sources;
  report: Report;
  options: RetryOptions & { retry: true; signal: AbortSignal };
  pace: Pace | undefined;
  flags: { dryRun?: boolean; delete?: boolean; overwrite?: boolean };
  /** Called as soon as the repository is known to hold a source's bytes. */
  onNoted: (noted: Noted, isNews: boolean) => void;
  /** Called with what a name must hold when the run ends. */
  onExpected: (item: Item, name: string, sha256: string) => void;
  /** Called with what `settleAbsent` must be given, by name, once all else is settled. */
  onLater: (fact: Known) => void;
  onBytes: (bytes: number) => void;
}

function wrongHash(declared: string, actual: string): CliError {
  return new CliError('integrity_mismatch', `Its SHA-256 is ${actual}, and its list says ${declared}.`);
}

/** Brings one name at a time into line with the source. */
export class Importer {
  readonly counts = { added: 0, replaced: 0, unchanged: 0, annotated: 0, deleted: 0, onlyInRepository: 0 };
  sentBytes = 0;
  /** A package that could not be brought may be any of those that seem gone. */
  #lacksPackage = false;

  constructor(private readonly parts: ImportParts) {}

  /** `facts` are of names that some disk would take for one. */
  async settle(facts: Known[]): Promise<void> {
    const names = [...new Set(facts.map(({ name }) => name))];
    const [first, ...alike] = names.flatMap((name) =>
      facts.flatMap((fact) => ('item' in fact && fact.name === name ? fact.item : [])).slice(0, 1),
    );
    for (const { place } of alike)
      this.parts.report.remark(
        'collision',
        place,
        `It differs from ${first?.place ?? ''} only by case. Both are imported.`,
      );
    for (const name of names) await this.#settleName(facts.filter((fact) => fact.name === name));
  }

  async #settleName(facts: Known[]): Promise<void> {
    const { report, onNoted, onLater } = this.parts;
    const items = facts.flatMap((fact) => ('item' in fact ? fact.item : []));
    const notes = facts.flatMap((fact) => ('noted' in fact ? fact.noted : []));
    const stored = facts.findLast((fact) => 'stored' in fact)?.stored;
    if (items.length === 0) {
      if (stored) facts.forEach(onLater);
      return;
    }

    items.sort((a, b) => (a.order ?? a.modified ?? 0) - (b.order ?? b.modified ?? 0));
    const isListed = (noted: Noted): boolean => items.some(({ source }) => source === noted.source);
    for (const noted of notes) if (isListed(noted) || noted.sha256 === stored?.artifact.sha256) onNoted(noted, false);
    if (new Set(items.map(({ path }) => path)).size > 1) {
      const message = 'Another source has the same name in another Unicode form, so neither is imported. Rename one.';
      for (const { place } of items) report.remark('failed', place, message);
      report.counts.collision++;
      return;
    }
    await this.#apply(
      items,
      notes,
      stored,
      facts.some((fact) => 'unsure' in fact),
    );
  }

  /** Starts after the last item that the repository has reached, so that a second run replays no history. */
  async #apply(items: Item[], notes: Noted[], before: Stored | undefined, lacksSource: boolean): Promise<void> {
    const { report, flags, onExpected, onLater, onBytes } = this.parts;
    const failed = new Set<Item>();
    let reached = items.length - 1;
    for (let item; before && (item = items[reached]); reached--) {
      try {
        if (await this.#holds(item, before, notes)) break;
      } catch (error) {
        failed.add(item);
        report.fail(item.place, error);
      }
    }
    if (!before) reached = -1;

    let [stored, last] = [before, reached < 0 ? undefined : items[reached]];
    for (const [index, item] of items.entries()) {
      try {
        if (failed.has(item)) continue;
        if (index < reached && item.known !== before?.artifact.sha256 && item.path === undefined)
          report.remark('heldBack', item.place, 'A later source has the same version.');
        else if (index <= reached) this.counts.unchanged++;
        else if (
          before?.artifact.kind === 'asset' &&
          (lacksSource || items.slice(index).some((later) => failed.has(later)))
        ) {
          report.remark('heldBack', item.place, 'Another source for this path has failed, and may be the newer one.');
          continue;
        }
        const now = index > reached ? await this.#send(item, stored, notes, last !== undefined) : undefined;
        if (now) [stored, last] = [now, item];
        if (stored && item === last && (now || index === items.length - 1)) await this.#annotate(item, stored, !now);
      } catch (error) {
        report.fail(item.place, error);
      } finally {
        if (index <= reached || failed.has(item)) onBytes(item.size ?? 0);
      }
    }
    if (flags.dryRun) return;
    if (stored && last) onExpected(last, nameOf(stored.artifact), stored.artifact.sha256);
    if (!items.some(isUnnamed)) return;
    if (stored) onLater({ name: nameOf(stored.artifact), arrived: true });
    else this.#lacksPackage = true;
  }

  /** A local file that the journal does not know is hashed, if its size leaves the question open or it may only have been touched. */
  async #holds(item: Item, { artifact }: Stored, notes: Noted[]): Promise<boolean> {
    const { client, sources, options } = this.parts;
    const isWorthHashing = item.size === Number(artifact.size) || notes.some(({ source }) => source === item.source);
    if (item.known === undefined && isWorthHashing && !isUrl(item.source)) {
      const sha256 = await sources.withFile(item, (file) => client.hashFile(file, options));
      if (sha256 === artifact.sha256) this.#note(item, artifact);
      item.known = sha256;
    }
    if (item.known !== undefined && item.known !== (item.sha256 ?? item.known))
      throw wrongHash(item.sha256 ?? '', item.known);
    if (item.known === undefined && item.sha256 === artifact.sha256 && isUrl(item.source)) this.#note(item, artifact);
    return (item.known ?? (isUrl(item.source) ? item.sha256 : undefined)) === artifact.sha256;
  }

  #note({ source, stamp, modified }: Item, artifact: Artifact): void {
    if (!this.parts.flags.dryRun)
      this.parts.onNoted({ source, stamp, modified, name: nameOf(artifact), sha256: artifact.sha256 }, true);
  }

  /** Gives what the name holds afterwards, unless the item was held back. */
  async #send(
    item: Item,
    stored: Stored | undefined,
    notes: Noted[],
    followsInList: boolean,
  ): Promise<Stored | undefined> {
    const { sources, report, flags, onBytes } = this.parts;
    const objectionTo = (hash: string | undefined): string | undefined => {
      const isNoted = notes.some(({ source, sha256 }) => source === item.source && sha256 === hash);
      const why = stored && whyHeldBack(stored.artifact, { ...item, isNoted, followsInList }, notes);
      return why === undefined || flags.overwrite ? undefined : `${why} --overwrite replaces it.`;
    };
    const objection = objectionTo(item.known);
    const holdBack = (message: string): Stored | undefined => {
      report.remark('heldBack', item.place, message);
      onBytes(item.size ?? 0);
      return undefined;
    };
    // Only its bytes can show whether a URL with no hash differs at all.
    const mayBeSame = item.known === undefined && item.sha256 === undefined && isUrl(item.source) && !flags.dryRun;
    if (objection !== undefined && !mayBeSame) return holdBack(objection);
    if (flags.dryRun) {
      this.counts[stored || followsInList ? 'replaced' : 'added']++;
      this.sentBytes += item.size ?? 0;
      return undefined;
    }

    return sources.withFile(item, async (file, fetched) => {
      if (fetched !== undefined && fetched !== (item.sha256 ?? fetched)) throw wrongHash(item.sha256 ?? '', fetched);
      const isSame = stored !== undefined && fetched === stored.artifact.sha256;
      const lateObjection = objection ?? objectionTo(fetched);
      if (lateObjection !== undefined && !isSame) return holdBack(lateObjection);
      try {
        const { created, ...artifact } = isSame
          ? { ...stored.artifact, created: false }
          : await this.#upload(item, file, stored);
        this.#note(item, artifact);
        this.counts[created ? (stored ? 'replaced' : 'added') : 'unchanged']++;
        if (created) return { artifact, metadata: item.metadata ?? {} };
        const { client, repository, options } = this.parts;
        return {
          artifact,
          metadata: (await client.api.getProperties({ repository, id: artifact.id }, options)).metadata,
        };
      } catch (error) {
        if (error instanceof Overtaken || (error instanceof SluiceHttpError && error.reason === 'version_exists'))
          return holdBack(error.message);
        throw error;
      }
    });
  }

  /** A large file goes through a session with a checkpoint, so that the next run goes on within it. */
  async #upload(
    { path, size = Infinity, source, sha256, labels, metadata }: Item,
    file: string,
    stored: Stored | undefined,
  ): Promise<Published> {
    const { client, repository, options: patiently, flags, pace, onBytes } = this.parts;
    let reported = 0;
    const onProgress = ({ phase, doneBytes }: { phase: string; doneBytes: number }): void => {
      if (phase !== 'sending' || doneBytes <= reported) return;
      onBytes(doneBytes - reported);
      reported = doneBytes;
    };
    const actual = sha256 !== undefined && file === source ? await client.hashFile(file, patiently) : sha256;
    if (actual !== sha256) throw wrongHash(sha256 ?? '', actual ?? '');
    const options = { ...patiently, labels, metadata, sha256, onProgress, pace };

    async function send(conditions: Conditions): Promise<Published> {
      if (file !== source || size <= MAX_WHOLE_BYTES) {
        return path === undefined
          ? client.publishFile(repository, file, options)
          : client.putFile(repository, path, file, { ...options, ...conditions });
      }
      const target =
        path === undefined
          ? await packageTarget(file, options.signal)
          : { kind: 'asset' as const, path: path.normalize('NFC') };
      const job = { client, repository, target, source: file, options, note: () => undefined };
      const checkpoint = new Checkpoint(client.baseUrl, repository, target, file);
      return continueOrStart(job, checkpoint, { target, size, sha256, labels, metadata }, false);
    }

    const takesConditions = size <= MAX_WHOLE_BYTES && fitsQuery(options);
    const sending = {
      client,
      repository,
      file,
      options: patiently,
      expected: stored?.artifact.sha256,
      takesConditions,
    };
    const published = await (path === undefined || flags.overwrite
      ? send({})
      : unlessOvertaken({ ...sending, path }, send));
    this.sentBytes += Number(published.size);
    return published;
  }

  async #annotate(item: Item, stored: Stored, isCounted: boolean): Promise<void> {
    const { client, repository, options, flags } = this.parts;
    const { id } = stored.artifact;
    const [body, status] = [propertyChanges(item, stored), statusChange(item, stored.artifact)];
    if (isCounted && (body ?? status)) this.counts.annotated++;
    if (flags.dryRun) return;
    if (status) await client.api.setStatus({ repository, id, body: { status, reason: 'Imported' } }, options);
    if (body) await client.api.updateProperties({ repository, id, body }, options);
  }

  /** Only what this import brought, or an index names, is ever deleted, and only while it has those bytes. */
  async settleAbsent(facts: Known[]): Promise<void> {
    const { client, repository, options, flags, report, onNoted } = this.parts;
    const artifact = facts.findLast((fact) => 'stored' in fact)?.stored.artifact;
    if (!artifact || facts.some((fact) => 'arrived' in fact)) return;
    const notes = facts.flatMap((fact) => ('noted' in fact ? fact.noted : []));
    const isUnsure = facts.some((fact) => 'unsure' in fact) || (artifact.kind === 'package' && this.#lacksPackage);
    const brought = [...notes, ...facts.flatMap((fact) => ('gone' in fact ? fact.gone : []))];
    const keep = (): void => notes.forEach((noted) => onNoted(noted, false));
    if (!flags.delete || brought.length === 0 || isUnsure) {
      this.counts.onlyInRepository++;
      keep();
      return;
    }
    try {
      if (!brought.some(({ sha256 }) => sha256 === artifact.sha256)) {
        report.remark(
          'heldBack',
          describe(artifact),
          'It is gone from the source, but the repository has been given other bytes.',
        );
        keep();
        return;
      }
      if (!flags.dryRun && artifact.kind === 'package')
        await client.api.deleteArtifact({ repository, id: artifact.id }, options);
      if (!flags.dryRun && artifact.kind === 'asset')
        await client.api.deleteAsset(
          { repository, path: artifact.path },
          { ...options, ifMatch: contentTag(artifact.sha256) },
        );
      this.counts.deleted++;
    } catch (error) {
      keep();
      report.fail(describe(artifact), error);
    }
  }
}
