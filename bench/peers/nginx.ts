import { chmod, mkdir, writeFile } from 'node:fs/promises';
import { delimiter, join } from 'node:path';
import { freePort, type Server, shell, startServer } from '../../ops/processes/programs.js';

export interface Certificate {
  cert: string;
  key: string;
}

export interface Nginx extends Server {
  url: string;
  secureUrl: string;
  root: string;
}

/** nginx cannot sync. The file system does it for this folder, whose files nginx writes in one call each. */
export const SYNCED = 'synced';

function configuration(port: number, securePort: number, { cert, key }: Certificate): string {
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
        listen 127.0.0.1:${securePort} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate "${cert}";
        ssl_certificate_key "${key}";
        root files;
        dav_methods PUT;
        location /${SYNCED}/ { client_body_buffer_size 17m; client_body_temp_path files/${SYNCED}; }
      }
    }`;
}

/** A plain file server with sendfile and WebDAV, no authorisation and no log. */
export async function startNginx(directory: string, log: number, certificate: Certificate): Promise<Nginx> {
  const root = join(directory, 'files');
  await mkdir(root, { recursive: true });
  // Under root its workers run as nobody.
  await chmod(root, 0o777);
  await shell('mkdir -m 777 "$FOLDER"; chattr +SD "$FOLDER"', { FOLDER: join(root, SYNCED) });
  const [port, securePort] = await Promise.all([freePort(), freePort()]);
  const url = `http://127.0.0.1:${port}`;
  await writeFile(join(directory, 'nginx.conf'), configuration(port, securePort, certificate));
  const server = await startServer('nginx', ['-p', directory, '-c', 'nginx.conf', '-e', 'stderr'], {
    env: { PATH: [process.env.PATH, '/usr/sbin'].join(delimiter) },
    log,
    isReady: () => shell('curl -sS "$URL"', { URL: url }),
  });
  return { ...server, url, secureUrl: `https://127.0.0.1:${securePort}`, root };
}
