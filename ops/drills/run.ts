// `npm run drills [-- PATTERN]` runs the drills whose names match. A run of all rewrites docs/reference/drills.md.
import { spawnSync } from 'node:child_process';
import { mkdir, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { inspect } from 'node:util';
import { table, writeSection } from '../figures.js';
import { confined } from '../processes/confine.js';
import { withWorkspace } from '../processes/workspace.js';
import { ROOT } from './deploy.js';
import { type DrillResult, runDrill } from './drill.js';
import { DRILLS } from './faults.js';
import { Cluster } from './cluster.js';
import { buildRelease } from './release.js';
import { UPDATE_FROM_RELEASE } from './updates.js';

const LONGEST_RUN = '60m';
const PROBLEMS_SHOWN = 10;
const LOGS = join(ROOT, '.tap', 'drills');
const SITE_DRILLS = fileURLToPath(new URL('site-drills.js', import.meta.url));
const HEAD = ['Fault', 'Done / failed / unknown', 'Reads back', 'Writes back', 'Slowest SDK call', 'Cap used'];

function cellsOf({ name, counts, recoveryMs, stops, slowestSdkMs, capUse }: DrillResult): string[] {
  const seconds = (ms: number): string => `${(ms / 1000).toFixed(1)} s`;
  const back = (kind: 'read' | 'write'): string => {
    if (stops.includes(kind)) return `${seconds(recoveryMs[kind])} after repair`;
    return recoveryMs[kind] === 0 ? 'unaffected' : seconds(recoveryMs[kind]);
  };
  return [
    name,
    Object.values(counts).join(' / '),
    back('read'),
    back('write'),
    seconds(slowestSdkMs),
    capUse.toFixed(2),
  ];
}

async function runAll(pattern: string | undefined): Promise<boolean> {
  const drills = DRILLS.filter(({ name }) => new RegExp(pattern ?? '', 'i').test(name));
  if (drills.length === 0) return true;
  const results: DrillResult[] = [];
  await rm(LOGS, { recursive: true, force: true });
  await mkdir(LOGS, { recursive: true });
  await withWorkspace(async (workspace) => {
    const cluster = await Cluster.build(
      workspace,
      LOGS,
      drills[0] === UPDATE_FROM_RELEASE ? await buildRelease() : ROOT,
    );
    workspace.adopt(cluster);
    await cluster.whole();
    for (const drill of drills) {
      const result = await runDrill(cluster, drill);
      results.push(result);
      console.log([cellsOf(result).join('; '), ...result.problems.slice(0, PROBLEMS_SHOWN)].join('\n  '));
    }
  }).catch((error: unknown) => console.log(`The drills broke off: ${inspect(error)}`));

  const passed = results.filter(({ problems }) => problems.length === 0).length;
  const isClean = passed > 0 && passed === drills.length;
  if (isClean && pattern === undefined)
    await writeSection('reference/drills.md', 'drills', {
      lines: table(HEAD, results.filter((_, index) => !drills[index]?.finds).map(cellsOf)),
    });
  const slowest = Math.max(0, ...results.flatMap(({ recoveryMs }) => Object.values(recoveryMs)));
  console.log(
    `${passed} of ${drills.length} drills passed. The slowest recovery took ${(slowest / 1000).toFixed(1)} s. Logs: ${LOGS}`,
  );
  return isClean;
}

if (process.env.DRILLS_ARE_CONFINED) {
  process.exit((await runAll(process.argv[2])) ? 0 : 1);
} else if (process.getuid?.() !== 0) {
  console.log('No drill ran: they make network namespaces, which needs root on Linux.');
  process.exitCode = 1;
} else {
  // Building it needs the network.
  await buildRelease();
  const options = { stdio: 'inherit', env: { ...process.env, DRILLS_ARE_CONFINED: 'yes' } } as const;
  for (const command of [process.argv, [process.execPath, SITE_DRILLS, ...process.argv.slice(2)]])
    if (spawnSync(...confined(command, LONGEST_RUN), options).status !== 0) process.exitCode = 1;
}
