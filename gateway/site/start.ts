import { resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { SluiceError } from '../../shared/errors.js';
import type { Logger } from '../../shared/node/log.js';
import { drain, listen, type RunningRole } from '../../shared/node/role.js';
import { formatAddress, type SiteSettings } from '../../shared/node/settings.js';
import { SettingsError } from '../../shared/node/variables.js';
import { sendfileIfOffered } from '../downloads/sendfile.js';
import { createServer } from '../server/server.js';
import { loadSocketQueues, UNKNOWN_QUEUES } from '../streams/socket-queues.js';
import { Cache } from './cache.js';
import { OfflineMemory } from './offline.js';
import { Origin } from './origin.js';
import { ResumeLog } from './resume-log.js';
import { route } from './router.js';
import { Site, type SiteState } from './site.js';
import { Standing } from './standing.js';
import { Wanted } from './wanted.js';

async function loadState(settings: SiteSettings, log: Logger): Promise<SiteState> {
  const cache = new Cache(resolve(settings.cache), settings.cacheSize, log);
  await cache.open();
  const [origin, standing, resumeLog] = [new Origin(settings), new Standing(settings), new ResumeLog(cache.directory)];
  const wanted = new Wanted(origin, cache.directory);
  const offline = new OfflineMemory(origin, standing, wanted, cache.directory);
  await Promise.all([standing.load(), resumeLog.load()]);
  // Without the standing, these may come from another main site.
  if (standing.config) await Promise.all([wanted.load(), offline.load()]);
  else for (const { saved } of [wanted, offline]) saved.isDirty = true;
  cache.isSpared = wanted.spares;
  return { origin, cache, standing, wanted, offline, resumeLog };
}

/** It starts also while the main site is out of reach, but not with a key that is refused. */
export async function startSite(settings: SiteSettings, log: Logger): Promise<RunningRole> {
  const tools = {
    sendfile: await sendfileIfOffered(settings, log),
    queues: await loadSocketQueues().catch(() => UNKNOWN_QUEUES),
  };
  const site = new Site(settings, await loadState(settings, log), tools, log);
  try {
    await site.heartbeat.sendSoon();
    const { reason } = site.standing.failure ?? {};
    if (reason === 'site_refused')
      throw new SettingsError(
        `${settings.originUrl} refuses SLUICE_SITE_KEY. An admin gets a new key with "sluice site rotate".`,
      );
    if (reason === 'route_not_found')
      throw new SettingsError(`${settings.originUrl} is not the address of a main site. Check SLUICE_ORIGIN_URL.`);
    const server = createServer(site, (exchange) => route(site, exchange));
    const address = await listen(server, settings.listen);
    return {
      url: `${settings.tls ? 'https' : 'http'}://${formatAddress(address)}`,
      async stop() {
        site.draining = true;
        if (settings.drainDelayMs > 0) await sleep(settings.drainDelayMs);
        site.relay.endWaits(new SluiceError('shutting_down', 'This gateway is stopping. Ask again shortly.'), true);
        await drain(server, settings.drainTimeoutMs);
        await site.close();
      },
    };
  } catch (error) {
    await site.close();
    throw error;
  }
}
