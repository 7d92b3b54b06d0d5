import { access, appendFile, mkdir, readFile, rename, rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { crc32 } from 'node:zlib';
import { z } from 'zod';
import type { SluiceClient } from '../../sdk/node/client.js';
import { Artifact } from '../../shared/api/catalog.js';
import { eachAtOnce } from '../../shared/each.js';
import { codeOf, unlessMissing } from '../../shared/errors.js';
import { pacer } from '../../shared/node/pacer.js';
import { formatIdentity } from '../../shared/packages/identity.js';
import { formatBytes } from '../../shared/sizes.js';
import { CliError } from '../exit.js';
import { foldName } from '../files/local-names.js';
import type { Context } from '../run.js';
import type { Outcome } from '../terminal/print.js';
import { counted } from '../terminal/text.js';
import { Buckets } from './buckets.js';
import { ExportFolder, isUnusableName } from './export-folder.js';
import { readJsonLines, writeJsonLines } from './json-lines.js';
import { assetName, describe, nameOf, packageName, parseIdentity } from './names.js';
import { Report } from './report.js';
import { INDEX_FILE, SPARE_FOLDER, WRITTEN_FILE } from './rows.js';
import type { Stored } from './rules.js';

const STATE_FILE = '.sluice-export.json';
const SCRATCH_FOLDER = '.sluice-scratch';

/** A line of the index, as far as a later export needs it. */
const Line = z.looseObject({
  source: z.string(),
  path: z.string().optional(),
  package: z.string().optional(),
  size: z.string(),
  modified: z.string(),
  deleted: z.boolean().optional(),
});
type Line = z.output<typeof Line>;

type Live = Stored & { stages: string[] };
type Fact = { name: string } & ({ live: Live } | { earlier: Line } | { changed: Line });

export interface ExportFlags {
  since?: string;
  delete?: boolean;
  force?: boolean;
  jobs: number;
  rate?: number;
}

function ownPlace({ path, package: identity }: Pick<Line, 'path' | 'package'>): string {
  return path ?? `${identity?.replace('@', '-') ?? ''}.upack`;
}

function lineOf(artifact: Artifact): Line {
  const { kind, sha256, size, createdAt: modified } = artifact;
  const named = artifact.kind === 'asset' ? { path: artifact.path } : { package: formatIdentity(artifact) };
  return { source: ownPlace(named), kind, ...named, size, sha256, modified };
}

function nameOfLine(line: Line): string {
  return line.path === undefined ? packageName(parseIdentity(line.package ?? '')) : assetName(line.path);
}

/** Each name that an event after the cursor touched, with the last artifact that it was seen to hold. */
async function* changesSince(
  client: SluiceClient,
  repository: string,
  after: string,
  options: Context['patiently'],
): AsyncGenerator<Line> {
  for await (const { data } of client.all.listEvents({ repository, after }, options)) {
    const artifact = Artifact.safeParse(data).data;
    if (artifact) yield lineOf(artifact);
    if (artifact?.kind === 'asset' && typeof data.from === 'string') yield lineOf({ ...artifact, path: data.from });
  }
}

class Exporter {
  readonly counts = { written: 0, unchanged: 0, deleted: 0, renamed: 0 };
  receivedBytes = 0;

  constructor(
    private readonly client: SluiceClient,
    private readonly folder: ExportFolder,
    private readonly report: Report,
    private readonly flags: ExportFlags,
    private readonly options: Parameters<SluiceClient['downloadChunks']>[2],
  ) {}

  /** `facts` are of names whose own places some disk would take for one. Gives their lines for the index. */
  async settle(facts: Fact[]): Promise<Line[]> {
    const lines: Line[] = [];
    const taken = new Set(
      facts.flatMap((fact) => ('earlier' in fact && !fact.earlier.deleted ? fact.earlier.source : [])),
    );
    // Where a disk ignores case, a name that is gone may stand for the file of one that lives. So it is settled first.
    const living = new Set(facts.flatMap((fact) => ('live' in fact ? fact.name : [])));
    for (const name of new Set([...facts.map((fact) => fact.name).filter((each) => !living.has(each)), ...living])) {
      const own = facts.filter((fact) => fact.name === name);
      const live = own.findLast((fact) => 'live' in fact)?.live;
      const earlier = own.findLast((fact) => 'earlier' in fact)?.earlier;
      const changed = own.findLast((fact) => 'changed' in fact)?.changed;
      if (this.flags.since !== undefined && !earlier && !changed) continue;
      try {
        const line = live ? await this.#write(live, earlier, taken) : await this.#retire(earlier, changed);
        if (line) lines.push(line);
      } catch (error) {
        if (earlier) lines.push(earlier);
        this.report.fail(live ? describe(live.artifact) : (earlier?.source ?? name), error);
      }
    }
    return lines;
  }

  async #write({ artifact, metadata, stages }: Live, earlier: Line | undefined, taken: Set<string>): Promise<Line> {
    const { client, folder, flags, options } = this;
    const line = lineOf(artifact);
    // A move keeps the id, and the old name's file may be removed.
    const spare = `${SPARE_FOLDER}/${artifact.id}-${crc32(line.source)}`;
    const isOurs = earlier !== undefined && (await folder.holds(earlier.source, earlier));
    const isFree = !line.source.startsWith('.sluice') && (earlier?.source === line.source || !taken.has(line.source));
    // On a disk that ignores case, the file in the way may be one of this very group.
    const hasSibling = [...taken].some((source) => source !== earlier?.source);
    const write = (source: string): Promise<boolean> =>
      folder.write(client, artifact, source, {
        ...options,
        isOutdated: earlier !== undefined && earlier.sha256 !== artifact.sha256,
        force: (flags.force === true && !hasSibling) || (isOurs && earlier.source === source),
      });

    let source = isOurs ? earlier.source : isFree ? line.source : spare;
    const isWritten = await write(source).catch((error: unknown) => {
      if (!isUnusableName(error) && !(codeOf(error) === 'file_exists' && hasSibling)) throw error;
      return write((source = spare));
    });
    taken.add(source);
    this.counts[isWritten ? 'written' : 'unchanged']++;
    if (isWritten) this.receivedBytes += Number(artifact.size);
    if (source !== line.source) this.counts.renamed++;
    return {
      ...line,
      source,
      labels: artifact.labels ?? [],
      metadata,
      status: artifact.status ?? undefined,
      ...(stages.length > 0 && { stages }),
    };
  }

  async #retire(earlier: Line | undefined, changed: Line | undefined): Promise<Line | undefined> {
    const line = earlier ?? changed;
    if (!line?.deleted) this.counts.deleted++;
    if (earlier && this.flags.delete && (await this.folder.holds(earlier.source, earlier)))
      await this.folder.remove(earlier.source);
    return line && { ...line, deleted: true };
  }
}

