import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import postgres from 'postgres';
import { z } from 'zod';
import { type Section, table, verdict } from '../../ops/figures.js';
import { SLUICE, startInstance } from '../../ops/instance.js';
import { runningUrl } from '../../ops/postgres/server.js';
import { shell } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { SHARDS } from '../../shared/node/store/segments.js';
import { median } from '../statistics.js';

const GROWTH = 10;
const MOST_SLOWDOWN = 12;
const MOST_MIB = 250;
const ROWS_PER_STEP = 50_000;
const LONGEST_MS = 60 * 60_000;

interface Run {
  seconds: number;
  peakMiB: number;
}

/** Leaves the rows and files of artifacts that the scrub has just checked. Each file holds its own key. */
async function fill(data: string, count: number): Promise<void> {
  const connection = { session_replication_role: 'replica' };
  const sql = postgres(await runningUrl(join(data, 'postgres')), { max: 1, connection });
  try {
    for (const shard of SHARDS) mkdirSync(join(data, 'blobs', shard), { recursive: true });
    for (let done = 0; done < count; done += ROWS_PER_STEP) {
      const rows = await sql<{ key: string }[]>`
        with made as (
          insert into blobs (id, size, sha256, layout, scrubbed_at)
          select id, 36, encode(sha256(id::text::bytea), 'hex'), 'single', now()
          from (select gen_random_uuid() as id from generate_series(1, ${Math.min(ROWS_PER_STEP, count - done)}::int)) ids returning id, size
        ), named as (
          insert into artifacts (id, repository_id, blob_id, path, revision, lineage, published_by)
          select made.id, r.id, made.id, 'files/' || made.id, 1, made.id, 'admin' from made, repositories r where r.name = 'releases'
        )
        insert into segments (key, state, size, blob_id) select id, 'stored', size, id from made returning key`;
      for (const { key } of rows) writeFileSync(join(data, 'blobs', key.slice(0, 2), key), key);
    }
    await sql`vacuum analyze`;
    await shell('sync');
  } finally {
    await sql.end();
  }
}

/** The first backup, and the next one. */
function measure(objects: number): Promise<Run[]> {
  return withWorkspace(async ({ directory, log, adopt }) => {
    const data = join(directory, 'sluice');
    adopt(await startInstance(data, log));
    await fill(data, objects);
    const runs: Run[] = [];
    for (const wanted of [objects, 0]) {
      const script =
        'cd "$HERE"; /usr/bin/time -f "%e %M" -o used "$NODE" "$SLUICE" backup create vault --data sluice --json > result; cat used result';
      const output = await shell(script, { HERE: directory, NODE: process.execPath, SLUICE }, LONGEST_MS);
      const [used = '', ...result] = output.split('\n');
      z.object({ blobs: z.literal(objects), copiedBlobs: z.literal(wanted) }).parse(JSON.parse(result.join('')));
      const [seconds = NaN, peakKiB = NaN] = used.split(' ').map(Number);
      runs.push({ seconds, peakMiB: Math.ceil(peakKiB / 1024) });
    }
    return runs;
  });
}

function typicalOf(runs: readonly Run[]): Run {
  return {
    seconds: median(runs.map(({ seconds }) => seconds)),
    peakMiB: Math.max(...runs.map(({ peakMiB }) => peakMiB)),
  };
}

/** The small run is short enough for chance to matter, so it is the median of three. */
export async function backups(fewer = 100_000): Promise<Section> {
  const small = [await measure(fewer), await measure(fewer), await measure(fewer)];
  const large = await measure(GROWTH * fewer);
  let met = true;
  const rows = ['The first', 'The next, with nothing new'].map((name, index) => {
    const [few, many] = [typicalOf(small.flatMap((runs) => runs[index] ?? [])), large[index]];
    if (!many) throw new Error('A backup is missing');
    const ratio = many.seconds / few.seconds;
    const isMet = ratio <= MOST_SLOWDOWN && many.peakMiB < MOST_MIB;
    met &&= isMet;
    const cells = [few, many].map(({ seconds, peakMiB }) => `${seconds.toFixed(1)} s, ${peakMiB} MiB`);
    return [name, ...cells, ratio.toFixed(1), verdict(`at most ${MOST_SLOWDOWN}, under ${MOST_MIB} MiB`, isMet)];
  });
  const sizes = [fewer, GROWTH * fewer].map((count) => `${count.toLocaleString('en')} objects`);
  return { lines: table(['Backup', ...sizes, 'Ratio of times', 'Target'], rows), met };
}
