// Part of `npm run bench`. Prints as JSON what 50 sites with 10,000 agents cost a real main site. The sites' gateways
// are real too, ten to a process, and each agent makes a watcher's calls.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pino } from 'pino';
import { Processes } from '#bench/probes/processes.js';
import { startSite } from '#gateway/site/start.js';
import { ONE_GATEWAY, startInstance } from '#ops/instance.js';
import { withWorkspace } from '#ops/processes/workspace.js';
import { POLL_SECONDS } from '#sdk/http/api.js';
import { SluiceClient } from '#sdk/node/index.js';
import { HOST_REPORT_SECONDS, KiB, MiB } from '#shared/limits.js';
import { siteSettings } from '#shared/node/settings.js';
import { build, noise } from '#test/builds.js';

const [SITES, SITES_PER_PROCESS, AGENTS_PER_SITE] = [50, 10, 200];
const STAGE = { repository: 'releases', name: 'app', stage: 'prod' };
const WATCHED_MS = 60_000;
const PATIENT = { maxAttempts: 10, maxRetries: 100 };

/** Resolves once it has fetched and reported a version. */
async function runAgent(client, host) {
  let running = null;
  const report = () => client.api.reportHost({ ...STAGE, host, body: { running, watching: true } }, { retry: true });
  const ask = (after) => client.api.getTarget({ ...STAGE, host, after, waitSeconds: POLL_SECONDS }, { retry: true });
  await sleep(Math.random() * HOST_REPORT_SECONDS * 1000);
  await report();
  setInterval(report, HOST_REPORT_SECONDS * 1000);
  let target = await ask();
  while (!target.artifact) target = await ask(target.cursor);
  for await (const chunk of client.downloadChunks(STAGE.repository, target.artifact)) void chunk;
  running = { id: target.artifact.id, version: target.artifact.version };
  await report();
}

async function runSites() {
  const [{ url, directory, sites }] = await once(process, 'message');
  process.on('disconnect', () => process.exit());
  for (const site of sites) {
    const env = { SLUICE_ORIGIN_URL: url, SLUICE_SITE_KEY: site.secret };
    site.url = (
      await startSite(
        siteSettings(env, { cache: join(directory, site.name) }, '127.0.0.1:0'),
        pino({ level: 'silent' }),
      )
    ).url;
  }
  process.send('started');
  await once(process, 'message');
  const agents = sites.flatMap(({ url, name, token }) => {
    const client = new SluiceClient(url, () => token, PATIENT);
    return Array.from({ length: AGENTS_PER_SITE }, (_, index) => runAgent(client, `${name}-${index}`));
  });
  await Promise.all(agents);
  process.send('done');
}

async function measure({ directory, log, adopt }) {
  const main = adopt(await startInstance(join(directory, 'main'), log, { flags: ONE_GATEWAY }));
  const admin = new SluiceClient(main.url, () => main.token, PATIENT);
  const { api } = admin;
  const { id } = await admin.publish(
    'releases',
    new Blob([build('1.0.0', [{ name: 'package/large', data: noise(1, 512 * KiB) }])]),
  );
  // A stage takes reports once it has been used.
  for (const change of ['stageVersion', 'unstageVersion'])
    await api[change]({ repository: 'releases', id, stage: 'prod' });
  const sites = [];
  for (let index = 0; index < SITES; index++) {
    const name = `site-${index}`;
    await api.createPrincipal({
      body: { name, kind: 'service', class: 'deploy', grants: [{ repository: 'releases', actions: ['read'] }] },
    });
    const site = await api.createSite({ body: { name, prefetch: ['releases:*@prod'], offlineSeconds: 86_400 } });
    sites.push({ ...site, token: (await api.createKey({ name })).secret });
  }

  const processes = new Processes(main.child.pid);
  const phases = [];
  async function phase(name, work) {
    const [startedAt, before] = [performance.now(), await processes.cpuSeconds()];
    await processes.takeControlPeakBytes();
    await work();
    const after = await processes.cpuSeconds();
    phases.push({
      name,
      seconds: (performance.now() - startedAt) / 1000,
      cpuSeconds: Object.fromEntries(Object.keys(after).map((role) => [role, after[role] - before[role]])),
      gatewayMib: (await processes.gatewayMemoryBytes()) / MiB,
      controlMib: (await processes.takeControlPeakBytes()) / MiB,
    });
  }
  await phase('No site', () => sleep(WATCHED_MS));

  const children = Array.from({ length: SITES / SITES_PER_PROCESS }, () =>
    fork(new URL(import.meta.url), { stdio: ['ignore', 2, 2, 'ipc'] }),
  );
  adopt({ stop: async () => children.forEach((child) => child.kill()) });
  const failure = Promise.race(children.map((child) => once(child, 'exit'))).then(() =>
    Promise.reject(new Error('A process of sites has ended')),
  );
  const allHaveAnswered = () => Promise.race([failure, Promise.all(children.map((child) => once(child, 'message')))]);
  for (const child of children) child.send({ url: main.url, directory, sites: sites.splice(0, SITES_PER_PROCESS) });
  await allHaveAnswered();
  await phase('50 idle sites', () => sleep(WATCHED_MS));

  for (const child of children) child.send('go');
  while ((await api.getRollout(STAGE, { retry: true })).hosts.current < SITES * AGENTS_PER_SITE)
    await Promise.race([failure, sleep(2000)]);
  await phase('With 10,000 idle watchers', () => sleep(WATCHED_MS));
  await phase('A staged version reaches them all', () =>
    Promise.all([allHaveAnswered(), api.stageVersion({ repository: 'releases', id, stage: 'prod' })]),
  );
  await sleep(2000);
  const { items } = await api.listSites();
  const copies =
    items.reduce((sum, { status }) => sum + Number(status.linkBytes), 0) /
    Number((await api.getArtifact({ repository: 'releases', id })).size);
  phases.at(-1).name += `, in ${copies.toFixed(0)} copies`;
  return phases;
}

if (process.send) await runSites();
else console.log(JSON.stringify(await withWorkspace(measure)));
