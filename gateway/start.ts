import { setTimeout as sleep } from 'node:timers/promises';
import { messageOf } from '../shared/errors.js';
import { PROTOCOL } from '../shared/internal/call.js';
import { identify } from '../shared/internal/renewal.js';
import type { Logger } from '../shared/node/log.js';
import { drain, listen, NotUpYet, type RunningRole } from '../shared/node/role.js';
import { formatAddress, type GatewaySettings } from '../shared/node/settings.js';
import { readMarks } from '../shared/node/store/marks.js';
import { openStore } from '../shared/node/store/index.js';
import { readStamp, rethrowAtStart, storeProblem } from '../shared/node/store/stamp.js';
import { SettingsError } from '../shared/node/variables.js';
import { ControlClient, GatewayRefused } from './cluster/client.js';
import { sendfileIfOffered } from './downloads/sendfile.js';
import { JobRunner } from './jobs/runner.js';
import { Gateway } from './server/gateway.js';
import { route } from './server/router.js';
import { createServer } from './server/server.js';
import { loadSocketQueues, UNKNOWN_QUEUES } from './streams/socket-queues.js';

const IDENTIFY_DEADLINE_MS = 5000;
const RETRY_MS = 200;
const RETRIES_PER_LOG_LINE = 50;

async function waitForControl(control: ControlClient, log: Logger): Promise<string> {
  for (let attempt = 0; ; attempt++) {
    try {
      const { installation, protocol } = await control.call(identify, {}, IDENTIFY_DEADLINE_MS);
      if (protocol === PROTOCOL) return installation;
      throw new Error('Control runs an earlier release. Update it.');
    } catch (error) {
      const cause = error instanceof Error ? (error.cause ?? error) : error;
      if (cause instanceof GatewayRefused) throw new SettingsError(cause.message);
      if (attempt % RETRIES_PER_LOG_LINE === 0) log.warn({ cause: messageOf(cause) }, 'waiting for control');
      await sleep(RETRY_MS);
    }
  }
}

async function joinCluster(settings: GatewaySettings, log: Logger): Promise<Gateway> {
  const control = new ControlClient(settings);
  try {
    const installationId = await waitForControl(control, log);
    const store = await openStore({ address: settings.store, installationId });
    const problem = await storeProblem(store).catch(rethrowAtStart(settings.store));
    if (problem !== undefined)
      throw (await readStamp(store.folder)) ? new SettingsError(problem) : new NotUpYet(problem);
    await store.prepare();
    control.bindTo(installationId);
    control.carry((await readMarks(store)).map((file) => file.mark));
    const sendfile = await sendfileIfOffered(settings, log);
    const queues = await loadSocketQueues().catch(() => UNKNOWN_QUEUES);
    return new Gateway(settings, control, store, sendfile, queues, log);
  } catch (error) {
    await control.close();
    throw error;
  }
}

export interface RunningGateway extends RunningRole {
  /** What running transfers hold. All of it returns to zero when they end. */
  inUse(): { buffers: number; files: number; streams: number };
}

export async function startGateway(settings: GatewaySettings, log: Logger): Promise<RunningGateway> {
  const gateway = await joinCluster(settings, log);
  try {
    const server = createServer(gateway, (exchange) => route(gateway, exchange));
    await gateway.storeWatch.confirm();
    // Control gives up the keys of a gateway that it has not heard of.
    await Promise.all([gateway.heartbeat.renewSoon(), gateway.shaper.renewSoon(), gateway.storeWatch.probe()]);
    const address = await listen(server, settings.listen);
    gateway.url = `${settings.tls ? 'https' : 'http'}://${formatAddress(address)}`;
    const jobs = new JobRunner(gateway);
    return {
      url: gateway.url,
      inUse: () => ({
        buffers: gateway.buffers.borrowed,
        files: gateway.store.openReads,
        streams: gateway.streams.size,
      }),
      async stop() {
        gateway.draining = true;
        if (settings.drainDelayMs > 0) await sleep(settings.drainDelayMs);
        gateway.forwarder.stopWaiting();
        // A running "complete" may be waiting for this gateway to take its job.
        const deadline = performance.now() + settings.drainTimeoutMs;
        await drain(server, settings.drainTimeoutMs);
        await jobs.stop(Math.max(0, deadline - performance.now()));
        await gateway.sweeper.catchUp();
        await gateway.markWriter.catchUp();
        await gateway.close();
      },
    };
  } catch (error) {
    await gateway.close();
    throw error;
  }
}