/** Every installation has a `releases`. The time tells them apart, and outlives a restore. */
const Owner = z.object({ repository: z.string(), createdAt: z.string() });
type Owner = z.output<typeof Owner>;

function writeState({ root }: ExportFolder, owner: Owner, cursor?: string): Promise<void> {
  return writeFile(join(root, STATE_FILE), `${JSON.stringify({ format: 1, ...owner, cursor })}\n`);
}

/** An export replaces and removes what its index names, so a folder serves one repository. */
async function claim(folder: ExportFolder, wanted: Owner): Promise<void> {
  const text = await unlessMissing(readFile(join(folder.root, STATE_FILE), 'utf8'));
  if (!text) return writeState(folder, wanted);
  const { repository, createdAt } = Owner.parse(JSON.parse(text));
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
  const report = new Report((line) => status.note(line), signal);
  const owner = { repository, createdAt: (await client.api.getRepository({ repository }, options)).createdAt };
  // Taken first, so that what changes during this run is in the next.
  const { next: cursor } = await client.api.listEvents({ from: 'end' }, options);
  const folder = await ExportFolder.open(directory);
  await claim(folder, owner);
  const [index, written, scratch] = [
    join(folder.root, INDEX_FILE),
    join(folder.root, WRITTEN_FILE),
    join(folder.root, SCRATCH_FOLDER),
  ];
  await rm(scratch, { recursive: true, force: true });
  await mkdir(scratch);
  try {
    const byPlace = await Buckets.within<Fact>(scratch);
    const add = (line: Line, fact: Fact): void => byPlace.add(foldName(ownPlace(line)), fact);
    for (const file of [index, written]) {
      if (!(await unlessMissing(access(file).then(() => true)))) continue;
      for await (const value of readJsonLines(file)) {
        const earlier = Line.safeParse(value).data;
        if (earlier) add(earlier, { name: nameOfLine(earlier), earlier });
      }
    }
    let totalBytes = 0;
    for await (const live of client.all.listInventory({ repository }, options)) {
      add(lineOf(live.artifact), { name: nameOf(live.artifact), live });
      totalBytes += Number(live.artifact.size);
    }
    if (flags.since !== undefined)
      for await (const changed of changesSince(client, repository, flags.since, options))
        add(changed, { name: nameOfLine(changed), changed });

    const pace = flags.rate === undefined ? undefined : pacer(flags.rate, signal);
    const exporter = new Exporter(client, folder, report, flags, { ...options, pace });
    const lines = await Buckets.within<Line>(scratch);
    let doneBytes = 0;
    await status.enableBar();
    await eachAtOnce(byPlace.groups(), flags.jobs, async (facts) => {
      signal.throwIfAborted();
      for (const line of await exporter.settle(facts)) {
        lines.add(line.source, line);
        // The break comes first, since a run that was killed may have left half a line.
        if (
          !facts.some(
            (fact) =>
              'earlier' in fact && fact.earlier.source === line.source && fact.earlier.modified === line.modified,
          )
        )
          await appendFile(written, `\n${JSON.stringify(line)}`);
      }
      for (const fact of facts) if ('live' in fact) doneBytes += Number(fact.live.artifact.size);
      status.update({ phase: 'receiving', doneBytes, totalBytes });
    });

    async function* allLines(): AsyncGenerator<Line> {
      for await (const group of lines.groups()) yield* group;
    }
    await writeJsonLines(join(scratch, INDEX_FILE), allLines());
    await rename(join(scratch, INDEX_FILE), index);
    await rm(written, { force: true });
    const { counts, receivedBytes } = exporter;
    const { failed } = report.counts;
    // After a failure the next run must begin where this one did.
    if (failed === 0) await writeState(folder, owner, cursor);
    return {
      value: {
        ...counts,
        failed,
        receivedBytes: String(receivedBytes),
        cursor: failed === 0 ? cursor : null,
        remarks: report.remarks,
      },
      lines: [
        `Exported ${repository}: wrote ${counted(counts.written, 'file')}, ${formatBytes(receivedBytes)}; unchanged ${counts.unchanged}, deleted in the repository ${counts.deleted}, failed ${failed}.`,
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
