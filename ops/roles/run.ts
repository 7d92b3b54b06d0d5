import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { boundGarbage, returnFreedMemory } from '../../shared/node/heap.js';
import { createLogger, type Logger } from '../../shared/node/log.js';
import { NotUpYet, type RunningRole } from '../../shared/node/role.js';
import { controlSettings, gatewaySettings, type SiteSettings, siteSettings } from '../../shared/node/settings.js';
import { type Environment, setting } from '../../shared/node/variables.js';
import { databaseProblem } from '../database-problem.js';
import { stopRequested } from '../processes/signals.js';

const RETRY_MS = 1000;
const RETRIES_PER_LOG_LINE = 30;

export type Role = 'control' | 'gateway' | 'backup';

/** A site's gateway is told by its cache. */
type Started = Role | Pick<SiteSettings, 'cache' | 'cacheSize'>;

async function whenUp(attempt: () => Promise<RunningRole>, log: Logger): Promise<RunningRole> {
  for (let failures = 0; ; failures++) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof NotUpYet)) throw error;
      if (failures % RETRIES_PER_LOG_LINE === 0) log.warn({ cause: error.message }, 'waiting to start');
      await sleep(RETRY_MS);
    }
  }
}

async function whenDatabaseIsUp(attempt: () => Promise<RunningRole>, log: Logger): Promise<RunningRole> {
  const { explain } = await import('../../control/platform/index.js');
  const rethrow = (error: unknown): never => {
    const problem = databaseProblem(error);
    throw explain(error).status === 503 ? new NotUpYet(problem.message) : problem;
  };
  return whenUp(() => attempt().catch(rethrow), log);
}

/** Each role loads only its own code. */
async function start(role: Started, env: Environment, listen: string | undefined, log: Logger): Promise<RunningRole> {
  if (role === 'backup') {
    const { startBackups } = await import('../backup/schedule.js');
    return whenDatabaseIsUp(() => startBackups(env, log), log);
  }
  if (role === 'control') {
    const settings = controlSettings(env, listen);
    // 10,000 waiting polls are 85 MiB that turn over with each event. Control peaked at 350 MiB with 50, and at 250 with 15.
    boundGarbage(15);
    await returnFreedMemory();
    const { startControl } = await import('../../control/start.js');
    return whenDatabaseIsUp(() => startControl(settings, log), log);
  }
  const settings = role === 'gateway' ? gatewaySettings(env, listen) : siteSettings(env, role, listen);
  // 10,000 slow downloads are 150 MiB, and each heartbeat leaves garbage for all of them.
  boundGarbage(25);
  await returnFreedMemory();
  if ('siteKey' in settings) return (await import('../../gateway/site/start.js')).startSite(settings, log);
  const { startGateway } = await import('../../gateway/start.js');
  return whenUp(() => startGateway(settings, log), log);
}

/** Makes this process one role, until a signal has drained it. */
export async function runRole(
  role: Started,
  listen: string | undefined,
  onReady: (url: string) => void,
): Promise<never> {
  const log = createLogger(typeof role === 'string' ? role : 'site', setting(process.env, 'SLUICE_LOG_LEVEL'));
  const stop = stopRequested();
  const running = await Promise.race([start(role, process.env, listen, log), stop]);
  if (running) {
    onReady(running.url);
    const { failure = new AbortController().signal } = running;
    if (!failure.aborted) await Promise.race([stop, once(failure, 'abort')]);
    await running.stop();
    failure.throwIfAborted();
  }
  // A role that still waits for its database or for control has nothing to drain, and would never end by itself.
  process.exit(0);
}
