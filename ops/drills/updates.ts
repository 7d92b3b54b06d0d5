import { cp, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from './cluster.js';
import { ROOT } from './deploy.js';
import { type Drill, unless } from './drill.js';

/** An admin's time between two machines. */
const STEP_MS = 3000;

/** Columns for the tables whose rows are read whole, as a later release might add them. */
const NEXT_MIGRATION = ['artifacts', 'repositories', 'uploads', 'jobs', 'segments', 'principals']
  .map((table) => `alter table ${table} add added_later text;\n`)
  .join('');

/** A copy of this release, for a drill to change. */
export async function copyOfRelease({ parts }: Cluster, name: string): Promise<string> {
  const release = join(parts.directory, name);
  for (const part of ['dist', 'sql', 'ops/deploy', 'package.json'])
    await cp(join(ROOT, part), join(release, part), { recursive: true });
  await symlink(join(ROOT, 'node_modules'), join(release, 'node_modules'));
  return release;
}

async function hasMigration({ parts: { patroni } }: Cluster, number: number): Promise<boolean> {
  const { primary } = await patroni.whole();
  return (await patroni.asSuperuser(primary, (sql) => sql`select from migrations where number = ${number}`)).length > 0;
}

/** In the order that docs/guides/upgrading.md gives. The clients are those of the last release too. */
export const UPDATE_FROM_RELEASE: Drill = {
  name: 'A rolling update from release 0.1.0',
  prepare: (cluster) => Promise.resolve(() => cluster.useSdkOf(ROOT)),
  async strike(cluster) {
    const { controls, gateways, worker } = cluster.parts;
    const starts: Promise<void>[] = [];
    cluster.release = ROOT;
    for (const machine of [gateways[0], controls[0]]) {
      await cluster.stopRole(machine);
      starts.push(cluster.start(machine));
      await sleep(STEP_MS);
    }
    const wasEarly = await hasMigration(cluster, 11);
    await Promise.all([cluster.restart(controls[1]), ...starts]);
    for (const machine of [gateways[1], worker]) await cluster.restart(machine);
    const isMigrated = await hasMigration(cluster, 11);
    return { check: () => unless(isMigrated && !wasEarly, 'the migration did not come between the two releases') };
  },
};

export const UPDATE_TO_NEXT: Drill = {
  name: 'A rolling update of every role, across a migration',
  async strike(cluster) {
    const { controls, gateways, worker } = cluster.parts;
    cluster.release = await copyOfRelease(cluster, 'next-release');
    await writeFile(join(cluster.release, 'sql', '999-next.sql'), NEXT_MIGRATION);
    for (const machine of [...controls.toReversed(), ...gateways, worker]) await cluster.restart(machine);
    const isMigrated = await hasMigration(cluster, 999);
    return { check: () => unless(isMigrated, 'the migration was not applied') };
  },
};
