import { writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import t from 'tap';
import { freePort } from '#ops/processes/programs.js';
import { shellWord } from '#shared/shell.js';
import { FIREFOX, openBrowser } from '#test/browser.js';
import { makeCertificate } from '#test/certificate.js';
import { startCluster } from '#test/cluster.js';
import { walkMainPaths } from '#test/console-paths.js';
import { startNginx } from '#test/nginx.js';
import { addressOf, startRelay } from '#test/relay.js';
import { scratchDirectory } from '#test/scratch.js';
import { findProgram } from '../../ops/setup/system-packages.js';

t.test('the main paths work in Firefox', async (t) => {
  const cluster = await startCluster(t);
  await walkMainPaths(t, await openBrowser(t, cluster.url, FIREFOX), cluster);
});

t.test('they work under a path, behind nginx with TLS', async (t) => {
  const port = await freePort();
  const url = `https://127.0.0.1:${port}/tools/sluice`;
  const cluster = await startCluster(t, { SLUICE_PUBLIC_URL: url });
  await startNginx(t, port, cluster.url, makeCertificate(), [['location / {', 'location /tools/sluice {']]);
  await walkMainPaths(t, await openBrowser(t, url, { ignoreHTTPSErrors: true }), cluster);
});

t.test('they work over plain HTTP from another namespace, where a page has fewer features', async (t) => {
  const cluster = await startCluster(t);
  const [url, folder] = ['http://192.0.2.1:8470', scratchDirectory()];
  const [path, executablePath] = [join(folder, 'socket'), join(folder, 'browser')];
  await startRelay({ path }, addressOf(cluster.url));
  const words = [process.execPath, resolve('test/support/elsewhere.js'), url, path, findProgram('chromium')];
  const script = `#!/bin/sh\nNODE_OPTIONS= exec unshare -rn ${words.map(shellWord).join(' ')} "$@"\n`;
  writeFileSync(executablePath, script, { mode: 0o755 });
  const browser = await openBrowser(t, url, { executablePath });
  await walkMainPaths(t, browser, cluster, { downloadNote: 'unchecked' });
  t.equal(await browser.page.evaluate(() => isSecureContext), false);
});
