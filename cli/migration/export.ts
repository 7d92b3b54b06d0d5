import { access, appendFile, mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import type { SluiceClient } from '../../sdk/node/client.js';
import { Artifact, type PackageArtifact } from '../../shared/api/catalog.js';
import { eachAtOnce } from '../../shared/each.js';
import { unlessMissing } from '../../shared/errors.js';
import { pacer } from '../../shared/node/pacer.js';
import { packageKey } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { CliError } from '../exit.js';
import { foldName } from '../../shared/portable-names.js';
import type { Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { ExportFolder } from './export-folder.js';
import { Exporter, type ExportFact, type ExportFlags, IndexRecord, lineOf, ownPlace } from './exporter.js';
import { Buckets, readJsonLines, writeJsonLines } from './json-lines.js';
import { assetName, nameOf, packageName, parseIdentity } from './names.js';
import { MigrationReport } from './report.js';
import { INDEX_FILE, SPARE_FOLDER, STAGES_FILE, WRITTEN_FILE } from './rows.js';
import { stacksOf } from './stages.js';

const STATE_FILE = '.sluice-export.json';
const SCRATCH_FOLDER = '.sluice-scratch';

function contentOf({ source, modified, sha256 }: IndexRecord): string {
  return JSON.stringify([source, modified, sha256]);
}

function nameOfLine(line: IndexRecord): string {
  return line.path === undefined ? packageName(parseIdentity(line.package ?? '')) : assetName(line.path);
}

/** Each name that an event after the cursor touched, with the last artifact that it was seen to hold. */
async function* changesSince(
  client: SluiceClient,
  repository: string,
  after: string,
  options: Context['patiently'],
): AsyncGenerator<IndexRecord> {
  for await (const { data } of client.all.listEvents({ repository, after }, options)) {
    const artifact = Artifact.safeParse(data).data;
    if (artifact) yield lineOf(artifact);
    if (artifact?.kind === 'asset' && typeof data.from === 'string') yield lineOf({ ...artifact, path: data.from });
  }
}

/** Every installation has a `releases`. The time tells them apart, and outlives a restore. */
const ExportOrigin = z.object({ repository: z.string(), createdAt: z.string() });
type ExportOrigin = z.output<typeof ExportOrigin>;

function writeState({ root }: ExportFolder, owner: ExportOrigin, cursor?: string): Promise<void> {
  return writeFile(join(root, STATE_FILE), `${JSON.stringify({ format: 1, ...owner, cursor })}\n`);
}

/** An export replaces and removes what its index names, so a folder serves one repository. */
async function bindToRepository(folder: ExportFolder, wanted: ExportOrigin): Promise<void> {
  const text = await unlessMissing(readFile(join(folder.root, STATE_FILE), 'utf8'));
  if (!text) return writeState(folder, wanted);
  const { repository, createdAt } = ExportOrigin.parse(JSON.parse(text));
  if (repository === wanted.repository && createdAt === wanted.createdAt) return;
  const which = repository === wanted.repository ? `another ${repository}, created at ${createdAt}` : repository;
  throw new CliError(
    'file_exists',
    `${folder.root} holds an export of ${which}. Check the server, or choose another folder.`,
  );
}

/** Writes a repository's current files and all its versions as plain files, with an index that import reads. */
export async function exportTo(
  context: Context,
  repository: string,
  directory: string,
  flags: ExportFlags,
): Promise<Outcome> {
  const { signal, status } = context;
  const client = await context.connect(undefined, { background: true });
  const options = context.patiently;
  const report = new MigrationReport((line) => status.note(line), signal);
  const owner = { repository, createdAt: (await client.api.getRepository({ repository }, options)).createdAt };
  // Taken first, so that what changes during this run is in the next.
  const { next: cursor } = await client.api.listEvents({ from: 'end' }, options);
  const folder = await ExportFolder.open(directory);
  await bindToRepository(folder, owner);
  const [index, written, scratch] = [
    join(folder.root, INDEX_FILE),
    join(folder.root, WRITTEN_FILE),
    join(folder.root, SCRATCH_FOLDER),
  ];
  await rm(scratch, { recursive: true, force: true });
  await mkdir(scratch);
  try {
    const byPlace = await Buckets.within<ExportFact>(scratch);
    const add = (line: IndexRecord, fact: ExportFact): void => byPlace.add(foldName(ownPlace(line)), fact);
    for (const file of [index, written]) {
      if (!(await unlessMissing(access(file).then(() => true)))) continue;
      for await (const value of readJsonLines(file)) {
        const earlier = IndexRecord.safeParse(value).data;
        if (earlier) add(earlier, { name: nameOfLine(earlier), earlier });
      }
    }
    let totalBytes = 0;
    const staged = new Map<string, PackageArtifact>();
    for await (const live of client.all.listInventory({ repository }, options)) {
      add(lineOf(live.artifact), { name: nameOf(live.artifact), live });
      totalBytes += Number(live.artifact.size);
      if (live.artifact.kind === 'package' && live.stages.length > 0)
        staged.set(packageKey(live.artifact), live.artifact);
    }
    // Before the files, so that the stages are those of the moment of the listing.
    async function* allStacks(): AsyncGenerator<object> {
      for (const artifact of staged.values()) yield* await stacksOf(client, artifact, options);
    }
    await writeJsonLines(join(scratch, STAGES_FILE), allStacks());
    if (flags.since !== undefined)
      for await (const changed of changesSince(client, repository, flags.since, options))
        add(changed, { name: nameOfLine(changed), changed });

    const pace = flags.rate === undefined ? undefined : pacer(flags.rate, signal);
    const exporter = new Exporter(client, folder, report, flags, { ...options, pace });
    const lines = await Buckets.within<IndexRecord>(scratch);
    let doneBytes = 0;
    await status.enableBar();
    await eachAtOnce(byPlace.groups(), flags.jobs, async (facts) => {
      signal.throwIfAborted();
      const indexed = new Set(facts.flatMap((fact) => ('earlier' in fact ? contentOf(fact.earlier) : [])));
      for (const line of await exporter.settle(facts)) {
        lines.add(line.source, line);
        // The break comes first, since a run that was killed may have left half a line.
        if (!indexed.has(contentOf(line))) await appendFile(written, `\n${JSON.stringify(line)}`);
      }
      for (const fact of facts) if ('live' in fact) doneBytes += Number(fact.live.artifact.size);
      status.update({ phase: 'receiving', doneBytes, totalBytes });
    });

    async function* allLines(): AsyncGenerator<IndexRecord> {
      for await (const group of lines.groups()) yield* group;
    }
    await writeJsonLines(join(scratch, INDEX_FILE), allLines());
    await rename(join(scratch, INDEX_FILE), index);
    await rename(join(scratch, STAGES_FILE), join(folder.root, STAGES_FILE));
    await rm(written, { force: true });
    const { counts, receivedBytes } = exporter;
    const { failed, skipped: quarantined } = report.counts;
    // After a failure the next run must begin where this one did.
    if (failed === 0) await writeState(folder, owner, cursor);
    return {
      value: {
        ...counts,
        quarantined,
        failed,
        receivedBytes: String(receivedBytes),
        cursor: failed === 0 ? cursor : null,
        remarks: report.remarks,
      },
      lines: [
        `Exported ${repository}: wrote ${counted(counts.written, 'file')}, ${formatBytes(receivedBytes)}; unchanged ${counts.unchanged}, deleted in the repository ${counts.deleted}, failed ${failed}.`,
        ...(quarantined > 0 ? [`Left out ${counted(quarantined, 'quarantined file')}.`] : []),
        ...(counts.renamed > 0
          ? [
              `${counted(counts.renamed, 'name')} would not fit this disk. ${INDEX_FILE} says where in ${SPARE_FOLDER} those files are.`,
            ]
          : []),
        ...(failed === 0 ? [`For what changes from now on: --since ${cursor}`] : []),
      ],
      exitCode: report.exitCode,
    };
  } finally {
    await rm(scratch, { recursive: true, force: true });
  }
}
