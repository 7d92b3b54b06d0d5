import { randomBytes, randomUUID } from 'node:crypto';
import { mkdir, realpath, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import PQueue from 'p-queue';
import { openCluster } from '../../ops/postgres/cluster.js';
import { startPostgres } from '../../ops/postgres/server.js';
import { KiB } from '../../shared/limits.js';
import { createLogger } from '../../shared/node/log.js';
import { shell } from '../../ops/processes/programs.js';
import { type Comparison, once } from './comparison.js';
import { RELEASES, type PeerSetup } from './setup.js';
import { eachPathInTurn, requestsPerSecond } from './wrk.js';

const SIZE = 4 * KiB;
const PATHS = 10_000;
const CONNECTIONS = 50;
const SECONDS = 3;
const LOAD = { connections: CONNECTIONS, seconds: SECONDS };

const A_NEW_PATH_EACH_TIME = `
  local body, n = string.rep("x", ${SIZE}), 0
  request = function() n = n + 1; return wrk.format("PUT", wrk.path .. n, nil, body) end`;

async function publishSmallFiles({ admin, nginx }: PeerSetup): Promise<void> {
  await mkdir(join(nginx.root, 'small'));
  const publications = Array.from({ length: PATHS }, (_, index) => async () => {
    const bytes = randomBytes(SIZE);
    await writeFile(join(nginx.root, 'small', String(index + 1)), bytes);
    await admin.put('releases', `small/${index + 1}`, new Blob([bytes]));
  });
  await new PQueue({ concurrency: CONNECTIONS }).addAll(publications);
  await shell('sync');
}

/** On a PostgreSQL of its own, with the settings that `sluice serve` gives one. */
async function insertsPerSecond({ directory }: PeerSetup): Promise<number> {
  const cluster = await openCluster(join(directory, 'pgbench'));
  const server = await startPostgres(cluster, createLogger('bench', 'error'));
  try {
    await server.ready;
    const env = { BIN: dirname(await realpath(join(cluster.programs.folder, 'postgres'))), DATABASE: server.url };
    const table = 'create table if not exists rows (id bigint primary key generated always as identity, name text)';
    await shell(`"$BIN/psql" -q -c '${table}' "$DATABASE"`, env);
    const pgbench = `"$BIN/pgbench" -n -M prepared -c ${CONNECTIONS} -T ${SECONDS} -f - "$DATABASE"`;
    const report = await shell(`echo "insert into rows (name) values ('a name')" | ${pgbench}`, env);
    return Number(/tps = ([\d.]+)/.exec(report)?.[1]);
  } finally {
    await server.stop();
  }
}

export function smallFileComparisons(setup: PeerSetup): Comparison[] {
  const raw = `${setup.sluice.url}${RELEASES}/raw`;
  const published = once(() => publishSmallFiles(setup));
  const get = (url: string, script?: string) => async (): Promise<number> => {
    await published();
    return requestsPerSecond(setup, url, { ...LOAD, script });
  };
  return [
    {
      work: '4 KiB GET by path, 50 connections',
      unit: 'a second',
      target: 0.2,
      ours: get(`${raw}/small/1`),
      peer: { name: 'nginx', run: get(`${setup.nginx.url}/small/1`) },
    },
    {
      work: '4 KiB GET over 10,000 paths',
      unit: 'a second',
      target: 0.15,
      ours: get(`${raw}/small/`, eachPathInTurn(PATHS)),
      peer: { name: 'nginx', run: get(`${setup.nginx.url}/small/`, eachPathInTurn(PATHS)) },
    },
    {
      work: '4 KiB PUT, 50 connections',
      unit: 'a second',
      target: 0.05,
      ours: () => requestsPerSecond(setup, `${raw}/${randomUUID()}/`, { ...LOAD, script: A_NEW_PATH_EACH_TIME }),
      peer: { name: "pgbench's single-row inserts", run: () => insertsPerSecond(setup) },
    },
  ];
}
