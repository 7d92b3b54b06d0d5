// Runs in namespaces of its own, and prints its results as JSON.
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Server, shell, startServer } from '../../ops/processes/programs.js';
import { withWorkspace } from '../../ops/processes/workspace.js';
import { POLL_SECONDS } from '../../sdk/http/api.js';
import { SluiceClient } from '../../sdk/node/index.js';
import { SLUICE, startInstance } from '../../ops/instance.js';
import { buildNetwork, HOSTS, setLinkSpeed } from '../../ops/network.js';
import { copyModules, editSome, publish, scriptFor, secondsOf } from './builds.js';
import type { Result } from './results.js';

const LINK_BITS_PER_SECOND = 40e6;
const UNSHAPED_BITS_PER_SECOND = 10e9;
const WATCHERS = 20;
const SIMULATED_WATCHERS = 2000;
const LEAST_GAIN = 5;
const MOST_SECONDS_TO_LEARN = 3;
const STAGE = { repository: 'releases', name: 'tree', stage: 'prod' };
const [FIRST, BY_DELTA, BAD, WHOLE] = ['1.0.0', '2.0.0', '3.0.0', '4.0.0'] as const;

/** Each has a connection of its own, and reports as a real one does. Gives the seconds until the last has heard. */
async function timeSimulated(agent: SluiceClient, change: () => Promise<unknown>): Promise<number> {
  const hosts = Array.from({ length: SIMULATED_WATCHERS }, (_, index) => ({ ...STAGE, host: `simulated-${index}` }));
  const report = (host: (typeof hosts)[number]): Promise<undefined> =>
    agent.api.reportHost({ ...host, body: { running: null, watching: true } }, { retry: true });
  async function watch(host: (typeof hosts)[number], after: string): Promise<number> {
    while ((await agent.api.getTarget({ ...host, after, waitSeconds: POLL_SECONDS })).cursor === after);
    const heardAt = performance.now();
    await report(host);
    return heardAt;
  }
  const watching: Promise<number>[] = [];
  for (const host of hosts) {
    await report(host);
    watching.push(watch(host, (await agent.api.getTarget(host)).cursor));
  }
  await sleep(1000);
  const changedAt = performance.now();
  await change();
  return (Math.max(...(await Promise.all(watching))) - changedAt) / 1000;
}

const results = await withWorkspace(async ({ directory, log, adopt }): Promise<Result[]> => {
  await shell('ip link set lo up');
  await buildNetwork(directory, UNSHAPED_BITS_PER_SECOND, 0);
  const sluice = adopt(await startInstance(join(directory, 'sluice'), log, { host: '0.0.0.0' }));
  const [run, admin] = [scriptFor(sluice, directory), new SluiceClient(sluice.url, () => sluice.token)];
  const token = await run(
    'sluice principal create agents --class deploy --grant releases:read >&2; sluice key create agents',
  );
  for (const version of [FIRST, BY_DELTA, BAD, WHOLE]) {
    await copyModules(join(directory, version));
    if (version !== FIRST) await editSome(join(directory, version), version);
    await publish(run, version, 'tree', version);
  }

  const { serverAddress, prefix } = HOSTS.first;
  const env = {
    SLUICE_BASE_URL: sluice.url.replace('127.0.0.1', serverAddress),
    SLUICE_TOKEN: token,
    TRIED: join(directory, 'tried'),
  };
  const check = `echo "$SLUICE_VERSION" >>"$TRIED"; test "$SLUICE_VERSION" != ${BAD}`;
  function startWatchers(...flags: string[]): Promise<Server[]> {
    const [program, ...args] = [...prefix, process.execPath, SLUICE, 'install', 'releases', 'tree', '--stage', 'prod'];
    const own = (host: string): string[] => [
      '--watch',
      '--to',
      join(directory, host),
      '--host',
      host,
      '--check',
      check,
    ];
    const isReady = (): Promise<void> => sleep(5000);
    const start = (_: unknown, index: number): Promise<Server> =>
      startServer(program, [...args, ...own(`host-${index}`), ...flags], { env, log, isReady }).then(adopt);
    return Promise.all(Array.from({ length: WATCHERS }, start));
  }
  async function stage(version: string, percent?: string): Promise<void> {
    const { id } = await admin.api.resolvePackage({ repository: 'releases', name: 'tree', version });
    await admin.api.stageVersion({ repository: 'releases', id, stage: 'prod', percent });
  }
  async function untilAllRun(): Promise<void> {
    const { outcome, hosts } = await admin.waitForRollout('releases', STAGE);
    if (outcome !== 'succeeded' || hosts.current !== WATCHERS)
      throw new Error(`It ended with ${JSON.stringify(hosts)}`);
  }
  async function timeRollout(version: string): Promise<number> {
    await shell('sync');
    return secondsOf(() => stage(version).then(untilAllRun));
  }

  await stage(FIRST);
  let watchers = await startWatchers();
  await untilAllRun();
  await setLinkSpeed(LINK_BITS_PER_SECOND);
  const byDelta = await timeRollout(BY_DELTA);

  await stage(BAD, '10,50,100');
  const { rollout } = (await admin.waitForRollout('releases', STAGE)).stage;
  await sleep(10_000);
  const tried = (await readFile(env.TRIED, 'utf8')).split('\n').filter((version) => version === BAD).length;

  await Promise.all(watchers.map((watcher) => watcher.stop()));
  watchers = await startWatchers('--no-delta');
  const whole = await timeRollout(WHOLE);
  await Promise.all(watchers.map((watcher) => watcher.stop()));
  const toLearn = await timeSimulated(new SluiceClient(sluice.url, () => token), () => stage(FIRST));

  return [
    {
      work: `${WATCHERS} watchers behind 40 Mbit/s all run a new build`,
      measured: `${Math.round(byDelta)} s, against ${Math.round(whole)} s by whole downloads: ${(whole / byDelta).toFixed(1)} times sooner`,
      target: `${LEAST_GAIN} times`,
      met: whole / byDelta >= LEAST_GAIN,
    },
    {
      work: 'A bad build goes to 10%, 50% and 100% of them',
      measured: `${rollout?.halted ? 'It halted' : 'It did not halt'} at ${rollout?.percent ?? 100}%, after ${tried} had tried it`,
      target: 'at 10%',
      met: Boolean(rollout?.halted) && rollout?.percent === 10 && tried <= WATCHERS / 10,
    },
    {
      work: '2,000 simulated watchers learn of a change',
      measured: `${toLearn.toFixed(1)} s`,
      target: `${MOST_SECONDS_TO_LEARN} s`,
      met: toLearn <= MOST_SECONDS_TO_LEARN,
    },
  ];
});
console.log(JSON.stringify(results));
