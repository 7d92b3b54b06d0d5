import { cp, symlink, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { JOB_LEASE_MS } from '../../shared/limits.js';
import { BUCKET } from './ceph.js';
import { ROOT } from './deploy.js';
import type { Drill, InjectedFault } from './drill.js';
import type { RecordedRequest } from './history.js';
import type { Machine } from './machine.js';
import { atMoment, FAULT_TIMINGS, type FaultTiming, type VictimRole } from './moments.js';
import type { S3Fault } from './s3-relay.js';
import { ENTRY, type Cluster } from './cluster.js';

const OUTAGE_MS = 12_000;

/** Columns for the tables whose rows are read whole, as a later release might add them. */
const NEXT_MIGRATION = ['artifacts', 'repositories', 'uploads', 'jobs', 'segments', 'principals']
  .map((table) => `alter table ${table} add added_later text;\n`)
  .join('');

function unless(holds: boolean, problem: string): string[] {
  return holds ? [] : [problem];
}

function readsGoOn(during: RecordedRequest[]): string[] {
  const reads = during.filter(({ kind }) => kind === 'read');
  return unless(reads.length > 0 && reads.every(({ outcome }) => outcome === 'done'), 'downloads did not go on');
}

function writesAreRefused(during: RecordedRequest[], reason: string): string[] {
  return unless(
    during.some(({ outcome, cause }) => outcome === 'failed' && cause === reason),
    `no write was refused with ${reason}`,
  );
}

/** Gateways and the worker race for jobs. This leaves them all to one side. */
function jobsOnlyOn(role: 'gateway' | 'job worker'): NonNullable<Drill['prepare']> {
  return async (cluster) => {
    const idle = role === 'gateway' ? [cluster.parts.worker] : cluster.parts.gateways;
    const restart = (SLUICE_JOB_CONCURRENCY: string): Promise<unknown> =>
      Promise.all(idle.map((machine) => cluster.restart(machine, { SLUICE_JOB_CONCURRENCY }))).then(() =>
        cluster.whole(),
      );
    await restart('0');
    return () => restart('');
  };
}

function killed(role: VictimRole, moment: FaultTiming): Drill {
  const needsJob = role === 'gateway' ? moment === 'verification' : moment === 'verification' || moment === 'commit';
  return {
    name: `A ${role} killed during ${moment === 'upload' ? 'an' : 'a'} ${moment}`,
    ...(role !== 'control' && needsJob && { prepare: jobsOnlyOn(role) }),
    async strike(cluster) {
      const { victim, at } = await atMoment(cluster, role, moment, (machine) => machine.kill());
      return { at, repair: () => cluster.start(victim) };
    },
  };
}

async function killDatabases({ parts: { patroni } }: Cluster, victims: Machine[]): Promise<InjectedFault> {
  const at = performance.now();
  await Promise.all(victims.map((machine) => machine.kill()));
  return { at, repair: () => victims.forEach((machine) => patroni.start(machine)) };
}

function s3Mishaps(name: string, decide: () => S3Fault | undefined): Drill {
  return {
    name,
    lastsMs: OUTAGE_MS,
    strike({ parts: { relay } }) {
      [relay.decide, relay.fired] = [decide, 0];
      const repair = (): unknown => (relay.decide = () => undefined);
      return Promise.resolve({ repair, check: () => unless(relay.fired > 0, 'the fault never fired') });
    },
  };
}

/** A copy of this release with one more migration. */
async function nextRelease(directory: string): Promise<string> {
  const release = join(directory, 'next-release');
  for (const part of ['dist', 'sql', 'package.json'])
    await cp(join(ROOT, part), join(release, part), { recursive: true });
  await symlink(join(ROOT, 'node_modules'), join(release, 'node_modules'));
  await writeFile(join(release, 'sql', '999-next.sql'), NEXT_MIGRATION);
  return release;
}

/** In order. The last takes a storage daemon for good, since its objects were in its memory. */
export const DRILLS: Drill[] = [
  ...(['gateway', 'control', 'job worker'] as const).flatMap((role) =>
    FAULT_TIMINGS.map((moment) => killed(role, moment)),
  ),
  {
    name: 'The HAProxy with the entry address lost',
    async strike(cluster) {
      const entry = ` ${new URL(ENTRY).hostname}/`;
      const [first, second] = cluster.parts.doors;
      const door = (await first.run('ip addr')).includes(entry) ? first : second;
      await door.kill();
      await door.run(`ip addr del ${entry}24 dev eth0`);
      return { repair: () => cluster.startDoor(door) };
    },
  },
  {
    name: 'The database primary killed',
    strike: async (cluster) => killDatabases(cluster, [(await cluster.parts.patroni.whole()).primary]),
  },
  {
    name: 'The database primary partitioned away',
    async strike({ parts: { patroni } }) {
      const { primary } = await patroni.whole();
      const at = performance.now();
      await primary.cutOff();
      return { at, repair: () => primary.reconnect() };
    },
  },
  {
    name: 'The synchronous standby lost',
    async strike(cluster) {
      return {
        ...(await killDatabases(cluster, [(await cluster.parts.patroni.whole()).synchronous])),
        check: readsGoOn,
      };
    },
  },
  {
    name: 'Both standbys lost',
    stops: ['write'],
    lastsMs: 2 * OUTAGE_MS,
    async strike({ parts: { patroni } }) {
      // Their etcd members stay: with two of three gone, Patroni would demote the primary, as the runbook says.
      const { synchronous, spare } = await patroni.whole();
      const standbys = [synchronous, spare];
      await Promise.all(standbys.map((machine) => machine.kill('etcd')));
      return {
        repair: () => standbys.forEach((machine) => patroni.startPostgres(machine)),
        check: (during) => [
          ...readsGoOn(during),
          ...writesAreRefused(during, 'standby_missing'),
          ...unless(
            !during.some(({ kind, outcome }) => kind === 'write' && outcome === 'done'),
            'a write was acknowledged',
          ),
        ],
      };
    },
  },
  {
    name: 'A gateway partitioned from control',
    lastsMs: OUTAGE_MS,
    async strike(cluster) {
      const { victim, at } = await atMoment(cluster, 'gateway', 'download', (machine) =>
        machine.cutOff(...cluster.parts.controls),
      );
      return { at, repair: () => victim.reconnect() };
    },
  },
  {
    name: 'A job worker frozen past its lease',
    lastsMs: 1.5 * JOB_LEASE_MS,
    prepare: jobsOnlyOn('job worker'),
    async strike(cluster) {
      const { victim, at } = await atMoment(cluster, 'job worker', 'verification', (machine) =>
        machine.signalAll('SIGSTOP'),
      );
      // Someone must take its job over.
      await cluster.restart(cluster.parts.gateways[0]);
      return { at, repair: () => victim.signalAll('SIGCONT') };
    },
  },
  {
    name: 'S3 down',
    stops: ['read', 'write'],
    lastsMs: OUTAGE_MS,
    async strike({ parts: { ceph } }) {
      await ceph.gateway.stop();
      return { repair: ceph.restartGateway };
    },
  },
  s3Mishaps('S3 slow, by half a second for each request', () => ({ delayMs: 500 })),
  s3Mishaps('S3 answering 503 to a third of the requests', () =>
    Math.random() < 1 / 3 ? { refuse: [503, 'SlowDown'] } : undefined,
  ),
  {
    name: 'The store full',
    stops: ['write'],
    refuses: true,
    lastsMs: OUTAGE_MS,
    async strike({ parts: { ceph } }) {
      const quota = (verb: string): Promise<string> =>
        ceph.run(`radosgw-admin quota ${verb} --quota-scope bucket --bucket ${BUCKET} --max-size 1K`);
      await quota('set');
      await quota('enable');
      return {
        repair: () => quota('disable'),
        check: (during) => [...readsGoOn(during), ...writesAreRefused(during, 'storage_full')],
      };
    },
  },
  {
    name: 'A rolling update of every role, across a migration',
    async strike(cluster) {
      const { directory, controls, gateways, worker, patroni } = cluster.parts;
      cluster.release = await nextRelease(directory);
      for (const machine of [...controls.toReversed(), ...gateways, worker]) await cluster.restart(machine);
      const applied = await patroni.asSuperuser(
        (await patroni.whole()).primary,
        (sql) => sql`select from migrations where number = 999`,
      );
      return {
        check: () => unless(applied.length === 1, 'the migration was not applied'),
      };
    },
  },
  {
    name: 'One of three storage daemons lost',
    async strike({ parts: { ceph } }) {
      await ceph.daemons[0]?.stop();
      return {};
    },
  },
];
