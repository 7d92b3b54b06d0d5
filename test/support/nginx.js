import { chmod, mkdir, readFile, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { findProgram } from '../../ops/setup/system-packages.js';
import { Client } from './http.js';
import { eventually, launch } from './processes.js';
import { scratchDirectory } from './scratch.js';

/** Runs the shipped example, with only its addresses, its certificate and the `edits` changed. */
export async function startNginx(t, port, upstreamUrl, { cert, key }, edits = []) {
  let site = await readFile(new URL('../../ops/deploy/nginx.conf', import.meta.url), 'utf8');
  for (const [from, to] of [
    ['listen 443', `listen 127.0.0.1:${port}`],
    ['127.0.0.1:8470', new URL(upstreamUrl).host],
    ['/etc/ssl/sluice/fullchain.pem', cert],
    ['/etc/ssl/sluice/key.pem', key],
    ...edits,
  ]) {
    if (!site.includes(from)) throw new Error(`The example no longer holds ${from}.`);
    site = site.replace(from, to);
  }

  // nginx cannot write to its spool, so any attempt to buffer a body on disk fails the request.
  const prefix = scratchDirectory();
  await mkdir(join(prefix, 'spool'));
  await chmod(join(prefix, 'spool'), 0o500);
  const spools = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path spool;`);
  const config = `daemon off; pid nginx.pid; error_log stderr; events {} http { access_log off; ${spools.join(' ')}\n${site} }`;
  await writeFile(join(prefix, 'nginx.conf'), config);
  const nginx = launch(findProgram('nginx'), ['-p', prefix, '-c', join(prefix, 'nginx.conf')]);
  t.teardown(nginx.stop);
  const client = new Client(`https://127.0.0.1:${port}`, undefined, { ca: await readFile(cert), agent: false });
  await eventually('nginx listens', () => {
    if (!nginx.running()) throw new Error(nginx.output.stderr);
    return client.get('/health/live').catch(() => false);
  });
}
