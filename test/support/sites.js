import { once } from 'node:events';
import http from 'node:http';
import { join } from 'node:path';
import { pino } from 'pino';
import { startSite } from '#gateway/site/start.js';
import { siteSettings } from '#shared/node/settings.js';
import { expectSuccess, uniqueName } from './http.js';
import { launch } from './processes.js';
import { scratchDirectory } from './scratch.js';
import { SLUICE } from './serve.js';

/**
 * Stands for the link to the main site. `contentBytes` counts the artifacts' bytes that cross it, and `onContent` may
 * change or hold up each chunk of them. `passes` may lose requests by their URL.
 */
async function startLink(t, upstream) {
  const link = { contentBytes: 0, isCut: false, requests: [], passes: () => true, onContent: () => undefined };
  const agent = new http.Agent({ keepAlive: true });
  async function passAnswer(answer, request, response) {
    response.writeHead(answer.statusCode, answer.headers).flushHeaders();
    const isContent = /\/(ranges|chunks)\b/.test(request.url) && answer.statusCode === 200;
    const start = Number(/bytes=(\d+)/.exec(request.url)?.[1] ?? NaN);
    let passed = 0;
    for await (const chunk of answer) {
      if (isContent) await link.onContent(chunk, start + passed, request);
      if (response.destroyed) return;
      passed += chunk.length;
      if (isContent) link.contentBytes += chunk.length;
      await new Promise((resolve) => response.write(chunk, resolve));
    }
    // Closing with a body unread would reset the answer away.
    if (request.complete) response.end();
    else
      request
        .unpipe()
        .on('end', () => response.end())
        .resume();
  }
  const server = http.createServer((request, response) => {
    if (link.isCut || !link.passes(request.url)) return request.socket.destroy();
    const { method, url, headers } = request;
    link.requests.push({ method, url, headers });
    const onward = http.request(upstream, { method, path: url, headers, agent });
    onward.on('response', (answer) => passAnswer(answer, request, response).catch(() => response.destroy()));
    onward.on('error', () => response.headersSent || response.destroy());
    response.on('close', () => response.writableFinished || onward.destroy());
    request.pipe(onward);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.teardown(() => {
    server.close().closeAllConnections();
    agent.destroy();
  });
  return Object.assign(link, {
    url: `http://127.0.0.1:${server.address().port}`,
    cut() {
      link.isCut = true;
      server.closeAllConnections();
    },
    mend: () => (link.isCut = false),
    /** Holds back the content in this span of any artifact, until the result is called. */
    hold(start, end = Infinity) {
      let release;
      const released = new Promise((resolve) => (release = resolve));
      link.onContent = (chunk, position) => position + chunk.length > start && position < end && released;
      return release;
    },
  });
}

/** A new site, with its gateway behind a link of its own. With `prefix`, even an empty one, that is a process. */
export async function addSite(
  t,
  cluster,
  settings = {},
  { cacheSize, variables, prefix, cache = join(scratchDirectory(), 'cache') } = {},
) {
  const { admin } = cluster;
  const { name, secret } = expectSuccess(await admin.post('/api/v1/sites', { name: uniqueName('site'), ...settings }));
  let running;
  const site = { name, cache, key: secret, path: `/api/v1/sites/${name}`, logs: [], url: 'http://127.0.0.1:0' };
  const link = await startLink(t, cluster.url);
  t.teardown(() => site.stop());

  async function spawn(env, listen) {
    const size = cacheSize ? ['--cache-size', `${cacheSize}B`] : [];
    const [program, ...args] = [
      ...prefix,
      process.execPath,
      SLUICE,
      'gateway',
      '--site',
      '--cache',
      cache,
      '--listen',
      listen,
      ...size,
    ];
    const child = launch(program, args, { env });
    const [, url] = await child.printed(/listening on (\S+)\s/);
    return { ...child, url };
  }
  Object.assign(site, {
    link,
    async start() {
      const env = {
        SLUICE_ORIGIN_URL: link.url,
        SLUICE_SITE_KEY: site.key,
        SLUICE_DRAIN_TIMEOUT_MS: '200',
        ...variables,
      };
      const [listen, log] = [
        new URL(site.url).host,
        pino({ level: 'info' }, { write: (line) => site.logs.push(JSON.parse(line)) }),
      ];
      running = await (prefix ? spawn(env, listen) : startSite(siteSettings(env, { cache, cacheSize }, listen), log));
      Object.assign(site, { url: running.url, pid: running.pid });
    },
    async stop() {
      await running?.stop();
      running = undefined;
    },
    async kill() {
      process.kill(running.pid, 'SIGKILL');
      await running.exited;
    },
    show: async () => expectSuccess(await admin.get(site.path)),
  });
  await site.start();
  return site;
}
