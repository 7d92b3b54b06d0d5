import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { basename, join } from 'node:path';
import postgres from 'postgres';
import { type Section, table, verdict } from '../../ops/figures.js';
import { SUPERUSER } from '../../ops/postgres/cluster.js';
import { PORT, readPostmaster } from '../../ops/postgres/postmaster.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { SluiceClient } from '../../sdk/node/index.js';
import { KiB } from '../../shared/limits.js';
import { startInstance } from '../../ops/instance.js';
import { Timings } from '../load/client-stats.js';
import { shell } from '../../ops/processes/programs.js';
import { median } from '../statistics.js';

const GROWTH = 10;
const MOST_SLOWDOWN = 12;
const WARM_UP_PUBLICATIONS = 100;
const DEADLINE_MS = 10 * 60_000;

interface Run {
  blobs: number;
  seconds: number;
  publications: Timings;
}

/** Leaves the rows and files of artifacts that were deleted an hour ago. Each file holds its own key. */
async function fill(data: string, count: number): Promise<Set<string>> {
  const postmaster = await readPostmaster(join(data, 'postgres'));
  if (!postmaster) throw new Error(`No PostgreSQL is running in ${data}`);
  const sql = postgres({ host: postmaster.socketDirectory, port: PORT, user: SUPERUSER, database: 'postgres', max: 1 });
  try {
    const rows = await sql<{ key: string }[]>`
      with made as (
        insert into blobs (id, size, sha256, layout)
        select id, 36, encode(sha256(id::text::bytea), 'hex'), 'single'
        from (select gen_random_uuid() as id from generate_series(1, ${count}::int)) ids returning id, size
      ), deleted as (
        insert into artifacts (id, repository_id, blob_id, path, revision, lineage, published_by, deleted_at)
        select gen_random_uuid(), r.id, made.id, 'old/' || made.id, 1, made.id, 'admin', clock_timestamp() - interval '1 hour'
        from made, repositories r where r.name = 'releases'
      )
      insert into segments (key, state, size, blob_id) select id, 'stored', size, id from made returning key`;
    const keys = rows.map(({ key }) => key);
    for (const folder of new Set(keys.map((key) => key.slice(0, 2))))
      mkdirSync(join(data, 'blobs', folder), { recursive: true });
    for (const key of keys) writeFileSync(join(data, 'blobs', key.slice(0, 2), key), key);
    await sql`vacuum analyze`;
    await shell('sync');
    return new Set(keys);
  } finally {
    await sql.end();
  }
}

async function collectWhilePublishing(admin: SluiceClient): Promise<Omit<Run, 'blobs'>> {
  const signal = AbortSignal.timeout(DEADLINE_MS);
  const publish = (): Promise<unknown> =>
    admin.put('releases', `new/${randomBytes(8).toString('hex')}`, new Blob([randomBytes(4 * KiB)]));
  for (let count = 0; count < WARM_UP_PUBLICATIONS; count++) await publish();

  const publications = new Timings();
  let done = false;
  async function keepPublishing(): Promise<void> {
    while (!done) {
      const sentAt = performance.now();
      await publish();
      publications.add(performance.now() - sentAt);
    }
  }
  async function collect(): Promise<number> {
    const startedAt = performance.now();
    // Only now is anything due, so the scheduled collector has no head start.
    await admin.api.updateLimits({ body: { gcGraceSeconds: 60 } });
    while (!done) ({ done } = await admin.api.collect({}, { signal }));
    return (performance.now() - startedAt) / 1000;
  }
  const [seconds] = await Promise.all([collect().finally(() => (done = true)), keepPublishing()]);
  return { seconds, publications };
}

function measure(blobs: number): Promise<Run> {
  return withWorkspace(async ({ directory, log, adopt }) => {
    const data = join(directory, 'sluice');
    const sluice = adopt(await startInstance(data, log));
    const keys = await fill(data, blobs);
    // With one attempt, a publication that fails ends the run.
    const run = await collectWhilePublishing(new SluiceClient(sluice.url, () => sluice.token, { maxAttempts: 1 }));
    const left = (await readdir(join(data, 'blobs'), { recursive: true })).filter((path) => keys.has(basename(path)));
    if (left.length > 0) throw new Error(`The collector said it was done, and left ${left.length} of ${blobs} files`);
    return { blobs, ...run };
  });
}

/** The small run is short enough for chance to matter, so it is the median of three. */
export async function collecting(fewer = 10_000): Promise<Section> {
  const smallRuns = [await measure(fewer), await measure(fewer), await measure(fewer)];
  const smallSeconds = median(smallRuns.map(({ seconds }) => seconds));
  const large = await measure(GROWTH * fewer);
  const runs = [...smallRuns.filter(({ seconds }) => seconds === smallSeconds), large];
  const met = large.seconds <= MOST_SLOWDOWN * smallSeconds && runs.every(({ publications }) => publications.count > 1);
  const rows = runs.map((run) => [
    `${run.blobs.toLocaleString('en')} blobs`,
    `${run.seconds.toFixed(1)} s`,
    (run.seconds / smallSeconds).toFixed(1),
    run === large ? verdict(`at most ${MOST_SLOWDOWN}`, met) : '',
    run.publications.count.toLocaleString('en'),
    `${(run.publications.percentiles()?.p95 ?? NaN).toFixed(1)} ms`,
  ]);
  return { lines: table(['Collecting', 'Time', 'Ratio', 'Target', 'Publications meanwhile', 'Their p95'], rows), met };
}
