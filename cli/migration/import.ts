import { resolve } from 'node:path';
import { eachAtOnce } from '../../shared/each.js';
import { pacer } from '../../shared/node/pacer.js';
import { formatBytes } from '../../shared/sizes.js';
import { foldName } from '../../shared/portable-names.js';
import type { Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { NameImporter, settleAbsent } from './importer.js';
import { Inventory } from './inventory.js';
import { Journal, type JournalRecord } from './journal.js';
import { Buckets } from './json-lines.js';
import { nameOf } from './names.js';
import { type Pairing, reconcile, type StoredArtifact } from './reconcile.js';
import { MigrationReport } from './report.js';
import { EMPTY_TALLY, type ImportFact, type ImportRun } from './run.js';
import { Sources } from './sources.js';
import { importStages } from './stages.js';

export interface ImportFlags {
  dryRun?: boolean;
  delete?: boolean;
  overwrite?: boolean;
  jobs: number;
  rate?: number;
}

/** Takes the inventory, copies what differs, and checks the outcome against the repository's own listing. */
export async function importFrom(
  context: Context,
  source: string,
  repository: string,
  flags: ImportFlags,
): Promise<Outcome> {
  const { signal, status } = context;
  const client = await context.connect(undefined, { background: true });
  const options = context.patiently;
  const note = (line: string): void => status.note(line);
  const report = new MigrationReport(note, signal);
  async function list(onStored: (name: string, stored: StoredArtifact) => void): Promise<void> {
    for await (const { artifact, metadata, damaged, deleting } of client.all.listInventory({ repository }, options))
      onStored(nameOf(artifact), { artifact, metadata, damaged, deleting });
  }

  await client.api.getRepository({ repository }, options);
  const journal = await Journal.open([client.baseUrl, repository, resolve(source)]);
  const sources = new Sources(journal.scratch, signal);
  try {
    const byName = await Buckets.within<ImportFact>(journal.scratch);
    const add = (fact: ImportFact): void => byName.add(foldName(fact.name), fact);
    const [totals] = await Promise.all([
      Inventory.take(source, { journal, sources, report, note, signal, onFact: add }),
      list((name, stored) => add({ name, stored })),
    ]);
    const inventory = `${counted(totals.files, 'file')}, ${formatBytes(totals.bytes)}, of which ${counted(totals.packages, 'package')}`;
    note(`The source has ${inventory}.`);
    // An empty source is more often a disk that is not mounted.
    const deletes = flags.delete === true && totals.isWhole && (totals.files > 0 || totals.deletions > 0);
    if (flags.delete && !deletes)
      report.remark('failed', source, 'Nothing is deleted, since it is empty or could not all be read.');

    const [later, notes, pairings] = [
      await Buckets.within<ImportFact>(journal.scratch),
      await Buckets.within<JournalRecord>(journal.scratch),
      await Buckets.within<Pairing>(journal.scratch),
    ];
    let doneBytes = 0;
    const keep = (noted: JournalRecord): void => notes.add(`${noted.source} ${noted.name}`, noted);
    const run: ImportRun = {
      ...{ client, repository, sources, report, options, keep },
      tally: { ...EMPTY_TALLY },
      flags: { ...flags, delete: deletes },
      pace: flags.rate === undefined ? undefined : pacer(flags.rate, signal),
      remember(noted) {
        journal.note(noted);
        keep(noted);
      },
      onBytes: (bytes) =>
        status.update({ phase: 'sending', doneBytes: (doneBytes += bytes), totalBytes: totals.bytes }),
    };
    const importer = new NameImporter(run, {
      onExpected: (item, name, sha256) => pairings.add(name, { expected: { ...item, sha256 } }),
      onLater: (fact) => later.add(fact.name, fact),
    });
    await status.enableBar();
    await eachAtOnce(byName.groups(), flags.jobs, (facts) => {
      signal.throwIfAborted();
      return importer.settle(facts);
    });
    if (totals.isFolder) await importStages(run, source);
    await eachAtOnce(later.groups(), flags.jobs, (facts) => settleAbsent(run, facts, importer.lacksPackage));

    const { sentBytes, ...counts } = run.tally;
    if (deletes && !totals.isRepeat && totals.deletions === 0 && counts.onlyInRepository > 0) {
      const spared = `It has ${counted(counts.onlyInRepository, 'name')} that the source lacks.`;
      report.remark('heldBack', repository, `${spared} No journal says that this import brought them, so they stay.`);
    }
    const { failed, heldBack, collision: collisions, skipped } = report.counts;
    const tally = [
      `added ${counts.added}, replaced ${counts.replaced}`,
      ...(counts.repaired > 0 ? [`repaired ${counts.repaired}`] : []),
      `annotated ${counts.annotated}`,
      ...(counts.staged > 0 ? [`set ${counted(counts.staged, 'stage')}`] : []),
      `deleted ${counts.deleted}, held back ${heldBack}, failed ${failed}, unchanged ${counts.unchanged}`,
    ].join(', ');
    const value = {
      files: totals.files,
      bytes: String(totals.bytes),
      packages: totals.packages,
      ...counts,
      heldBack,
      failed,
      collisions,
      skipped,
      sentBytes: String(sentBytes),
    };
    if (flags.dryRun) {
      const lines = [`A dry run over ${inventory}.`, `It would have ${tally}, and sent ${formatBytes(sentBytes)}.`];
      return { value: { ...value, dryRun: true, remarks: report.remarks }, lines, exitCode: report.exitCode };
    }

    if (importer.hasSent || counts.annotated + counts.deleted > 0)
      await list((name, stored) => pairings.add(name, { stored }));
    else
      for await (const group of byName.groups())
        for (const fact of group) if ('stored' in fact) pairings.add(fact.name, fact);
    const reconciled = await reconcile(pairings, report);
    await journal.rewrite(latestOf(notes));
    return {
      value: { ...value, reconciled: { ...reconciled, bytes: String(reconciled.bytes) }, remarks: report.remarks },
      lines: [
        `Imported into ${repository}: ${tally}. Sent ${formatBytes(sentBytes)}.`,
        `Reconciled ${counted(reconciled.names, 'name')}, ${formatBytes(reconciled.bytes)}, by size, hash and metadata: ${counted(reconciled.differences, 'difference')}. Only in the repository: ${counts.onlyInRepository}.`,
      ],
      exitCode: report.exitCode,
    };
  } finally {
    await sources.close();
    await journal.close();
  }
}

async function* latestOf(notes: Buckets<JournalRecord>): AsyncGenerator<JournalRecord> {
  for await (const group of notes.groups()) yield* group.slice(-1);
}
