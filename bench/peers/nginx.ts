import { chmod, mkdir, writeFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { freePort, type Server, shell, startServer } from '../programs.js';

export interface Nginx extends Server {
  url: string;
  root: string;
}

function configuration(port: number): string {
  return `
    daemon off;
    pid nginx.pid;
    worker_processes auto;
    events { worker_connections 4096; }
    http {
      access_log off;
      sendfile on;
      tcp_nopush on;
      keepalive_requests 1000000;
      client_max_body_size 0;
      client_body_buffer_size 1m;
      ${['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((kind) => `${kind}_temp_path temp;`).join(' ')}
      server {
        listen 127.0.0.1:${port};
        root files;
        dav_methods PUT;
      }
    }`;
}

/** A plain file server with sendfile and WebDAV, no authorisation and no log. */
export async function startNginx(directory: string, log: number): Promise<Nginx> {
  const root = join(directory, 'files');
  await mkdir(root, { recursive: true });
  // Under root its workers run as nobody.
  await chmod(root, 0o777);
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  await writeFile(join(directory, 'nginx.conf'), configuration(port));
  const server = await startServer('nginx', ['-p', directory, '-c', 'nginx.conf', '-e', 'stderr'], {
    env: { PATH: [process.env.PATH, '/usr/sbin'].join(delimiter) },
    log,
    isReady: () => shell('curl -sS "$URL"', { URL: url }),
  });
  return { ...server, url, root };
}
