import http, { type RequestListener, type Server } from 'node:http';
import https from 'node:https';
import { hostname } from 'node:os';
import { getRequestListener } from '@hono/node-server';
import { POLLS_PATH } from '../shared/internal/polls.js';
import type { ProcessReport } from '../shared/internal/process-report.js';
import { MiB } from '../shared/limits.js';
import type { Logger } from '../shared/node/log.js';
import { outboundAgent } from '../shared/node/outbound.js';
import { describeProcess } from '../shared/node/process-report.js';
import { proxyAgent } from '../shared/node/proxy.js';
import { drain, listen, type RunningRole } from '../shared/node/role.js';
import { type ControlSettings, formatAddress } from '../shared/node/settings.js';
import { trusting } from '../shared/node/tls.js';
import {
  channelHandlers,
  Channels,
  createApp,
  internalHandlers,
  internalListener,
  PollChannels,
  publicHandlers,
} from './api/index.js';
import { startBackgroundWork } from './background.js';
import { forgetCompiledSchemas, refreshEntries, touchPackages } from './catalog/index.js';
import { WebhookSender } from './journal/index.js';
import { Database, migrate, readInstallationId } from './platform/index.js';
import { revokeStaleTransfers } from './transfers/index.js';

/** Longer than a gateway keeps an idle connection, so that control never closes one as a request goes out on it. */
const KEEP_ALIVE_MS = 120_000;

function createServer({ tls, clientCa }: ControlSettings, listener: RequestListener): Server {
  const options = { keepAliveTimeout: KEEP_ALIVE_MS };
  const clients = clientCa === undefined ? {} : { ca: clientCa, requestCert: true, rejectUnauthorized: true };
  if (!tls) return http.createServer(options, listener);
  return tls.showOn(https.createServer({ ...options, ...clients }, listener), clients);
}

export async function startControl(settings: ControlSettings, log: Logger): Promise<RunningRole> {
  const database = new Database(settings.database, {
    revokeTransfers: revokeStaleTransfers,
    indexArtifacts: refreshEntries,
    touchPackages,
  });
  try {
    await migrate(database.writes);
    await database.follow(log);
    database.leaseStandby(log);
    database.guard.onBehind = forgetCompiledSchemas;
    const installationId = await readInstallationId(database.reads);
    const oidcAgent = proxyAgent({ connect: trusting(settings.ca), maxResponseSize: MiB });
    const { allowedTargets, clusterSecret } = settings;
    const webhookAgent = outboundAgent(allowedTargets, settings.ca);
    const webhookSender = new WebhookSender(database, webhookAgent, installationId, log);
    const services = { database, installationId, clusterSecret, log };
    const handlers = publicHandlers(oidcAgent, webhookAgent, allowedTargets);
    const handle = getRequestListener(createApp(handlers, services).fetch);
    const handleInternal = internalListener(internalHandlers(services), services);
    const server = createServer(
      settings,
      (req, res) => void (req.url?.startsWith('/internal/') ? handleInternal : handle)(req, res),
    );
    const channels = new Channels(channelHandlers, services);
    const polls = new PollChannels(handlers, services);
    server.on('upgrade', (req, socket) => (req.url === POLLS_PATH ? polls : channels).accept(req, socket));
    const address = await listen(server, settings.listen);
    database.metrics.setDefaultLabels({ control: `${hostname()}:${address.port}` });
    const url = `${settings.tls ? 'https' : 'http'}://${formatAddress(address)}`;
    const describe = (): ProcessReport => describeProcess(settings.tls, settings.database.identity);
    const background = startBackgroundWork(database, webhookSender, { name: `${hostname()} ${url}`, describe }, log);
    return {
      url,
      failure: database.outdated,
      async stop() {
        database.signals.close();
        channels.close();
        polls.close(settings.drainTimeoutMs);
        await Promise.all([background.stop(), drain(server, settings.drainTimeoutMs)]);
        await webhookSender.stop();
        await Promise.all([oidcAgent.destroy(), database.close()]);
      },
    };
  } catch (error) {
    await database.close();
    throw error;
  }
}
