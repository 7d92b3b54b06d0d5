import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { withWorkspace, type Workspace } from '../../ops/processes/workspace.js';
import { SluiceClient } from '../../sdk/node/index.js';
import { type Instance, SLUICE, startInstance } from '../../ops/instance.js';
import { freePort, type Server, shell, startServer } from '../../ops/processes/programs.js';
import { type LargeFile, writeLargeFile } from '../load/large-file.js';
import { type Certificate, type Nginx, startNginx } from './nginx.js';

export const RELEASES = '/api/v1/repositories/releases';

/** Sluice and its peers, side by side on loopback and on one disk. Both serve one large file under the name `large`. */
export interface PeerSetup extends Workspace {
  sluice: Instance;
  admin: SluiceClient;
  nginx: Nginx;
  large: LargeFile;
  certificate: Certificate;
  /** The header that authorises a request to Sluice. */
  authorization: string;
}

async function makeCertificate(directory: string): Promise<Certificate> {
  const [cert, key] = [join(directory, 'cert.pem'), join(directory, 'key.pem')];
  const subject = '-subj /CN=bench -addext subjectAltName=IP:127.0.0.1';
  await shell(`openssl req -x509 -newkey rsa:2048 -nodes -days 1 ${subject} -out "$CERT" -keyout "$KEY"`, {
    CERT: cert,
    KEY: key,
  });
  return { cert, key };
}

/** One more gateway of the setup's Sluice, in a process that has done nothing yet. */
export async function joinGateway(
  { directory, log, certificate }: PeerSetup,
  scheme: 'http' | 'https',
): Promise<Server & { url: string }> {
  const listen = `127.0.0.1:${await freePort()}`;
  const url = `${scheme}://${listen}`;
  const args = [`--env-file=${join(directory, 'sluice', 'gateway.env')}`, SLUICE, 'gateway', '--listen', listen];
  const server = await startServer(process.execPath, args, {
    env: scheme === 'https' ? { SLUICE_TLS_CERT: certificate.cert, SLUICE_TLS_KEY: certificate.key } : {},
    log,
    isReady: () => shell('curl -fsS --cacert "$CA" "$URL/health/ready"', { URL: url, CA: certificate.cert }),
  });
  return { ...server, url };
}

/** Gives `use` the name of a repository whose bytes are removed afterwards, so that many rounds fit one disk. */
export async function withScratch<Result>(
  { admin }: PeerSetup,
  use: (repository: string) => Promise<Result>,
): Promise<Result> {
  const { name } = await admin.api.createRepository({
    body: { name: `scratch-${randomBytes(4).toString('hex')}`, scratch: true },
  });
  try {
    return await use(name);
  } finally {
    await admin.api.deleteRepository({ repository: name, purge: true }, { retry: true });
  }
}

/**
 * Lets nginx serve Sluice's only blob of this size, and gives the link's path. On a virtual machine one copy of a file
 * can be read three times as fast as another, by where its pages lie.
 */
export async function shareWithNginx(
  { directory, nginx }: Pick<PeerSetup, 'directory' | 'nginx'>,
  size: number,
  name: string,
): Promise<string> {
  const env = { BLOBS: join(directory, 'sluice', 'blobs'), SIZE: `${size}c`, LINK: join(nginx.root, name) };
  await shell('ln "$(find "$BLOBS" -type f -size "$SIZE")" "$LINK"; chmod a+r "$LINK"', env);
  return env.LINK;
}

export function withPeers<Result>(use: (setup: PeerSetup) => Promise<Result>): Promise<Result> {
  return withWorkspace(async ({ directory, log, adopt }) => {
    const certificate = await makeCertificate(directory);
    const sluice = adopt(await startInstance(join(directory, 'sluice'), log));
    const nginx = adopt(await startNginx(join(directory, 'nginx'), log, certificate));
    const large = await writeLargeFile(join(directory, 'large'));
    const authorization = `Authorization: Bearer ${sluice.token}`;
    const env = { AUTH: authorization, FILE: large.file, URL: `${sluice.url}${RELEASES}/raw/large` };
    await shell('curl -fsS -H "$AUTH" -T "$FILE" "$URL"; sync', env);
    await shareWithNginx({ directory, nginx }, large.size, 'large');
    const admin = new SluiceClient(sluice.url, () => sluice.token);
    return use({ directory, log, sluice, admin, nginx, large, certificate, authorization, adopt });
  });
}
