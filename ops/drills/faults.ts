import { JOB_LEASE_MS } from '../../shared/limits.js';
import { BUCKET } from './ceph.js';
import { ENTRY } from './cluster.js';
import { DATABASE_DRILLS } from './database-faults.js';
import { type Drill, OUTAGE_MS, readsGoOn, unless, writesAreRefused } from './drill.js';
import { atMoment, FAULT_TIMINGS, type FaultTiming, type VictimRole } from './moments.js';
import type { S3Fault } from './s3-relay.js';
import { UPDATE_FROM_RELEASE, UPDATE_TO_NEXT } from './updates.js';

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

/** In order. The first needs a cluster of the last release. The last takes a storage daemon for good, since its objects were in its memory. */
export const DRILLS: Drill[] = [
  UPDATE_FROM_RELEASE,
  ...(['gateway', 'control', 'job worker'] as const).flatMap((role) =>
    FAULT_TIMINGS.map((moment) => killed(role, moment)),
  ),
  {
    name: 'The HAProxy with the entry address lost',
    async strike(cluster) {
      const entry = ` ${new URL(ENTRY).hostname}/`;
      const [first, second] = cluster.parts.doors;
      const door = (await first.run('ip addr')).includes(entry) ? first : second;
      const exporter = await fetch(`http://${door.address}:8405/metrics`);
      const isExported = (await exporter.text()).includes('haproxy_process_');
      await door.kill();
      await door.run(`ip addr del ${entry}24 dev eth0`);
      return { repair: () => cluster.startDoor(door), check: () => unless(isExported, 'it gave Prometheus nothing') };
    },
  },
  ...DATABASE_DRILLS,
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
  UPDATE_TO_NEXT,
  {
    name: 'One of three storage daemons lost',
    async strike({ parts: { ceph } }) {
      await ceph.daemons[0]?.stop();
      return {};
    },
  },
];
