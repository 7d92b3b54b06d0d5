import { readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { shell } from '../processes/programs.js';
import type { Cluster } from './cluster.js';
import { type Drill, type InjectedFault, OUTAGE_MS, readsGoOn, unless, writesAreRefused } from './drill.js';
import type { Machine } from './machine.js';
import { copyOfRelease } from './updates.js';

const FAILOVER_MS = { read: 5000, write: 25_000 };
/** Below the 15 minutes at which S3 refuses a signature. */
const SKEW_SECONDS = 240;
const BACKLOG_BYTES = 320 * MiB;
const BEHIND_MS = 2500;

async function killDatabases({ parts: { patroni } }: Cluster, victims: Machine[]): Promise<InjectedFault> {
  const at = performance.now();
  await Promise.all(victims.map((machine) => machine.kill()));
  return { at, repair: () => victims.forEach((machine) => patroni.start(machine)) };
}

async function killPrimary(cluster: Cluster): Promise<InjectedFault> {
  return killDatabases(cluster, [(await cluster.parts.patroni.whole()).primary]);
}

/** Adds to a fault two commands with their defaults, which begin when it has struck and must succeed. */
function withCommands(cluster: Cluster, fault: InjectedFault): InjectedFault {
  const problems: string[] = [];
  const running = ['repo list', 'repo create "during-$RANDOM"'].map((args) =>
    cluster.sluice(args).catch((error: unknown) => problems.push(messageOf(error))),
  );
  return { ...fault, repair: () => Promise.all(running).then(fault.repair), check: () => problems };
}

/** Gives what lets it go on, and says how far behind it was by then. Patroni would undo `pg_wal_replay_pause`. */
async function freezeReplay({ parts: { patroni } }: Cluster, standby: Machine): Promise<() => Promise<number>> {
  const ask = async (query: string): Promise<number> =>
    Number((await patroni.asSuperuser(standby, (sql) => sql.unsafe(query).values()))[0]?.[0]);
  const pid = await ask("select pid from pg_stat_activity where backend_type = 'startup'");
  process.kill(pid, 'SIGSTOP');
  return () =>
    ask('select pg_last_wal_receive_lsn() - pg_last_wal_replay_lsn()').finally(() => process.kill(pid, 'SIGCONT'));
}

/** Stops a standby's replay while the load goes on and the log grows, and kills the primary then. */
function farBehind(role: 'synchronous' | 'spare'): Drill['strike'] {
  return async (cluster) => {
    const { patroni } = cluster.parts;
    const { primary, [role]: standby } = await patroni.whole();
    const thaw = await freezeReplay(cluster, standby);
    await patroni.asSuperuser(primary, async (sql) => {
      for (let bytes = 0; bytes < BACKLOG_BYTES; bytes += 4 * MiB)
        await sql`select pg_logical_emit_message(true, 'drill', repeat('x', ${4 * MiB}))`;
    });
    await sleep(BEHIND_MS);
    const fault = await killDatabases(cluster, [primary]);
    await sleep(OUTAGE_MS);
    const behindBytes = await thaw();
    return { ...fault, check: () => unless(behindBytes >= BACKLOG_BYTES, 'the standby was not far behind') };
  };
}

async function restartRoles(
  cluster: Cluster,
  machines: readonly Machine[],
  envOf: (index: number) => Record<string, string> = () => ({}),
): Promise<void> {
  for (const [index, machine] of machines.entries()) await cluster.restart(machine, envOf(index));
  await cluster.whole();
}

/** Runs controls that read their standby without asking whether it has replayed all. */
async function plantStaleReads(cluster: Cluster): Promise<() => Promise<void>> {
  const [sound, faulty] = [cluster.release, await copyOfRelease(cluster, 'stale-release')];
  const file = join(faulty, 'dist', 'control', 'platform', 'standby.js');
  await writeFile(
    file,
    (await readFile(file, 'utf8')).replace(/async function requireCurrent\(.*\) \{$/m, '$& return;'),
  );
  const runControls = (release: string): Promise<void> => {
    cluster.release = release;
    return restartRoles(cluster, cluster.parts.controls);
  };
  await runControls(faulty);
  return () => runControls(sound);
}

export const DATABASE_DRILLS: Drill[] = [
  {
    name: 'The database primary killed',
    backWithinMs: FAILOVER_MS,
    strike: async (cluster) => withCommands(cluster, await killPrimary(cluster)),
  },
  {
    name: 'The database primary partitioned away',
    backWithinMs: FAILOVER_MS,
    async strike(cluster) {
      const { primary } = await cluster.parts.patroni.whole();
      const at = performance.now();
      await primary.cutOff();
      return withCommands(cluster, { at, repair: () => primary.reconnect() });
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
    name: 'The primary, a control and a gateway killed at once',
    async strike(cluster) {
      const { patroni, controls, gateways } = cluster.parts;
      const [{ primary }, others] = [await patroni.whole(), [controls[0], gateways[1]]];
      const [fault] = await Promise.all([
        killDatabases(cluster, [primary]),
        ...others.map((machine) => machine.kill()),
      ]);
      return {
        ...fault,
        repair: () => Promise.all([fault.repair?.(), ...others.map((machine) => cluster.start(machine))]),
      };
    },
  },
  {
    name: 'The primary killed, with clocks eight minutes apart',
    async prepare(cluster) {
      const { controls, gateways, worker } = cluster.parts;
      const [machines, LD_PRELOAD] = [
        [...controls, ...gateways, worker],
        await shell('faketime -m now printenv LD_PRELOAD'),
      ];
      const skewed = (index: number): Record<string, string> => ({
        LD_PRELOAD,
        FAKETIME: `${index % 2 === 0 ? '+' : '-'}${SKEW_SECONDS}`,
        FAKETIME_DONT_FAKE_MONOTONIC: '1',
      });
      await restartRoles(cluster, machines, skewed);
      return () => restartRoles(cluster, machines);
    },
    async strike(cluster) {
      const clocks = (await cluster.admin.api.getDiagnosis()).concerns.filter(({ check }) => check === 'clocks');
      return {
        ...(await killPrimary(cluster)),
        check: () => unless(clocks.length >= 5, 'the diagnosis missed a clock'),
      };
    },
  },
  {
    name: 'The primary killed, with the spare standby far behind',
    backWithinMs: { read: FAILOVER_MS.read },
    strike: farBehind('spare'),
  },
  { name: 'The primary killed, with the synchronous standby far behind', strike: farBehind('synchronous') },
  {
    name: 'A stale read put in on purpose, which the check must find',
    finds: [/^overwritten: a stale read/, /^key \S+: a stale read/],
    prepare: plantStaleReads,
    async strike(cluster) {
      const { patroni, controls } = cluster.parts;
      const { primary, synchronous } = await patroni.whole();
      const thaw = await freezeReplay(cluster, synchronous);
      await sleep(BEHIND_MS);
      await primary.cutOff(...controls);
      await sleep(OUTAGE_MS);
      await Promise.all([primary.reconnect(), thaw()]);
      return {};
    },
  },
];
